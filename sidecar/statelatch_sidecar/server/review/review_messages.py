"""A review as the contract's message, for one person to read."""

from msgspec.structs import asdict

from statelatch.v1 import review_service_pb2 as pb
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.approvals import Answer, Person, Tally, describe_missing
from statelatch_sidecar.domain.decision import DecisionState
from statelatch_sidecar.domain.values import ALL_SECRET
from statelatch_sidecar.engine import Result, SessionView, refusal_of, vouchable
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.server import enums, replies
from statelatch_sidecar.server.review.form_schemas import params_schema_json
from statelatch_sidecar.server.review.shown_values import ShownValues


def review(reply: Result, person: Person, view: View) -> pb.Review:
    """Return the review in a command's result, with what the person may do about it."""
    progress, session = reply.decision_state, reply.session
    assert progress and progress.review and isinstance(progress.request, commands.Propose)
    terms, request, original = progress.review, progress.request, progress.original
    asked = progress.asked or progress.decision
    action = session.policy.actions.get(asked.action)
    values = ShownValues(session.policy, asked.action, view)
    message = pb.Review(
        decision_id=request.decision_id,
        session_id=request.session_id,
        subject=session.identity.subject,
        state=session.status.state,
        action=asked.action,
        description=action.description if action else "",
        summary="".join(terms.summary),
        summary_parts=terms.summary,
        params_json=values.params_json(asked),
        labelled_params=values.params(asked),
        params_schema_json=params_schema_json(session.policy, action.name) if action else "{}",
        findings=replies.findings(asked.findings),
        facts=map(values.fact, terms.facts),
        lets=map(values.let, terms.lets),
        confidence=asked.confidence,
        risk=request.risk,
        create_time=replies.timestamp(terms.time_us),
        expire_time=replies.timestamp(terms.expire_us),
        origins=[pb.Sighting(**asdict(sighting)) for sighting in asked.origins],
        vouchable=[pb.Sighting(**asdict(each)) for each in vouchable(session.policy, asked)],
        version=terms.version,
        approvers=map(_approvers, progress.tallies),
        answers=map(_answer, progress.answers),
        # The grant is the host's, and only a claim gives it.
        decision=replies.decision(reply, with_grant=False),
        cannot_approve=cannot_approve(progress, session.identity.subject, person),
        can_reject=refusal_of(progress, session.identity.subject, person, approve=False) is None,
    )
    for pending in (p for p in session.reviews if p.decision_id == request.decision_id):
        message.user_message = user_message(session, pending.later_messages, view)
    if original:
        message.original.params_json = values.params_json(original)
        message.original.labelled_params.extend(values.params(original))
        message.original.findings.extend(replies.findings(original.findings))
    if obstacle := reply.obstacle:
        message.obstacle.reason = enums.REASON[obstacle.reason]
        message.obstacle.message = obstacle.message
        message.obstacle.approval_kept = obstacle.approval_kept
    return message


def cannot_approve(progress: DecisionState, subject: str, person: Person) -> str:
    """Return why a person's approval would not count. Empty if the review waits for them."""
    if refusal := refusal_of(progress, subject, person, approve=True):
        return str(refusal)
    if any(tally.waits_for(person) for tally in progress.tallies):
        return ""
    return f"it still needs {describe_missing(progress.tallies)}, and no more from you"


def user_message(session: SessionView, later_count: int, view: View) -> str:
    """Return the user's message before the last `later_count`, if the session still keeps it."""
    if later_count >= len(session.user_messages):
        return ""
    policy = session.policy
    is_masked = policy.has_secrets and not policy.events[commands.USER_MESSAGE].shown_to_reviewers
    return str(view.value(session.user_messages[-1 - later_count], ALL_SECRET if is_masked else ()))


def _approvers(tally: Tally) -> pb.Approvers:
    names = [person.actor for person in tally.people]
    return pb.Approvers(**asdict(tally.approvers), approved_by=names)


def _answer(answer: Answer) -> pb.Answer:
    return pb.Answer(
        actor=answer.actor,
        user=answer.command.by_user,
        approve=answer.command.approve,
        version=answer.version,
        edit=answer.is_edit,
        comment=answer.command.comment,
        create_time=replies.timestamp(answer.time_us),
    )
