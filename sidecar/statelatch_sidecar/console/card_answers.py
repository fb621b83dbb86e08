"""A card's form: what it offers, and sending what the person has put in it."""

from collections.abc import Mapping
from typing import NamedTuple

from statelatch.v1.decision_pb2 import OUTCOME_FAILED, OUTCOME_SUCCEEDED, OUTCOME_UNSPECIFIED
from statelatch.v1.review_service_pb2 import (
    HeldSession,
    ReleaseHoldRequest,
    ResolveReviewRequest,
    Review,
)
from statelatch_sidecar.console import card_status, typed_forms
from statelatch_sidecar.console.review_queue import QueueItem, read_item
from statelatch_sidecar.console.sidecar_client import RequestRefused, SidecarClient

Form = Mapping[str, str]

_OUTCOMES = {"succeeded": OUTCOME_SUCCEEDED, "failed": OUTCOME_FAILED}
_EDITED = "Someone has edited this call, so your answer was not recorded. Read it as it is now."
_OBSTRUCTED = (
    "Something now stands in its way, so your approval was not recorded. Read the warning."
)


class Receipt(NamedTuple):
    """What came of an answer, and the card as it then stands."""

    item: QueueItem
    text: str
    tone: str = "good"
    status: int = 200


def edit_form(review: Review, params_json: str = "") -> typed_forms.Input | None:
    """Return the form for a review's params, or None if it has none that can be edited."""
    try:
        params = typed_forms.parsed(params_json or review.params_json or "null")
        form = typed_forms.build("params", "The details", review.params_schema_json, params)
    except (ValueError, RecursionError):
        raise RequestRefused("the form's `shown` must be the params as JSON") from None
    return form if isinstance(params, dict) and (form.parts or form.kind == "json") else None


def result_form(held: HeldSession) -> typed_forms.Input | None:
    """Return the form for the result of an unknown outcome, or None if the policy reads none."""
    if not held.needs_result:
        return None
    return typed_forms.build("returned", "What it returned", held.result_schema_json)


async def answer(sidecar: SidecarClient, name: str, form: Form) -> Receipt:
    """Send a person's answer. Raises `RequestRefused` where they should correct the same form."""
    act, key = form.get("act"), form.get("key", "")
    if act not in ("approve", "edit", "reject", "release"):
        raise RequestRefused("the form must say `approve`, `edit`, `reject` or `release`")
    item = await read_item(sidecar, key)
    try:
        if item.held and act == "release":
            return await _release(sidecar, item.held, form)
        if item.review and act != "release":
            return await _resolve(sidecar, item.review, form)
        raise RequestRefused(f"`{key}` takes no such answer")
    except RequestRefused as refused:
        if refused.reason not in ("REVIEW_CHANGED", "ALREADY_RESOLVED"):
            raise
        item = await read_item(sidecar, key)
        if refused.reason == "REVIEW_CHANGED":
            return Receipt(item, _EDITED, "bad", 409)
        if item.held and item.held.release.actor == name:
            return Receipt(item, "You have already released it.", "")
        return Receipt(item, f"Your answer came too late: {refused}.", "bad", 410)


async def _resolve(sidecar: SidecarClient, review: Review, form: Form) -> Receipt:
    request = ResolveReviewRequest(
        request_id=form.get("request_id", ""),
        decision_id=review.decision_id,
        approve=form["act"] != "reject",
        comment=form.get("comment", "").strip(),
        version=_version(form),
    )
    if request.approve:
        if (params_json := _edited(review, form)) is not None:
            request.params_json = params_json
        is_new = review.obstacle.message not in ("", form.get("warned"))
        if is_new and not review.cannot_approve and request.version == review.version:
            return Receipt(QueueItem.of(review), _OBSTRUCTED, "bad", 409)
    review = (await sidecar.call("ResolveReview", request)).review
    item, status = QueueItem.of(review), card_status.of_review(review)
    if not request.approve:
        held = " The session is now held." if review.decision.held else ""
        return Receipt(item, f"You rejected it.{held}")
    text = "You approved it" + " with your changes" * request.HasField("params_json")
    if not status.ending and not review.cannot_approve:
        text = "Your changes are saved, and bring in something new. Read it, and approve again."
        return Receipt(item, text, "wait")
    if not status.ending:
        return Receipt(item, f"{text}. It needs another approval before it can run.", "")
    return Receipt(item, f"{text}.", "good" if status.tone == "good" else "")


def _version(form: Form) -> int:
    text = form.get("version", "1")
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise RequestRefused("`version` must be a whole number")
    return int(text)


def _edited(review: Review, form: Form) -> str | None:
    """Return the params as the person changed them from those that they were shown, if they did."""
    inputs = edit_form(review, form["shown"]) if form.get("shown") else None
    changed = inputs if inputs and inputs.is_changed(form) else None
    if changed and form["act"] != "edit":
        raise RequestRefused(
            "you have changed the details. Choose “Approve with changes”, or put them back"
        )
    if not changed and form["act"] == "edit":
        raise RequestRefused("nothing is changed. To approve the call as it is, choose “Approve”")
    return typed_forms.json_of(changed.read(form)) if changed else None


async def _release(sidecar: SidecarClient, held: HeldSession, form: Form) -> Receipt:
    request = ReleaseHoldRequest(
        request_id=form.get("request_id", ""),
        hold_id=held.hold.hold_id,
        comment=form.get("comment", "").strip(),
        state=form.get("state", ""),
        outcome=_OUTCOMES.get(form.get("outcome", ""), OUTCOME_UNSPECIFIED),
        skip_steps="skip_steps" in form,
    )
    # The result's controls are hidden otherwise, and may still hold what was typed before.
    if request.outcome == OUTCOME_SUCCEEDED and not request.skip_steps:
        if (text := _result_text(held, form)) is not None:
            request.result_text = text
    elif request.outcome == OUTCOME_SUCCEEDED and held.may_rerun and not request.state:
        raise RequestRefused(
            "without its steps, the agent could run it again. Choose what happens, under “Then”"
        )
    session = (await sidecar.call("ReleaseHold", request)).session
    item = await read_item(sidecar, held.hold.hold_id)
    if session.HasField("hold"):
        text = f"You released it, but the session has another hold: {session.hold.message}"
        return Receipt(item, text, "wait")
    return Receipt(item, f"You released it. The session is in {session.state}.")


def _result_text(held: HeldSession, form: Form) -> str | None:
    """Return the result that the person pasted or filled in, or None if none is needed."""
    inputs, pasted = result_form(held), form.get("result", "")
    if pasted.strip():
        if inputs and inputs.is_changed(form):
            raise RequestRefused("fill in the result or paste it, but not both")
        return pasted
    if inputs is None:
        return None
    if inputs.kind == "text" and not inputs.is_changed(form):
        raise RequestRefused(f"“{inputs.label}” is needed")
    value = inputs.read(form)
    return typed_forms.json_of(value) if held.result_schema_json else str(value)
