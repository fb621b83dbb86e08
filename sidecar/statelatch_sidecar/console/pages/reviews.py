"""The queue of reviews and holds, the page of one card, and the forms on both."""

from typing import Any

from starlette.responses import HTMLResponse, PlainTextResponse, Response

from statelatch_sidecar.console.card_answers import Receipt, answer
from statelatch_sidecar.console.endpoints import REVIEWER, requires_roles
from statelatch_sidecar.console.rendering import render, sentence
from statelatch_sidecar.console.request_context import RequestContext, by_script, status_of
from statelatch_sidecar.console.review_queue import (
    QueueCursor,
    QueueFilter,
    read_item,
    read_queue,
)
from statelatch_sidecar.console.sidecar_client import RequestRefused


@requires_roles(REVIEWER)
async def show(context: RequestContext) -> Response:
    return await _page(context)


@requires_roles(REVIEWER)
async def act(context: RequestContext) -> Response:
    try:
        receipt = await answer(context.sidecar, context.person.name, context.form)
    except RequestRefused as refused:
        refusal, status = sentence(str(refused)), status_of(refused)
        if by_script(context.request):
            return PlainTextResponse(refusal.replace("`", ""), status)
        return await _page(context, status, refusal=refusal)
    if by_script(context.request):
        values = {"person": context.person, "form": {}, "receipt": receipt}
        return HTMLResponse(render("answered.html", context.request, **values), receipt.status)
    if receipt.status != 200:
        return _card(context, receipt)
    # Unless all is well, go to the card, which says what is still open.
    address = "" if receipt.tone == "good" else f"/reviews/{receipt.item.key}"
    return context.done(receipt.text, address)


def _card(context: RequestContext, receipt: Receipt) -> Response:
    """Return the page of a card whose answer was not recorded."""
    # What was typed for the card as it was must not be sent for the card as it is.
    form = {name: context.form.get(name, "") for name in ("key", "comment")}
    values = {"item": receipt.item, "refusal": receipt.text, "form": form}
    return context.page("review.html", receipt.status, **values)


async def _page(context: RequestContext, status: int = 200, **values: Any) -> Response:
    if key := context.request.path_params.get("key"):
        item = await read_item(context.sidecar, key)
        return context.page("review.html", status, item=item, **values)
    cursor = QueueCursor(*map(context.query, QueueCursor._fields))
    wanted = QueueFilter(*map(context.query, QueueFilter._fields))
    queue = await read_queue(context.sidecar, cursor, wanted)
    return context.page("reviews.html", status, queue=queue, place=cursor, wanted=wanted, **values)
