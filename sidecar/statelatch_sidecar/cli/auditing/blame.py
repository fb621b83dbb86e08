"""Show who last wrote each field of a session, when, and why.

The entities that it shares are included, whichever session wrote them.
"""

import argparse
from collections.abc import Iterator

from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.records import json_line
from statelatch_sidecar.cli.auditing.selection import add_at, field
from statelatch_sidecar.cli.exits import SUCCESS, Stop
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.options import add_json, utf8
from statelatch_sidecar.cli.text import labelled, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", type=utf8, metavar="SESSION", help="the session's id")
    parser.add_argument(
        "field", type=field, nargs="?", metavar="FIELD", help="only ENTITY or ENTITY.FIELD"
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
        await _require_declared(ledger, options.field)
    comments = [await _comment(ledger, cell) for cell in cells]
    blamed = list(zip(cells, comments, strict=True))
    if options.json:
        fields = [
            {**cell.as_json(), "comment": comment, "unknown": _field_path(cell) in unknown}
            for cell, comment in blamed
        ]
        print(json_line({"session_id": options.session, "fields": fields}))
    elif cells:
        print("\n\n".join("\n".join(_lines(*each, options.session, unknown)) for each in blamed))
    elif names := sorted(set(map(_field_path, written))):
        print(printable(f"Nothing has written {options.field}. Written: {', '.join(names)}."))
    else:
        print("Nothing has been written.")
    return SUCCESS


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


async def _comment(ledger: Ledger, cell: WrittenCell) -> str:
    """Return the comment on a person's correction. It is in the body, which a cell lacks."""
    record = cell.record
    if record.source != "person":
        return ""
    return (await ledger.record(record.number)).body.command.comment


def _field_path(cell: WrittenCell) -> str:
    return f"{cell.change.entity}.{cell.change.field}"


def _lines(cell: WrittenCell, comment: str, session_id: str, unknown: set[str]) -> Iterator[str]:
    change, record = cell.change, cell.record
    yield printable(cell.describe_value())
    other = cell.describe_place(session_id)
    yield from labelled(
        when=f"{record.short_time}, record {record.number}, version {change.version}",
        who=f"{record.actor} (source: {record.source}){other and ','}{other}",
        why=change.cause + f" ({record.kind} {record.action})" * bool(record.action),
        comment=comment,
        decision=record.decision_id,
        since="a write has failed, so the field is unknown" * (_field_path(cell) in unknown),
    )
