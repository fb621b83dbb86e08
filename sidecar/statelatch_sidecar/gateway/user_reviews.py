"""Asking the user about a review, with a form that the host shows.

This is the only code that answers a review. It takes the answer from the question that it asked
itself, so no answer to a server's question can reach it.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import anyio
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from statelatch import Approve, Reject, SidecarError, UserReview
from statelatch_sidecar.domain.formatting import visible
from statelatch_sidecar.gateway.hosts import Host
from statelatch_sidecar.gateway.messages import Payload
from statelatch_sidecar.gateway.sessions import GatewaySession

NO, ONCE, VOUCH = "No", "Yes, this once", "Yes, and trust for this session"

log = logging.getLogger("statelatch.gateway")

_ANSWERS: dict[str, Approve | Reject] = {NO: Reject(), ONCE: Approve(), VOUCH: Approve(vouch=True)}


async def ask_user(host: Host, session: GatewaySession, decision_id: str) -> bool:
    """Put a review to the user, and return whether the call may be made again, for its verdict."""
    if not (host.takes_questions and host.elicits("form")):
        return False
    try:
        remote = await session.remote()
        # A gRPC call that is cancelled would end the host's whole connection.
        with anyio.CancelScope(shield=True):
            review = await remote.get_user_review(decision_id)
        reply: Payload = {}
        left_s = (review.expire_time - datetime.now(UTC)).total_seconds()
        with _only_form(session, decision_id), anyio.move_on_after(left_s):
            reply = await host.ask("elicitation/create", _form(review))
        if (answer := _answer(reply, review)) is None:
            return False
        with anyio.CancelScope(shield=True):
            review = await remote.answer_user_review(decision_id, answer, version=review.version)
    except (MCPError, ValidationError, SidecarError) as error:
        log.warning("the user was not heard on review %s: %s", decision_id, error)
        return False
    # After a No that came too late, a new proposal might be allowed.
    return isinstance(answer, Approve) or review.decision.reason == "REVIEW_REJECTED"


@contextmanager
def _only_form(session: GatewaySession, decision_id: str) -> Iterator[None]:
    """Withdraw a review's earlier form, which a repeated call replaces."""
    if earlier := session.forms.get(decision_id):
        earlier.cancel()
    with anyio.CancelScope() as own:
        session.forms[decision_id] = own
        try:
            yield
        finally:
            if session.forms.get(decision_id) is own:
                del session.forms[decision_id]


def _form(review: UserReview) -> Payload:
    """Return the question. A model wrote the values, so each is quoted, and kept on one line."""
    parts = enumerate(review.summary_parts)
    summary = "".join(_quoted(part) if index % 2 else part for index, part in parts)
    params = [f"  {_quoted(key)}: {_quoted(value)}" for key, value in review.params.items()]
    lines = [f"Statelatch: may the agent run `{review.action}`?", " ".join(summary.split())]
    lines += [*params, *review.reasons, review.obstacle]
    if review.vouchable:
        values = ", ".join(dict.fromkeys(_quoted(each.value) for each in review.vouchable))
        lines.append(f"If you trust {values} for this session, it counts as given by you.")
    # There is no default, so a host that fills in forms by itself approves nothing.
    answer = {"type": "string", "title": "Run it?", "enum": _choices(review)}
    return {
        "message": "\n".join(map(visible, filter(None, lines))),
        "requestedSchema": {
            "type": "object",
            "properties": {"answer": answer},
            "required": ["answer"],
        },
    }


def _answer(reply: Payload, review: UserReview) -> Approve | Reject | None:
    if reply.get("action") == "decline":
        return Reject()
    choice = (reply.get("content") or {}).get("answer", "")
    is_chosen = reply.get("action") == "accept" and choice in _choices(review)
    return _ANSWERS[choice] if is_chosen else None


def _choices(review: UserReview) -> list[str]:
    return [NO, ONCE, VOUCH] if review.vouchable else [NO, ONCE]


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
