"""The queue of reviews and holds, and a person's answers."""

from starlette.responses import PlainTextResponse, Response

from statelatch.v1.decision_pb2 import OUTCOME_FAILED, OUTCOME_SUCCEEDED, OUTCOME_UNSPECIFIED
from statelatch.v1.review_service_pb2 import ReleaseHoldRequest, ResolveReviewRequest
from statelatch_sidecar.console.queue import Place, read_queue
from statelatch_sidecar.console.rendering import sentence
from statelatch_sidecar.console.sidecar import Refused
from statelatch_sidecar.console.visits import REVIEWER, Visit, by_script, needs, status_of

_OUTCOMES = {"succeeded": OUTCOME_SUCCEEDED, "failed": OUTCOME_FAILED}


@needs(REVIEWER)
async def show(visit: Visit) -> Response:
    return await _page(visit)


@needs(REVIEWER)
async def act(visit: Visit) -> Response:
    try:
        match visit.form.get("act"):
            case "approve" | "reject" as answer:
                return visit.done(await _resolve(visit, approve=answer == "approve"))
            case "release":
                return visit.done(await _release(visit))
            case _:
                raise Refused("the form must say `approve`, `reject` or `release`")
    except Refused as refused:
        late = refused.reason == "ALREADY_RESOLVED"
        refusal = f"Your answer came too late: {refused}." if late else sentence(str(refused))
        # 410 tells the script that no other answer can succeed either.
        status = 410 if late else status_of(refused)
    if by_script(visit.request):
        return PlainTextResponse(refusal.replace("`", ""), status)
    return await _page(visit, refusal, status)


async def _page(visit: Visit, refusal: str = "", status: int = 200) -> Response:
    place, session_id = Place(*map(visit.query, Place._fields)), visit.query("session")
    queue = await read_queue(visit.sidecar, place, session_id)
    values = {"queue": queue, "place": place, "session_id": session_id, "refusal": refusal}
    return visit.page("reviews.html", status, **values)


async def _resolve(visit: Visit, *, approve: bool) -> str:
    form = visit.form
    request = ResolveReviewRequest(
        request_id=form.get("request_id", ""),
        decision_id=form.get("key", ""),
        approve=approve,
        comment=form.get("comment", "").strip(),
    )
    decision = (await visit.sidecar.call("ResolveReview", request)).decision
    if approve:
        return "You approved it. The agent can go on."
    return "You rejected it." + " The session is now held." * bool(decision.held)


async def _release(visit: Visit) -> str:
    form = visit.form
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
    session = (await visit.sidecar.call("ReleaseHold", request)).session
    if session.HasField("hold"):
        return f"You released it, but the session has another hold: {session.hold.message}"
    return f"You released it. The session is in {session.state}."
