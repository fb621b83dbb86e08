"""A hold as the contract's message, with what a person needs in order to release it."""

from statelatch.v1 import review_service_pb2 as pb
from statelatch_sidecar.domain.record import Kind, Record, Source
from statelatch_sidecar.domain.session import Hold, HoldCause
from statelatch_sidecar.engine import Result, reruns, summary_of_grant
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server import enums, replies
from statelatch_sidecar.server.review.form_schemas import result_schema_json
from statelatch_sidecar.server.review.review_messages import user_message
from statelatch_sidecar.server.review.shown_values import ShownValues


async def in_force(
    runtime: Runtime, reply: Result, hold_id: str, view: View
) -> pb.HeldSession | None:
    """Return a hold, given the result of a `GetDecision` of its decision. None if it is over."""
    progress, session, policies = reply.decision_state, reply.session, runtime.transactions.known
    assert progress
    hold = next((each for each in session.status.holds if each.hold_id == hold_id), None)
    if hold is None:
        return None

    def read() -> pb.HeldSession:
        held = _held(reply, hold, view)
        held.exits.extend(session.policy.exits)
        held.user_message = user_message(session, 0, view)
        if hold.cause in (HoldCause.UNKNOWN_OUTCOME, HoldCause.BAD_RESULT):
            held.may_rerun = reruns(session, policies, progress)
        if hold.cause is HoldCause.UNKNOWN_OUTCOME and (grant := progress.grant):
            policy = policies[grant.policy_version]
            held.summary_parts.extend(summary_of_grant(session, policy, progress))
            held.summary = "".join(held.summary_parts)
            if action := policy.actions.get(grant.action):
                held.result_schema_json = result_schema_json(policy, action.name)
                held.needs_result = action.needs_result
        return held

    return await runtime.read_view(session, read)


def released(
    reply: Result, hold_id: str, records: list[Record], view: View
) -> pb.HeldSession | None:
    """Return a hold with its release, or None if its decision's records have no such release."""
    for record in reversed(records):
        header, hold = record.header, record.body.hold
        if header.kind is Kind.RELEASE and hold and hold.hold_id == hold_id:
            held, progress = _held(reply, hold, view), reply.decision_state
            held.release.actor = header.actor if header.source is Source.PERSON else ""
            held.release.message, held.release.state = record.body.message, header.state_after
            held.release.create_time.CopyFrom(replies.timestamp(header.time_us))
            if hold.cause is HoldCause.UNKNOWN_OUTCOME and progress and progress.settlement:
                held.release.outcome = enums.OUTCOME[progress.settlement.outcome]
            return held
    return None


def _held(reply: Result, hold: Hold, view: View) -> pb.HeldSession:
    progress, session = reply.decision_state, reply.session
    assert progress
    decision = progress.decision
    values = ShownValues(session.policy, decision.action, view)
    return pb.HeldSession(
        hold=replies.hold(hold),
        subject=session.identity.subject,
        state=session.status.state,
        action=decision.action,
        params_json=values.params_json(decision),
        labelled_params=values.params(decision),
        findings=replies.findings((progress.settlement or decision).findings),
    )
