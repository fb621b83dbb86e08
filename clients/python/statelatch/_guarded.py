"""The decorator that guards a plain function, for a framework that has no adapter."""

import asyncio
import functools
import inspect
import json
import threading
from collections.abc import Awaitable, Callable, Collection
from contextlib import nullcontext
from contextvars import ContextVar
from inspect import Parameter
from typing import Any, Generic, TypeAlias, TypeVar, cast
from weakref import WeakValueDictionary

from statelatch import _payloads as payloads
from statelatch._arguments import Arguments, canonical
from statelatch._client import Session
from statelatch._decisions import Grant, join_lines
from statelatch._defaults import ToolDefaults
from statelatch._dispatcher import Dispatcher, ModelCall, Recent, ToolOutput, digest, has_grant
from statelatch._reviews import check_wait, reviewed_requests
from statelatch._session import AsyncSession
from statelatch._transport import run_blocking
from statelatch.v1.agent_service_pb2 import GetPromptRequest
from statelatch.v1.prompt_pb2 import TOOL_FORMAT_MCP

F = TypeVar("F", bound=Callable[..., Any])
L = TypeVar("L")
FindSession: TypeAlias = Callable[..., Session | AsyncSession | Awaitable[AsyncSession]]

_CALL_AGAIN = "Once it is approved, make the same call again."
_GENERATOR = "`{}` is a generator, which would run after its outcome is reported"


