"""Asking for a decision, and for one that was made earlier."""

from collections.abc import Mapping
from typing import Any, TypedDict

from statelatch import _decisions as decisions
from statelatch import _payloads as payloads
from statelatch import _reviews as reviews
from statelatch._decisions import Decision
from statelatch._transport import Transport
from statelatch._user_reviews import AskUser
from statelatch.v1 import agent_service_pb2 as pb


class ProposalOptions(TypedDict, total=False):
    """The options of a proposal. `ProposeRequest` describes all but `wait_s`."""

    request_id: str | None
    turn_id: str | None
    confidence: float | None
    risk: Mapping[str, float] | None
    risk_assessment: str | None
    expected_fingerprint: str | None
    # How long to wait for people's answers, if the verdict is a review. `ask_user` is not timed.
    wait_s: float


def add_options(request: pb.ProposeRequest | pb.ExecuteRequest, options: ProposalOptions) -> float:
    """Add the options to a proposal, and return `wait_s`."""
    if unknown := options.keys() - ProposalOptions.__optional_keys__:
        raise TypeError(f"a proposal has no option `{min(unknown)}`")
    sent: dict[str, Any] = {name: value for name, value in options.items() if name != "wait_s"}
    sent["request_id"] = payloads.request_id(options.get("request_id"))
    if assessment := sent.get("risk_assessment"):
        sent["risk_assessment"] = payloads.sendable(assessment)
    request.MergeFrom(type(request)(**sent))  # type: ignore[arg-type]
    return reviews.check_wait(options.get("wait_s", 0))


async def propose(
    transport: Transport,
    request: pb.ProposeRequest,
    options: ProposalOptions,
    ask_user: AskUser | None,
) -> Decision:
    wait_s = add_options(request, options)
    reply: pb.ProposeResponse = await transport.call("Propose", request)
    if request.validate_only:
        return decisions.without_grant(reply.decision)
    if reviews.is_worth_claiming(reply.decision, wait_s, ask_user):
        return await reviews.claim(transport, reply.decision.decision_id, wait_s, ask_user)
    own_request_id = options.get("request_id") is None
    return decisions.on_proposal(reply.decision, own_request_id=own_request_id)


async def get_decision(transport: Transport, decision_id: str) -> Decision:
    request = pb.GetDecisionRequest(decision_id=decision_id)
    reply: pb.GetDecisionResponse = await transport.call("GetDecision", request)
    return decisions.without_grant(reply.decision)
