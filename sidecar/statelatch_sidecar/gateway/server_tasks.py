"""Following a call that a server runs as a task, until it has a result."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, ClassVar

import anyio
from mcp import types
from mcp.client.session import ClientSession
from mcp.shared.exceptions import MCPError

from statelatch_sidecar.gateway.messages import AnyRequest, InputRefused, Payload, send_request

_CANCEL_S = 2
_MAX_POLL_S = 5


class _TaskRequest(AnyRequest):
    # Over HTTP, the SDK repeats this param in a header.
    name_param: ClassVar[str | None] = "taskId"


async def follow_task(
    session: ClientSession,
    task: Payload,
    on_status: Callable[[str | None], None],
    get_answers: Callable[[Payload], Awaitable[Payload]],
) -> Payload:
    """Poll a task until it has a result. If the call is given up, so is the task."""
    task_id, answered = task["taskId"], set[str]()
    pause_s = 0.0

    async def send(method: str, **params: Any) -> Payload:
        request = _TaskRequest(method=method, params={"taskId": task_id, **params})
        return await send_request(session, request)

    try:
        while True:
            on_status(task.get("statusMessage"))
            if task["status"] != "working" and not session.discover_result:
                # A legacy server answers this at the task's end, and asks its questions meanwhile.
                return await send("tasks/result")
            if task["status"] == "cancelled":
                raise MCPError(types.INTERNAL_ERROR, "the server cancelled the task")
            if "error" in task:
                raise MCPError.from_error_data(types.ErrorData.model_validate(task["error"]))
            if "result" in task:
                return {"resultType": "complete", **task["result"]}
            questions = task.get("inputRequests") or {}
            if new := {key: questions[key] for key in questions if key not in answered}:
                await send("tasks/update", inputResponses=await get_answers(new))
                answered.update(new)
            await anyio.sleep(pause_s)
            interval_ms = task.get("pollIntervalMs") or task.get("pollInterval") or 1000
            pause_s = min(interval_ms / 1000, _MAX_POLL_S)
            task = await send("tasks/get")
    except (anyio.get_cancelled_exc_class(), InputRefused) as error:
        with anyio.move_on_after(_CANCEL_S, shield=True), suppress(MCPError):
            await send("tasks/cancel")
        if isinstance(error, InputRefused):
            # A server need not heed a cancellation, so the task may still do its work.
            raise RuntimeError(str(error)) from None
        raise
