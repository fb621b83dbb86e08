"""One session: its timeline, and its state and entities at any moment of it."""

from collections import defaultdict
from typing import NamedTuple

from starlette.responses import Response

from statelatch.v1.audit_service_pb2 import Moment
from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.console.machine import draw
from statelatch_sidecar.console.sidecar import Refused
from statelatch_sidecar.console.visits import AUDITOR, Visit, needs
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.reading.cells import Cell
from statelatch_sidecar.reading.records import Record
from statelatch_sidecar.reading.sessions import SessionPast

_PAGE_RECORDS = 50
_WITHOUT_VALUES = {
    "BODY_DROPPED": "Retention has removed the values of this moment. Choose a later one.",
    "SESSION_NOT_FOUND": "The session has been removed, and its values with it.",
}


class Window(NamedTuple):
    """One page of the timeline. Pages are counted from its start, so each keeps its records."""

    records: list[Record]
    number: int
    last: int


class Values(NamedTuple):
    cells: list[Cell]
    # The shared entities that are given as they are now, since their past is too long to read.
    busy: list[str]
    # Why there are none.
    lack: str = ""


@needs(AUDITOR)
async def show(visit: Visit) -> Response:
    session_id, at = visit.required("id"), visit.number("at")
    now = await _values(visit, session_id, None)
    timeline = await _timeline(visit, session_id, include_shared=not now.busy)
    moment = max(at, timeline[0].number) if at else timeline[-1].number
    by_then = [record for record in timeline if record.number <= moment]
    past = SessionPast([record for record in by_then if record.session_id == session_id])
    policy = await visit.console.policies.get(visit.sidecar, past.records[-1].policy_version)
    pinned = by_then[-1] if at else None
    then = await _values(visit, session_id, Moment(number=pinned.number)) if pinned else now
    # An erasure's own record is in no state.
    in_states = [record for record in past.records if record.state_after]
    return visit.page(
        "session.html",
        session_id=session_id,
        past=past,
        state=in_states[-1].state_after,
        pinned=pinned,
        window=_window(timeline, visit.number("page"), pinned or past.records[-1]),
        record_count=len(timeline),
        drawing=draw(policy, in_states) if policy else None,
        entities=_entities(policy, then.cells),
        shared_keys=shared_keys(now.cells),
        lack=then.lack,
        busy=now.busy,
    )


def shared_keys(cells: list[Cell]) -> dict[str, str]:
    return {cell.change.entity: cell.change.shared_key for cell in cells if cell.change.shared_key}


async def _values(visit: Visit, session_id: str, at: Moment | None) -> Values:
    try:
        diff = await visit.ledger.diff(session_id, None, at)
    except Refused as refused:
        if refused.reason not in _WITHOUT_VALUES:
            raise
        return Values([], [], _WITHOUT_VALUES[refused.reason])
    return Values(list(Cell.all_in(diff)), sorted(set(diff.busy_entities)))


async def _timeline(visit: Visit, session_id: str, *, include_shared: bool) -> list[Record]:
    """Its own records and, from its opening on, others' writes to the entities that it shares."""
    wanted = RecordFilter(session_id=session_id, include_shared=include_shared)
    records = sorted([r async for r in visit.ledger.records(wanted)], key=lambda r: r.number)
    # The id of a session that was removed may have been used again.
    for index, record in reversed(list(enumerate(records))):
        if (record.kind, record.session_id) == ("session_opened", session_id):
            return records[index:]
    raise Refused(f"the ledger has no session `{session_id}`", "SESSION_NOT_FOUND")


def _window(timeline: list[Record], asked: int, wanted: Record) -> Window:
    """Unless one is asked for, the page that has the wanted record."""
    last = (len(timeline) - 1) // _PAGE_RECORDS + 1
    number = min(asked, last) or timeline.index(wanted) // _PAGE_RECORDS + 1
    return Window(timeline[(number - 1) * _PAGE_RECORDS : number * _PAGE_RECORDS], number, last)


def _entities(policy: Policy | None, cells: list[Cell]) -> dict[str, dict[str, list[Cell]]]:
    """By entity and field. A field that has no value is there too, since it can be corrected."""
    entities: dict[str, dict[str, list[Cell]]] = defaultdict(dict)
    for entity in policy.entities.values() if policy else ():
        entities[entity.name] = {name: [] for name in entity.shape.by_json_name}
    for cell in cells:
        if cell.change.new is not None:
            entities[cell.change.entity].setdefault(cell.change.field, []).append(cell)
    return entities
