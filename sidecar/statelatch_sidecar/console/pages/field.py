"""One field of an entity: who wrote it and why, its earlier writes, and an admin's correction."""

import json
from typing import NamedTuple

from starlette.responses import Response

from statelatch.v1.admin_service_pb2 import CorrectEntityRequest, GetEntityRequest
from statelatch.v1.record_pb2 import RecordFilter
from statelatch.v1.session_pb2 import Entity
from statelatch_sidecar.audit_client.causes import Causes
from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.changes import CellChange
from statelatch_sidecar.audit_client.masked_writes import masked_loss
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.console import typed_values
from statelatch_sidecar.console.endpoints import ADMIN, AUDITOR, requires_roles
from statelatch_sidecar.console.pages.session import shared_keys
from statelatch_sidecar.console.rendering import link, sentence
from statelatch_sidecar.console.request_context import RequestContext, status_of, whole_number
from statelatch_sidecar.console.sidecar_client import RequestRefused
from statelatch_sidecar.domain.values import REDACTED, within
from statelatch_sidecar.policy.model import EntityType
from statelatch_sidecar.policy.shapes import UNTYPED, Shape
from statelatch_sidecar.policy.shapes.scalars import Text

_PAGE_WRITES = 20
_NOT_CLEARED = "so nothing was written. Type a value, or choose to clear the field"
_CONFLICT = (
    "The field changed after you opened this page, so nothing was written. "
    "Look at its new value, then send the correction again if it still stands."
)


class FieldWrite(NamedTuple):
    """A record, and its changes to the page's field."""

    record: AuditRecord
    changes: list[CellChange]


class CorrectionForm(NamedTuple):
    """The form for a correction."""

    permitted: bool
    version: int
    # Text is typed as it is, and any other value as `expected` says.
    is_text: bool
    expected: str
    # The field, or a part of it, is marked `debug_redact`.
    masked: bool
    # Steps that would have written the field did not apply, so its last value may be wrong.
    unknown: bool
    # What the box holds at first.
    value: str


@requires_roles(AUDITOR)
async def show(context: RequestContext) -> Response:
    return await _page(context)


@requires_roles(AUDITOR, ADMIN)
async def correct(context: RequestContext) -> Response:
    session_id, entity, field = map(context.required, ("session", "entity", "field"))
    try:
        declared = await _declared(context, entity, field)
        shape = declared.shape.by_json_name[field].shape if declared else UNTYPED
        value_json = _value_json(context.form, shape)
        stored = await _stored_entity(context, session_id, entity)
        secrets = within(declared.shape.secrets, field) if declared else None
        if loss := masked_loss(stored, field, json.loads(value_json), secrets):
            raise RequestRefused(loss)
        request = CorrectEntityRequest(
            request_id=context.form.get("request_id", ""),
            session_id=session_id,
            entity=entity,
            fields_json=f"{{{json.dumps(field)}:{value_json}}}",
            expected_versions={field: whole_number("version", context.form.get("version", ""))},
            comment=context.form.get("comment", ""),
        )
        await context.sidecar.call("CorrectEntity", request)
    except RequestRefused as refused:
        refusal = sentence(str(refused))
        if refused.reason == "FIELD_CONFLICT":
            # Only now that the person is told of the newer value may the form replace it.
            del context.form["version"]
            refusal = _CONFLICT
        return await _page(context, refusal, status_of(refused))
    address = link("/field", session=session_id, entity=entity, field=field)
    return context.done(f"You corrected `{entity}.{field}`.", address)


def _value_json(form: dict[str, str], shape: Shape) -> str:
    """Return the form's new value as JSON. Only the box `clear` clears the field."""
    value = form.get("value", "")
    if "clear" in form:
        return "null"
    if not value.strip():
        raise RequestRefused(f"the new value is empty, {_NOT_CLEARED}")
    if form.get("format") == "text":
        return json.dumps(value)
    if value.strip() == "null":
        raise RequestRefused(f"the new value is null, {_NOT_CLEARED}")
    return typed_values.as_json(shape, value)


