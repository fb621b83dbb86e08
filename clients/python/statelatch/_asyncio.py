"""The client for asyncio. Its session also does the work of the blocking one."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypedDict, TypeVar, Unpack, overload

from statelatch import _decisions as decisions
from statelatch import _executing as executing
from statelatch import _fields
from statelatch import _payloads as payloads
from statelatch import _running as running
from statelatch import _waiting as waiting
from statelatch._decisions import Decision, Grant
from statelatch._executing import Execution
from statelatch._links import AsyncLink, Link
from statelatch._payloads import Payload, ToolFormat
from statelatch._running import Result
from statelatch._turns import Answer, Exchange, Loop, Tools, Turn
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import session_pb2
from statelatch.v1.prompt_pb2 import Prompt
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE, ENTITY_VIEW_PACKED, ENTITY_VIEW_UNSPECIFIED

T = TypeVar("T")
Tool: TypeAlias = Callable[[Grant], T]


class Options(TypedDict, total=False):
    """What may go with a proposal; `ProposeRequest` describes all but `wait_s`."""

    request_id: str | None
    turn_id: str | None
    confidence: float | None
    risk: Mapping[str, float] | None
    risk_assessment: str | None
    expected_fingerprint: str | None
    # How long to wait for a person's answer, if the verdict is a review.
    wait_s: float


class AsyncClient:
    """A connection to a sidecar, for the tasks of one event loop. The arguments are `Client`'s."""

    def __init__(
        self, address: str | None = None, *, token: str | None = None, timeout_s: float = 10
    ) -> None:
        self._link = AsyncLink(address, token, timeout_s)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Wait for the reports that are under way, and disconnect. Sessions stay open."""
        await self._link.close()

    async def open_session(
        self, session_id: str, *, subject: str = "", attributes: Mapping[str, str] | None = None
    ) -> "AsyncSession":
        """Start a session, or take up the one that was opened with the same arguments."""
        return await open_session(self._link, session_id, subject, attributes)

    async def get_decision(self, decision_id: str) -> Decision:
        """A decision as it now stands. It carries no grant, which may have been run already."""
        return await get_decision(self._link, decision_id)

    @overload
    async def resume(
        self, decision_id: str, tool: Tool[Awaitable[T]], *, wait_s: float = 0
    ) -> Result[T]: ...
    @overload
    async def resume(self, decision_id: str, tool: Tool[T], *, wait_s: float = 0) -> Result[T]: ...
    async def resume(self, decision_id: str, tool: Tool[Any], *, wait_s: float = 0) -> Result[Any]:
        """Go on with a `run` that ended in a review. Of all who do, only one runs its tool."""
        return await resume(self._link, decision_id, tool, wait_s)

    async def resume_execution(self, decision_id: str, *, wait_s: float = 0) -> Execution:
        """Go on with an `execute` that ended in a review. All who do get the one outcome."""
        return await executing.resume(self._link, decision_id, wait_s)

    async def withdraw(self, decision_id: str) -> Decision:
        """End a review, or an approval that nobody has claimed."""
        return await withdraw(self._link, decision_id)


class AsyncSession:
    """One conversation or task. `AsyncClient.open_session` makes it."""

    def __init__(self, link: Link, session_id: str) -> None:
        self._link = link
        self.session_id = session_id

    async def turn(
        self,
        message: str,
        model: Callable[[Prompt, Sequence[Exchange]], Answer | Awaitable[Answer]],
        tools: Tools,
        *,
        reply_action: str | None = None,
        tool_format: ToolFormat = "openai",
        max_model_calls: int = 8,
        wait_s: float = 0,
    ) -> Turn:
        """Take a user's message through routes, model and tools, to an answer or another stop.

        With `reply_action`, the model's words are proposed as that action's `text`.
        """
        loop = Loop(
            self, self._link, model, tools, reply_action, tool_format, max_model_calls, wait_s
        )
        return await loop.run(message)

    async def prompt(self, *, tool_format: ToolFormat = "openai") -> Prompt:
        """What to tell a model about the session as it stands."""
        form = payloads.tool_format(tool_format)
        request = pb.GetPromptRequest(session_id=self.session_id, tool_format=form)
        reply: pb.GetPromptResponse = await self._link.call("GetPrompt", request)
        return reply.prompt

    async def route(
        self, message: str, *, tool_format: ToolFormat = "openai", request_id: str | None = None
    ) -> pb.RouteResponse:
        """As `user_message`, and get a `call` to propose, a `reply` to say, or the `prompt`."""
        request = pb.RouteRequest(
            session_id=self.session_id,
            request_id=payloads.new_id() if request_id is None else request_id,
            message=payloads.sendable(message),
            tool_format=payloads.tool_format(tool_format),
        )
        reply: pb.RouteResponse = await self._link.call("Route", request)
        return reply

    @overload
    async def run(
        self, action: str, params: Payload, tool: Tool[Awaitable[T]], **options: Unpack[Options]
    ) -> Result[T]: ...
    @overload
    async def run(
        self, action: str, params: Payload, tool: Tool[T], **options: Unpack[Options]
    ) -> Result[T]: ...
    async def run(
        self, action: str, params: Payload, tool: Tool[Any], **options: Unpack[Options]
    ) -> Result[Any]:
        """Propose an action and, if it is granted, call `tool(grant)` and report the outcome."""
        running.check_tool(tool)
        decision = await self.propose(action, params, **options)
        return await running.run(self._link, decision, tool)

    @overload
    async def run_output(
        self, model_output: str, tool: Tool[Awaitable[T]], **options: Unpack[Options]
    ) -> Result[T]: ...
    @overload
    async def run_output(
        self, model_output: str, tool: Tool[T], **options: Unpack[Options]
    ) -> Result[T]: ...
    async def run_output(
        self, model_output: str, tool: Tool[Any], **options: Unpack[Options]
    ) -> Result[Any]:
        """As `run`, for a model's raw output. `grant.action` tells the tool what to do."""
        running.check_tool(tool)
        decision = await self.propose_output(model_output, **options)
        return await running.run(self._link, decision, tool)

    async def execute(
        self, action: str, params: Payload = None, **options: Unpack[Options]
    ) -> Execution:
        """Propose an action that is bound to a backend, for the sidecar to run."""
        request = pb.ExecuteRequest(call=payloads.call(action, params))
        return await executing.execute(self._link, request, self._complete(request, options))

    async def execute_output(self, model_output: str, **options: Unpack[Options]) -> Execution:
        """As `execute`, for a model's raw output."""
        request = pb.ExecuteRequest(model_output=payloads.sendable(model_output))
        return await executing.execute(self._link, request, self._complete(request, options))

    async def propose(
        self,
        action: str,
        params: Payload = None,
        *,
        validate_only: bool = False,
        **options: Unpack[Options],
    ) -> Decision:
        """Ask whether an action may run. If there is a grant, run its params and report."""
        call = payloads.call(action, params)
        return await self._decide(
            pb.ProposeRequest(call=call, validate_only=validate_only), options
        )

    async def propose_output(
        self, model_output: str, *, validate_only: bool = False, **options: Unpack[Options]
    ) -> Decision:
        """As `propose`, for a model's raw output, which the sidecar parses."""
        text = payloads.sendable(model_output)
        return await self._decide(
            pb.ProposeRequest(model_output=text, validate_only=validate_only), options
        )

    async def report(
        self, decision_id: str, result: object, *, entities: bool = False
    ) -> pb.ReportResponse:
        """Say what a grant's tool returned: text, a Protobuf message, or a value for JSON."""
        request = payloads.result(result)
        return await running.report(self._link, decision_id, request, entities=entities)

    async def report_error(
        self, decision_id: str, why: str, *, entities: bool = False
    ) -> pb.ReportResponse:
        """Say that a grant's action failed, and certainly had no effect."""
        request = payloads.error(why)
        return await running.report(self._link, decision_id, request, entities=entities)

    async def report_unknown(
        self, decision_id: str, why: str, *, entities: bool = False
    ) -> pb.ReportResponse:
        """Say that a grant's action may have had an effect. A later report can settle it."""
        request = payloads.unknown(why)
        return await running.report(self._link, decision_id, request, entities=entities)

    async def send_event(
        self, event: str, data: Payload = None, *, request_id: str | None = None
    ) -> Decision:
        """Supply a fact that the model cannot. The verdict is an allow when it was applied."""
        request = payloads.event(event, data)
        request.session_id = self.session_id
        request.request_id = payloads.new_id() if request_id is None else request_id
        request.entity_view = ENTITY_VIEW_NONE
        reply: pb.SendEventResponse = await self._link.call("SendEvent", request)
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
            request_id=payloads.new_id() if request_id is None else request_id,
            entity=entity,
            fields_json=payloads.as_text(fields),
            expected_versions=versions,
        )
        return await _fields.write(self._link, request)

    async def get(self, *, packed: bool = False, reveal: bool = False) -> session_pb2.Session:
        """The session as it now stands, with its entities as JSON and, if `packed`, as messages."""
        view = ENTITY_VIEW_PACKED if packed else ENTITY_VIEW_UNSPECIFIED
        request = pb.GetSessionRequest(session_id=self.session_id, entity_view=view, reveal=reveal)
        reply: pb.GetSessionResponse = await self._link.call("GetSession", request)
        return reply.session

    async def close(self) -> None:
        """Finish the session for good. Its open grants can still be reported."""
        request = pb.CloseSessionRequest(session_id=self.session_id, entity_view=ENTITY_VIEW_NONE)
        await self._link.call("CloseSession", request)

    async def _decide(self, request: pb.ProposeRequest, options: Options) -> Decision:
        wait_s = self._complete(request, options)
        reply: pb.ProposeResponse = await self._link.call("Propose", request)
        if request.validate_only:
            return decisions.without_grant(reply.decision)
        if waiting.is_worth_claiming(reply.decision, wait_s):
            return await waiting.claim(self._link, reply.decision.decision_id, wait_s)
        own_request_id = options.get("request_id") is None
        return decisions.on_proposal(reply.decision, own_request_id=own_request_id)

    def _complete(self, request: pb.ProposeRequest | pb.ExecuteRequest, options: Options) -> float:
        """Add the session and the options to a proposal. Returns `wait_s`."""
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"a proposal has no option `{min(unknown)}`")
        sent: dict[str, Any] = {name: value for name, value in options.items() if name != "wait_s"}
        if sent.get("request_id") is None:
            sent["request_id"] = payloads.new_id()
        if assessment := sent.get("risk_assessment"):
            sent["risk_assessment"] = payloads.sendable(assessment)
        request.MergeFrom(type(request)(session_id=self.session_id, **sent))  # type: ignore[arg-type]
        return waiting.check(options.get("wait_s", 0))


async def open_session(
    link: Link, session_id: str, subject: str, attributes: Mapping[str, str] | None
) -> AsyncSession:
    request = pb.OpenSessionRequest(
        session_id=session_id, subject=subject, attributes=attributes, entity_view=ENTITY_VIEW_NONE
    )
    await link.call("OpenSession", request)
    return AsyncSession(link, session_id)


async def get_decision(link: Link, decision_id: str) -> Decision:
    request = pb.GetDecisionRequest(decision_id=decision_id)
    reply: pb.GetDecisionResponse = await link.call("GetDecision", request)
    return decisions.without_grant(reply.decision)


async def resume(link: Link, decision_id: str, tool: Tool[Any], wait_s: float) -> Result[Any]:
    running.check_tool(tool)
    return await running.run(link, await waiting.claim(link, decision_id, wait_s), tool)


async def withdraw(link: Link, decision_id: str) -> Decision:
    request = pb.WithdrawRequest(decision_id=decision_id)
    reply: pb.WithdrawResponse = await link.call("Withdraw", request)
    return decisions.without_grant(reply.decision)
