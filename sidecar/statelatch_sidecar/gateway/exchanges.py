"""Requests that outlast their first answer: a task, or one that returns to ask for input.

Each runs as a single coroutine from its proposal to its report, however often the host comes back
for it. So it has one grant and one outcome. The host gets only ids that the gateway made, and they
are good in one session.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.server.context import HandlerResult
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, TypeAdapter, ValidationError

from statelatch_sidecar.gateway.hosts import Context, Host, is_modern
from statelatch_sidecar.gateway.messages import RELATED_TASK, Payload, as_payload, invalid
from statelatch_sidecar.gateway.sessions import GatewaySession

# The requests that a modern host sends again with its answers.
RESUMABLE_METHODS = ("tools/call", "prompts/get", "resources/read")
TASK_METHODS = ("tasks/get", "tasks/result", "tasks/update", "tasks/cancel", "tasks/list")

log = logging.getLogger("statelatch.gateway")

_Work = Callable[[Host], Awaitable[HandlerResult]]
# How long a host has to answer a question, and to fetch a result.
_PATIENCE_S = 3600
_POLL_MS = 500
_MAX_EXCHANGES, _MAX_PER_SESSION = 10_000, 1000
_QUESTION_CAPABILITIES = {"elicitation", "sampling", "roots"}
_ANSWERS: dict[str, TypeAdapter[Any]] = {
    "elicitation/create": TypeAdapter(types.ElicitResult),
    "sampling/createMessage": TypeAdapter(types.CreateMessageResultWithTools),
    "roots/list": TypeAdapter(types.ListRootsResult),
}


class _Question(NamedTuple):
    method: str
    params: Payload
    answer: asyncio.Future[Payload]


class Exchange(Host):
    """A request that runs in the background. Its questions wait for the host to come for them."""

    def __init__(self, context: Context, session: GatewaySession) -> None:
        # A legacy host's task outlasts the stream of its request.
        super().__init__(context, standing=not is_modern(context))
        self.id, self.session = token_hex(16), session
        self.request = _identity(context)
        self.is_task = False
        self.result: Payload | MCPError | None = None
        self.scope = anyio.CancelScope()
        self._questions: dict[str, _Question] = {}
        self._message: str | None = None
        self._created = self._updated = datetime.now(UTC)
        self._changed = anyio.Event()

    @property
    def takes_questions(self) -> bool:
        return True

    @property
    def questions(self) -> dict[str, _Question]:
        return {key: each for key, each in self._questions.items() if not each.answer.done()}

    async def ask(self, method: str, params: Payload) -> Payload:
        key, answer = token_hex(8), asyncio.get_running_loop().create_future()
        self._questions[key] = question = _Question(method, params, answer)
        self.touch()
        try:
            with anyio.move_on_after(_PATIENCE_S):
                return await question.answer
            raise MCPError(types.INTERNAL_ERROR, "the host did not answer")
        finally:
            del self._questions[key]
            self.touch()

    def answer(self, responses: object) -> None:
        """Take a host's answers. One to a question that is not open is ignored."""
        if not isinstance(responses, Mapping):
            raise invalid("`inputResponses` must be an object")
        for key, question in self.questions.items():
            if key in responses:
                try:
                    _ANSWERS[question.method].validate_python(responses[key], by_name=False)
                except ValidationError:
                    raise invalid(f"`{key}` is no answer to `{question.method}`") from None
                question.answer.set_result(responses[key])

    def task_status(self, message: str | None) -> None:
        self.is_task = self.is_task or self.takes_tasks
        self._message = message
        self.touch()

    def end(self, result: Payload | MCPError) -> None:
        if self.result is None:
            self.result = result
        self.touch()

    def cancel(self) -> None:
        if self.result is None:
            self.scope.cancel()
            self.end(MCPError(types.INTERNAL_ERROR, "the request was cancelled"))

    def outcome(self) -> Payload:
        """Return the result of an exchange that has ended, or raise its error."""
        if isinstance(self.result, MCPError):
            raise self.result
        assert self.result is not None
        return self.result

    def touch(self) -> None:
        """Note a change, and wake whatever waits in `until`."""
        self._updated = datetime.now(UTC)
        self._changed.set()
        self._changed = anyio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def announce_status(self) -> None:
        """Send a legacy host each change to its task, until that ends."""
        sent = (self._status(), self._message)
        while sent[0] in ("working", "input_required"):
            if sent == (self._status(), self._message):
                await self._changed.wait()
            else:
                sent = (self._status(), self._message)
                await self.notify("notifications/tasks/status", self.as_task())

    def input_requests(self) -> Payload:
        questions = self.questions.items()
        return {key: {"method": each.method, "params": each.params} for key, each in questions}

    def as_task(self) -> Payload:
        """Describe the exchange as a task, in the form of the host's protocol."""
        last = datetime.now(UTC) if self.result is None else self._updated
        ttl_ms = int(((last - self._created).total_seconds() + _PATIENCE_S) * 1000)
        unit = "Ms" if self.modern else ""
        task = {
            "taskId": self.id,
            "status": self._status(),
            "createdAt": self._created.isoformat(),
            "lastUpdatedAt": self._updated.isoformat(),
            f"ttl{unit}": ttl_ms,
            f"pollInterval{unit}": _POLL_MS,
        }
        return task | ({"statusMessage": self._message} if self._message else {})

    def _status(self) -> str:
        if self.result is None:
            return "input_required" if self.questions else "working"
        if self.scope.cancel_called:
            return "cancelled"
        # For a legacy host, a tool's own error fails its task too.
        if isinstance(self.result, MCPError) or (self.result.get("isError") and not self.modern):
            return "failed"
        return "completed"