def guarded(
    session: Session | AsyncSession | FindSession,
    *,
    action: str | None = None,
    injected: Collection[str] = (),
    wait_s: float = 0,
    wrap_text: Callable[[str], object] = str,
) -> Callable[[F], F]:
    """Return a decorator that makes a tool run only under a grant, and keeps its signature.

    `session` is a session, or a function that finds one for each call. That function's parameters
    name the tool's arguments that it needs, such as ADK's `tool_context`. They are the host's, like
    those in `injected`, and are not proposed. An async tool needs an `AsyncClient`'s session.

    `action` is by default the tool's name. `wait_s` is how long a call waits for a review. A
    denial, a review or a masked result is text for the model: the tool returns `wrap_text` of it.
    """
    if not (isinstance(session, Session | AsyncSession) or callable(session)):
        kind = type(session).__name__
        raise TypeError(f"expected a session, or a function that finds one, not a {kind}")
    if isinstance(injected, str):
        raise TypeError(f"injected must be a list of names, such as [{injected!r}]")
    find = session if callable(session) else lambda: session
    check_wait(wait_s)

    def decorate(function: F) -> F:
        tool = _GuardedTool(function, find, action, injected, wait_s, wrap_text)

        def call(*args: Any, **kwargs: Any) -> Any:
            return tool.call(args, kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await tool.call_async(args, kwargs)

        is_async = inspect.iscoroutinefunction(function)
        return cast(F, functools.wraps(function)(call_async if is_async else call))

    return decorate


class _SessionLocks(Generic[L]):
    """A lock for each session in use. Calls that a framework makes at once would be BUSY."""

    def __init__(self, make: Callable[[], L]) -> None:
        self._make, self._making = make, threading.Lock()
        self._locks: WeakValueDictionary[object, L] = WeakValueDictionary()

    def of(self, key: object) -> L | nullcontext[None]:
        if has_grant():
            # The guarded tool that made this call holds its session's lock.
            return nullcontext()
        with self._making:
            return self._locks.setdefault(key, self._make())


_thread_locks = _SessionLocks(threading.Lock)
_task_locks = _SessionLocks(asyncio.Lock)


class _GuardedTool:
    """A function, and what its guard remembers from one call to the next."""

    def __init__(
        self,
        function: Callable[..., Any],
        find: FindSession,
        action: str | None,
        injected: Collection[str],
        wait_s: float,
        wrap_text: Callable[[str], object],
    ) -> None:
        self._finder_needs = _required_parameters(find)
        self._injected = {*injected, *self._finder_needs}
        _check(function, self._injected)
        self._function, self._find, self._action = function, find, action or function.__name__
        self._wait_s, self._wrap_text = wait_s, wrap_text
        self._dispatcher = Dispatcher()
        # The review that each call opened, by session and params, so a repeat learns a refusal.
        self._waiting = Recent[str, str]()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(self._function, self._injected, args, kwargs)
        session = self._find_session(arguments)
        if not isinstance(session, Session):
            if inspect.iscoroutine(session):
                session.close()
            raise TypeError(f"`{self._action}` is not async, so it needs a session of a Client")
        with _thread_locks.of(session.session_id):
            return run_blocking(self._answer(session._session, arguments))

    async def call_async(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(self._function, self._injected, args, kwargs)
        found = self._find_session(arguments)
        session = await found if inspect.isawaitable(found) else found
        if not isinstance(session, AsyncSession):
            raise TypeError(f"`{self._action}` is async, so it needs a session of an AsyncClient")
        async with _task_locks.of((asyncio.get_running_loop(), session.session_id)):
            return await self._answer(session, arguments)

    def _find_session(self, arguments: Arguments) -> object:
        return self._find(**{name: arguments.injected.get(name) for name in self._finder_needs})

    async def _answer(self, session: AsyncSession, arguments: Arguments) -> Any:
        async def run(grant: Grant) -> ToolOutput:
            granted = arguments.granted(grant)
            await ToolDefaults(session, self._action, {}).require_granted(grant, granted)
            value = await session._transport.resolve(arguments.call(granted))
            if inspect.isgenerator(value) or inspect.isasyncgen(value):
                raise TypeError(_GENERATOR.format(self._action))
            return ToolOutput(value, payloads.output_text(value))

        key = digest(session.session_id, canonical(arguments.params))
        call = await self._call_for(session, arguments, self._waiting.get(key))
        reply = await self._dispatcher.answer(session, call, run, self._wait_s)
        if reply.waits:
            self._waiting.put(key, reply.decision.decision_id)
            return self._wrap_text(join_lines(reply.message, _CALL_AGAIN))
        self._waiting.discard(key)
        if reply.output and reply.masked_text is None and not reply.message:
            return reply.output.value
        return self._wrap_text(reply.text)

    async def _call_for(
        self, session: AsyncSession, arguments: Arguments, known_review: str | None
    ) -> ModelCall:
        """Return the call that opened one of the session's reviews, or else a new one.

        Any process can tell, since a request id is a nonce and a digest of it with the call and the
        session's key.
        """
        transport, new = session._transport, payloads.new_id()
        request = GetPromptRequest(session_id=session.session_id, tool_format=TOOL_FORMAT_MCP)
        reply = await transport.call("GetPrompt", request)
        has_backend = self._action in reply.prompt.backend_actions
        params = json.loads(canonical(arguments.params))

        def call_with(nonce: str) -> ModelCall:
            origin = digest(reply.session_key.hex(), nonce)
            return ModelCall(origin, 0, self._action, params, has_backend, nonce)

        for request_id in await reviewed_requests(transport, session.session_id, known_review):
            if (earlier := call_with(request_id[: len(new)])).request_id == request_id:
                return earlier
        return call_with(new)


def _required_parameters(function: Callable[..., Any]) -> list[str]:
    if isinstance(getattr(function, "__self__", None), ContextVar):
        # Its `get` has no signature to read.
        return []
    parameters = inspect.signature(function).parameters.values()
    named = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return [each.name for each in parameters if each.kind in named and each.default is each.empty]


def _check(function: Callable[..., Any], injected: set[str]) -> None:
    """Refuse what cannot be guarded."""
    if not inspect.isroutine(function):
        advice = "put `@guarded(…)` below the framework's own decorator"
        raise TypeError(f"expected a function, not a {type(function).__name__}; {advice}")
    name, parameters = function.__name__, inspect.signature(function).parameters
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(_GENERATOR.format(name))
    kinds = {each.kind for each in parameters.values()}
    if Parameter.VAR_POSITIONAL in kinds:
        raise TypeError(f"`{name}` takes *args, and an action's params need names")
    if Parameter.VAR_KEYWORD not in kinds and (unknown := injected - parameters.keys()):
        raise TypeError(f"`{name}` has no parameter `{min(unknown)}` for the framework to supply")
