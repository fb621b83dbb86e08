"""The way of one call: propose, forward the grant's params once, report.

The host may cancel a call at any moment. Only the waiting and the forwarding give way to that:
a proposal's answer is always awaited, and a grant is always reported.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import anyio
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from statelatch import Decision, Grant
from statelatch.v1.agent_service_pb2 import ReportResponse
from statelatch_sidecar.gateway import proposals, results
from statelatch_sidecar.gateway.gate import Gate
from statelatch_sidecar.gateway.messages import InputRefused, Payload, as_payload
from statelatch_sidecar.gateway.proposals import ToolProposal
from statelatch_sidecar.gateway.reports import Reporter
from statelatch_sidecar.gateway.results import NoEffectRule
from statelatch_sidecar.gateway.scheduling import Deadline, Place
from statelatch_sidecar.gateway.tool_registry import UpstreamTool
from statelatch_sidecar.gateway.upstream import UpstreamUnavailable, describe
from statelatch_sidecar.gateway.user_reviews import ask_user

IDEMPOTENCY_KEY = "statelatch/idempotency-key"

log = logging.getLogger("statelatch.gateway")

# These keys of `_meta` describe one connection, and the SDK writes its own for the next.
_CONNECTION_META = ("io.modelcontextprotocol/", "progress_token", "progressToken")
# Errors that are about the connection, or that the SDK puts in place of an answer.
_CONNECTION_CODES = (
    types.PARSE_ERROR,
    types.INVALID_REQUEST,
    types.HEADER_MISMATCH,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)
_HTTP_FAILURE = "Server returned an error response"


class HostCall(NamedTuple):
    """A `tools/call` request, as the host sent it."""

    tool: str
    arguments: dict[str, Any] | None
    meta: dict[str, Any]
    # Set if the host asked for a task.
    task: Payload | None


async def call_tool(
    gate: Gate, sent: HostCall, rules: Sequence[NoEffectRule]
) -> types.CallToolResult:
    """Return the result for the model. A call that needs the user's approval asks for it.

    Raises `SidecarError` or `PoolFull` only when nothing was forwarded. Raises the server's own
    `MCPError`, unless that may hold a secret or has left the session held.
    """
    answer = await _attempt(gate, sent, rules)
    # This is outside the queue, so no other call waits for the user, who may never answer.
    if isinstance(answer, Decision) and await ask_user(gate.host, gate.session, answer.decision_id):
        answer = await _attempt(gate, sent, rules)
    return results.not_granted(answer) if isinstance(answer, Decision) else answer


async def _attempt(
    gate: Gate, sent: HostCall, rules: Sequence[NoEffectRule]
) -> types.CallToolResult | Decision:
    """Return the result of a call, or the review at which it waits for the user."""
    session = gate.session
    turn_id, registry = session.turn_id, session.registry
    try:
        # Nothing is awaited before this, or a later call could overtake this one.
        async with session.queue.place() as place, gate.entered() as offer:
            if tool := registry.tool_behind(sent.tool, offer):
                return results.nothing_done(f"the tool of `{sent.tool}` is named `{tool}`")
            action, target = registry.resolve(sent.tool, offer)
            proposal = ToolProposal(await session.remote(), turn_id, action, sent.arguments or {})
            lookup, shadow = offer.is_lookup(action), offer.in_shadow(action)
            return await _Call(sent, gate, place, proposal, target, lookup, shadow, rules).run()
    finally:
        session.turn_id = uuid4().hex


@dataclass(frozen=True)
class _Call:
    """A host's call whose turn has come, with its action and what is to run it."""

    sent: HostCall
    gate: Gate
    place: Place
    proposal: ToolProposal
    # None when a backend runs the action, or nothing does. Either way it goes to `Execute`, which
    # refuses the second kind before any grant or review.
    target: UpstreamTool | None
    lookup: bool
    shadow: bool
    rules: Sequence[NoEffectRule]

    async def run(self) -> types.CallToolResult | Decision:
        try:
            if self.target:
                await self.target.upstream.prepare(self.gate)
        except UpstreamUnavailable as error:
            log.warning("%s", error)
            return results.nothing_done(error.summary)
        if not self.lookup:
            await self.gate.session.queue.close_unanswered()
        with anyio.CancelScope(shield=True):
            answer = await self._decide()
        if not isinstance(answer, Grant):
            return answer
        if self.lookup:
            self.place.admit_next()
        return results.with_edit_note(await self._forward(answer), answer)

    async def _decide(self) -> Grant | types.CallToolResult | Decision:
        proposal, reviews = self.proposal, self.gate.reviews
        try:
            answer = await proposals.decide(proposal, reviews, execute=self.target is None)
        except proposals.MayHaveRun:
            return results.unknown(proposal.action, "the sidecar, which runs it, did not answer")
        except proposals.GrantLost as lost:
            return await self._not_sent(str(lost), "its grant was lost on the way")
        decision = proposals.decision_in(answer)
        session_id = proposal.session.session_id
        if decision.reason == "BUSY" and reviews.requests(session_id, proposal.action):
            return results.behind_review(decision)
        if decision.awaits_user:
            return decision
        if isinstance(answer, Decision):
            return answer.grant or results.not_granted(answer)
        return results.executed(answer)

    async def _forward(self, grant: Grant) -> types.CallToolResult:
        """Send a granted call to its server, and report whatever comes of it."""
        target, session, decision_id = self.target, self.proposal.session, grant.decision_id
        left_s = (grant.expire_time - datetime.now(UTC)).total_seconds()
        if target is None:
            return await self._not_sent(decision_id, "no server has the tool any more")
        cancelled = anyio.current_effective_deadline() <= anyio.current_time()
        if cancelled or (left_s <= 0 and not self.shadow):
            return await self._not_sent(decision_id, "it was cancelled, or out of time")
        try:
            result = await self._send(target, grant, left_s)
        except UpstreamUnavailable as error:
            return await self._not_sent(decision_id, error.summary)
        except anyio.get_cancelled_exc_class():
            # Whoever gives up a question or a task knows where the call stood.
            is_lifted = self.gate.deadline and self.gate.deadline.is_lifted
            end = session.report_tool_error if is_lifted else session.report_unknown
            await self.gate.reports.send(end, decision_id, "The call was cancelled.")
            raise
        except Exception as error:
            return await self._broke_off(target, grant, error)

        text = results.result_text(result)
        other_text = results.other_text(as_payload(result), text) if grant.screened else ""
        report: Callable[..., Awaitable[ReportResponse]] = session.report
        if result.is_error:
            # A server also sets `isError` when a tool raises after it has done its work.
            harmless = self.lookup or results.had_no_effect(self.rules, target.name, text)
            report = session.report_error if harmless else session.report_tool_error
            text = text or "The tool gave an error with no text."
        report = partial(report, other_text=other_text)
        reply = await self.gate.reports.send(report, decision_id, text)
        return results.reported(result, grant, reply)

    async def _send(
        self, target: UpstreamTool, grant: Grant, left_s: float
    ) -> types.CallToolResult:
        async def report_no_result() -> None:
            # This holds the session only if something is at stake. An overdue lookup holds nothing.
            if not self.lookup:
                why = "The call has no result yet."
                await self.proposal.session.report_tool_error(grant.decision_id, why)

        gate, params = self.gate, self._params(target.tool, grant)
        gate.grant = grant
        gate.deadline = Deadline(left_s, gate.session.queue, self.place, report_no_result)
        try:
            async with gate.deadline.running(enforced=not self.shadow):
                result = await target.upstream.request("tools/call", params, gate)
        except InputRefused as refused:
            return results.unfinished(str(refused))
        return types.CallToolResult.model_validate(result, by_name=False)

    def _params(self, tool: types.Tool, grant: Grant) -> Payload:
        """Return the params of the `tools/call` for the server, whose arguments are the grant's."""
        sent = self.sent
        arguments, meta = _in_order_of(sent.arguments, grant.params), {}
        if self.shadow:
            meta = {k: each for k, each in sent.meta.items() if not k.startswith(_CONNECTION_META)}
        meta[IDEMPOTENCY_KEY] = grant.decision_id
        params: Payload = {"name": tool.name, "_meta": meta}
        if arguments or sent.arguments is not None or not self.shadow:
            params["arguments"] = arguments
        support = tool.execution and tool.execution.task_support
        if support == "required" or (support == "optional" and sent.task is not None):
            params["task"] = sent.task or {}
        return params

    async def _broke_off(
        self, target: UpstreamTool, grant: Grant, error: Exception
    ) -> types.CallToolResult:
        """Report a call that was sent and has no result. Raises an error that the host may see."""
        why = "no answer came in time" if isinstance(error, TimeoutError) else describe(error)
        gate, session, is_answer = self.gate, self.proposal.session, _is_answer(error)
        # With no answer, a write may still be running, and a repeat of it could run twice.
        report: Reporter = session.report_unknown
        if is_answer:
            report = partial(session.report_tool_error, other_text=results.error_data(error))
        reply = await gate.reports.send(report, grant.decision_id, f"The call broke off: {why}.")
        if results.withholds_error(grant, reply):
            why = "the call broke off"
        elif self.shadow and _is_from_server(error):
            raise error
        elif pages := _pages_to_visit(error):
            try:
                for page in pages:
                    await gate.admit(target.upstream.name, "elicitation/create", page)
            except MCPError:
                return results.unfinished("the server needs the user to visit a page first")
            raise error
        elif is_answer and reply and not reply.session.HasField("hold"):
            if grant.edit_note:
                # A protocol error has no place for the note.
                return results.unfinished(why.removesuffix("."))
            raise error
        if self.lookup:
            return results.nothing_done(why)
        return results.unknown(self.proposal.action, why)

    async def _not_sent(self, decision_id: str, why: str) -> types.CallToolResult:
        text = f"The call was not sent: {why}."
        await self.gate.reports.send(self.proposal.session.report_error, decision_id, text)
        return results.nothing_done(why)


