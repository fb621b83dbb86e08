"""The way of one call: propose, forward the grant's params once, report.

The host may cancel a call at any moment. Only the waiting and the forwarding give way to that:
a proposal is always heard out, and a grant is always reported.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from statelatch import Decision, Grant
from statelatch_sidecar.gateway import proposals, results
from statelatch_sidecar.gateway.deadlines import Deadline
from statelatch_sidecar.gateway.gate import Gate
from statelatch_sidecar.gateway.hosts import Host, Payload, as_payload
from statelatch_sidecar.gateway.pool import UpstreamPool
from statelatch_sidecar.gateway.proposals import ToolProposal
from statelatch_sidecar.gateway.relay import InputRefused
from statelatch_sidecar.gateway.reports import Reporter, Reports
from statelatch_sidecar.gateway.results import NoEffectRule
from statelatch_sidecar.gateway.review_store import ReviewStore
from statelatch_sidecar.gateway.sessions import GatewaySession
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
_WAITING = "The call has no result yet: it waits for an answer, or runs as a task."


class HostCall(NamedTuple):
    """A `tools/call` request, as the host sent it."""

    tool: str
    arguments: dict[str, Any] | None
    meta: dict[str, Any]
    # Set if the host asked for a task.
    task: Payload | None


class _RoutedCall(NamedTuple):
    """A host's call, with its action and what is to run it."""

    sent: HostCall
    gate: Gate
    proposal: ToolProposal
    # None when a backend runs the action, or nothing does. Either way it goes to `Execute`, which
    # refuses the second kind before any grant or review.
    target: UpstreamTool | None
    lookup: bool
    shadow: bool
    # Lets the session's next call be decided.
    admit_next: Callable[[], object]


