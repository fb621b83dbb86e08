"""`ReviewService`."""

import re
from collections.abc import AsyncIterator, Iterable
from typing import Any

from msgspec.structs import asdict

from statelatch.v1 import review_service_pb2 as pb
from statelatch.v1.decision_pb2 import OUTCOME_FAILED, OUTCOME_SUCCEEDED, OUTCOME_UNSPECIFIED
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE
from statelatch_sidecar.domain import commands, limits
from statelatch_sidecar.domain.decision import DecisionState, Fact
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine import SessionView
from statelatch_sidecar.ledger.loading import load_agent, queued
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.ledger.rows import Queue
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server import replies
from statelatch_sidecar.server.access import Caller
from statelatch_sidecar.server.requests import checked_comment, checked_id, invalid

_SUCCEEDED = {OUTCOME_UNSPECIFIED: None, OUTCOME_SUCCEEDED: True, OUTCOME_FAILED: False}
_PLACE = re.compile(r"[0-9]{18} [\w-]+", re.ASCII)


class ReviewService:
    """The RPCs that a reviewer calls."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def list_reviews(
        self, request: pb.ListReviewsRequest, caller: Caller
    ) -> pb.ListReviewsResponse:
        view, response = View(reveal=caller.may_reveal(request.reveal)), pb.ListReviewsResponse()
        async for _, progress, session in self._waiting(Queue.REVIEWS, request, response, caller):
            if progress.under_review and not progress.approved:
                response.reviews.append(_review(progress, session, view))
        return response

    async def list_holds(
        self, request: pb.ListHoldsRequest, caller: Caller
    ) -> pb.ListHoldsResponse:
        view, response = View(reveal=caller.may_reveal(request.reveal)), pb.ListHoldsResponse()
        response.agent_paused = (await load_agent(self._runtime.store.reader)).paused
        async for hold_id, progress, session in self._waiting(
            Queue.HOLDS, request, response, caller
        ):
            decision, settlement = progress.decision, progress.settlement
            for hold in (hold for hold in session.status.holds if hold.hold_id == hold_id):
                response.holds.add(
                    hold=replies.hold(hold),
                    subject=session.identity.subject,
                    state=session.status.state,
                    action=decision.action,
                    params_json=_params_json(progress, view),
                    findings=replies.findings((settlement or decision).findings),
                    exits=session.policy.exits,
                )
        return response

    async def resolve_review(
        self, request: pb.ResolveReviewRequest, caller: Caller
    ) -> pb.ResolveReviewResponse:
        command = commands.Resolve(
            decision_id=checked_id("decision_id", request.decision_id),
            approve=request.approve,
            request_id=checked_id("request_id", request.request_id),
            comment=checked_comment(request.comment),
        )
        reply = await self._runtime.run(command, caller.actor)
        # A repeat may come after the claim, and the grant is not the reviewer's.
        return pb.ResolveReviewResponse(decision=replies.decision(reply, with_grant=False))

    async def release_hold(
        self, request: pb.ReleaseHoldRequest, caller: Caller
    ) -> pb.ReleaseHoldResponse:
        if request.outcome not in _SUCCEEDED:
            raise invalid("`outcome` must be OUTCOME_SUCCEEDED or OUTCOME_FAILED")
        if len(request.result_text.encode()) > limits.RESULT_BYTES:
            raise invalid(f"`result_text` must be at most {limits.RESULT_BYTES} bytes")
        command = commands.Release(
            hold_id=checked_id("hold_id", request.hold_id),
            request_id=checked_id("request_id", request.request_id),
            comment=checked_comment(request.comment),
            state=checked_id("state", request.state, required=False),
            succeeded=_SUCCEEDED[request.outcome],
            result_text=request.result_text if request.HasField("result_text") else None,
            skip_steps=request.skip_steps,
        )
        reply = await self._runtime.run(command, caller.actor)
        session = replies.session(reply.session, ENTITY_VIEW_NONE)
        return pb.ReleaseHoldResponse(session=session, duplicate=reply.duplicate)

    async def _waiting(
        self, queue: Queue, request: Any, response: Any, caller: Caller
    ) -> AsyncIterator[tuple[str, DecisionState, SessionView]]:
        """One page of a queue as it now stands, which ends early if the response grows large."""
        limit = min(request.page_size or 100, 1000)
        session_id = checked_id("session_id", request.session_id, required=False)
        after = request.page_token
        if after and not _PLACE.fullmatch(after):
            raise invalid("`page_token` must be the `next_page_token` of an earlier page")
        waiting = await queued(self._runtime.store.reader, queue, after, limit + 1, session_id)
        # A hold's id starts with its decision's.
        reads = [commands.GetDecision(id_.partition("-")[0]) for _, id_ in waiting[:limit]]
        answers = await self._runtime.submit(reads, caller.actor)
        for index, ((place, id_), answer) in enumerate(zip(waiting, answers, strict=False), 1):
            if isinstance(answer, CallError):
                raise answer
            assert answer.decision_state
            yield id_, answer.decision_state, answer.session
            is_last = index == len(answers) or response.ByteSize() > limits.MIB
            if is_last and index < len(waiting):
                response.next_page_token = place
                return


def _review(progress: DecisionState, session: SessionView, view: View) -> pb.Review:
    decision, review, request = progress.decision, progress.review, progress.request
    assert review and isinstance(request, commands.Propose)
    action = session.policy.actions.get(decision.action)
    return pb.Review(
        decision_id=request.decision_id,
        session_id=request.session_id,
        subject=session.identity.subject,
        state=session.status.state,
        action=decision.action,
        description=action.description if action else "",
        params_json=_params_json(progress, view),
        findings=replies.findings(decision.findings),
        facts=_facts(review.facts, view),
        lets=_facts(review.lets, view),
        confidence=decision.confidence,
        risk=request.risk,
        create_time=replies.timestamp(review.time_us),
        expire_time=replies.timestamp(review.expire_us),
        origins=[pb.Sighting(**asdict(sighting)) for sighting in decision.origins],
    )


def _params_json(progress: DecisionState, view: View) -> str:
    params = view.value(progress.decision.params, progress.decision.secrets)
    return "" if params is None else json_text(params)


def _facts(facts: Iterable[Fact], view: View) -> list[pb.Fact]:
    shown = map(view.fact, facts)
    return [
        pb.Fact(name=f["name"], key=f.get("key"), value_json=json_text(f["value"])) for f in shown
    ]
