"""Show who last wrote each field of a session, when, and why.

The entities that it shares are included, whichever session wrote them.
"""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

from statelatch_sidecar.audit_client.causes import Causes
from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.records import AuditRecord, json_line
from statelatch_sidecar.cli.auditing.selection import add_at, field
from statelatch_sidecar.cli.auditing.timeline import shortened
from statelatch_sidecar.cli.exits import SUCCESS, Stop
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.options import add_json
from statelatch_sidecar.cli.text import labelled, printable
from statelatch_sidecar.domain.formatting import literal

_MESSAGE_CHARACTERS = 300


class _Reason(NamedTuple):
    """What people said about a write."""

    # That of a person's own write.
    comment: str
    # The user's last message before the call or the event, if the ledger has one.
    user_message: str | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", help="the session's id")
    parser.add_argument(
        "field",
        type=_place,
        nargs="?",
        metavar="FIELD",
        help="only this entity, field or entry of a map",
    )
    add_at(parser)
    add_json(parser)
    add_ledger(parser, reveal=True)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    diff = await ledger.diff(options.session, None, options.at)
    written, unknown = list(WrittenCell.all_in(diff)), set(diff.unknown_fields)
    cells = [cell for cell in written if not options.field or cell.change.belongs_to(options.field)]
    if options.field and not cells:
        await _require_declared(ledger, options.field.partition("[")[0])
    causes, writes = Causes(ledger), {cell.record.number: cell.record for cell in cells}
    reasons = {number: _reason(await causes.of(write)) for number, write in writes.items()}
    blamed = [(cell, reasons[cell.record.number]) for cell in cells]
    if options.json:
        fields = [
            {**cell.as_json(), **reason._asdict(), "unknown": _field_path(cell) in unknown}
            for cell, reason in blamed
        ]
        print(json_line({"session_id": options.session, "fields": fields}))
    elif cells:
        print("\n\n".join("\n".join(_lines(*each, options.session, unknown)) for each in blamed))
    elif names := sorted(set(map(_field_path, written))):
        print(printable(f"Nothing has written {options.field}. Written: {', '.join(names)}."))
    else:
        print("Nothing has been written.")
    return SUCCESS


def _place(text: str) -> str:
    """Parse ENTITY or ENTITY.FIELD, which may end in a key as this command prints it."""
    field(text.partition("[")[0])
    return text


async def _require_declared(ledger: Ledger, path: str) -> None:
    """Stop if the policy lacks the field. A misspelt name must not pass for an unwritten one."""
    # This brings in the policy's compiler, which only an empty answer needs.
    from statelatch_sidecar.audit_client.policies import PolicyCache
    from statelatch_sidecar.policy.problems import suggest

    if not (policy := await PolicyCache().in_effect(ledger.audit)):
        return
    entities = policy.entities
    entity, _, member = path.partition(".")
    if entity not in entities:
        raise Stop(f"the policy has no entity `{entity}`; {suggest(entity, entities)}")
    members = entities[entity].shape.by_json_name
    if member and member not in members:
        raise Stop(f"`{entity}` has no field `{member}`; {suggest(member, members)}")


def _reason(causes: list[AuditRecord]) -> _Reason:
    first, write = causes[0], causes[-1]
    said = first.body.decision.params if first.is_user_message else None
    comment = write.body.command.comment if write.source == "person" else ""
    return _Reason(comment, said.get("text", "") if isinstance(said, dict) else said)


def _field_path(cell: WrittenCell) -> str:
    return f"{cell.change.entity}.{cell.change.field}"


def _lines(cell: WrittenCell, reason: _Reason, session_id: str, unknown: set[str]) -> Iterator[str]:
    change, record, said = cell.change, cell.record, reason.user_message
    yield printable(cell.describe_value())
    other = cell.describe_place(session_id)
    yield from labelled(
        when=f"{record.short_time}, record {record.number}, version {change.version}",
        who=f"{record.actor} (source: {record.source}){other and ','}{other}",
        why=change.cause + f" ({record.kind} {record.action})" * bool(record.action),
        user_said="" if said is None else shortened(literal(said), _MESSAGE_CHARACTERS),
        comment=reason.comment,
        decision=record.decision_id,
        since="a write has failed, so the field is unknown" * (_field_path(cell) in unknown),
    )
