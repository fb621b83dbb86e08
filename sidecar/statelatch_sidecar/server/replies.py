"""Sessions and decisions as the contract's messages."""

from collections.abc import Iterable
from contextlib import suppress

from google.protobuf import any_pb2
from google.protobuf.timestamp_pb2 import Timestamp

from statelatch.v1 import decision_pb2, session_pb2
from statelatch_sidecar.domain.decision import Finding, Grant, Shadow, Ticket
from statelatch_sidecar.domain.session import Hold
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.domain.values import REDACTED, Json, canonical, json_text, masked
from statelatch_sidecar.engine.decide import Reply
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.shapes import MessageShape, Shape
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


def decision(reply: Reply, *, with_grant: bool = True) -> decision_pb2.Decision:
    ticket = reply.ticket
    assert ticket
    made, grant = ticket.decision, ticket.open_grant
    return decision_pb2.Decision(
        decision_id=ticket.request.decision_id,
        verdict=enums.VERDICT[made.verdict],
        reason=enums.REASON[made.reason],
        message=made.message,
        findings=findings(made.findings),
        grant=_grant(ticket, grant, reply.session.policy)
        if grant and with_grant and not grant.backend
        else None,
        duplicate=reply.duplicate,
        outcome=enums.OUTCOME[ticket.settlement and ticket.settlement.outcome],
        state=made.state,
        fingerprint=made.fingerprint,
        allowed_actions=made.allowed_actions,
        session_id=ticket.session_id,
        action=made.action,
        shadow=_shadow(made.shadow) if made.shadow else None,
        held=made.held,
        approved=ticket.approved,
    )


def session(draft: Draft, view: int, *, reveal: bool = False) -> session_pb2.Session:
    identity, status = draft.identity, draft.status
    shown = {} if view == session_pb2.ENTITY_VIEW_NONE else draft.policy.entities
    return session_pb2.Session(
        session_id=identity.session_id,
        subject=identity.subject,
        state=status.state,
        fingerprint=draft.fingerprint,
        hold=hold(draft.holds[0]) if draft.holds else None,
        last_active_time=timestamp(status.active_us),
        entities={name: entity(draft, name, view, reveal=reveal) for name in shown},
        attributes=identity.attributes,
        finished=draft.finished,
        allowed_actions=draft.allowed_actions,
        open_decision_ids=[pending.decision_id for pending in status.pending],
        corrections=status.corrections,
        strikes=len(draft.strikes),
        create_time=timestamp(identity.time_us),
    )


def entity(draft: Draft, name: str, view: int = 0, *, reveal: bool = False) -> session_pb2.Entity:
    stored, shape = draft.entity(name), draft.policy.entities[name].shape

    def shown(mark: str | None) -> Json:
        return shape.with_zeros(masked(stored.fields, () if reveal else shape.secrets, mark))

    return session_pb2.Entity(
        value_json=canonical(shown(REDACTED)).decode(),
        field_versions=stored.head.field_versions,
        value=packed(shape, shown(None)) if view == session_pb2.ENTITY_VIEW_PACKED else None,
        shared_key=stored.head.shared_key,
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


def _grant(ticket: Ticket, grant: Grant, policy: Policy) -> decision_pb2.Grant:
    params, action = ticket.decision.params, policy.actions.get(grant.action)
    fits = False
    if action:
        reading = action.params_reading()
        action.params.read(params, "", reading)
        fits = reading.fits_message and not reading.findings
    return decision_pb2.Grant(
        action=grant.action,
        params_json=json_text(params),
        expire_time=timestamp(grant.expire_us),
        params=packed(action.params, params) if action and fits else None,
        # The earlier policy that will settle the grant is not at hand.
        screened=grant.policy_version != policy.version
        or bool(action and is_screened(action, grant)),
    )


def packed(shape: Shape, value: Json) -> any_pb2.Any | None:
    """None for a type that is not the policy's own, and for a value stored under another type."""
    if isinstance(shape, MessageShape) and not shape.cel_type.name.startswith("statelatch."):
        with suppress(TypeError, ValueError, KeyError, AttributeError):
            data = shape.native(value).SerializeToString()
            return any_pb2.Any(type_url=f"type.googleapis.com/{shape.cel_type}", value=data)
    return None
