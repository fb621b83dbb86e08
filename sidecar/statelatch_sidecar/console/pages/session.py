"""One session: its timeline, and its state and entities at any moment of it."""

from collections import defaultdict
from typing import NamedTuple

from starlette.responses import Response

from statelatch.v1.audit_service_pb2 import Moment
from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.audit_client.sessions import SessionHistory
from statelatch_sidecar.console.endpoints import AUDITOR, requires_roles
from statelatch_sidecar.console.request_context import RequestContext
from statelatch_sidecar.console.sidecar_client import RequestRefused
from statelatch_sidecar.console.state_diagram import draw
from statelatch_sidecar.policy.model import Policy

_PAGE_RECORDS = 50
_WITHOUT_VALUES = {
    "BODY_DROPPED": "Retention has removed the values of this moment. Choose a later one.",
    "SESSION_NOT_FOUND": "The session has been removed, and its values with it.",
}


class TimelinePage(NamedTuple):
    """One page of the timeline. Pages are counted from its start, so each keeps its records."""

    records: list[AuditRecord]
    number: int
    last: int


class EntityValues(NamedTuple):
    """The cells of a session's entities at one moment."""

    cells: list[WrittenCell]
    # The shared entities that are given as they are now, since their past is too long to read.
    busy: list[str]
    # The fields that are unknown, as `entity.field`.
    unknown: set[str]
    # Why there are no cells, if they could not be read.
    lack: str = ""


@requires_roles(AUDITOR)
async def show(context: RequestContext) -> Response:
    session_id, at = context.required("id"), context.number("at")
    now = await _values(context, session_id, None)
    timeline = await _timeline(context, session_id, include_shared=not now.busy)
    moment = max(at, timeline[0].number) if at else timeline[-1].number
    by_then = [record for record in timeline if record.number <= moment]
    past = SessionHistory([record for record in by_then if record.session_id == session_id])
    policy = await context.console.policies.get(context.sidecar, past.records[-1].policy_version)
    pinned = by_then[-1] if at else None
    then = await _values(context, session_id, Moment(number=pinned.number)) if pinned else now
    # An erasure's own record is in no state.
    in_states = [record for record in past.records if record.state_after]
    return context.page(
        "session.html",
        session_id=session_id,
        past=past,
        state=in_states[-1].state_after,
        pinned=pinned,
        window=_window(timeline, context.number("page"), pinned or past.records[-1]),
        record_count=len(timeline),
        drawing=draw(policy, in_states) if policy else None,
        entities=_entities(policy, then.cells),
        shared_keys=shared_keys(now.cells),
        unknown=then.unknown,
        lack=then.lack,
        busy=now.busy,
    )


def shared_keys(cells: list[WrittenCell]) -> dict[str, str]:
    """Return the key of each shared entity among the cells, by the entity's name."""
    return {cell.change.entity: cell.change.shared_key for cell in cells if cell.change.shared_key}


async def _values(context: RequestContext, session_id: str, at: Moment | None) -> EntityValues:
    try:
        diff = await context.ledger.diff(session_id, None, at)
    except RequestRefused as refused:
        if refused.reason not in _WITHOUT_VALUES:
            raise
        return EntityValues([], [], set(), _WITHOUT_VALUES[refused.reason])
    cells = list(WrittenCell.all_in(diff))
    return EntityValues(cells, sorted(set(diff.busy_entities)), set(diff.unknown_fields))


async def _timeline(
    context: RequestContext, session_id: str, *, include_shared: bool
) -> list[AuditRecord]:
    """Return the session's records and, if asked, others' writes to what it shares."""
    wanted = RecordFilter(session_id=session_id, include_shared=include_shared)
    records = sorted([r async for r in context.ledger.records(wanted)], key=lambda r: r.number)
    # The id of a session that was removed may have been used again.
    for index, record in reversed(list(enumerate(records))):
        if (record.kind, record.session_id) == ("session_opened", session_id):
            return records[index:]
    raise RequestRefused(f"the ledger has no session `{session_id}`", "SESSION_NOT_FOUND")


def _window(timeline: list[AuditRecord], asked: int, wanted: AuditRecord) -> TimelinePage:
    """Return the page that is asked for or, for 0, the page that has the wanted record."""
    last = (len(timeline) - 1) // _PAGE_RECORDS + 1
    number = min(asked, last) or timeline.index(wanted) // _PAGE_RECORDS + 1
    return TimelinePage(
        timeline[(number - 1) * _PAGE_RECORDS : number * _PAGE_RECORDS], number, last
    )


def _entities(
    policy: Policy | None, cells: list[WrittenCell]
) -> dict[str, dict[str, list[WrittenCell]]]:
    """Group cells by entity and field. An empty field is included, since it can be corrected."""
    entities: dict[str, dict[str, list[WrittenCell]]] = defaultdict(dict)
    for entity in policy.entities.values() if policy else ():
        entities[entity.name] = {name: [] for name in entity.shape.by_json_name}
    for cell in cells:
        if cell.change.new is not None:
            entities[cell.change.entity].setdefault(cell.change.field, []).append(cell)
    return entities
