"""Records as lines for a person: one that says what happened, then its details."""

from collections.abc import Callable, Iterable, Iterator

from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.cli.text import Colour, coloured, printable
from statelatch_sidecar.domain.formatting import count, literal
from statelatch_sidecar.domain.values import Json

_INDENT = " " * 7
_DETAIL_CHARACTERS = 200
_LISTED_CHANGES = 10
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
    records: Iterable[AuditRecord],
    *,
    sessions: bool = False,
    whole: bool = False,
    more: Callable[[AuditRecord], Iterable[str]] = lambda _: (),
) -> Iterator[str]:
    """Yield the records' lines. Unless `whole`, results are left out and long details are cut.

    `more` gives further details of a record.
    """
    for record in records:
        colour = _COLOURS.get(record.verdict or record.outcome or record.kind)
        decides = record.kind in ("decision", "event", "write")
        parts = (
            coloured(f"{record.number:>5}  {record.short_time}", Colour.DIM),
            printable(record.session_id) if sessions else "",
            coloured(printable(headline(record) + _person(record)), colour),
            coloured(printable(record.decision_id), Colour.DIM) if decides else "",
            coloured("(body dropped)", Colour.DIM) if record.body_dropped else "",
        )
        yield "  ".join(filter(None, parts))
        for detail in filter(None, [*_details(record, whole), *more(record)]):
            yield _INDENT + printable(shortened(detail, None if whole else _DETAIL_CHARACTERS))


def shortened(text: str, limit: int | None) -> str:
    """Return the text, cut to `limit` characters and an ellipsis if it is longer."""
    return text if limit is None or len(text) <= limit else f"{text[:limit]}…"


def headline(record: AuditRecord) -> str:
    """Return what a record says happened, in a few words."""
    body, command = record.body, record.body.command
    match record.kind:
        case "policy":
            return f"policy {record.policy_version} took effect"
        case "session_opened":
            return f"opened for {command.subject}" if command.subject else "opened"
        case "session_closed":
            return "closed"
        case "decision":
            return f"{record.action or 'proposal'}: {verdict(record)}"
        case "outcome":
            return f"{record.action} {'outcome ' * (record.outcome == 'unknown')}{record.outcome}"
        case "event":
            refusal = "" if record.verdict == "allow" else f": {verdict(record)}"
            return f"event {record.action}".strip() + refusal
        case "review" if record.is_approval:
            how = "edited and approved" if record.is_edit else "approved"
            tally = record.progress.count if record.progress else ""
            return f"review of {record.action}: {how}" + f" ({tally})" * bool(tally)
        case "review":
            return f"review of {record.action}: {verdict(record)}"
        case "claim":
            return f"claim of {record.action}: {verdict(record)}"
        case "start":
            return f"{record.action} started"
        case "write" if command.labels:
            return f"labels removed: {', '.join(command.labels)}"
        case "write":
            shared = f" (shared by {command.shared_key})" if command.shared_key else ""
            return f"write to {command.entity or 'an entity'}{shared}"
        case "circuit" if body.circuit:
            return f"circuit of {body.circuit.backend}: {body.circuit.state.replace('_', ' ')}"
        case "hold" | "release" if body.hold:
            return f"{record.kind}: {body.hold.cause}"
    return record.kind


def verdict(record: AuditRecord) -> str:
    """Return a record's verdict and reason, and the verdict that shadow mode set aside."""
    text = f"{record.verdict} {record.reason}".strip()
    if shadow := record.body.decision.shadow:
        return f"{text} (shadow mode; would {shadow.verdict} {shadow.reason})"
    return text


def transition(old: Json, new: Json) -> str:
    """Return a change from one value to another, in words."""
    if old is None:
        return f"added {literal(new)}"
    if new is None:
        return f"removed {literal(old)}"
    if old == new:
        return f"changed where masked: {literal(new)}"
    return f"{literal(old)} → {literal(new)}"


def _person(record: AuditRecord) -> str:
    if record.body.command.by_user:
        return f", by the user, through {record.actor}"
    if record.by_person:
        return f", by {record.actor}"
    return ", by the host" if record.kind == "write" else ""


def _details(record: AuditRecord, whole: bool) -> Iterator[str]:
    command, decision = record.body.command, record.body.decision
    if decision.params and record.kind != "review":
        yield literal(decision.params)
    elif record.verdict == "deny":
        yield from _quoted(**command.raw_inputs)
    if decision.removed and record.kind != "review":
        yield f"removed from the call: {', '.join(decision.removed)}"
    yield from _quoted(**command.reported_problems)
    if whole:
        result = record.body.settlement.result
        yield from _quoted(result=result) or _quoted(result_text=command.result_text)
    if command.stale_us is not None:
        yield "The backend could not answer, so this is an earlier result."
    # An edit's message is for the model, and another approval's says less than its progress does.
    message = "" if record.is_edit or (record.is_approval and record.progress) else record.message
    if record.is_approval and not message:
        yield from _approval(record)
    yield message
    for finding in record.findings:
        if finding.message not in message:
            yield f"{finding.rule}: {finding.message}"
    yield from record.progress.describe() if record.progress else ()
    members = [member for change in record.body.changes for member in change.members()]
    limit = len(members) if whole else _LISTED_CHANGES
    for path, old, new in members[:limit]:
        yield f"{path}: {transition(old, new)}"
    if rest := members[limit:]:
        yield f"and {count(len(rest), 'more change')}"
    if record.state_before and record.state_before != record.state_after:
        yield f"state: {record.state_before} → {record.state_after}"


def _approval(record: AuditRecord) -> Iterator[str]:
    progress = record.progress
    if record.is_edit and not (progress and progress.edits):
        unseen = "only masked values changed" if progress else "edited params"
        yield f"{unseen}: {literal(record.body.decision.params)}"
    for path, old, new in progress.edits if progress else ():
        yield f"edited {path}: {transition(old, new)}"
    if progress and progress.voided:
        yield f"No longer counted: the approval of {', '.join(progress.voided)}."
    yield from _quoted(comment=record.body.command.comment or None)


def _quoted(**values: Json) -> list[str]:
    return [f"{name}: {literal(value)}" for name, value in values.items() if value is not None]
