"""For the framework adapters: answering a model's calls, however often a framework asks."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, TypeVar

from statelatch import _payloads as payloads
from statelatch import _reviews as reviews
from statelatch import _runner as runner
from statelatch._decisions import OUTCOMES, Decision, Grant, join_lines
from statelatch._defaults import ToolDefaults
from statelatch._errors import NoEffect
from statelatch._payloads import Payload
from statelatch._proposals import ProposalOptions
from statelatch._session import AsyncSession
from statelatch.v1.agent_service_pb2 import ReportRequest, ReportResponse

K = TypeVar("K")
V = TypeVar("V")

_UNCHECKED_ERROR = "The error of `{}` is withheld, because the sidecar could not check it."
_UNKNOWN = "Nobody knows whether `{}` took effect."
_KEPT_ENTRIES = 256
_grant: ContextVar[Grant] = ContextVar("statelatch_grant")


def current_grant() -> Grant:
    """Return the grant of the guarded tool that is running. Call it from inside that tool."""
    if grant := _grant.get(None):
        return grant
    raise LookupError("there is no grant here: this is not a tool that Statelatch guards")


def has_grant() -> bool:
    """Return whether the caller is within a guarded tool."""
    return _grant.get(None) is not None


def unknown_outcome(granted: Grant | Decision) -> str:
    """Return what the model is told about a call that may or may not have had its effect."""
    return join_lines(_UNKNOWN.format(granted.action), granted.edit_note)


def digest(*parts: object) -> str:
    """Return an id that every process derives alike. Content needs a random part as its salt."""
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:32]


def distinct_id(call_id: str | None, seen: set[str]) -> str:
    """Return a call's id, or a new one if it is empty or in `seen`, and add that to `seen`.

    A framework pairs calls with their results by these ids, which some models repeat.
    """
    distinct = call_id if call_id and call_id not in seen else f"call_{payloads.new_id()}"
    seen.add(distinct)
    return distinct


@dataclass(frozen=True)
class ModelCall:
    """One call of a model's message. It has the same request id however often it is answered."""

    # Identifies the message. It salts the params in the request id, so it is never sent.
    origin: str = field(repr=False)
    position: int
    action: str
    params: Payload = field(repr=False)
    # As of the prompt that the model answered, so that every attempt sends the same request.
    has_backend: bool
    # Starts the request id, for a call that no saved message identifies.
    nonce: str = ""
    # The params with its tool's defaults, which are no part of the call's identity.
    filled: Payload = field(default=None, repr=False)

    async def with_defaults(self, defaults: ToolDefaults) -> "ModelCall":
        """Return the call as its tool would run it. A backend has no defaults."""
        return (
            self if self.has_backend else replace(self, filled=await defaults.filled(self.params))
        )

    @property
    def proposed(self) -> Payload:
        return self.params if self.filled is None else self.filled

    @property
    def request_id(self) -> str:
        return self.nonce + digest(self.origin, self.position, self.action, self.params)

    def options(self, wait_s: float = 0) -> ProposalOptions:
        return {"request_id": self.request_id, "turn_id": digest(self.origin), "wait_s": wait_s}


@dataclass(frozen=True)
class ToolOutput:
    """What a tool returned to its framework, and the same as text for the sidecar."""

    value: Any = field(repr=False)
    text: str = field(repr=False)
    # What the model would see of `value` besides `text`, such as a further message.
    other_text: str = field(default="", repr=False)


class ToolStopped(Exception):
    """A tool was stopped before it answered, as by a timeout. This is the text for the model."""


class ToolError(Exception):
    """An error with which a tool answers the model. It holds the session only if that matters."""


class MaskedToolError(Exception):
    """Replaces a tool's exception whose text may hold a secret. The original is its `__cause__`."""


@dataclass(frozen=True)
class ToolReply:
    """What to hand the model: the tool's output, if there is one, and then `message`."""

    decision: Decision
    message: str
    output: ToolOutput | None = None
    succeeded: bool = False
    # If set, the model gets this in place of everything in `output`.
    masked_text: str | None = None

    @property
    def waits(self) -> bool:
        return self.decision.verdict == "review"

    @property
    def text(self) -> str:
        """All that the model may see, as one text."""
        output = self.output.text if self.output else ""
        return join_lines(output if self.masked_text is None else self.masked_text, self.message)


ToolRunner: TypeAlias = Callable[[Grant], Awaitable[ToolOutput]]


@dataclass
class _Run:
    """A tool's finished run, and the sidecar's answer to its report once that has come."""

    grant: Grant
    result: ToolOutput | NoEffect | ToolError
    report: ReportResponse | None = None


class Recent(Generic[K, V]):
    """A map of the latest entries, which threads may share."""

    def __init__(self) -> None:
        self._entries: OrderedDict[K, V] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        return self._entries.get(key)

    def put(self, key: K, value: V) -> None:
        with self._lock:
            self._entries[key] = value
            if len(self._entries) > _KEPT_ENTRIES:
                self._entries.popitem(last=False)

    def discard(self, key: K) -> None:
        with self._lock:
            self._entries.pop(key, None)


