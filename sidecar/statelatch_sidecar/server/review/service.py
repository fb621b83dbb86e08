"""`ReviewService`: listing, reading and answering reviews and holds."""

from collections.abc import AsyncIterator
from typing import Any

from statelatch.v1 import review_service_pb2 as pb
from statelatch.v1.decision_pb2 import OUTCOME_FAILED, OUTCOME_SUCCEEDED, OUTCOME_UNSPECIFIED
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE
from statelatch_sidecar.domain import commands, limits
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.engine import Result
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.loading import load_agent
from statelatch_sidecar.ledger.rows import Queue
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server import replies
from statelatch_sidecar.server.access.caller import Caller
from statelatch_sidecar.server.checks import (
    checked_comment,
    checked_id,
    checked_page_token,
    checked_size,
    invalid,
)
from statelatch_sidecar.server.review import answering, hold_messages, review_messages
from statelatch_sidecar.server.review.queue_reader import (
    ItemFilter,
    QueueReader,
    decision_id_at,
    id_at,
)

_SUCCEEDED = {OUTCOME_UNSPECIFIED: None, OUTCOME_SUCCEEDED: True, OUTCOME_FAILED: False}


class ReviewService:
    """The RPCs that a reviewer calls."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._queues = {queue: QueueReader(queue) for queue in (Queue.REVIEWS, Queue.HOLDS)}

    async def list_reviews(
        self, request: pb.ListReviewsRequest, caller: Caller
    ) -> pb.ListReviewsResponse:
        view, response = caller.view(request.reveal), pb.ListReviewsResponse()
        async for _, reply in self._waiting(Queue.REVIEWS, request, response, caller):
            if reply.decision_state and reply.decision_state.awaits_answer:
                response.reviews.append(review_messages.review(reply, caller.as_reviewer, view))
        return response

    async def get_review(
        self, request: pb.GetReviewRequest, caller: Caller
    ) -> pb.GetReviewResponse:
        view = caller.view(request.reveal)
        review = await answering.read(self._runtime, request.decision_id, caller.as_reviewer, view)
        return pb.GetReviewResponse(review=review)

    async def list_holds(
        self, request: pb.ListHoldsRequest, caller: Caller
    ) -> pb.ListHoldsResponse:
        view, response = caller.view(request.reveal), pb.ListHoldsResponse()
        response.agent_paused = (await load_agent(self._runtime.store.reader)).paused
        async for hold_id, reply in self._waiting(Queue.HOLDS, request, response, caller):
            if held := await hold_messages.in_force(self._runtime, reply, hold_id, view):
                response.holds.append(held)
        return response

    async def get_hold(self, request: pb.GetHoldRequest, caller: Caller) -> pb.GetHoldResponse:
        view = caller.view(request.reveal)
        hold_id = checked_id("hold_id", request.hold_id)
        decision_id, held = hold_id.partition("-")[0], None
        [reply] = await self._runtime.submit([commands.GetDecision(decision_id)], caller.actor)
        if not isinstance(reply, CallError):
            held = await hold_messages.in_force(self._runtime, reply, hold_id, view)
            if held is None:
                entries = await self._runtime.store.reader.entries_of_decisions([decision_id])
                held = hold_messages.released(reply, hold_id, list(map(unseal, entries)), view)
        elif reply.cause is not Cause.DECISION_NOT_FOUND:
            raise reply
        if held is None:
            raise CallError(Cause.HOLD_NOT_FOUND, f"there is no hold `{hold_id}`")
        return pb.GetHoldResponse(held=held)

    async def resolve_review(
        self, request: pb.ResolveReviewRequest, caller: Caller
    ) -> pb.ResolveReviewResponse:
        review = await answering.answer(self._runtime, request, caller.as_reviewer)
        return pb.ResolveReviewResponse(decision=review.decision, review=review)

    async def release_hold(
        self, request: pb.ReleaseHoldRequest, caller: Caller
    ) -> pb.ReleaseHoldResponse:
        if request.outcome not in _SUCCEEDED:
            raise invalid("`outcome` must be OUTCOME_SUCCEEDED or OUTCOME_FAILED")
        result_text = checked_size("result_text", request.result_text, limits.RESULT_BYTES)
        command = commands.Release(
            hold_id=checked_id("hold_id", request.hold_id),
            request_id=checked_id("request_id", request.request_id),
            comment=checked_comment(request.comment),
            state=checked_id("state", request.state, required=False),
            succeeded=_SUCCEEDED[request.outcome],
            result_text=result_text if request.HasField("result_text") else None,
            skip_steps=request.skip_steps,
        )
        reply = await self._runtime.run(command, caller.actor)
        session = replies.session(reply.session, ENTITY_VIEW_NONE)
        return pb.ReleaseHoldResponse(session=session, duplicate=reply.duplicate)

    async def _waiting(
        self, queue: Queue, request: Any, response: Any, caller: Caller
    ) -> AsyncIterator[tuple[str, Result]]:
        """Yield the id and the decision of each item on one page of a queue.

        This sets the response's `total_size` and `next_page_token`, and ends the page early if the
        response grows large.
        """
        limit = min(request.page_size or 100, 1000)
        wanted = ItemFilter(
            checked_id("session_id", request.session_id, required=False),
            checked_id("subject", request.subject, required=False),
            checked_id("action", request.action, required=False),
            caller.as_reviewer if queue is Queue.REVIEWS and request.waiting_for_me else None,
        )
        after = checked_page_token(request.page_token, r"[0-9]{18} [\w-]+")
        reader = self._runtime.store.reader
        waiting, response.total_size = await self._queues[queue].page(
            reader, wanted, after, limit + 1
        )
        read = commands.GetReview if queue is Queue.REVIEWS else commands.GetDecision
        reads = [read(decision_id_at(place)) for place in waiting[:limit]]
        found = await self._runtime.submit(reads, caller.actor)
        for index, (place, answer) in enumerate(zip(waiting, found, strict=False), 1):
            if not isinstance(answer, CallError):
                yield id_at(place), answer
            # The item's session may have been erased since the queue was read.
            elif answer.cause is not Cause.BODY_DROPPED:
                raise answer
            is_last = index == len(found) or response.ByteSize() > limits.MIB
            if is_last and index < len(waiting):
                response.next_page_token = place
                return