async def _page(context: RequestContext, refusal: str = "", status: int = 200) -> Response:
    session_id, entity, field = map(context.required, ("session", "entity", "field"))
    key, at = context.request.query_params.get("key"), context.number("at")
    now = await context.ledger.diff(session_id, None, None)
    written, busy = list(WrittenCell.all_in(now)), entity in now.busy_entities
    cells = [cell for cell in written if _is_of(cell.change, entity, field, key)]
    declared = await _declared(context, entity, field)
    if not cells and not declared:
        raise RequestRefused(f"the policy has no field `{entity}.{field}`", "FIELD_NOT_FOUND")

    shared_key = shared_keys(written).get(entity, "")
    writes = await _writes(context, shared_key, entity, field, key, own_only=busy)
    # Of the writes that were not read, or that retention has dropped, those that stand are known.
    listed = {write.record.number for write in writes}
    writes += (FieldWrite(c.record, [c.change]) for c in cells if c.record.number not in listed)
    writes.sort(key=lambda write: write.record.number, reverse=True)
    index = next((i for i, w in enumerate(writes) if not at or w.record.number <= at), len(writes))
    chosen = writes[index] if index < len(writes) else None
    start = min(index, max(len(writes) - 1, 0)) // _PAGE_WRITES * _PAGE_WRITES
    may_correct = declared and ADMIN in context.person.roles
    return context.page(
        "field.html",
        status,
        place={"session": session_id, "entity": entity, "field": field},
        key=key,
        shared_key=shared_key,
        busy=busy,
        is_shared=declared and declared.shared_by,
        standing=[cell.change for cell in cells if cell.change.new is not None],
        chosen=chosen,
        is_past=index > 0,
        causes=await Causes(context.ledger).of(chosen.record) if chosen else [],
        writes=writes[start : start + _PAGE_WRITES],
        newer=writes[start - 1] if start else None,
        older=next(iter(writes[start + _PAGE_WRITES :]), None),
        editor=await _editor(context, declared, field) if declared and may_correct else None,
        refusal=refusal,
    )


def _is_of(change: CellChange, entity: str, field: str, key: str | None) -> bool:
    return (change.entity, change.field) == (entity, field) and key in (None, change.key)


async def _declared(context: RequestContext, entity: str, field: str) -> EntityType | None:
    """Return the entity's type in the policy in effect, or None if that lacks the field."""
    policy = await context.console.policies.in_effect(context.sidecar)
    found = policy.entities.get(entity) if policy else None
    return found if found and field in found.shape.by_json_name else None


async def _writes(
    context: RequestContext,
    shared_key: str,
    entity: str,
    field: str,
    key: str | None,
    *,
    own_only: bool,
) -> list[FieldWrite]:
    """Return the records that wrote a field: the session's own, and those of any that share it."""
    wanted = RecordFilter(
        session_id=context.query("session"),
        include_shared=bool(shared_key) and not own_only,
        fields=[f"{entity}.{field}"],
    )
    writes = []
    async for record in context.ledger.records(wanted):
        # Another session may share some other entity with this one, and have its own of this name.
        own = (change for change in record.body.changes if change.shared_key == shared_key)
        if changes := [change for change in own if _is_of(change, entity, field, key)]:
            writes.append(FieldWrite(record, changes))
    return writes


async def _editor(context: RequestContext, entity: EntityType, name: str) -> CorrectionForm:
    field = entity.shape.by_json_name[name]
    stored = await _stored_entity(context, context.query("session"), entity.name)
    value = json.loads(stored.value_json).get(name)
    # A text box would lose a carriage return.
    is_text = type(field.shape) is Text and "\r" not in (value or "")
    if value in (None, REDACTED):
        shown = ""
    else:
        shown = value if is_text else typed_values.as_text(field.shape, value)
    return CorrectionForm(
        permitted=entity.permits(ADMIN, field.name),
        version=stored.field_versions.get(name, 0),
        is_text=is_text,
        expected=sentence(typed_values.expected(field.shape)),
        masked=bool(field.secrets),
        unknown=name in stored.unknown_fields,
        value=shown,
    )


async def _stored_entity(context: RequestContext, session_id: str, name: str) -> Entity:
    """Return an entity as it stands now. The sidecar gives it only to an admin."""
    request = GetEntityRequest(entity=name, session_id=session_id)
    stored: Entity = (await context.sidecar.call("GetEntity", request)).entity
    return stored
