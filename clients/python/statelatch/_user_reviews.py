"""Reviews that the session's end user answers, through the host."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, TypeAlias

import grpc

from statelatch import _decisions as decisions
from statelatch import _payloads as payloads
from statelatch._decisions import Decision
from statelatch._errors import SidecarError
from statelatch._transport import Transport
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import review_service_pb2
from statelatch.v1.decision_pb2 import EFFECT_REVIEW, Finding


@dataclass(frozen=True)
class UserReview:
    """What to show the user whose approval a call needs. A model wrote its params: escape them."""

    decision_id: str
    session_id: str
    subject: str
    # 1 as proposed, and one more after each edit. An answer is about one version.
    version: int
    action: str
    # The call in a sentence, or else what the policy says that the action does. It may be empty.
    summary: str = field(repr=False)
    # The same, as the policy's words and the values by turns, to set each value apart.
    summary_parts: tuple[str, ...] = field(repr=False)
    # As they would run, with secrets masked.
    params: dict[str, Any] = field(repr=False)
    # What the model proposed. None unless a person has edited the params.
    original_params: dict[str, Any] | None = field(repr=False)
    # Why the call needs an approval: the message of each guard that asks for one.
    reasons: tuple[str, ...] = field(repr=False)
    # Where the values that origin rules tested came from.
    origins: tuple[review_service_pb2.Sighting, ...] = field(repr=False)
    # What would stop the action even if it were approved now. Empty when nothing would.
    obstacle: str
    expire_time: datetime
    # Where the review stands.
    decision: Decision
    # Why the user's last answer was refused, when `ask_user` is called again for that reason.
    refusal: str = ""
    # The `origins` that `Approve(vouch=True)` vouches for. Show each of them first.
    vouchable: tuple[review_service_pb2.Sighting, ...] = field(default=(), repr=False)


@dataclass(frozen=True, kw_only=True)
class Approve:
    """The user's approval of the review's params, or of `params` in their place.

    `params` are whole, not a patch. A masked value that is left as shown keeps its value.
    """

    params: Mapping[str, Any] | str | None = field(default=None, repr=False)
    comment: str = ""
    # For the rest of the session, the review's `vouchable` values count as the user's own.
    vouch: bool = False


@dataclass(frozen=True)
class Reject:
    """The user's refusal. The model is told the comment."""

    comment: str = ""


UserAnswer: TypeAlias = Approve | Reject
# None leaves the review open.
AskUser: TypeAlias = Callable[[UserReview], Awaitable[UserAnswer | None] | UserAnswer | None]


def check_callback(ask_user: AskUser | None) -> AskUser | None:
    if not (ask_user is None or callable(ask_user)):
        kind = type(ask_user).__name__
        raise TypeError(f"ask_user must be a function of the review, not a {kind}")
    return ask_user


async def get(transport: Transport, session_id: str, decision_id: str) -> UserReview:
    """Return a review of this session. Its id may come from a browser, and so be anyone's."""
    request = pb.GetUserReviewRequest(decision_id=decision_id)
    reply: pb.GetUserReviewResponse = await transport.call("GetUserReview", request)
    if reply.review.session_id != session_id:
        message = f"the review {decision_id} belongs to another session than `{session_id}`"
        raise SidecarError(message, grpc.StatusCode.PERMISSION_DENIED, "NOT_AN_APPROVER")
    return _user_review(reply.review)


async def send(transport: Transport, review: UserReview, answer: UserAnswer) -> UserReview:
    """Pass on an answer, and return the review after it. If it came too late, that is the end."""
    try:
        reply = await transport.call("AnswerUserReview", _request(review, answer))
    except SidecarError as error:
        if error.reason != "ALREADY_RESOLVED":
            raise
        return await get(transport, review.session_id, review.decision_id)
    return _user_review(reply.review)


async def try_answer(transport: Transport, review: UserReview, answer: UserAnswer) -> str:
    """Pass on an answer, and return a sentence on why it was refused, if it was.

    An answer to an earlier version is dropped, so the review goes on waiting for the user.
    """
    try:
        await send(transport, review, answer)
    except SidecarError as error:
        if error.reason in ("CHANGE_REFUSED", "INVALID_REQUEST"):
            why = str(error).removeprefix("AnswerUserReview failed: ")
            return f"{why[:1].upper()}{why[1:]}."
        if error.reason != "REVIEW_CHANGED":
            raise
    return ""


async def ask(transport: Transport, review: UserReview, ask_user: AskUser) -> None:
    """Ask the user about one version of a review, and again after each edit that is refused.

    A callback that repeats a refused edit would never end, so that counts as no answer.
    """
    refused: set[str] = set()
    try:
        while review.decision.awaits_user:
            if (answer := await transport.call_slow(ask_user, review)) is None:
                return
            edit = _request(review, answer).params_json
            refusal = await try_answer(transport, review, answer)
            if not refusal or edit in refused:
                return
            refused.add(edit)
            # The callback may have changed the params that it was given.
            fresh = await get(transport, review.session_id, review.decision_id)
            if fresh.version != review.version:
                return
            review = replace(fresh, refusal=refusal)
    except Exception as error:
        error.add_note(f"`{review.action}` did not run. Resume or withdraw {review.decision_id}.")
        raise


def _request(review: UserReview, answer: object) -> pb.AnswerUserReviewRequest:
    if not isinstance(answer, Approve | Reject):
        kind = type(answer).__name__
        raise TypeError(f"the user's answer must be `Approve()` or `Reject()`, not this {kind}")
    request = pb.AnswerUserReviewRequest(
        request_id=payloads.new_id(),
        decision_id=review.decision_id,
        version=review.version,
        approve=isinstance(answer, Approve),
        comment=payloads.sendable(answer.comment),
        vouch=isinstance(answer, Approve) and answer.vouch,
    )
    if isinstance(answer, Approve) and answer.params is not None:
        request.params_json = payloads.as_text(answer.params)
    return request


def _reasons(findings: Iterable[Finding]) -> tuple[str, ...]:
    return tuple(decisions.enforced(each for each in findings if each.effect == EFFECT_REVIEW))


def _user_review(review: review_service_pb2.Review) -> UserReview:
    edited = review.HasField("original")
    # The approvers of a guard that the model's params failed are still asked after an edit.
    reasons = _reasons(review.findings) or _reasons(review.original.findings)
    return UserReview(
        decision_id=review.decision_id,
        session_id=review.session_id,
        subject=review.subject,
        version=review.version,
        action=review.action,
        summary=review.summary or review.description,
        summary_parts=tuple(review.summary_parts or [review.description]),
        params=json.loads(review.params_json or "{}"),
        original_params=json.loads(review.original.params_json or "{}") if edited else None,
        reasons=reasons,
        origins=tuple(review.origins),
        vouchable=tuple(review.vouchable),
        obstacle=review.obstacle.message,
        expire_time=review.expire_time.ToDatetime(UTC),
        decision=decisions.without_grant(review.decision),
    )