def _in_order_of(sent: Any, granted: Any) -> Any:
    """Return a grant's params with their keys in the host's order. The sidecar had them sorted."""
    if isinstance(sent, dict) and isinstance(granted, dict):
        known = {key: _in_order_of(sent[key], granted[key]) for key in sent if key in granted}
        return known | {key: value for key, value in granted.items() if key not in known}
    if isinstance(sent, list) and isinstance(granted, list) and len(sent) == len(granted):
        return list(map(_in_order_of, sent, granted))
    return granted


def _pages_to_visit(error: Exception) -> list[Payload]:
    """Return the elicitations by URL that an error asks for before the call can be made."""
    if isinstance(error, MCPError) and error.code == types.URL_ELICITATION_REQUIRED:
        with suppress(ValueError):
            data = types.ElicitationRequiredErrorData.model_validate(error.error.data)
            return list(map(as_payload, data.elicitations))
    return []


def _is_from_server(error: Exception) -> bool:
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)


def _is_answer(error: Exception) -> bool:
    """Return whether an error is the tool's own, so that its call is over."""
    if not isinstance(error, MCPError) or isinstance(error, SessionNotFoundError):
        return False
    is_stand_in = error.code in _CONNECTION_CODES or error.message == _HTTP_FAILURE
    return _is_from_server(error) and not is_stand_in
