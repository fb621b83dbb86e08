"""What the framework adapters share: what to offer a model, and how to answer its calls."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from statelatch import _running as running
from statelatch._decisions import Decision, Grant
from statelatch._errors import NoEffect
from statelatch._payloads import Payload
from statelatch._proposing import Options
from statelatch._session import AsyncSession

Stop: TypeAlias = Literal["held", "refused"]
STOP_TEXTS: dict[Stop, str] = {
    "held": "A person has to look at this conversation before I can go on.",
    "refused": "I cannot act on that message.",
}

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


def tool_names(given: Collection[str]) -> frozenset[str]:
    if isinstance(given, str):
        raise TypeError(f"unguarded must be a list of names, such as [{given!r}]")
    return frozenset(given)


@dataclass(frozen=True)
class Offer:
    """What a model may be told and offered. With `stop`, it must not be called."""

    stop: Stop | None = None
    context: str = ""
    # The `description` and `parameters` of each offered action, by name.
    functions: dict[str, dict[str, Any]] = field(default_factory=dict)
    backend_actions: frozenset[str] = frozenset()

    def describe(self, action: str, text: str, own: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """The policy's schema, with the tool's own words and types where the policy has none."""
        function = self.functions[action]
        schema, known = function["parameters"], own.get("properties", {})
        properties = dict(schema.get("properties", {}))
        if schema.get("additionalProperties") is not False:
            required = [*own.get("required", ()), *schema.get("required", ())]
            schema = {**schema, **own, "required": list(dict.fromkeys(required))}
            properties = {**known, **properties}
        for name in properties.keys() & known.keys():
            if words := known[name].get("description"):
                properties[name] = {"description": words, **properties[name]}
        return text or function.get("description", ""), {**schema, "properties": properties}


async def offer(session: AsyncSession, messages: Iterable[tuple[str, str]]) -> Offer:
    """Tell the sidecar the user's messages, each a request id and a text, then ask what next."""
    told = [await session.user_message(text, request_id=key) for key, text in messages]
    prompt = await session.prompt()
    reason = ""
    if not prompt.actions:
        trial = await session.propose("", validate_only=True)
        if trial.held or (reason := trial.reason) == "AGENT_PAUSED":
            return Offer("held")
    # Guards would otherwise judge the model's calls without what the user just said. A finished
    # session has no calls to judge, and its model may still say goodbye.
    if any(each.verdict != "allow" for each in told) and reason != "SESSION_FINISHED":
        return Offer("refused")
    functions = {t["function"]["name"]: t["function"] for t in json.loads(prompt.tools_json)}
    return Offer(None, prompt.context, functions, frozenset(prompt.backend_actions))


@dataclass(frozen=True)
class Call:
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

    def options(self, wait_s: float = 0) -> Options:
        return {"request_id": self.request_id, "turn_id": digest(self.origin), "wait_s": wait_s}


@dataclass(frozen=True)
class Returned:
    """What a tool gave its framework, and the same as text for the sidecar."""

    output: Any = field(repr=False)
    text: str = field(repr=False)


class Swallowed(Exception):
    """A tool failed, and its framework made this text of it for the model."""


@dataclass(frozen=True)
class Answer:
    """What to hand the model: what the tool returned, if it did, and then `message`."""

    decision: Decision
    message: str
    returned: Returned | None = None
    succeeded: bool = False

    @property
    def waits(self) -> bool:
        return self.decision.verdict == "review"


Tool: TypeAlias = Callable[[Grant], Awaitable[Returned]]


class Dispatcher:
    """Answers calls, and keeps the latest results for a framework that asks again."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Returned | NoEffect] = OrderedDict()
        self._lock = threading.Lock()

    async def answer(
        self, session: AsyncSession, call: Call, tool: Tool | None, wait_s: float = 0
    ) -> Answer:
        if call.has_backend:
            done = await session.execute(call.action, call.params, **call.options(wait_s))
            return Answer(done.decision, done.message, succeeded=done.outcome == "succeeded")
        if tool is None:
            # A call that could not run is proposed only to be denied, which counts against it.
            trial = await session.propose(call.action, call.params, validate_only=True)
            if trial.verdict != "deny":
                return Answer(replace(trial, verdict="deny"), running.NO_TOOL.format(call.action))
        decision = await session.propose(call.action, call.params, **call.options(wait_s))
        return await self.settle(session, decision, tool or running.no_tool)

    async def settle(self, session: AsyncSession, decision: Decision, tool: Tool) -> Answer:
        if decision.verdict != "allow":
            return Answer(decision, decision.message)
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
            result = await running.run_awaiting(session._link, decision, run)
        except Swallowed as error:
            return Answer(decision, f"{error}\n{_unknown(decision)}")
        if returned is None or result.report is None:
            return Answer(decision, result.message)
        findings = "\n".join(finding.message for finding in result.report.findings)
        return Answer(decision, findings, returned, result.outcome == "succeeded")

    async def _again(self, session: AsyncSession, decision: Decision) -> Answer:
        """The grant went to an earlier attempt, so the tool must not run."""
        kept, outcome = self._kept.get(decision.decision_id), decision.outcome
        unsettled = outcome in (None, "unknown")
        if isinstance(kept, Returned):
            if unsettled:
                await session.report(decision.decision_id, kept.text)
            return Answer(decision, "", kept, outcome != "failed")
        if kept:
            text = str(kept) or running.NO_EFFECT
            if unsettled:
                await session.report_error(decision.decision_id, text)
            return Answer(decision, text)
        if outcome is None:
            # Left open, it would make every later call BUSY. A late report still settles it.
            why = "The host was restarted, or lost the sidecar's reply, before it could report."
            await session.report_unknown(decision.decision_id, why)
        if unsettled:
            return Answer(decision, _unknown(decision))
        text = f"`{decision.action}` has run already, and {outcome}. Its output was not kept."
        return Answer(decision, text, succeeded=outcome == "succeeded")

    def _keep(self, grant: Grant, result: Returned | NoEffect) -> None:
        with self._lock:
            self._kept[grant.decision_id] = result
            if len(self._kept) > _KEPT_RESULTS:
                self._kept.popitem(last=False)


def _unknown(decision: Decision) -> str:
    return f"Nobody knows whether `{decision.action}` took effect."