class Dispatcher:
    """Proposes a model's calls and runs their grants, once each, however often it is asked.

    `control_flow` names the exceptions by which a framework steers a run. They are never replaced.
    """

    def __init__(self, control_flow: tuple[type[Exception], ...] = ()) -> None:
        self._control_flow = control_flow
        self._runs = Recent[str, _Run]()
        # The request id and the decision id of the review that each call of a message last opened.
        self._reviews = Recent[tuple[str, str, int], tuple[str, str]]()

    async def answer(
        self, session: AsyncSession, call: ModelCall, tool: ToolRunner | None, wait_s: float = 0
    ) -> ToolReply:
        """Decide on a call and, if it is allowed, run it with its backend or with `tool`."""
        place = (session.session_id, call.origin, call.position)
        if (review := self._reviews.get(place)) and review[0] != call.request_id:
            # The call was edited while it waited. Its old review would make the new call BUSY.
            await reviews.withdraw_if_open(session._transport, review[1])
        reply = await self._decide(session, call, tool, wait_s)
        if reply.waits:
            self._reviews.put(place, (call.request_id, reply.decision.decision_id))
        return reply

    async def _decide(
        self, session: AsyncSession, call: ModelCall, tool: ToolRunner | None, wait_s: float
    ) -> ToolReply:
        if call.has_backend:
            done = await session.execute(call.action, call.params, **call.options(wait_s))
            return ToolReply(done.decision, done.message, succeeded=done.outcome == "succeeded")
        if tool is None:
            # A call that could not run is proposed only to be denied, which counts against it.
            trial = await session.propose(call.action, call.params, validate_only=True)
            if trial.verdict != "deny":
                return ToolReply(replace(trial, verdict="deny"), runner.NO_TOOL.format(call.action))
        decision = await session.propose(call.action, call.proposed, **call.options(wait_s))
        return await self.settle(session, decision, tool or runner.no_tool)

    async def settle(
        self, session: AsyncSession, decision: Decision, tool: ToolRunner
    ) -> ToolReply:
        """Run the tool if the decision has a grant, and report the outcome."""
        if decision.verdict != "allow":
            return ToolReply(decision, decision.message)
        grant = decision.grant
        if grant is None:
            return await self._repeat(session, decision)
        token = _grant.set(grant)
        try:
            run = _Run(grant, await tool(grant))
        except (NoEffect, ToolError) as failure:
            run = _Run(grant, failure)
        except ToolStopped as error:
            report = await runner.report_exception(session._transport, grant, error, str(error))
            text = _masked_error(grant, report) or str(error)
            return ToolReply(decision, f"{text}\n{unknown_outcome(grant)}")
        except BaseException as error:
            is_failure = isinstance(error, Exception) and not isinstance(error, self._control_flow)
            form = payloads.tool_error if is_failure else payloads.unknown
            report = await runner.report_exception(session._transport, grant, error, form=form)
            # The framework, or a middleware, may hand the exception's text to the model.
            if is_failure and (masked := _masked_error(grant, report)):
                raise MaskedToolError(masked) from error
            raise
        finally:
            _grant.reset(token)
        self._runs.put(grant.decision_id, run)
        return await _reported(session, decision, run)

    async def _repeat(self, session: AsyncSession, decision: Decision) -> ToolReply:
        """Answer a call whose grant went to an earlier attempt, so that the tool must not run."""
        if run := self._runs.get(decision.decision_id):
            return await _reported(session, decision, run)
        outcome = decision.outcome
        if outcome is None:
            # Left open, it would make every later call BUSY. A late report still settles it.
            why = "The host was restarted, or lost the sidecar's reply, before it could report."
            await session.report_unknown(decision.decision_id, why)
        if outcome in (None, "unknown"):
            return ToolReply(decision, unknown_outcome(decision))
        text = f"`{decision.action}` has run already, and {outcome}. Its output was not kept."
        return ToolReply(
            decision, join_lines(text, decision.edit_note), succeeded=outcome == "succeeded"
        )


async def _reported(session: AsyncSession, decision: Decision, run: _Run) -> ToolReply:
    """Report a run unless that is done, and return what the model may see of it."""
    grant, result = run.grant, run.result
    if run.report is None:
        run.report = await runner.deliver(session._transport, grant, *_report_on(result))
    outcome, remarks = OUTCOMES.get(run.report.outcome), runner.remarks(grant, run.report)
    masked = runner.masked_text(run.report)
    if isinstance(result, ToolOutput):
        return ToolReply(decision, join_lines(*remarks), result, outcome == "succeeded", masked)
    if isinstance(result, NoEffect):
        text = runner.no_effect_text(result)
        return ToolReply(decision, runner.message_for_model(grant, text, run.report))
    unknown = _UNKNOWN.format(decision.action) if outcome == "unknown" else ""
    return ToolReply(decision, join_lines(masked or str(result), unknown, *remarks))


def _report_on(result: ToolOutput | NoEffect | ToolError) -> tuple[ReportRequest, object]:
    """Return the report on a run's result, and the value for a `ReportError` to keep."""
    if isinstance(result, ToolOutput):
        return payloads.result(result.text, result.other_text), result.text
    if isinstance(result, NoEffect):
        return payloads.error(runner.no_effect_text(result)), result
    return payloads.tool_error(str(result) or "The tool failed."), result


def _masked_error(grant: Grant, report: ReportResponse | None) -> str | None:
    """Return what replaces the text of a tool's exception, or None if the model may see it."""
    if report is None:
        return _UNCHECKED_ERROR.format(grant.action) if grant.screened else None
    return runner.masked_text(report)
