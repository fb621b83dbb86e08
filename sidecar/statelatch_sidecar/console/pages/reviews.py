"""The queue of reviews and holds, and a person's answers."""

from starlette.responses import PlainTextResponse, Response

from statelatch.v1.decision_pb2 import OUTCOME_FAILED, OUTCOME_SUCCEEDED, OUTCOME_UNSPECIFIED
from statelatch.v1.review_service_pb2 import ReleaseHoldRequest, ResolveReviewRequest
from statelatch_sidecar.console.rendering import sentence
from statelatch_sidecar.console.request_context import (
    REVIEWER,
    RequestContext,
    by_script,
    requires_roles,
    status_of,
)
from statelatch_sidecar.console.review_queue import QueueCursor, read_queue
from statelatch_sidecar.console.sidecar_client import RequestRefused

_OUTCOMES = {"succeeded": OUTCOME_SUCCEEDED, "failed": OUTCOME_FAILED}


@requires_roles(REVIEWER)
async def show(context: RequestContext) -> Response:
    return await _page(context)


@requires_roles(REVIEWER)
async def act(context: RequestContext) -> Response:
    try:
        match context.form.get("act"):
            case "approve" | "reject" as answer:
                return context.done(await _resolve(context, approve=answer == "approve"))
            case "release":
                return context.done(await _release(context))
            case _:
                raise RequestRefused("the form must say `approve`, `reject` or `release`")
    except RequestRefused as refused:
        late = refused.reason == "ALREADY_RESOLVED"
        refusal = f"Your answer came too late: {refused}." if late else sentence(str(refused))
        # 410 tells the script that no other answer can succeed either.
        status = 410 if late else status_of(refused)
    if by_script(context.request):
        return PlainTextResponse(refusal.replace("`", ""), status)
    return await _page(context, refusal, status)


async def _page(context: RequestContext, refusal: str = "", status: int = 200) -> Response:
    cursor = QueueCursor(*map(context.query, QueueCursor._fields))
    session_id = context.query("session")
    queue = await read_queue(context.sidecar, cursor, session_id)
    values = {"queue": queue, "place": cursor, "session_id": session_id, "refusal": refusal}
    return context.page("reviews.html", status, **values)


async def _resolve(context: RequestContext, *, approve: bool) -> str:
    form = context.form
    request = ResolveReviewRequest(
        request_id=form.get("request_id", ""),
        decision_id=form.get("key", ""),
        approve=approve,
        comment=form.get("comment", "").strip(),
    )
    decision = (await context.sidecar.call("ResolveReview", request)).decision
    if approve:
        return "You approved it. The agent can go on."
    return "You rejected it." + " The session is now held." * bool(decision.held)


async def _release(context: RequestContext) -> str:
    form = context.form
    outcome, result = form.get("outcome", ""), form.get("result", "")
    request = ReleaseHoldRequest(
        request_id=form.get("request_id", ""),
        hold_id=form.get("key", ""),
        comment=form.get("comment", "").strip(),
        state=form.get("state", ""),
        outcome=_OUTCOMES.get(outcome, OUTCOME_UNSPECIFIED),
        # The field is hidden for a failure, and may still hold what was typed before.
        result_text=result if result.strip() and outcome == "succeeded" else None,
        skip_steps="skip_steps" in form,
    )
    session = (await context.sidecar.call("ReleaseHold", request)).session
    if session.HasField("hold"):
        return f"You released it, but the session has another hold: {session.hold.message}"
    return f"You released it. The session is in {session.state}."
