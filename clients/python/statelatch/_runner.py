"""Running a grant: call the tool at most once, and report what came of it."""

import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, TypeAlias, TypeVar

from statelatch import _payloads as payloads
from statelatch import _reviews as reviews
from statelatch._decisions import OUTCOMES, Decision, Grant, Outcome
from statelatch._errors import NoEffect, ReportError
from statelatch._transport import Transport
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE

T = TypeVar("T")
Tool: TypeAlias = Callable[[Grant], T]
NO_EFFECT = "The action failed, and had no effect."
NO_TOOL = "`{}` is not one of your tools."


@dataclass(frozen=True)
class Result(Generic[T]):
    """What came of a proposal, and of its tool if that ran."""

    decision: Decision
    # Ready to hand to the model: why the tool did not run, why it failed, or what it returned.
    message: str
    # What the tool returned. None when it did not run, or raised `NoEffect`.
    value: T | None = None
    # The sidecar's answer to the report. None when the tool did not run.
    report: pb.ReportResponse | None = field(default=None, repr=False)

    @property
    def ran(self) -> bool:
        """This call ran the tool."""
        return self.report is not None

    @property
    def outcome(self) -> Outcome | None:
        """As the sidecar settled it. On a duplicate, that of the first run."""
        return OUTCOMES.get(self.report.outcome) if self.report else self.decision.outcome

    @property
    def held(self) -> bool:
        """The session waits for a person: stop, and tell the user."""
        return self.report.session.HasField("hold") if self.report else self.decision.held


def check_tool(tool: object) -> None:
    """Found after the grant, this mistake would hold the session."""
    if not callable(tool):
        raise TypeError(f"the tool must be a function of the grant, not a {type(tool).__name__}")


def no_tool(grant: Grant) -> NoReturn:
    """Stands for a tool that the host lacks, in case its action is granted after all."""
    raise NoEffect(NO_TOOL.format(grant.action))


async def resume(
    transport: Transport, decision_id: str, tool: Tool[object], wait_s: float
) -> Result[Any]:
    check_tool(tool)
    return await run(transport, await reviews.claim(transport, decision_id, wait_s), tool)


async def run(transport: Transport, decision: Decision, tool: Tool[object]) -> Result[Any]:
    return await run_awaiting(transport, decision, lambda grant: transport.resolve(tool(grant)))


async def run_awaiting(
    transport: Transport, decision: Decision, tool: Tool[Awaitable[object]]
) -> Result[Any]:
    """For a tool that is itself a coroutine over `transport`."""
    grant = decision.grant
    if grant is None:
        return Result(decision, decision.message)
    try:
        value = await tool(grant)
    except NoEffect as failure:
        text = str(failure) or NO_EFFECT
        reply = await _deliver(transport, grant, payloads.error(text), failure)
        return Result(decision, _with_findings(text, reply), None, reply)
    except BaseException as error:
        await _report_unknown(transport, grant, error)
        raise

    try:
        request = payloads.result(value)
    except Exception as error:
        # The value may say that the action worked or that it did not; a later report can tell.
        problem = f"`{grant.action}` ran, but its result cannot be serialised: {error}"
        unreported = ReportError(problem, grant.decision_id, value)
        await _report_unknown(transport, grant, unreported)
        raise unreported from error
    text = request.result_text or payloads.as_text(value)
    reply = await _deliver(transport, grant, request, value)
    return Result(decision, _with_findings(text, reply), value, reply)


async def report(
    transport: Transport, decision_id: str, request: pb.ReportRequest
) -> pb.ReportResponse:
    request.decision_id = decision_id
    request.entity_view = ENTITY_VIEW_NONE
    reply: pb.ReportResponse = await transport.shield(transport.call("Report", request))
    return reply


async def _deliver(
    transport: Transport, grant: Grant, request: pb.ReportRequest, value: object
) -> pb.ReportResponse:
    try:
        return await report(transport, grant.decision_id, request)
    except Exception as error:
        problem = f"`{grant.action}` ran, but its report was not delivered: {error}"
        raise ReportError(problem, grant.decision_id, value) from error


async def _report_unknown(transport: Transport, grant: Grant, error: BaseException) -> None:
    """A failure here must not hide `error`, and an unreported grant ends as unknown anyway."""
    why = "".join(traceback.format_exception_only(error)).strip()
    note = f"The outcome of `{grant.action}` (decision {grant.decision_id}) is unknown."
    try:
        await report(transport, grant.decision_id, payloads.unknown(why))
    except Exception as failure:
        note += f" The sidecar was not told: {failure}"
    error.add_note(note)


def _with_findings(text: str, reply: pb.ReportResponse) -> str:
    return "\n".join([text, *(finding.message for finding in reply.findings)])
