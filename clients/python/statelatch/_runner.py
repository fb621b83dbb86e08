"""Running a grant: call the tool at most once, and report what came of it."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, TypeAlias, TypeVar

from google.protobuf.message import Message

from statelatch import _decisions as decisions
from statelatch import _payloads as payloads
from statelatch import _reviews as reviews
from statelatch._decisions import OUTCOMES, Decision, Grant, Outcome
from statelatch._errors import NoEffect, ReportError
from statelatch._transport import Transport
from statelatch._user_reviews import AskUser
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE

T = TypeVar("T")
Tool: TypeAlias = Callable[[Grant], T]
NO_TOOL = "`{}` is not one of your tools."


@dataclass(frozen=True)
class Result(Generic[T]):
    """What came of a proposal, and of its tool if that ran."""

    decision: Decision
    # Ready to hand to the model: why the tool did not run, why it failed, or what it returned.
    # The result's secrets are masked.
    message: str
    # What the tool returned, unmasked. None when it did not run, or raised `NoEffect`.
    value: T | None = field(default=None, repr=False)
    # The sidecar's answer to the report. None when the tool did not run.
    report: pb.ReportResponse | None = field(default=None, repr=False)

    @property
    def ran(self) -> bool:
        """Whether this call ran the tool."""
        return self.report is not None

    @property
    def outcome(self) -> Outcome | None:
        """The outcome that the sidecar settled on. For a duplicate, that of the first run."""
        return OUTCOMES.get(self.report.outcome) if self.report else self.decision.outcome

    @property
    def held(self) -> bool:
        """Whether the session waits for a person: stop, and tell the user."""
        return self.report.session.HasField("hold") if self.report else self.decision.held


def check_tool(tool: object) -> None:
    """Refuse a tool that cannot be called. After a grant, the mistake would hold the session."""
    if not callable(tool):
        raise TypeError(f"the tool must be a function of the grant, not a {type(tool).__name__}")


def no_tool(grant: Grant) -> NoReturn:
    """A stand-in for a tool that the host lacks, in case its action is granted after all."""
    raise NoEffect(NO_TOOL.format(grant.action))


async def resume(
    transport: Transport,
    decision_id: str,
    tool: Tool[object],
    wait_s: float,
    ask_user: AskUser | None,
) -> Result[Any]:
    """Claim a review's grant, waiting up to `wait_s` for its approvers, and run the tool."""
    check_tool(tool)
    return await run(transport, await reviews.claim(transport, decision_id, wait_s, ask_user), tool)


async def run(transport: Transport, decision: Decision, tool: Tool[object]) -> Result[Any]:
    """Call the tool if the decision has a grant, and report the outcome."""
    grant = decision.grant
    if grant is None:
        return Result(decision, decision.message)
    try:
        value = await transport.resolve(tool(grant))
    except NoEffect as failure:
        text = no_effect_text(failure)
        reply = await deliver(transport, grant, payloads.error(text), failure)
        return Result(decision, message_for_model(grant, text, reply), None, reply)
    except BaseException as error:
        await report_exception(transport, grant, error)
        raise

    try:
        text = payloads.as_text(value)
        request = payloads.result(value if isinstance(value, Message) else text)
    except Exception as error:
        # The value may say that the action worked or that it did not; a later report can tell.
        problem = f"`{grant.action}` ran, but its result cannot be serialised: {error}"
        unreported = ReportError(problem, grant.decision_id, value)
        await report_exception(transport, grant, unreported)
        raise unreported from error
    reply = await deliver(transport, grant, request, value)
    return Result(decision, message_for_model(grant, text, reply), value, reply)


async def report(
    transport: Transport, decision_id: str, request: pb.ReportRequest
) -> pb.ReportResponse:
    """Send a report, which goes on even if the caller is cancelled."""
    request.decision_id = decision_id
    request.entity_view = ENTITY_VIEW_NONE
    reply: pb.ReportResponse = await transport.shield(transport.call("Report", request))
    return reply


async def deliver(
    transport: Transport, grant: Grant, request: pb.ReportRequest, value: object
) -> pb.ReportResponse:
    """Report on a tool that has run. A failure is a `ReportError` that keeps the tool's `value`."""
    try:
        return await report(transport, grant.decision_id, request)
    except Exception as error:
        problem = f"`{grant.action}` ran, but its report was not delivered: {error}"
        raise ReportError(problem, grant.decision_id, value) from error


async def report_exception(
    transport: Transport,
    grant: Grant,
    error: BaseException,
    why: str = "",
    form: Callable[[str], pb.ReportRequest] = payloads.unknown,
) -> pb.ReportResponse | None:
    """Report a tool's exception, by default as an unknown outcome, and say so in a note on it.

    Returns None if the report fails. Raising would hide `error`, and a grant that nobody reports
    ends as unknown anyway.
    """
    why = why or "".join(traceback.format_exception_only(error)).strip()
    reply, untold = None, ""
    try:
        reply = await report(transport, grant.decision_id, form(why))
    except Exception as failure:
        untold = f" The sidecar was not told: {failure}"
    outcome = "a failure" if reply and OUTCOMES.get(reply.outcome) == "failed" else "unknown"
    note = f"The outcome of `{grant.action}` (decision {grant.decision_id}) is {outcome}.{untold}"
    error.add_note(decisions.join_lines(note, grant.edit_note))
    return reply


def no_effect_text(failure: NoEffect) -> str:
    return str(failure) or "The action failed, and had no effect."


def masked_text(reply: pb.ReportResponse) -> str | None:
    """Return what replaces a tool's output for the model, or None if the model may see it."""
    return reply.masked_text if reply.HasField("masked_text") else None


def remarks(grant: Grant, reply: pb.ReportResponse) -> list[str]:
    """Return what the model is told after a tool's output: the findings, and a person's edit."""
    return [*decisions.enforced(reply.findings), *filter(None, [grant.edit_note])]


def message_for_model(grant: Grant, output: str, reply: pb.ReportResponse) -> str:
    """Return a tool's output, masked if the sidecar says so, followed by its `remarks`."""
    masked = masked_text(reply)
    return "\n".join([output if masked is None else masked, *remarks(grant, reply)])