class Exchanges:
    """Runs the requests that may outlast their first answer, and serves the host's returns."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._open: dict[str, Exchange] = {}

    async def serve(self, context: Context, session: GatewaySession, work: _Work) -> HandlerResult:
        """Answer one of `RESUMABLE_METHODS`. `work` runs once, and returns the final result."""
        host, params = Host(context), context.params or {}
        if not host.modern:
            if context.method != "tools/call" or params.get("task") is None:
                return await work(host)
            exchange = self._start(context, session, work)
            exchange.is_task = True
            self._tasks.start_soon(exchange.announce_status)
            return {"task": exchange.as_task()}
        if (state := params.get("requestState")) is not None:
            exchange = self._find(session, state)
            if exchange.is_task or exchange.request != _identity(context):
                raise invalid("`requestState` belongs to another request")
            exchange.answer(params.get("inputResponses") or {})
            exchange.context = context
        elif host.takes_tasks or host.capabilities.keys() & _QUESTION_CAPABILITIES:
            exchange = self._start(context, session, work)
        else:
            return await work(host)
        return await self._next_answer(exchange)

    async def serve_task(self, context: Context, session: GatewaySession) -> Payload:
        """Answer one of `TASK_METHODS`."""
        host, params = Host(context), context.params or {}
        if context.method == "tasks/list" and not host.modern:
            return {"tasks": [each.as_task() for each in self._of(session) if each.is_task]}
        task = self._find(session, params.get("taskId"))
        match context.method, host.modern:
            case "tasks/get", False:
                return task.as_task()
            case "tasks/get", True:
                return task.as_task() | _details(task)
            case "tasks/result", False:
                return await _task_result(task, host)
            case "tasks/update", True:
                task.answer(params.get("inputResponses"))
                return {}
            case "tasks/cancel", _:
                if task.result is not None and not host.modern:
                    raise invalid("the task has already ended")
                task.cancel()
                return {} if host.modern else task.as_task()
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found", context.method)

    async def _next_answer(self, exchange: Exchange) -> Payload:
        """Wait for what a modern host is told next: a task, questions, or the result."""
        try:
            await exchange.until(
                lambda: exchange.questions or exchange.is_task or exchange.result is not None
            )
        except anyio.get_cancelled_exc_class():
            exchange.cancel()
            self._forget(exchange)
            raise
        if exchange.is_task:
            return {"resultType": "task"} | exchange.as_task()
        if requests := exchange.input_requests():
            state = {"inputRequests": requests, "requestState": exchange.id}
            return {"resultType": "input_required"} | state
        self._forget(exchange)
        return exchange.outcome()

    def _start(self, context: Context, session: GatewaySession, work: _Work) -> Exchange:
        own = self._of(session)
        if len(own) >= _MAX_PER_SESSION or len(self._open) >= _MAX_EXCHANGES:
            # Make room by dropping the oldest result that the session has not fetched.
            ended = next((each for each in own if each.result is not None), None)
            if ended is None:
                raise MCPError(types.INTERNAL_ERROR, "too many requests and tasks are under way")
            self._forget(ended)
        exchange = Exchange(context, session)
        self._open[exchange.id] = exchange
        self._tasks.start_soon(self._run, exchange, work)
        return exchange

    async def _run(self, exchange: Exchange, work: _Work) -> None:
        with exchange.scope:
            try:
                result = await work(exchange)
                exchange.end(as_payload(result) if isinstance(result, BaseModel) else result or {})
            except MCPError as error:
                exchange.end(error)
            except ValidationError:
                exchange.end(invalid("Invalid request parameters"))
            except Exception:
                log.exception("a request for `%s` failed", exchange.context.method)
                exchange.end(MCPError(types.INTERNAL_ERROR, "Internal server error"))
        with anyio.move_on_after(_PATIENCE_S):
            await exchange.until(lambda: exchange.id not in self._open)
        self._forget(exchange)

    def _forget(self, exchange: Exchange) -> None:
        self._open.pop(exchange.id, None)
        exchange.touch()

    def _of(self, session: GatewaySession) -> list[Exchange]:
        return [each for each in self._open.values() if each.session is session]

    def _find(self, session: GatewaySession, key: object) -> Exchange:
        exchange = self._open.get(key) if isinstance(key, str) else None
        if exchange is None or exchange.session is not session:
            raise invalid("this session has no such task or request; it may have ended")
        return exchange


async def _task_result(task: Exchange, host: Host) -> Payload:
    """Wait for a legacy host's task, and put its questions to the host meanwhile."""
    related = {RELATED_TASK: {"taskId": task.id}}

    async def put(question: _Question) -> None:
        try:
            answer = await host.ask(question.method, _with_meta(question.params, related))
        except (MCPError, ValidationError) as error:
            if not question.answer.done():
                question.answer.set_exception(error)
        else:
            if not question.answer.done():
                question.answer.set_result(answer)

    asked: set[str] = set()
    async with anyio.create_task_group() as asking:
        while task.result is None:
            for key, question in task.questions.items():
                if key not in asked:
                    asked.add(key)
                    asking.start_soon(put, question)
            await task.until(lambda: task.result is not None or task.questions.keys() - asked)
        asking.cancel_scope.cancel()
    return _with_meta(task.outcome(), related)


def _details(task: Exchange) -> Payload:
    """Return what `tasks/get` adds to a task for a modern host."""
    if task.scope.cancel_called:
        return {}
    if isinstance(task.result, MCPError):
        return {"error": as_payload(task.result.error)}
    if task.result is not None:
        return {"result": task.result}
    return {"inputRequests": task.input_requests()} if task.questions else {}


def _identity(context: Context) -> list[Any]:
    """Return what a host must send unchanged when it returns with answers."""
    return [context.method, *map((context.params or {}).get, ("name", "uri", "arguments"))]


def _with_meta(payload: Payload, entries: Payload) -> Payload:
    return payload | {"_meta": payload.get("_meta", {}) | entries}
