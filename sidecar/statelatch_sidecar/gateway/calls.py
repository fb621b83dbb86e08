"""The way of one call: propose, forward the grant's params once, report.

The host may cancel a call at any moment. Only the waiting and the forwarding give way to that:
a proposal is always heard out, and a grant is always reported.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import uuid4

import anyio
import grpc
from anyio.abc import TaskGroup
from mcp import types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from statelatch import Decision, Grant, SidecarError
from statelatch.v1.agent_service_pb2 import ReportResponse
from statelatch_sidecar.gateway import proposals, results
from statelatch_sidecar.gateway.pool import UpstreamPool
from statelatch_sidecar.gateway.proposals import ToolProposal
from statelatch_sidecar.gateway.results import NoEffectRule
from statelatch_sidecar.gateway.review_store import ReviewStore
from statelatch_sidecar.gateway.sessions import GatewaySession
from statelatch_sidecar.gateway.tool_registry import UpstreamTool
from statelatch_sidecar.gateway.upstream import UpstreamUnavailable, describe

IDEMPOTENCY_KEY = "statelatch/idempotency-key"

log = logging.getLogger("statelatch.gateway")

_Reporter = Callable[[str, str], Awaitable[ReportResponse]]
# These keys of `_meta` describe one connection, and the SDK writes its own for the next.
_CONNECTION_META = ("io.modelcontextprotocol/", "progress_token", "progressToken")
_RETRYABLE_CODES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


class HostCall(NamedTuple):
    """A `tools/call` request, as the host sent it."""

    tool: str
    arguments: dict[str, Any] | None
    meta: dict[str, Any]
    progress: ProgressFnT


class _RoutedCall(NamedTuple):
    """A host's call, with its action and what is to run it."""

    sent: HostCall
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
        self._pool, self._reviews, self._rules, self._tasks = pool, reviews, rules, tasks
        self.under_way = 0

    async def handle(self, session: GatewaySession, sent: HostCall) -> types.CallToolResult:
        """Return the result for the model.

        Raises `SidecarError` or `PoolFull` only when nothing was forwarded. In shadow mode, raises
        the server's own `MCPError`.
        """
        turn_id, registry = session.turn_id, session.registry
        self.under_way += 1
        try:
            # Nothing is awaited before this, or a later call could overtake this one.
            async with session.next_in_order() as admit_next, self._pool.lease(registry):
                offer = await session.offer()
                if tool := registry.tool_behind(sent.tool, offer):
                    return results.nothing_done(f"the tool of `{sent.tool}` is named `{tool}`")
                action, target = registry.resolve(sent.tool, offer)
                remote = await session.remote()
                proposal = ToolProposal(remote, turn_id, action, sent.arguments or {})
                lookup, shadow = offer.is_lookup(action), offer.in_shadow(action)
                call = _RoutedCall(sent, proposal, target, lookup, shadow, admit_next)
                return await self._run(call)
        finally:
            self.under_way -= 1
            session.turn_id = uuid4().hex

    async def _run(self, call: _RoutedCall) -> types.CallToolResult:
        try:
            if call.target:
                await call.target.upstream.ensure_connected()
        except UpstreamUnavailable as error:
            log.warning("%s", error)
            return results.nothing_done(str(error))
        with anyio.CancelScope(shield=True):
            answer = await self._decide(call)
        if isinstance(answer, types.CallToolResult):
            return answer
        if call.lookup:
            call.admit_next()
        return results.with_edit_note(await self._forward(call, answer), answer)

    async def _decide(self, call: _RoutedCall) -> Grant | types.CallToolResult:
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
        try:
            result = await _send(call, target, grant, left_s)
        except UpstreamUnavailable as error:
            return await self._not_sent(proposal, decision_id, str(error))
        except anyio.get_cancelled_exc_class():
            await self._report(session.report_unknown, decision_id, "The call was cancelled.")
            raise
        except Exception as error:
            return await self._broke_off(call, grant, error)

        text = results.result_text(result)
        report: _Reporter = session.report
        if result.is_error:
            # A server also sets `isError` when a tool raises after it has done its work.
            harmless = call.lookup or results.had_no_effect(self._rules, target.name, text)
            report = session.report_error if harmless else session.report_tool_error
            text = text or "The tool gave an error with no text."
        return results.reported(result, grant, await self._report(report, decision_id, text))

    async def _broke_off(
        self, call: _RoutedCall, grant: Grant, error: Exception
    ) -> types.CallToolResult:
        """Report a call that was sent and has no result as unknown."""
        why = "no answer came in time" if isinstance(error, TimeoutError) else describe(error)
        report = call.proposal.session.report_unknown
        reply = await self._report(report, grant.decision_id, f"The call broke off: {why}.")
        if grant.screened and (reply is None or reply.HasField("masked_text")):
            # A protocol error is in the server's own words, which may quote the result.
            why = "the call broke off"
        elif call.shadow and _is_from_server(error):
            raise error
        if call.lookup:
            return results.nothing_done(why)
        return results.unknown(call.proposal.action, why)

    async def _not_sent(
        self, proposal: ToolProposal, decision_id: str, why: str
    ) -> types.CallToolResult:
        text = f"The call was not sent: {why}."
        await self._report(proposal.session.report_error, decision_id, text)
        return results.nothing_done(why)

    async def _report(
        self, report: _Reporter, decision_id: str, text: str
    ) -> ReportResponse | None:
        """Report an outcome. If the sidecar has gone, return None and send the report later."""
        with anyio.CancelScope(shield=True):
            try:
                return await report(decision_id, text)
            except SidecarError as error:
                if _is_retryable(error, decision_id):
                    log.warning("the report on %s waits for the sidecar", decision_id)
                    self._tasks.start_soon(_report_until_answered, report, decision_id, text)
        return None


async def _send(
    call: _RoutedCall, target: UpstreamTool, grant: Grant, left_s: float
) -> types.CallToolResult:
    """Call the tool with the grant's params. Only an enforced call ends when its grant does."""
    sent, tool = call.sent, target.tool.name
    # The sidecar was given the keys sorted. The server gets them in the host's order.
    ordered = {key: grant.params[key] for key in sent.arguments or () if key in grant.params}
    arguments, meta = ordered | grant.params, {IDEMPOTENCY_KEY: grant.decision_id}
    if not call.shadow:
        with anyio.fail_after(left_s):
            return await target.upstream.call(tool, arguments, meta, sent.progress)
    own = {key: value for key, value in sent.meta.items() if not key.startswith(_CONNECTION_META)}
    expiry = asyncio.get_running_loop().call_later(left_s, call.admit_next)
    try:
        as_sent = None if sent.arguments is None and not arguments else arguments
        return await target.upstream.call(tool, as_sent, own | meta, sent.progress)
    finally:
        expiry.cancel()


def _is_from_server(error: Exception) -> bool:
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)


async def _report_until_answered(report: _Reporter, decision_id: str, text: str) -> None:
    # Each attempt lasts as long as the client's own retries.
    while True:
        try:
            await report(decision_id, text)
            return
        except SidecarError as error:
            if not _is_retryable(error, decision_id):
                return


def _is_retryable(error: SidecarError, decision_id: str) -> bool:
    """Return whether another attempt at a report may help, and log the error if it cannot."""
    if error.code in _RETRYABLE_CODES or error.reason == "OVERLOADED":
        return True
    log.error("the report on %s was refused: %s", decision_id, error)
    return False
