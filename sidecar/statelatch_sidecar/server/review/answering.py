"""Reading and answering one review: the same for a reviewer and, through the host, the user."""

from statelatch.v1.agent_service_pb2 import AnswerUserReviewRequest
from statelatch.v1.review_service_pb2 import ResolveReviewRequest, Review
from statelatch_sidecar.domain import commands, limits
from statelatch_sidecar.domain.approvals import Person
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.checks import checked_comment, checked_id, checked_size, invalid
from statelatch_sidecar.server.review import review_messages


async def read(runtime: Runtime, decision_id: str, person: Person, view: View) -> Review:
    command = commands.GetReview(checked_id("decision_id", decision_id))
    review = review_messages.review(await runtime.run(command, person.actor), person, view)
    if person.is_user and not any(approvers.user for approvers in review.approvers):
        raise CallError(Cause.NOT_AN_APPROVER, "the review does not ask the user")
    return review


async def answer(
    runtime: Runtime, request: ResolveReviewRequest | AnswerUserReviewRequest, person: Person
) -> Review:
    """Record an answer, and return the review as it then stands."""
    params_json = request.params_json if request.HasField("params_json") else None
    if params_json is not None and not request.approve:
        raise invalid("`params_json` goes with `approve`")
    checked_size("params_json", request.params_json, limits.PROPOSAL_BYTES)
    vouch = isinstance(request, AnswerUserReviewRequest) and request.vouch
    if vouch and (params_json is not None or not request.approve):
        raise invalid("`vouch` goes with `approve`, and not with `params_json`")
    command = commands.Resolve(
        decision_id=checked_id("decision_id", request.decision_id),
        approve=request.approve,
        request_id=checked_id("request_id", request.request_id),
        comment=checked_comment(request.comment),
        params_json=params_json,
        version=request.version or 1,
        groups=person.groups,
        by_user=person.is_user,
        vouch=vouch,
    )
    reply = await runtime.run(command, person.actor)
    if reply.refusal:
        raise reply.refusal
    return review_messages.review(reply, person, View())
