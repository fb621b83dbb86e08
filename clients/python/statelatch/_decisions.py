"""Decisions and grants, and the one place where a reply becomes a right to run."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar

from google.protobuf import any_pb2
from google.protobuf.message import Message

from statelatch.v1 import decision_pb2 as pb

M = TypeVar("M", bound=Message)
Verdict: TypeAlias = Literal["allow", "deny", "review"]
Outcome: TypeAlias = Literal["succeeded", "failed", "unknown"]

_VERDICTS: dict[int, Verdict] = {pb.VERDICT_ALLOW: "allow", pb.VERDICT_REVIEW: "review"}
_REASONS = {number: name.removeprefix("REASON_") for name, number in pb.Reason.items() if number}
OUTCOMES: dict[int, Outcome] = {
    pb.OUTCOME_SUCCEEDED: "succeeded",
    pb.OUTCOME_FAILED: "failed",
    pb.OUTCOME_UNKNOWN: "unknown",
}
_NOT_GRANTED = "The action was not granted, and did not run."


@dataclass(frozen=True)
class Grant:
    """The right to run `action` once, with `params`. `decision_id` is the idempotency key."""

    decision_id: str
    action: str
    # Params may hold secrets, so they stay out of logs.
    params: dict[str, Any] = field(repr=False)
    expire_time: datetime
    # The policy may mask the tool's output, so show a model none of it before it is reported.
    screened: bool
    # How a person changed the params, to show the model with the result. Empty if nobody did.
    edit_note: str = field(repr=False)
    _packed: any_pb2.Any = field(repr=False)

    def unpack(self, kind: type[M]) -> M:
        """Return the params as the action's own message."""
        params = kind()
        if not self._packed.Unpack(params):
            raise TypeError(f"the params of `{self.action}` are not a {kind.DESCRIPTOR.full_name}")
        return params


@dataclass(frozen=True)
class Decision:
    """The verdict on a proposal or an event. Run an action only when `grant` is set."""

    decision_id: str
    session_id: str
    action: str
    verdict: Verdict
    # A `Reason` without its prefix, such as `GUARD_FAILED`. Empty on an allow.
    reason: str
    # Ready to hand to the model.
    message: str
    findings: tuple[pb.Finding, ...]
    grant: Grant | None
    duplicate: bool
    outcome: Outcome | None
    state: str
    fingerprint: str
    allowed_actions: tuple[str, ...]
    held: bool
    # The params that were sent and that the grant does not carry, as in `flights[0].price`.
    removed: tuple[str, ...]
    # Its review has all its approvals. While the verdict is a review, it waits to be claimed.
    approved: bool
    # Its review waits for the session's end user.
    awaits_user: bool
    # As in `Grant`.
    edit_note: str = field(repr=False)

    def __bool__(self) -> NoReturn:
        # Otherwise `if session.propose(...)` would pass every denial.
        raise TypeError("a decision is neither true nor false; test its `grant` or its `verdict`")


def enforced(findings: Iterable[pb.Finding]) -> list[str]:
    """Return the findings' messages for the model, which is not told what shadow mode finds."""
    return [finding.message for finding in findings if not finding.shadow]


def join_lines(*parts: str) -> str:
    """Return the parts that are not empty, each on a line of its own."""
    return "\n".join(filter(None, parts))


def without_grant(reply: pb.Decision) -> Decision:
    """Return the decision with no grant. A verdict that this client does not know is a denial."""
    verdict = _VERDICTS.get(reply.verdict, "deny")
    return Decision(
        decision_id=reply.decision_id,
        session_id=reply.session_id,
        action=reply.action,
        verdict=verdict,
        reason=_REASONS.get(reply.reason, ""),
        message=reply.message or ("" if verdict == "allow" else _NOT_GRANTED),
        findings=tuple(reply.findings),
        grant=None,
        duplicate=reply.duplicate,
        outcome=OUTCOMES.get(reply.outcome),
        state=reply.state,
        fingerprint=reply.fingerprint,
        allowed_actions=tuple(reply.allowed_actions),
        held=reply.held,
        removed=tuple(reply.removed),
        approved=reply.approved,
        awaits_user=reply.awaits_user,
        edit_note=reply.edit_note,
    )


def on_proposal(reply: pb.Decision, *, own_request_id: bool) -> Decision:
    """Return the decision on a proposal, with its grant if this caller may run it.

    A request id made for this one call is known to nobody else, so its duplicate is the call's
    own retry after a lost reply. The caller's id may have been answered, and run, anywhere. The
    grant of an approved review belongs to whoever claimed it.
    """
    return with_grant(reply, own=own_request_id and not reply.approved)


def with_grant(reply: pb.Decision, *, own: bool) -> Decision:
    """Return the decision, with its grant if that is new or is `own`: given to this call alone."""
    decision = without_grant(reply)
    if decision.verdict != "allow":
        return decision
    if reply.HasField("grant") and (own or not reply.duplicate):
        return replace(decision, grant=_grant(reply), duplicate=False)
    if reply.duplicate:
        outcome = f"Its outcome: {decision.outcome or 'not reported yet'}."
        message = f"This was granted before, and is not run again. {outcome}"
        return replace(decision, message=join_lines(message, decision.edit_note))
    return replace(decision, verdict="deny", message=_NOT_GRANTED)


def _grant(reply: pb.Decision) -> Grant:
    grant = reply.grant
    return Grant(
        decision_id=reply.decision_id,
        action=grant.action,
        params=json.loads(grant.params_json),
        expire_time=grant.expire_time.ToDatetime(UTC),
        screened=grant.screened,
        edit_note=reply.edit_note,
        _packed=grant.params,
    )
