"""A review as LangGraph's interrupt, and the user's answer as the value that resumes it.

LangGraph replays every earlier resume value whenever a step runs again. So only the latest is
read, and an answer names the review and the version that the user saw.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from statelatch import _user_reviews as user_reviews
from statelatch._decisions import Decision
from statelatch._session import AsyncSession
from statelatch._user_reviews import Approve, Reject, UserAnswer
from statelatch.v1.decision_pb2 import EFFECT_REVIEW

_ANSWER_KEYS = {"decision_id", "version", "approve", "params", "comment"}
# An answer may be the interrupt's own value, with `approve` added.
_INTERRUPT_KEYS = {"type", "action", "message", "awaits_user", "review"}


async def pass_on_resume(session: AsyncSession, decision: Decision) -> str:
    """Send the user's answer if the run was resumed with one. Return why it was refused, if so."""
    value = _latest_resume()
    if not (decision.awaits_user and isinstance(value, Mapping) and "approve" in value):
        return ""
    if problem := _problem(value):
        # An exception could become the call's result, and then nothing would resume the review.
        return f"The answer was not sent: {problem}."
    if value["decision_id"] != decision.decision_id:
        return ""
    review = await session.get_user_review(decision.decision_id)
    seen = replace(review, version=value["version"])
    return await user_reviews.try_answer(session._transport, seen, _answer(value))


async def stop_for_review(session: AsyncSession, decision: Decision, refusal: str) -> None:
    """Interrupt the run. After `pass_on_resume` no resume value is left, so this always raises."""
    value: dict[str, Any] = {
        "type": "statelatch_review",
        "decision_id": decision.decision_id,
        "action": decision.action,
        "message": decision.message,
        "awaits_user": decision.awaits_user,
    }
    if decision.awaits_user:
        review = await session.get_user_review(decision.decision_id)
        value["version"] = review.version
        value["review"] = {
            "summary": review.summary,
            "summary_parts": list(review.summary_parts),
            "params": review.params,
            "original_params": review.original_params,
            "reasons": list(review.reasons),
            "origins": [
                {field.name: getattr(origin, field.name) for field in origin.DESCRIPTOR.fields}
                for origin in review.origins
            ],
            "obstacle": review.obstacle,
            "expire_time": review.expire_time.isoformat(),
            "refusal": refusal,
        }
    interrupt(value)


def use_up_resume(decision: Decision) -> None:
    """Read an ended review's resume values, which in a subgraph would answer the next interrupt."""
    reviewed = decision.approved or any(f.effect == EFFECT_REVIEW for f in decision.findings)
    if reviewed or decision.verdict == "deny":
        _latest_resume()


def _latest_resume() -> object:
    """Read all of this step's resume values, and return the last, or None."""
    value = None
    with suppress(GraphInterrupt):
        while True:
            value = interrupt(None)
    return value


def _problem(value: Mapping[str, Any]) -> str:
    """Return what is wrong with an answer. A misspelt `params` must not approve the old ones."""
    if unknown := value.keys() - _ANSWER_KEYS - _INTERRUPT_KEYS:
        return f"an answer has no key `{min(map(str, unknown))}`"
    if not isinstance(value["approve"], bool):
        return "`approve` must be true or false"
    version = value.get("version")
    if "decision_id" not in value or not (isinstance(version, int) and 0 < version < 2**32):
        return "it needs the interrupt's `decision_id` and `version`"
    if not isinstance(value.get("comment") or "", str):
        return "`comment` must be text"
    return ""


def _answer(value: Mapping[str, Any]) -> UserAnswer:
    comment = value.get("comment") or ""
    if value["approve"]:
        return Approve(params=value.get("params"), comment=comment)
    return Reject(comment)
