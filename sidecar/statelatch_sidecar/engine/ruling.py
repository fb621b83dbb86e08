"""The pipeline's input and output: a `Proposal`, and a `Ruling` on it."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from statelatch_sidecar.domain.approvals import Approvers
from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.decision import (
    DecisionState,
    Finding,
    Reason,
    Reservation,
    Shadow,
    Verdict,
)
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Reads
from statelatch_sidecar.policy.tool_calls import Call


class Proposal(Struct, frozen=True):
    """A call that is put to the pipeline."""

    command: Propose
    call: Call
    # The approved review, when the host is claiming one.
    approval: DecisionState | None = None
    # The call is known to have run, so it gets a grant to settle whatever its verdict.
    ran: bool = False
    # Whether it counts towards the session's breakers.
    counts: bool = True


class Ruling(Struct, frozen=True):
    """A verdict, and all that follows from it."""

    verdict: Verdict
    reason: Reason | None = None
    findings: tuple[Finding, ...] = ()
    # The end of the message to the model.
    next_step: str = ""
    correction: bool = False
    strike: bool = False
    # Not even shadow mode lets the call through.
    absolute: bool = False
    # The state machine forbids the call now, so a grant in shadow mode cannot move the session.
    out_of_turn: bool = False
    # The verdict that shadow mode set aside.
    shadow: Shadow | None = None
    # The findings of guards that ask for an alert.
    alerts: tuple[Finding, ...] = ()
    # By the name of each guard that asks for a review, whom it asks.
    approvers: dict[str, Approvers] = {}
    # What the failed guards and the reservations read, which is what an approval rests on.
    grounds: Reads = {}
    # The reservations that a grant would take. None when the stages stopped short of them.
    reserved: tuple[Edit, tuple[Reservation, ...]] | None = None


def denial(reason: Reason, rule: str, message: str, next_step: str = "", **terms: Any) -> Ruling:
    return Ruling(Verdict.DENY, reason, (Finding(rule, message),), next_step, **terms)


def correction(reason: Reason, findings: tuple[Finding, ...], next_step: str) -> Ruling:
    """A denial of a call that the model can put right."""
    return Ruling(Verdict.DENY, reason, findings, next_step, correction=True)


def approval_advice(action: str, approvers: Iterable[Approvers]) -> str:
    """Return what the model is told to do while a review waits."""
    if all(each.user for each in approvers):
        return f"The user must approve `{action}`, and will be asked. Do not call it again."
    return f"A person must approve `{action}`. Do not call it again; tell the user so."
