"""The loop: route a user's message, then prompt, ask the model, propose, run and report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from statelatch._decisions import Decision, Grant, without_grant
from statelatch._execution import Execution
from statelatch._offers import only_observes
from statelatch._payloads import Payload, ToolFormat, new_id
from statelatch._proposals import ProposalOptions
from statelatch._reviews import check_wait
from statelatch._runner import Result, check_tool, no_tool
from statelatch._transport import Transport
from statelatch.v1.prompt_pb2 import Prompt

if TYPE_CHECKING:
    from statelatch._session import AsyncSession

TurnStop: TypeAlias = Literal["answered", "review", "held", "finished", "refused", "limit"]
Tools: TypeAlias = Mapping[str, Callable[[Grant], Any]]

_STOPS: dict[str, TurnStop] = {"AGENT_PAUSED": "held", "SESSION_FINISHED": "finished"}
_SKIPPED = "This call was not made, because the turn had ended."


@dataclass(frozen=True)
class ToolCall:
    """An action that a model asks for. `id` is the vendor's, and never reaches the sidecar."""

    action: str
    params: Payload = field(default=None, repr=False)
    id: str = ""


# Words for the user, or calls.
ModelOutput: TypeAlias = str | Sequence[ToolCall]


@dataclass(frozen=True)
class Exchange:
    """The calls of one answer, by the model or a route, and the message that each got back."""

    calls: tuple[ToolCall, ...]
    messages: tuple[str, ...] = field(repr=False)
    # The context of the prompt that the model answered. Empty for a route's call.
    context: str = field(default="", repr=False, compare=False)


@dataclass(frozen=True)
class Turn:
    """What came of a user's message."""

    stop: TurnStop
    # What to say to the user. Empty when there is no answer.
    text: str
    exchanges: tuple[Exchange, ...]
    # The last one. After `review`, resume it by its id.
    decision: Decision


@dataclass
class TurnLoop:
    """The state of one call of `Session.turn`."""

    session: "AsyncSession"
    transport: Transport
    model: Callable[[Prompt, Sequence[Exchange]], Any]
    tools: Tools
    reply_action: str | None
    tool_format: ToolFormat
    narrow: bool
    max_model_calls: int
    wait_s: float

    def __post_init__(self) -> None:
        if not callable(self.model):
            raise TypeError(f"the model must be a function, not a {type(self.model).__name__}")
        if self.max_model_calls < 1:
            raise ValueError(f"max_model_calls must be at least 1, not {self.max_model_calls}")
        check_wait(self.wait_s)
        for tool in self.tools.values():
            check_tool(tool)
        if self.reply_action:
            self.tools = {self.reply_action: lambda _: "Said to the user.", **self.tools}
        self._exchanges: list[Exchange] = []
        self._text = ""
        self._backend_actions: Sequence[str] = ()

    async def run(self, message: str) -> Turn:
        stop = await self._until_stopped(message)
        return Turn(stop, self._text, tuple(self._exchanges), self._decision)

    async def _until_stopped(self, message: str) -> TurnStop:
        form, all_tools = self.tool_format, not self.narrow
        routed = await self.session.route(message, tool_format=form, all_tools=all_tools)
        self._decision = decision = without_grant(routed.decision)
        if decision.held:
            return "held"
        if decision.reason in _STOPS:
            return _STOPS[decision.reason]
        if decision.verdict != "allow" and not only_observes(await self.session.prompt()):
            # Guards would otherwise judge the model's calls without what the user just said.
            return "refused"
        if routed.HasField("reply"):
            self._text = routed.reply
            return "answered"
        # Words that were true earlier may not be true now, so they are never said again.
        if routed.HasField("call") and not (
            routed.cached and routed.call.action == self.reply_action
        ):
            call = ToolCall(routed.call.action, routed.call.params_json)
            if stop := await self._exchange((call,)):
                return stop

        prompt = routed.prompt if routed.HasField("prompt") else None
        for _ in range(self.max_model_calls):
            prompt = prompt or await self.session.prompt(tool_format=form, all_tools=all_tools)
            if stop := await self._stopped(prompt) or await self._ask(prompt):
                return stop
            prompt = None
        return "limit"

    async def _stopped(self, prompt: Prompt) -> TurnStop | None:
        """Return why the session cannot act, if so. It offers nothing, and a trial tells why."""
        if prompt.actions:
            return None
        trial = await self.session.propose("", validate_only=True)
        return "held" if trial.held else _STOPS.get(trial.reason)

    async def _ask(self, prompt: Prompt) -> TurnStop | None:
        self._backend_actions = prompt.backend_actions
        answer = await self.transport.resolve(self.model(prompt, tuple(self._exchanges)))
        if not isinstance(answer, str):
            return await self._exchange(_calls(answer), prompt.context)
        if self.reply_action:
            reply = ToolCall(self.reply_action, {"text": answer})
            return await self._exchange((reply,), prompt.context)
        self._text = answer
        return "answered"

    async def _exchange(self, calls: tuple[ToolCall, ...], context: str = "") -> TurnStop | None:
        turn_id, messages, stop = new_id(), [], None
        for call in calls:
            if stop:
                messages.append(_SKIPPED)
                continue
            done = await self._act(call, {"turn_id": turn_id, "wait_s": self.wait_s})
            self._decision = done.decision
            messages.append(done.message)
            stop = self._stop_after(done)
        self._exchanges.append(Exchange(calls, tuple(messages), context))
        return stop

    async def _act(self, call: ToolCall, options: ProposalOptions) -> Result[Any] | Execution:
        """Run a call with its tool, or else by `Execute`, which never leaves a grant open."""
        if call.action in self.tools and call.action not in self._backend_actions:
            tool = self.tools[call.action]
            result = await self.session.run(call.action, call.params, tool, **options)
            # A routed call comes before any prompt has named the actions with a backend.
            if result.decision.reason != "EXECUTE_REQUIRED":
                return result
        execution = await self.session.execute(call.action, call.params, **options)
        decision = execution.decision
        if decision.reason != "NO_BACKEND":
            return execution
        if decision.action in decision.allowed_actions:
            raise LookupError(f"`{decision.action}` has no backend and no tool; add it to `tools`")
        # That denial is about the host. The model needs the one that is about its call.
        return await self.session.run(call.action, call.params, no_tool, **options)

    def _stop_after(self, done: Result[Any] | Execution) -> TurnStop | None:
        decision = done.decision
        if decision.action == self.reply_action and done.outcome == "succeeded":
            # What was checked is what is said. Without a grant, a backend has said it already.
            self._text = str(decision.grant.params.get("text", "")) if decision.grant else ""
            return "held" if done.held else "answered"
        if decision.verdict == "review":
            return "review"
        if done.held:
            return "held"
        settled = done.response if isinstance(done, Execution) else done.report
        return "finished" if settled and settled.session.finished else _STOPS.get(decision.reason)


def _calls(answer: object) -> tuple[ToolCall, ...]:
    if isinstance(answer, Sequence) and answer and all(isinstance(c, ToolCall) for c in answer):
        return tuple(answer)
    kind = type(answer).__name__
    raise TypeError(
        f"the model must return text or a list of one or more ToolCall, not this {kind}"
    )
