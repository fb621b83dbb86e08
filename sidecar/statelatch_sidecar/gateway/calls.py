"""The way of one call: propose, forward the grant's params once, report.

The host may cancel a call at any moment. Only the waiting and the forwarding give way to that:
a proposal is always heard out, and a grant is always reported.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import uuid4

import anyio
import grpc
from anyio.abc import TaskGroup
from mcp import types
from mcp.shared.dispatcher import ProgressFnT

from statelatch import Decision, Grant, SidecarError
from statelatch.v1.agent_service_pb2 import ReportResponse
from statelatch_sidecar.gateway import proposals, results
from statelatch_sidecar.gateway.proposals import Proposal
from statelatch_sidecar.gateway.results import NoEffectRule
from statelatch_sidecar.gateway.reviews import Reviews
from statelatch_sidecar.gateway.sessions import Session
from statelatch_sidecar.gateway.toolbox import Source, Toolbox
from statelatch_sidecar.gateway.upstream import Down, describe

log = logging.getLogger("statelatch.gateway")

_Report = Callable[[str, str], Awaitable[ReportResponse]]
_PASSING = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


class _Call(NamedTuple):
    proposal: Proposal
    # None when a backend runs the action, or nothing does. Either way it goes to `Execute`, which
    # refuses the second kind before any grant or review.
    source: Source | None
    progress: ProgressFnT


class Calls:
    def __init__(
        self, toolbox: Toolbox, reviews: Reviews, rules: Sequence[NoEffectRule], tasks: TaskGroup
    ) -> None:
        self._toolbox, self._reviews, self._rules, self._tasks = toolbox, reviews, rules, tasks
        self.under_way = 0

    async def call(
        self, session: Session, name: str, arguments: dict[str, Any], progress: ProgressFnT
    ) -> types.CallToolResult:
        """Raises `SidecarError` only when nothing was forwarded."""
        turn_id = session.turn_id
        self.under_way += 1
        try:
            # Nothing is awaited before this, or a later call could take the place.
            async with session.room, AsyncExitStack() as place:
                await place.enter_async_context(session.order)
                offer = await session.offer()
                action, source = self._toolbox.find(name)
                proposal = Proposal(await session.remote(), turn_id, action, arguments)
                call = _Call(proposal, None if action in offer.bound else source, progress)
                return await self._in_order(call, place, lookup=offer.is_lookup(action))
        finally:
            self.under_way -= 1
            session.turn_id = uuid4().hex

    async def _in_order(
        self, call: _Call, place: AsyncExitStack, *, lookup: bool
    ) -> types.CallToolResult:
        try:
            if call.source:
                await call.source.upstream.ready()
        except Down as down:
            log.warning("%s", down)
            return results.nothing_done(str(down))
        with anyio.CancelScope(shield=True):
            answer = await self._decide(call)
        if isinstance(answer, types.CallToolResult):
            return answer
        if lookup:
            await place.aclose()
        return await self._forward(call, answer, lookup=lookup)

    async def _decide(self, call: _Call) -> Grant | types.CallToolResult:
        proposal = call.proposal
        try:
            answer = await proposals.decide(proposal, self._reviews, execute=call.source is None)
        except proposals.MayHaveRun:
            return results.unknown(proposal.action, "the sidecar, which runs it, did not answer")
        except proposals.GrantLost as lost:
            return await self._not_sent(proposal, str(lost), "its grant was lost on the way")
        if isinstance(answer, Decision):
            return answer.grant or results.not_granted(answer)
        return results.executed(answer)

    async def _forward(self, call: _Call, grant: Grant, *, lookup: bool) -> types.CallToolResult:
        proposal, source, progress = call
        session, decision_id = proposal.session, grant.decision_id
        left_s = (grant.expire_time - datetime.now(UTC)).total_seconds()
        if source is None:
            return await self._not_sent(proposal, decision_id, "no server has the tool any more")
        if left_s <= 0 or anyio.current_effective_deadline() <= anyio.current_time():
            return await self._not_sent(proposal, decision_id, "it was cancelled, or out of time")
        try:
            with anyio.fail_after(left_s):
                result = await source.upstream.call(source.tool.name, grant, progress)
        except Down as down:
            return await self._not_sent(proposal, decision_id, str(down))
        except anyio.get_cancelled_exc_class():
            await self._report(session.report_unknown, decision_id, "The call was cancelled.")
            raise
        except Exception as error:
            why = "no answer came in time" if isinstance(error, TimeoutError) else describe(error)
            text = f"The call broke off: {why}."
            reply = await self._report(session.report_unknown, decision_id, text)
            if grant.screened and (reply is None or reply.HasField("masked_text")):
                # A protocol error is in the server's own words, which may quote the result.
                why = "the call broke off"
            return results.nothing_done(why) if lookup else results.unknown(proposal.action, why)

        text = results.result_text(result)
        report: _Report = session.report
        if result.is_error:
            # A server also sets `isError` when a tool raises after it has done its work.
            harmless = lookup or results.had_no_effect(self._rules, source.tool.name, text)
            report = session.report_error if harmless else session.report_unknown
            text = text or "The tool gave an error with no text."
        return results.reported(result, grant, await self._report(report, decision_id, text))

    async def _not_sent(
        self, proposal: Proposal, decision_id: str, why: str
    ) -> types.CallToolResult:
        text = f"The call was not sent: {why}."
        await self._report(proposal.session.report_error, decision_id, text)
        return results.nothing_done(why)

    async def _report(self, report: _Report, decision_id: str, text: str) -> ReportResponse | None:
        """Report an outcome. If the sidecar has gone, return None and send the report later."""
        with anyio.CancelScope(shield=True):
            try:
                return await report(decision_id, text)
            except SidecarError as error:
                if _may_pass(error, decision_id):
                    log.warning("the report on %s waits for the sidecar", decision_id)
                    self._tasks.start_soon(_insist, report, decision_id, text)
        return None


async def _insist(report: _Report, decision_id: str, text: str) -> None:
    # Each attempt lasts as long as the client's own retries.
    while True:
        try:
            await report(decision_id, text)
            return
        except SidecarError as error:
            if not _may_pass(error, decision_id):
                return


def _may_pass(error: SidecarError, decision_id: str) -> bool:
    """Return whether another attempt at a report may help, and log the error if it cannot."""
    if error.code in _PASSING or error.reason == "OVERLOADED":
        return True
    log.error("the report on %s was refused: %s", decision_id, error)
    return False
