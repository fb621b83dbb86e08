"""One field of an entity: who wrote it and why, its earlier writes, and an admin's correction."""

import json
from typing import NamedTuple

from starlette.responses import Response

from statelatch.v1.admin_service_pb2 import CorrectEntityRequest, GetEntityRequest
from statelatch.v1.record_pb2 import RECORD_KIND_EVENT, RecordFilter
from statelatch.v1.session_pb2 import Entity
from statelatch_sidecar.console.pages.session import shared_keys
from statelatch_sidecar.console.rendering import link, sentence
from statelatch_sidecar.console.sidecar import Refused
from statelatch_sidecar.console.visits import ADMIN, AUDITOR, Visit, needs, status_of, whole_number
from statelatch_sidecar.domain.values import REDACTED
from statelatch_sidecar.policy.model import EntityType
from statelatch_sidecar.policy.scalars import Text
from statelatch_sidecar.reading.cells import Cell, Change
from statelatch_sidecar.reading.masked_writes import masked_loss
from statelatch_sidecar.reading.records import Record
from statelatch_sidecar.reading.sessions import last_user_message

_PAGE_WRITES = 20
_NOT_CLEARED = "so nothing was written. Type a value, or choose to clear the field"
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
    # The field, or a part of it, is marked `debug_redact`.
    masked: bool
    # What the box holds at first.
    value: str


@needs(AUDITOR)
async def show(visit: Visit) -> Response:
    return await _page(visit)


@needs(AUDITOR, ADMIN)
async def correct(visit: Visit) -> Response:
    session_id, entity, field = map(visit.required, ("session", "entity", "field"))
    try:
        value_json = _value_json(visit.form)
        current = json.loads((await _stored(visit, entity)).value_json).get(field)
        if loss := masked_loss(field, current, json.loads(value_json)):
            raise Refused(loss)
        request = CorrectEntityRequest(
            request_id=visit.form.get("request_id", ""),
            session_id=session_id,
            entity=entity,
            fields_json=f"{{{json.dumps(field)}:{value_json}}}",
            expected_versions={field: whole_number("version", visit.form.get("version", ""))},
            comment=visit.form.get("comment", ""),
        )
        await visit.sidecar.call("CorrectEntity", request)
    except Refused as refused:
        refusal = sentence(str(refused))
        if refused.reason == "FIELD_CONFLICT":
            # Only now that the person is told of the newer value may the form replace it.
            del visit.form["version"]
            refusal = _CONFLICT
        return await _page(visit, refusal, status_of(refused))
    address = link("/field", session=session_id, entity=entity, field=field)
    return visit.done(f"You corrected `{entity}.{field}`.", address)


def _value_json(form: dict[str, str]) -> str:
    """Return the form's new value as JSON. Only the box `clear` clears the field."""
    value = form.get("value", "")
    if "clear" in form:
        return "null"
    if not value.strip():
        raise Refused(f"the new value is empty, {_NOT_CLEARED}")
    if form.get("format") == "text":
        return json.dumps(value)
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        raise Refused("the new value is not JSON") from None
    if parsed is None:
        raise Refused(f"the new value is null, {_NOT_CLEARED}")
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


async def _stored(visit: Visit, entity: str) -> Entity:
    request = GetEntityRequest(entity=entity, session_id=visit.query("session"))
    stored: Entity = (await visit.sidecar.call("GetEntity", request)).entity
    return stored


async def _editor(visit: Visit, entity: EntityType, name: str) -> Editor:
    field = entity.shape.by_json_name[name]
    stored = await _stored(visit, entity.name)
    value = json.loads(stored.value_json).get(name)
    # A text box would lose a carriage return.
    is_text = type(field.shape) is Text and "\r" not in (value or "")
    if value in (None, REDACTED):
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
