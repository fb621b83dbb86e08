"""A session for asyncio. The blocking `Session` runs the same coroutines."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, Unpack, overload

from statelatch import _decisions as decisions
from statelatch import _execution as execution
from statelatch import _payloads as payloads
from statelatch import _proposals as proposals
from statelatch import _runner as runner
from statelatch import _user_reviews as user_reviews
from statelatch._decisions import Decision
from statelatch._execution import Execution
from statelatch._payloads import Payload, ToolFormat
from statelatch._proposals import ProposalOptions
from statelatch._runner import Result, Tool
from statelatch._transport import Transport
from statelatch._turns import Exchange, ModelOutput, Tools, Turn, TurnLoop
from statelatch._user_reviews import AskUser, UserAnswer, UserReview
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import session_pb2
from statelatch.v1.prompt_pb2 import Prompt
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE, ENTITY_VIEW_PACKED, ENTITY_VIEW_UNSPECIFIED

T = TypeVar("T")


class AsyncSession:
    """One conversation or task. `AsyncClient.open_session` makes it."""

    def __init__(self, transport: Transport, ask_user: AskUser | None, session_id: str) -> None:
        self._transport, self._ask_user = transport, ask_user
        self.session_id = session_id

    def _without_asking(self) -> "AsyncSession":
        """Return the same session, for calls that must not turn to `ask_user`."""
        return AsyncSession(self._transport, None, self.session_id)

    async def turn(
        self,
        message: str,
        model: Callable[[Prompt, Sequence[Exchange]], ModelOutput | Awaitable[ModelOutput]],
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
        loop = TurnLoop(
            self,
            self._transport,
            model,
            tools,
            reply_action,
            tool_format,
            narrow,
            max_model_calls,
            wait_s,
        )
        return await loop.run(message)

    async def prompt(
        self, *, tool_format: ToolFormat = "openai", all_tools: bool = False
    ) -> Prompt:
        """Return what to tell a model about the session as it stands.

        With `all_tools`, its tools are the same throughout the session.
        """
        form = payloads.tool_format(tool_format)
        request = pb.GetPromptRequest(
            session_id=self.session_id, tool_format=form, all_tools=all_tools
        )
        reply: pb.GetPromptResponse = await self._transport.call("GetPrompt", request)
        return reply.prompt

    async def route(
        self,
        message: str,
        *,
        tool_format: ToolFormat = "openai",
        all_tools: bool = False,
        request_id: str | None = None,
    ) -> pb.RouteResponse:
        """Send the user's message, and return a `call` to propose, a `reply` or the `prompt`."""
        request = pb.RouteRequest(
            session_id=self.session_id,
            request_id=payloads.request_id(request_id),
            message=payloads.sendable(message),
            tool_format=payloads.tool_format(tool_format),
            all_tools=all_tools,
        )
        reply: pb.RouteResponse = await self._transport.call("Route", request)
        return reply

    @overload
    async def run(
        self,
        action: str,
        params: Payload,
        tool: Tool[Awaitable[T]],
        **options: Unpack[ProposalOptions],
    ) -> Result[T]: ...
    @overload
    async def run(
        self, action: str, params: Payload, tool: Tool[T], **options: Unpack[ProposalOptions]
    ) -> Result[T]: ...
    async def run(
        self, action: str, params: Payload, tool: Tool[Any], **options: Unpack[ProposalOptions]
    ) -> Result[Any]:
        """Propose an action and, if it is granted, call `tool(grant)` and report the outcome."""
        runner.check_tool(tool)
        decision = await self.propose(action, params, **options)
        return await runner.run(self._transport, decision, tool)

    @overload
    async def run_output(
        self, model_output: str, tool: Tool[Awaitable[T]], **options: Unpack[ProposalOptions]
    ) -> Result[T]: ...
    @overload
    async def run_output(
        self, model_output: str, tool: Tool[T], **options: Unpack[ProposalOptions]
    ) -> Result[T]: ...
    async def run_output(
        self, model_output: str, tool: Tool[Any], **options: Unpack[ProposalOptions]
    ) -> Result[Any]:
        """As `run`, for a model's raw output. `grant.action` tells the tool what to do."""
        runner.check_tool(tool)
        decision = await self.propose_output(model_output, **options)
        return await runner.run(self._transport, decision, tool)

    async def execute(
        self, action: str, params: Payload = None, **options: Unpack[ProposalOptions]
    ) -> Execution:
        """Propose an action that is bound to a backend, for the sidecar to run."""
        request = pb.ExecuteRequest(session_id=self.session_id, call=payloads.call(action, params))
        return await execution.execute(self._transport, request, options, self._ask_user)

    async def execute_output(
        self, model_output: str, **options: Unpack[ProposalOptions]
    ) -> Execution:
        """As `execute`, for a model's raw output."""
        text = payloads.sendable(model_output)
        request = pb.ExecuteRequest(session_id=self.session_id, model_output=text)
        return await execution.execute(self._transport, request, options, self._ask_user)

    async def propose(
        self,
        action: str,
        params: Payload = None,
        *,
        validate_only: bool = False,
        **options: Unpack[ProposalOptions],
    ) -> Decision:
        """Ask whether an action may run. If there is a grant, run its params and report."""
        call = payloads.call(action, params)
        request = pb.ProposeRequest(
            session_id=self.session_id, call=call, validate_only=validate_only
        )
        return await proposals.propose(self._transport, request, options, self._ask_user)

    async def propose_output(
        self, model_output: str, *, validate_only: bool = False, **options: Unpack[ProposalOptions]
    ) -> Decision:
        """As `propose`, for a model's raw output, which the sidecar parses."""
        text = payloads.sendable(model_output)
        request = pb.ProposeRequest(
            session_id=self.session_id, model_output=text, validate_only=validate_only
        )
        return await proposals.propose(self._transport, request, options, self._ask_user)

    async def report(
        self, decision_id: str, result: object, *, other_text: str = ""
    ) -> pb.ReportResponse:
        """Report what a grant's tool returned: text, a Protobuf message, or a value for JSON.

        `other_text` is whatever else the model would see of the tool's output. If the response has
        `masked_text`, show a model that in place of both.
        """
        request = payloads.result(result, other_text)
        return await runner.report(self._transport, decision_id, request)

    async def report_error(
        self, decision_id: str, why: str, *, other_text: str = ""
    ) -> pb.ReportResponse:
        """Report that a grant's action failed, and certainly had no effect."""
        return await runner.report(self._transport, decision_id, payloads.error(why, other_text))

    async def report_tool_error(
        self, decision_id: str, error: str, *, other_text: str = ""
    ) -> pb.ReportResponse:
        """Report a tool's error that may have followed an effect. It holds only if that matters."""
        request = payloads.tool_error(error, other_text)
        return await runner.report(self._transport, decision_id, request)

    async def report_unknown(self, decision_id: str, why: str) -> pb.ReportResponse:
        """Report that a grant's action may have had an effect. A later report can settle it."""
        return await runner.report(self._transport, decision_id, payloads.unknown(why))

    async def get_user_review(self, decision_id: str) -> UserReview:
        """Return what to show the user, for a review of this session that asks them."""
        return await user_reviews.get(self._transport, self.session_id, decision_id)

    async def answer_user_review(
        self, decision_id: str, answer: UserAnswer, *, version: int
    ) -> UserReview:
        """Pass on the user's answer to the `version` that they saw, and return the review after it.

        Nothing runs until the call is resumed. An answer that comes too late changes nothing, and
        the review's `decision` says how it ended.
        """
        review = await self.get_user_review(decision_id)
        return await user_reviews.send(self._transport, replace(review, version=version), answer)

    async def send_event(
        self, event: str, data: Payload = None, *, request_id: str | None = None
    ) -> Decision:
        """Supply a fact that the model cannot. The verdict is an allow when it was applied."""
        request = payloads.event(event, data)
        request.session_id = self.session_id
        request.request_id = payloads.request_id(request_id)
        request.entity_view = ENTITY_VIEW_NONE
        reply: pb.SendEventResponse = await self._transport.call("SendEvent", request)
        return decisions.without_grant(reply.decision)

    async def user_message(self, text: str, *, request_id: str | None = None) -> Decision:
        """Tell the sidecar what the user said."""
        return await self.send_event("user_message", {"text": text}, request_id=request_id)

    async def set_fields(
        self,
        entity: str,
        fields: Mapping[str, Any],
        *,
        versions: Mapping[str, int] | None = None,
        request_id: str | None = None,
    ) -> session_pb2.Entity:
        """Replace top-level fields, or raise `FieldConflict` if one is not at its version.

        `versions` are the entity's `field_versions` as last read. A field that they leave out is
        expected never to have changed.
        """
        request = pb.SetFieldsRequest(
            session_id=self.session_id,
            request_id=payloads.request_id(request_id),
            entity=entity,
            fields_json=payloads.as_text(fields),
            expected_versions=versions,
        )
        reply: pb.SetFieldsResponse = await self._transport.call("SetFields", request)
        return reply.entity

    async def get(self, *, packed: bool = False, reveal: bool = False) -> session_pb2.Session:
        """Return the session, with its entities as JSON and, if `packed`, as messages too."""
        view = ENTITY_VIEW_PACKED if packed else ENTITY_VIEW_UNSPECIFIED
        request = pb.GetSessionRequest(session_id=self.session_id, entity_view=view, reveal=reveal)
        reply: pb.GetSessionResponse = await self._transport.call("GetSession", request)
        return reply.session

    async def close(self) -> None:
        """Finish the session for good. Its open grants can still be reported."""
        request = pb.CloseSessionRequest(session_id=self.session_id, entity_view=ENTITY_VIEW_NONE)
        await self._transport.call("CloseSession", request)


def require_async(session: object) -> AsyncSession:
    if not isinstance(session, AsyncSession):
        raise TypeError(f"expected a session of an AsyncClient, not a {type(session).__name__}")
    return session


async def open_session(
    transport: Transport,
    ask_user: AskUser | None,
    session_id: str,
    subject: str,
    attributes: Mapping[str, str] | None,
) -> AsyncSession:
    request = pb.OpenSessionRequest(
        session_id=session_id, subject=subject, attributes=attributes, entity_view=ENTITY_VIEW_NONE
    )
    await transport.call("OpenSession", request)
    return AsyncSession(transport, ask_user, session_id)
