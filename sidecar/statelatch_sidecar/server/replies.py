"""Sessions and decisions as the contract's messages."""

from collections.abc import Iterable

from google.protobuf import any_pb2
from google.protobuf.timestamp_pb2 import Timestamp
from msgspec.structs import replace

from statelatch.v1 import decision_pb2, session_pb2
from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.decision import DecisionState, Finding, Grant, Reason, Shadow
from statelatch_sidecar.domain.session import Hold
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.domain.values import REDACTED, Json, canonical, json_text, masked
from statelatch_sidecar.engine import Result, SessionView
from statelatch_sidecar.formats.model_output import parse_model_output
from statelatch_sidecar.formats.strict_json import exact_text
from statelatch_sidecar.policy.advice import WAIT_FOR_PERSON
from statelatch_sidecar.policy.model import Action, Policy
from statelatch_sidecar.policy.shapes import MISFITS, MessageShape, Shape
from statelatch_sidecar.prompting.outputs import is_screened
from statelatch_sidecar.server import enums


def timestamp(time_us: int) -> Timestamp:
    return Timestamp(seconds=time_us // SECOND_US, nanos=time_us % SECOND_US * 1000)


def findings(found: Iterable[Finding]) -> list[decision_pb2.Finding]:
    return [
        decision_pb2.Finding(
            rule=finding.rule,
            field=finding.field,
            expected=finding.expected,
            message=finding.message,
            effect=enums.EFFECT[finding.effect],
            shadow=finding.shadow,
        )
        for finding in found
    ]


def decision(reply: Result, *, with_grant: bool = True) -> decision_pb2.Decision:
    progress = reply.decision_state
    assert progress
    made, grant = progress.decision, progress.open_grant
    permitted = reply.session.policy.state(made.state).actions
    if progress.approved and progress.under_review and reply.session.agent.paused:
        message = f"`{made.action}` is approved, but the agent is paused. {WAIT_FOR_PERSON}"
        made = replace(made, reason=Reason.AGENT_PAUSED, message=message, stopped=True)
    return decision_pb2.Decision(
        decision_id=progress.request.decision_id,
        verdict=enums.VERDICT[made.verdict],
        reason=enums.REASON[made.reason],
        message=made.message,
        findings=findings(made.findings),
        grant=_grant(progress, grant, reply.session.policy)
        if grant and with_grant and not grant.backend
        else None,
        duplicate=reply.duplicate,
        outcome=enums.OUTCOME[progress.settlement and progress.settlement.outcome],
        state=made.state,
        fingerprint=made.fingerprint,
        allowed_actions=made.allowed_actions or (() if made.held or made.stopped else permitted),
        removed=made.removed,
        session_id=progress.session_id,
        action=made.action,
        shadow=_shadow(made.shadow) if made.shadow else None,
        held=made.held,
        approved=progress.approved,
        awaits_user=progress.review is not None and progress.awaits_user,
        edit_note=progress.review.edit_note if progress.review else "",
        request_id=getattr(progress.request, "request_id", ""),
    )


def session(session: SessionView, view: int, *, reveal: bool = False) -> session_pb2.Session:
    identity, status = session.identity, session.status
    shown = {} if view == session_pb2.ENTITY_VIEW_NONE else session.policy.entities
    return session_pb2.Session(
        session_id=identity.session_id,
        subject=identity.subject,
        state=status.state,
        fingerprint=session.fingerprint,
        hold=hold(session.holds[0]) if session.holds else None,
        last_active_time=timestamp(status.active_us),
        entities={name: entity(session, name, view, reveal=reveal) for name in shown},
        attributes=identity.attributes,
        finished=session.finished,
        allowed_actions=session.allowed_actions,
        open_decision_ids=[pending.decision_id for pending in status.pending],
        corrections=status.corrections,
        strikes=len(session.strikes),
        create_time=timestamp(identity.time_us),
        labels=status.labels,
    )


def entity(
    session: SessionView, name: str, view: int = 0, *, reveal: bool = False
) -> session_pb2.Entity:
    shape, entities = session.policy.entities[name].shape, session.entities
    meta, omitted = entities.meta(name), []
    if meta.shared_key and meta.size_bytes > limits.ENTITY_BYTES:
        omitted = sorted(field for field, count in meta.entry_counts.items() if count)
    if omitted:
        values = {f: entities.value(name, f) for f in meta.field_versions if f not in omitted}
        fields = {field: value for field, value in values.items() if value is not None}
        marks = [entities.mark(name, field, None) for field in shape.by_json_name]
    else:
        stored = session.entity(name)
        fields, marks = stored.fields, stored.marks_of(None)

    def shown(mark: str | None) -> Json:
        members = shape.with_zeros(masked(fields, () if reveal else shape.secrets, mark))
        return {field: value for field, value in members.items() if field not in omitted}

    return session_pb2.Entity(
        value_json=canonical(shown(REDACTED)).decode(),
        field_versions=meta.field_versions,
        value=packed(shape, shown(None)) if view == session_pb2.ENTITY_VIEW_PACKED else None,
        shared_key=meta.shared_key,
        unknown_fields=sorted({mark.field for mark in marks if mark.gaps}),
        omitted_fields=omitted,
    )


def hold(held: Hold) -> session_pb2.Hold:
    return session_pb2.Hold(
        hold_id=held.hold_id,
        cause=enums.HOLD_CAUSE[held.cause],
        message=held.message,
        decision_id=held.decision_id,
        session_id=held.session_id,
        create_time=timestamp(held.time_us),
    )


def _shadow(shadow: Shadow) -> decision_pb2.Shadow:
    return decision_pb2.Shadow(
        verdict=enums.VERDICT[shadow.verdict], reason=enums.REASON[shadow.reason]
    )


def _grant(progress: DecisionState, grant: Grant, policy: Policy) -> decision_pb2.Grant:
    params, action, request = (
        progress.decision.params,
        policy.actions.get(grant.action),
        progress.request,
    )
    assert isinstance(request, Propose)
    # Shadow mode hands back the very text or bytes that were sent.
    as_sent = grant.shadow and progress.original is None
    text, sent = (request.params_json, request.packed) if as_sent else (None, None)
    if as_sent and request.model_output is not None:
        text = exact_text(parse_model_output(request.model_output).params or {})
    message = _any(sent.type_name, sent.data) if sent else None
    if action and not (sent or request.oversize_bytes):
        is_checked = grant.policy_version == policy.version and not grant.shadow
        if (is_checked and action.params_fit_message) or _fits_message(action, params):
            message = packed(action.params, params)
    return decision_pb2.Grant(
        action=grant.action,
        params_json=text or json_text(params or {}),
        expire_time=timestamp(grant.expire_us),
        params=message,
        # The earlier policy that will settle the grant is not at hand.
        screened=grant.policy_version != policy.version or is_screened(policy, grant),
    )


def _fits_message(action: Action, params: Json) -> bool:
    """Whether the action's message would hold all of the params."""
    validation = action.params_validation()
    action.params.read(params, "", validation)
    return validation.fits_message and not (validation.findings or validation.removed)


def packed(shape: Shape, value: Json) -> any_pb2.Any | None:
    """None for a type that is not the policy's own, and for a value stored under another type."""
    if not isinstance(shape, MessageShape) or shape.full_name.startswith("statelatch."):
        return None
    try:
        return _any(shape.full_name, shape.native(value).SerializeToString())
    except MISFITS:
        return None


def _any(type_name: str, data: bytes) -> any_pb2.Any:
    return any_pb2.Any(type_url=f"type.googleapis.com/{type_name}", value=data)
