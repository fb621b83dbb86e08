"""The blocking client: the asyncio session's coroutines, run over a transport that blocks."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from statelatch import _execution as execution
from statelatch import _proposals as proposals
from statelatch import _reviews as reviews
from statelatch import _runner as runner
from statelatch._decisions import Decision
from statelatch._execution import Execution
from statelatch._payloads import Payload, ToolFormat
from statelatch._proposals import ProposalOptions
from statelatch._runner import Result, Tool
from statelatch._session import AsyncSession, open_session
from statelatch._transport import ASYNC_TOOL, BlockingTransport, run_blocking
from statelatch._turns import Exchange, ModelOutput, Tools, Turn
from statelatch._user_reviews import UserAnswer, UserReview, check_callback
from statelatch.v1.prompt_pb2 import Prompt

P = ParamSpec("P")
T = TypeVar("T")


class Client:
    """A connection to a sidecar, which threads may share.

    `address` is `HOST:PORT` or `unix:PATH`: by default $STATELATCH_SIDECAR, or 127.0.0.1:7433.
    `token` is by default the text of the file $STATELATCH_TOKEN_FILE; a local agent needs none.
    `timeout_s` bounds each call to the sidecar, with its retries. It does not bound a tool, a
    backend or a wait for a person.
    `ask_user` is called whenever a call waits for its session's end user. It returns `Approve()`,
    `Reject()`, or None to leave the review open.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        timeout_s: float = 10,
        ask_user: Callable[[UserReview], UserAnswer | None] | None = None,
    ) -> None:
        _check_blocks(ask_user)
        self._ask_user = check_callback(ask_user)
        self._transport = BlockingTransport(address, token, timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. Sessions stay open."""
        self._transport.close()

    def open_session(
        self, session_id: str, *, subject: str = "", attributes: Mapping[str, str] | None = None
    ) -> "Session":
        """Start a session, or take up the one that was opened with the same arguments."""
        opening = open_session(self._transport, self._ask_user, session_id, subject, attributes)
        return Session(run_blocking(opening))

    def get_decision(self, decision_id: str) -> Decision:
        """Return a decision as it now stands, without its grant, which may have been run."""
        return run_blocking(proposals.get_decision(self._transport, decision_id))

    def resume(self, decision_id: str, tool: Tool[T], *, wait_s: float = 0) -> Result[T]:
        """Continue a `run` that ended in a review. Of several callers, only one runs its tool."""
        _check_blocks(tool)
        return run_blocking(
            runner.resume(self._transport, decision_id, tool, wait_s, self._ask_user)
        )

    def resume_execution(self, decision_id: str, *, wait_s: float = 0) -> Execution:
        """Continue an `execute` that ended in a review. Every caller gets the same outcome."""
        return run_blocking(execution.resume(self._transport, decision_id, wait_s, self._ask_user))

    def withdraw(self, decision_id: str) -> Decision:
        """End a review, or an approval that nobody has claimed."""
        return run_blocking(reviews.withdraw(self._transport, decision_id))


def _blocking(
    method: Callable[Concatenate[AsyncSession, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Session", P], T]:
    @functools.wraps(method)
    def call(self: "Session", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self._session, *args, **kwargs))

    return call


class Session:
    """One conversation or task. `Client.open_session` makes it."""

    def __init__(self, session: AsyncSession) -> None:
        self._session = session
        self.session_id = session.session_id

    def turn(
        self,
        message: str,
        model: Callable[[Prompt, Sequence[Exchange]], ModelOutput],
        tools: Tools,
        *,
        reply_action: str | None = None,
        tool_format: ToolFormat = "openai",
        narrow: bool = False,
        max_model_calls: int = 8,
        wait_s: float = 0,
    ) -> Turn:
        """Take a user's message through routes, model and tools, to an answer or another stop.

        With `reply_action`, the model's words are proposed as that action's `text`. With `narrow`,
        a prompt has only the tools that are allowed now, so they change within the turn.
        """
        for function in (model, *tools.values()):
            _check_blocks(function)
        return run_blocking(
            self._session.turn(
                message,
                model,
                tools,
                reply_action=reply_action,
                tool_format=tool_format,
                narrow=narrow,
                max_model_calls=max_model_calls,
                wait_s=wait_s,
            )
        )

    def run(
        self, action: str, params: Payload, tool: Tool[T], **options: Unpack[ProposalOptions]
    ) -> Result[T]:
        """Propose an action and, if it is granted, call `tool(grant)` and report the outcome."""
        _check_blocks(tool)
        return run_blocking(self._session.run(action, params, tool, **options))

    def run_output(
        self, model_output: str, tool: Tool[T], **options: Unpack[ProposalOptions]
    ) -> Result[T]:
        """As `run`, for a model's raw output. `grant.action` tells the tool what to do."""
        _check_blocks(tool)
        return run_blocking(self._session.run_output(model_output, tool, **options))

    prompt = _blocking(AsyncSession.prompt)
    route = _blocking(AsyncSession.route)
    execute = _blocking(AsyncSession.execute)
    execute_output = _blocking(AsyncSession.execute_output)
    propose = _blocking(AsyncSession.propose)
    propose_output = _blocking(AsyncSession.propose_output)
    report = _blocking(AsyncSession.report)
    report_error = _blocking(AsyncSession.report_error)
    report_tool_error = _blocking(AsyncSession.report_tool_error)
    report_unknown = _blocking(AsyncSession.report_unknown)
    get_user_review = _blocking(AsyncSession.get_user_review)
    answer_user_review = _blocking(AsyncSession.answer_user_review)
    send_event = _blocking(AsyncSession.send_event)
    user_message = _blocking(AsyncSession.user_message)
    set_fields = _blocking(AsyncSession.set_fields)
    get = _blocking(AsyncSession.get)
    close = _blocking(AsyncSession.close)


def _check_blocks(tool: object) -> None:
    if inspect.iscoroutinefunction(tool):
        raise TypeError(ASYNC_TOOL)
