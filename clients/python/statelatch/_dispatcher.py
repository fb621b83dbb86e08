"""For the framework adapters: answering a model's calls, however often a framework asks."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from statelatch import _runner as runner
from statelatch._decisions import Decision, Grant
from statelatch._errors import NoEffect
from statelatch._payloads import Payload
from statelatch._proposals import ProposalOptions
from statelatch._session import AsyncSession

_KEPT_RESULTS = 256
_grant: ContextVar[Grant] = ContextVar("statelatch_grant")


def current_grant() -> Grant:
    """In a tool that an adapter runs, its grant. `decision_id` is the idempotency key."""
    if grant := _grant.get(None):
        return grant
    raise LookupError("there is no grant here: this is not a tool that a Statelatch adapter runs")


def digest(*parts: object) -> str:
    """An id that every process derives alike. Content needs a random part beside it, as salt."""
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class ModelCall:
    """One call of a model's message. It has the same request id however often it is answered."""

    # Stands for the message. It salts the params in the request id, so it is never sent.
    origin: str = field(repr=False)
    position: int
    action: str
    params: Payload = field(repr=False)
    # As of the prompt that the model answered, so that every attempt sends the same request.
    has_backend: bool

    @property
    def request_id(self) -> str:
        return digest(self.origin, self.position, self.action, self.params)

    def options(self, wait_s: float = 0) -> ProposalOptions:
        return {"request_id": self.request_id, "turn_id": digest(self.origin), "wait_s": wait_s}


@dataclass(frozen=True)
class ToolOutput:
    """What a tool gave its framework, and the same as text for the sidecar."""

    output: Any = field(repr=False)
    text: str = field(repr=False)


class HandledToolError(Exception):
    """A tool failed, and its framework made this text of it for the model."""


@dataclass(frozen=True)
class ToolReply:
    """What to hand the model: what the tool returned, if it did, and then `message`."""

    decision: Decision
    message: str
    returned: ToolOutput | None = None
    succeeded: bool = False

    @property
    def waits(self) -> bool:
        return self.decision.verdict == "review"


ToolRunner: TypeAlias = Callable[[Grant], Awaitable[ToolOutput]]


class Dispatcher:
    """Answers calls, and keeps the latest results for a framework that asks again."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, ToolOutput | NoEffect] = OrderedDict()
        self._lock = threading.Lock()

    async def answer(
        self, session: AsyncSession, call: ModelCall, tool: ToolRunner | None, wait_s: float = 0
    ) -> ToolReply:
        if call.has_backend:
            done = await session.execute(call.action, call.params, **call.options(wait_s))
            return ToolReply(done.decision, done.message, succeeded=done.outcome == "succeeded")
        if tool is None:
            # A call that could not run is proposed only to be denied, which counts against it.
            trial = await session.propose(call.action, call.params, validate_only=True)
            if trial.verdict != "deny":
                return ToolReply(replace(trial, verdict="deny"), runner.NO_TOOL.format(call.action))
        decision = await session.propose(call.action, call.params, **call.options(wait_s))
        return await self.settle(session, decision, tool or runner.no_tool)

    async def settle(
        self, session: AsyncSession, decision: Decision, tool: ToolRunner
    ) -> ToolReply:
        if decision.verdict != "allow":
            return ToolReply(decision, decision.message)
        if decision.grant is None:
            return await self._again(session, decision)
        returned = None

        async def run(grant: Grant) -> str:
            nonlocal returned
            token = _grant.set(grant)
            try:
                returned = await tool(grant)
            except NoEffect as failure:
                self._keep(grant, failure)
                raise
            finally:
                _grant.reset(token)
            self._keep(grant, returned)
            return returned.text

        try:
            result = await runner.run_awaiting(session._transport, decision, run)
        except HandledToolError as error:
            return ToolReply(decision, f"{error}\n{_unknown(decision)}")
        if returned is None or result.report is None:
            return ToolReply(decision, result.message)
        findings = "\n".join(finding.message for finding in result.report.findings)
        return ToolReply(decision, findings, returned, result.outcome == "succeeded")

    async def _again(self, session: AsyncSession, decision: Decision) -> ToolReply:
        """The grant went to an earlier attempt, so the tool must not run."""
        kept, outcome = self._kept.get(decision.decision_id), decision.outcome
        unsettled = outcome in (None, "unknown")
        if isinstance(kept, ToolOutput):
            if unsettled:
                await session.report(decision.decision_id, kept.text)
            return ToolReply(decision, "", kept, outcome != "failed")
        if kept:
            text = str(kept) or runner.NO_EFFECT
            if unsettled:
                await session.report_error(decision.decision_id, text)
            return ToolReply(decision, text)
        if outcome is None:
            # Left open, it would make every later call BUSY. A late report still settles it.
            why = "The host was restarted, or lost the sidecar's reply, before it could report."
            await session.report_unknown(decision.decision_id, why)
        if unsettled:
            return ToolReply(decision, _unknown(decision))
        text = f"`{decision.action}` has run already, and {outcome}. Its output was not kept."
        return ToolReply(decision, text, succeeded=outcome == "succeeded")

    def _keep(self, grant: Grant, result: ToolOutput | NoEffect) -> None:
        with self._lock:
            self._kept[grant.decision_id] = result
            if len(self._kept) > _KEPT_RESULTS:
                self._kept.popitem(last=False)


def _unknown(decision: Decision) -> str:
    return f"Nobody knows whether `{decision.action}` took effect."
