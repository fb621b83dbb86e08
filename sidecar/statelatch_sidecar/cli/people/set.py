"""Write top-level fields of an entity, as an admin or as the host. All are written, or none.

FIELD=TEXT writes a string, whatever it looks like. FIELD:=JSON writes a number, true, false, a
list or an object, and FIELD:=null clears the field. Only null clears a masked value: a write that
leaves one out, or empty, is refused.
"""

import argparse
import json
import re
from typing import NamedTuple

from statelatch.v1.admin_service_pb2 import CorrectEntityRequest
from statelatch.v1.agent_service_pb2 import SetFieldsRequest
from statelatch.v1.session_pb2 import Entity
from statelatch_sidecar.audit_client.masked_writes import masked_loss
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, new_request_id, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS, Stop
from statelatch_sidecar.cli.options import add_comment, utf8
from statelatch_sidecar.cli.people.entities import add_entity, read_entity
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.formatting import literal
from statelatch_sidecar.domain.values import Secrets, within


class _Assignment(NamedTuple):
    """A field and its new value."""

    field: str
    # As it was typed, so that the sidecar judges every digit.
    value_json: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_entity(parser)
    parser.add_argument(
        "writes", type=_assignment, nargs="+", metavar="FIELD=TEXT", help="or FIELD:=JSON"
    )
    writer = parser.add_mutually_exclusive_group(required=True)
    add_comment(writer, "write as admin, and say why")
    writer.add_argument("--as-host", action="store_true", help="write as the host of --session")
    parser.add_argument(
        "--merge", action="store_true", help="write only the entries that are given of a map"
    )
    parser.add_argument(
        "--if-version",
        type=_version,
        action="append",
        default=[],
        metavar="FIELD=N",
        help="write only if the field is at this version (default: its current one)",
    )
    add_sidecar(parser)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    fields = [write.field for write in options.writes]
    if options.as_host and options.key:
        raise Stop("the host writes through a session; name one with --session")
    if unwritten := dict(options.if_version).keys() - fields:
        raise Stop(f"--if-version names `{min(unwritten)}`, which is not written; leave it out")
    current = await read_entity(sidecar, options)
    await _refuse_masked_loss(sidecar, options, current)
    versions = {**current.field_versions, **dict(options.if_version)}
    try:
        entity = await _send(sidecar, options, versions)
    except Stop as stop:
        if "not a string" in str(stop):
            raise Stop(f"{stop} Write any value but a string as FIELD:=JSON.") from None
        raise
    lines = "\n".join(replies.entity_lines(options.entity, entity, fields))
    print(replies.as_json(entity) if options.json else lines)
    return SUCCESS


async def _refuse_masked_loss(
    sidecar: Connection, options: argparse.Namespace, current: Entity
) -> None:
    for field, value_json in options.writes:
        new = json.loads(value_json)
        loss = masked_loss(current, field, new)
        # Only in these cases does the answer depend on the field's type.
        if field in current.omitted_fields or (loss and options.merge):
            secrets = await _map_secrets(sidecar, options.entity, field)
            loss = masked_loss(current, field, new, secrets, merge=options.merge)
        if loss:
            raise Stop(printable(f"{loss} with {field}:=null"))


async def _map_secrets(sidecar: Connection, entity: str, field: str) -> Secrets | None:
    """Return the secret parts of a map. None for a message, which looks the same in JSON."""
    # This brings in the policy's compiler, which other writes have no use for.
    from statelatch_sidecar.audit_client.policies import PolicyCache

    policy = await PolicyCache().in_effect(sidecar)
    if not (declared := policy and policy.entities.get(entity)):
        return None
    found = declared.shape.by_json_name.get(field)
    return within(declared.shape.secrets, field) if found and found.is_map else None


async def _send(
    sidecar: Connection, options: argparse.Namespace, versions: dict[str, int]
) -> Entity:
    members = ",".join(f'"{write.field}":{write.value_json}' for write in options.writes)
    common = {
        "request_id": new_request_id(),
        "session_id": options.session,
        "entity": options.entity,
        "fields_json": f"{{{members}}}",
        "expected_versions": versions,
        "merge_maps": options.merge,
    }
    if options.as_host:
        reply = await sidecar.call("SetFields", SetFieldsRequest(**common))
    else:
        request = CorrectEntityRequest(**common, shared_key=options.key, comment=options.comment)
        reply = await sidecar.call("CorrectEntity", request)
    entity: Entity = reply.entity
    return entity


def _assignment(text: str) -> _Assignment:
    """Parse FIELD=TEXT or FIELD:=JSON. The value may be a secret, so no error repeats it."""
    if not (parts := re.fullmatch(r"(\w+)(:?=)(.*)", utf8(text), re.DOTALL)):
        raise argparse.ArgumentTypeError("expected FIELD=TEXT or FIELD:=JSON, of a top-level field")
    field, sign, value = parts.groups()
    if sign == "=":
        return _Assignment(field, literal(value))
    try:
        json.loads(value)
    except (ValueError, RecursionError):
        problem = f"what follows `{field}:=` is not JSON; write a string as {field}=TEXT"
        raise argparse.ArgumentTypeError(problem) from None
    return _Assignment(field, value)


def _version(text: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"(\w+)=([0-9]{1,18})", text)):
        raise argparse.ArgumentTypeError("expected FIELD=N, with a version as `get` shows it")
    return parts[1], int(parts[2])
