"""Actions that the sidecar runs itself."""

from dataclasses import dataclass, field
from datetime import UTC

from statelatch import _decisions as decisions
from statelatch import _proposals as proposals
from statelatch import _reviews as reviews
from statelatch._decisions import Decision, Outcome
from statelatch._errors import SidecarError
from statelatch._proposals import ProposalOptions
from statelatch._transport import Transport
from statelatch._user_reviews import AskUser
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE


@dataclass(frozen=True)
class Execution:
    """What came of a proposal, and of its backend's call if the sidecar made one."""

    decision: Decision
    # Ready to hand to the model: why the action did not run, how it failed, or what it returned.
    message: str
    response: pb.ExecuteResponse = field(repr=False)

    @property
    def outcome(self) -> Outcome | None:
        """How the action ended, or None when it did not run."""
        return self.decision.outcome

    @property
    def text(self) -> str | None:
        """What the backend returned, masked. None unless the action succeeded."""
        return self.response.result_text if self.outcome == "succeeded" else None

    @property
    def stale(self) -> bool:
        """Whether the backend could not answer, so that `text` is an earlier result."""
        return self.response.stale

    @property
    def held(self) -> bool:
        """Whether the session waits for a person: stop, and tell the user."""
        return self.response.session.HasField("hold")


async def execute(
    transport: Transport,
    request: pb.ExecuteRequest,
    options: ProposalOptions,
    ask_user: AskUser | None,
) -> Execution:
    wait_s = proposals.add_options(request, options)
    request.entity_view = ENTITY_VIEW_NONE
    try:
        reply: pb.ExecuteResponse = await transport.call("Execute", request)
    except SidecarError as error:
        again = f"request_id={request.request_id!r}"
        error.add_note(f"To learn whether the action ran, repeat the call with {again}.")
        raise
    if reviews.is_worth_claiming(reply.decision, wait_s, ask_user):
        return await resume(transport, reply.decision.decision_id, wait_s, ask_user)
    return _execution(reply)


async def resume(
    transport: Transport, decision_id: str, wait_s: float, ask_user: AskUser | None
) -> Execution:
    request = pb.ExecuteRequest(decision_id=decision_id, entity_view=ENTITY_VIEW_NONE)
    return _execution(await reviews.until_answered(transport, "Execute", request, wait_s, ask_user))


def _execution(reply: pb.ExecuteResponse) -> Execution:
    decision = decisions.without_grant(reply.decision)
    match decision.outcome:
        case "succeeded" if reply.stale:
            time = f"{reply.result_time.ToDatetime(UTC):%Y-%m-%d %H:%M:%S} UTC"
            text = f"{reply.result_text}\nThis result is from {time}, and may be out of date."
        case "succeeded":
            text = reply.result_text
        case "failed":
            text = f"`{decision.action}` failed. {reply.error}"
        case "unknown":
            text = f"Nobody knows whether `{decision.action}` ran. {reply.error}"
        case None:
            text = decision.message
    lines = [text, *decisions.enforced(reply.findings)]
    if decision.outcome and decision.edit_note:
        lines.append(decision.edit_note)
    return Execution(decision, "\n".join(lines), reply)