class CallHandler:
    """Takes each call through the sidecar to its server, and back."""

    def __init__(
        self,
        pool: UpstreamPool,
        reviews: ReviewStore,
        rules: Sequence[NoEffectRule],
        tasks: TaskGroup,
    ) -> None:
        self._pool, self._reviews, self._rules = pool, reviews, rules
        self._reports = Reports(tasks)
        self.under_way = 0

    def gate(self, session: GatewaySession, host: Host) -> Gate:
        return Gate(session, host, self._reviews, self._reports)

    async def handle(self, gate: Gate, sent: HostCall) -> types.CallToolResult:
        """Return the result for the model. A call that needs the user's approval asks for it.

        Raises `SidecarError` or `PoolFull` only when nothing was forwarded. Raises the
        server's own `MCPError`, unless that may hold a secret or has left the session held.
        """
        answer = await self._attempt(gate, sent)
        # No other call waits for the user, who may never answer.
        if isinstance(answer, Decision) and await ask_user(
            gate.host, gate.session, answer.decision_id
        ):
            answer = await self._attempt(gate, sent)
        return results.not_granted(answer) if isinstance(answer, Decision) else answer

    async def _attempt(self, gate: Gate, sent: HostCall) -> types.CallToolResult | Decision:
        """Return the result of a call, or the review at which it waits for the user."""
        session = gate.session
        turn_id, registry = session.turn_id, session.registry
        self.under_way += 1
        try:
            # Nothing is awaited before this, or a later call could overtake this one.
            async with session.next_in_order() as admit_next, gate.entered(self._pool) as offer:
                if tool := registry.tool_behind(sent.tool, offer):
                    return results.nothing_done(f"the tool of `{sent.tool}` is named `{tool}`")
                action, target = registry.resolve(sent.tool, offer)
                remote = await session.remote()
                proposal = ToolProposal(remote, turn_id, action, sent.arguments or {})
                lookup, shadow = offer.is_lookup(action), offer.in_shadow(action)
                call = _RoutedCall(sent, gate, proposal, target, lookup, shadow, admit_next)
                return await self._run(call)
        finally:
            self.under_way -= 1
            session.turn_id = uuid4().hex

    async def _run(self, call: _RoutedCall) -> types.CallToolResult | Decision:
        try:
            if call.target:
                await call.target.upstream.ensure_connected()
                await call.target.upstream.relay.settle_roots(call.gate)
        except UpstreamUnavailable as error:
            log.warning("%s", error)
            return results.nothing_done(error.summary)
        with anyio.CancelScope(shield=True):
            answer = await self._decide(call)
        if not isinstance(answer, Grant):
            return answer
        if call.lookup:
            call.admit_next()
        return results.with_edit_note(await self._forward(call, answer), answer)

    async def _decide(self, call: _RoutedCall) -> Grant | types.CallToolResult | Decision:
        proposal = call.proposal
        try:
            answer = await proposals.decide(proposal, self._reviews, execute=call.target is None)
        except proposals.MayHaveRun:
            return results.unknown(proposal.action, "the sidecar, which runs it, did not answer")
        except proposals.GrantLost as lost:
            return await self._not_sent(proposal, str(lost), "its grant was lost on the way")
        decision = answer if isinstance(answer, Decision) else answer.decision
        session_id = proposal.session.session_id
        if decision.reason == "BUSY" and self._reviews.requests(session_id, proposal.action):
            return results.behind_review(decision)
        if decision.awaits_user:
            return decision
        if isinstance(answer, Decision):
            return answer.grant or results.not_granted(answer)
        return results.executed(answer)

    async def _forward(self, call: _RoutedCall, grant: Grant) -> types.CallToolResult:
        """Send a granted call to its server, and report whatever comes of it."""
        proposal, target = call.proposal, call.target
        session, decision_id = proposal.session, grant.decision_id
        left_s = (grant.expire_time - datetime.now(UTC)).total_seconds()
        if target is None:
            return await self._not_sent(proposal, decision_id, "no server has the tool any more")
        cancelled = anyio.current_effective_deadline() <= anyio.current_time()
        if cancelled or (left_s <= 0 and not call.shadow):
            return await self._not_sent(proposal, decision_id, "it was cancelled, or out of time")
        deadline = Deadline(left_s, partial(_report_waiting, call, decision_id))
        expiry = asyncio.get_running_loop().call_later(left_s, call.admit_next)
        try:
            result = await _send(call, target, grant, deadline)
        except UpstreamUnavailable as error:
            return await self._not_sent(proposal, decision_id, error.summary)
        except anyio.get_cancelled_exc_class():
            # Whoever gives up a question or a task knows where the call stood.
            end = session.report_tool_error if deadline.is_lifted else session.report_unknown
            await self._reports.send(end, decision_id, "The call was cancelled.")
            raise
        except Exception as error:
            return await self._broke_off(call, grant, error)
        finally:
            expiry.cancel()

        text = results.result_text(result)
        report: Reporter = session.report
        if result.is_error:
            # A server also sets `isError` when a tool raises after it has done its work.
            harmless = call.lookup or results.had_no_effect(self._rules, target.name, text)
            report = session.report_error if harmless else session.report_tool_error
            text = text or "The tool gave an error with no text."
        reply = await self._reports.send(report, decision_id, text)
        return results.reported(result, grant, reply, screened=call.gate.is_screened(grant))

    async def _broke_off(
        self, call: _RoutedCall, grant: Grant, error: Exception
    ) -> types.CallToolResult:
        """Report a call that was sent and has no result. Raises an error that the host may see."""
        why = "no answer came in time" if isinstance(error, TimeoutError) else describe(error)
        session, is_answer = call.proposal.session, _is_answer(error)
        report = session.report_tool_error if is_answer else session.report_unknown
        reply = await self._reports.send(report, grant.decision_id, f"The call broke off: {why}.")
        if call.gate.is_screened(grant) and (reply is None or reply.HasField("masked_text")):
            # A protocol error is in the server's own words, which may quote the result.
            why = "the call broke off"
        elif call.shadow and _is_from_server(error):
            raise error
        elif (pages := _pages_to_visit(error)) and call.target:
            try:
                for page in pages:
                    await call.gate.admit(call.target.upstream.name, "elicitation/create", page)
            except MCPError:
                return results.unfinished("the server needs the user to visit a page first")
            raise error
        elif is_answer and reply and not reply.session.HasField("hold"):
            if grant.edit_note:
                # A protocol error has no place for the note.
                return results.unfinished(why.removesuffix("."))
            raise error
        if call.lookup:
            return results.nothing_done(why)
        return results.unknown(call.proposal.action, why)

    async def _not_sent(
        self, proposal: ToolProposal, decision_id: str, why: str
    ) -> types.CallToolResult:
        text = f"The call was not sent: {why}."
        await self._reports.send(proposal.session.report_error, decision_id, text)
        return results.nothing_done(why)


async def _send(
    call: _RoutedCall, target: UpstreamTool, grant: Grant, deadline: Deadline
) -> types.CallToolResult:
    """Call the tool with the grant's params."""
    sent, gate = call.sent, call.gate
    arguments, meta = _in_order_of(sent.arguments, grant.params), {}
    if call.shadow:
        meta = {k: value for k, value in sent.meta.items() if not k.startswith(_CONNECTION_META)}
    meta[IDEMPOTENCY_KEY] = grant.decision_id
    params: Payload = {"name": target.tool.name, "_meta": meta}
    if arguments or sent.arguments is not None or not call.shadow:
        params["arguments"] = arguments
    support = target.tool.execution and target.tool.execution.task_support
    if support == "required" or (support == "optional" and sent.task is not None):
        params["task"] = sent.task or {}

    def go_on_beside() -> None:
        deadline.lift()
        call.admit_next()

    gate.grant, gate.on_question, gate.on_task = grant, deadline.lift, go_on_beside
    try:
        async with deadline.running(enforced=not call.shadow):
            result = await target.upstream.request("tools/call", params, gate)
    except InputRefused as refused:
        return results.unfinished(str(refused))
    return types.CallToolResult.model_validate(result, by_name=False)


async def _report_waiting(call: _RoutedCall, decision_id: str) -> None:
    # An overdue lookup holds nothing, and this report would settle it as failed.
    if not call.lookup:
        await call.proposal.session.report_tool_error(decision_id, _WAITING)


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
