"""One field of an entity: who wrote it and why, its earlier writes, and an admin's correction."""

import json
from typing import NamedTuple

from starlette.responses import Response

from statelatch.v1.admin_service_pb2 import CorrectEntityRequest, GetEntityRequest
from statelatch.v1.record_pb2 import RECORD_KIND_EVENT, RecordFilter
from statelatch_sidecar.console.pages.session import shared_keys
from statelatch_sidecar.console.rendering import link, sentence
from statelatch_sidecar.console.sidecar import Refused
from statelatch_sidecar.console.visits import ADMIN, AUDITOR, Visit, needs, status_of, whole_number
from statelatch_sidecar.policy.model import EntityType
from statelatch_sidecar.policy.scalars import Text
from statelatch_sidecar.reading.cells import Cell, Change
from statelatch_sidecar.reading.records import Record
from statelatch_sidecar.reading.sessions import last_user_message

_PAGE_WRITES = 20
_CONFLICT = (
    "The field changed after you opened this page, so nothing was written. "
    "Look at its new value, then send the correction again if it still stands."
)


class Write(NamedTuple):
    record: Record
    changes: list[Change]


class Editor(NamedTuple):
    """The form for a correction."""

    permitted: bool
    version: int
    # Text is typed as it is, and any other value as JSON.
    is_text: bool
    expected: str
    masked: bool
    value: str


@needs(AUDITOR)
async def show(visit: Visit) -> Response:
    return await _page(visit)


@needs(AUDITOR, ADMIN)
async def correct(visit: Visit) -> Response:
    session_id, entity, field = map(visit.required, ("session", "entity", "field"))
    try:
        request = CorrectEntityRequest(
            request_id=visit.form.get("request_id", ""),
            session_id=session_id,
            entity=entity,
            fields_json=f"{{{json.dumps(field)}:{_value_json(visit.form)}}}",
            expected_versions={field: whole_number("version", visit.form.get("version", ""))},
            comment=visit.form.get("comment", ""),
        )
        await visit.sidecar.call("CorrectEntity", request)
    except Refused as refused:
        refusal = _CONFLICT if refused.reason == "FIELD_CONFLICT" else sentence(str(refused))
        return await _page(visit, refusal, status_of(refused))
    address = link("/field", session=session_id, entity=entity, field=field)
    return visit.done(f"You corrected `{entity}.{field}`.", address)


def _value_json(form: dict[str, str]) -> str:
    value = form.get("value", "")
    if "clear" in form:
        return "null"
    if form.get("format") == "text":
        return json.dumps(value)
    try:
        json.loads(value)
    except (ValueError, RecursionError):
        raise Refused("the new value is not JSON") from None
    # As it was typed, so that the sidecar judges every digit.
    return value


async def _page(visit: Visit, refusal: str = "", status: int = 200) -> Response:
    session_id, entity, field = map(visit.required, ("session", "entity", "field"))
    key, at = visit.request.query_params.get("key"), visit.number("at")
    now = await visit.ledger.diff(session_id, None, None)
    written, busy = list(Cell.all_in(now)), entity in now.busy_entities
    cells = [cell for cell in written if _is_of(cell.change, entity, field, key)]
    declared = await _declared(visit, entity, field)
    if not cells and not declared:
        raise Refused(f"the policy has no field `{entity}.{field}`", "FIELD_NOT_FOUND")

    shared_key = shared_keys(written).get(entity, "")
    writes = await _writes(visit, shared_key, entity, field, key, own_only=busy)
    # Of the writes that were not read, or that retention has dropped, those that stand are known.
    listed = {write.record.number for write in writes}
    writes += (Write(c.record, [c.change]) for c in cells if c.record.number not in listed)
    writes.sort(key=lambda write: write.record.number, reverse=True)
    index = next((i for i, w in enumerate(writes) if not at or w.record.number <= at), len(writes))
    chosen = writes[index] if index < len(writes) else None
    start = min(index, max(len(writes) - 1, 0)) // _PAGE_WRITES * _PAGE_WRITES
    may_correct = declared and ADMIN in visit.person.roles
    return visit.page(
        "field.html",
        status,
        place={"session": session_id, "entity": entity, "field": field},
        key=key,
        shared_key=shared_key,
        busy=busy,
        is_shared=declared and declared.shared_by,
        standing=[cell.change for cell in cells if cell.change.new is not None],
        chosen=chosen,
        is_last=index == 0,
        causes=await _causes(visit, chosen.record) if chosen else [],
        writes=writes[start : start + _PAGE_WRITES],
        newer=writes[start - 1] if start else None,
        older=next(iter(writes[start + _PAGE_WRITES :]), None),
        editor=await _editor(visit, declared, field) if declared and may_correct else None,
        refusal=refusal,
    )


def _is_of(change: Change, entity: str, field: str, key: str | None) -> bool:
    return (change.entity, change.field) == (entity, field) and key in (None, change.key)


async def _declared(visit: Visit, entity: str, field: str) -> EntityType | None:
    """The entity in the policy that is in effect, if it has the field."""
    policy = await visit.console.policies.in_effect(visit.sidecar)
    found = policy.entities.get(entity) if policy else None
    return found if found and field in found.shape.by_json_name else None


async def _writes(
    visit: Visit, shared_key: str, entity: str, field: str, key: str | None, *, own_only: bool
) -> list[Write]:
    wanted = RecordFilter(
        session_id=visit.query("session"),
        include_shared=bool(shared_key) and not own_only,
        fields=[f"{entity}.{field}"],
    )
    writes = []
    async for record in visit.ledger.records(wanted):
        # Another session may share some other entity with this one, and have its own of this name.
        own = (change for change in Change.all_in(record) if change.shared_key == shared_key)
        if changes := [change for change in own if _is_of(change, entity, field, key)]:
            writes.append(Write(record, changes))
    return writes


async def _causes(visit: Visit, write: Record) -> list[Record]:
    """What led to a write: the user's last words, then its decision's records up to its own."""
    if not write.decision_id:
        return [write]
    of_decision = visit.ledger.records(RecordFilter(decision_id=write.decision_id))
    causes = [record async for record in of_decision if record.number <= write.number]
    if causes[0].kind != "decision":
        return causes
    events = RecordFilter(session_id=write.session_id, kinds=[RECORD_KIND_EVENT])
    earlier = [r async for r in visit.ledger.records(events) if r.number < causes[0].number]
    asked = last_user_message(earlier)
    return [asked, *causes] if asked else causes


async def _editor(visit: Visit, entity: EntityType, name: str) -> Editor:
    field = entity.shape.by_json_name[name]
    request = GetEntityRequest(entity=entity.name, session_id=visit.query("session"))
    stored = (await visit.sidecar.call("GetEntity", request)).entity
    value, is_text = json.loads(stored.value_json).get(name), type(field.shape) is Text
    if value is None or field.secrets:
        shown = ""
    else:
        shown = value if is_text else json.dumps(value, indent=2, ensure_ascii=False)
    return Editor(
        permitted=entity.permits(ADMIN, field.name),
        version=stored.field_versions.get(name, 0),
        is_text=is_text,
        expected=field.shape.expected,
        masked=bool(field.secrets),
        value=shown,
    )
