"""Records as lines for a person: one that says what happened, then its details."""

from collections.abc import Iterable, Iterator
from typing import Any

from statelatch_sidecar.audit_client.cells import CellChange
from statelatch_sidecar.audit_client.formatting import count, literal
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.cli.text import Colour, coloured, printable

_INDENT = " " * 7
_LONGEST_DETAIL = 200
_MOST_CHANGES = 10
_COLOURS = {
    "allow": Colour.GREEN,
    "deny": Colour.RED,
    "review": Colour.YELLOW,
    "failed": Colour.RED,
    "unknown": Colour.YELLOW,
    "hold": Colour.RED,
    "alert": Colour.RED,
}


def lines(
    records: Iterable[AuditRecord], *, sessions: bool = False, whole: bool = False
) -> Iterator[str]:
    """Unless `whole` is asked for, results are left out and long details are cut short."""
    for record in records:
        colour = _COLOURS.get(record.verdict or record.outcome or record.kind)
        decides = record.kind in ("decision", "event", "write")
        parts = (
            coloured(f"{record.number:>5}  {record.second}", Colour.DIM),
            printable(record.session_id) if sessions else "",
            coloured(printable(headline(record) + _person(record)), colour),
            coloured(printable(record.decision_id), Colour.DIM) if decides else "",
            coloured("(body dropped)", Colour.DIM) if record.body_dropped else "",
        )
        yield "  ".join(filter(None, parts))
        for detail in filter(None, _details(record, whole)):
            fits = whole or len(detail) <= _LONGEST_DETAIL
            yield _INDENT + printable(detail if fits else f"{detail[:_LONGEST_DETAIL]}…")


def headline(record: AuditRecord) -> str:
    match record.kind:
        case "policy":
            return f"policy {record.policy_version} took effect"
        case "session_opened":
            subject = record.body.get("command", {}).get("subject")
            return f"opened for {subject}" if subject else "opened"
        case "session_closed":
            return "closed"
        case "decision":
            return f"{record.action or 'proposal'}: {ruling(record)}"
        case "outcome":
            return f"{record.action} {'outcome ' * (record.outcome == 'unknown')}{record.outcome}"
        case "event":
            refusal = "" if record.verdict == "allow" else f": {ruling(record)}"
            return f"event {record.action}".strip() + refusal
        case "review":
            return f"review of {record.action}: {ruling(record) or 'approved'}"
        case "claim":
            return f"claim of {record.action}: {ruling(record)}"
        case "start":
            return f"{record.action} started"
        case "write":
            command = record.body.get("command", {})
            shared = f" (shared by {command['shared_key']})" if "shared_key" in command else ""
            return f"write to {command.get('entity', 'an entity')}{shared}"
        case "circuit" if circuit := record.body.get("circuit"):
            return f"circuit of {circuit['backend']}: {circuit['state'].replace('_', ' ')}"
        case "hold" | "release":
            return f"{record.kind}: {record.body.get('hold', {}).get('cause', '')}".rstrip(": ")
    return record.kind


def ruling(record: AuditRecord) -> str:
    text = f"{record.verdict} {record.reason}".strip()
    if shadow := record.body.get("decision", {}).get("shadow"):
        return f"{text} (shadow mode; would {shadow['verdict']} {shadow['reason']})"
    return text


def transition(old: Any, new: Any) -> str:
    if old is None:
        return f"added {literal(new)}"
    if new is None:
        return f"removed {literal(old)}"
    if old == new:
        return f"changed where masked: {literal(new)}"
    return f"{literal(old)} → {literal(new)}"


def _person(record: AuditRecord) -> str:
    if record.by_person:
        return f", by {record.actor}"
    return ", by the host" if record.kind == "write" else ""


def _details(record: AuditRecord, whole: bool) -> Iterator[str]:
    body = record.body
    command, decision, settlement = (body.get(n, {}) for n in ("command", "decision", "settlement"))
    if decision.get("params") and record.kind != "review":
        yield literal(decision["params"])
    elif record.verdict == "deny":
        yield from _quoted(command, "model_output", "params_json", "data_json")
    yield from _quoted(command, "error", "unknown")
    if whole:
        yield from _quoted(settlement, "result") or _quoted(command, "result_text")
    if "stale_us" in command:
        yield "The backend could not answer, so this is an earlier result."
    yield record.message
    for finding in record.findings:
        if finding["message"] not in record.message:
            yield f"{finding['rule']}: {finding['message']}"
    members = [member for change in CellChange.all_in(record) for member in change.narrowed()]
    most = len(members) if whole else _MOST_CHANGES
    for path, old, new in members[:most]:
        yield f"{path}: {transition(old, new)}"
    if rest := members[most:]:
        yield f"and {count(len(rest), 'more change')}"
    if record.state_before and record.state_before != record.state_after:
        yield f"state: {record.state_before} → {record.state_after}"


def _quoted(members: dict[str, Any], *names: str) -> list[str]:
    return [f"{name}: {literal(members[name])}" for name in names if name in members]
