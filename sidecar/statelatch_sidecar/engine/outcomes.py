"""What ends a grant: a report, or its time running out."""

from collections.abc import Mapping
from typing import NamedTuple

from statelatch_sidecar.domain.commands import Report
from statelatch_sidecar.domain.decision import Reason, Ticket
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.engine import circuits
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.engine.settling import Settling, leave_unknown
from statelatch_sidecar.policy.model import Policy


class Reported(NamedTuple):
    duplicate: bool = False
    conflict: bool = False


def report(
    draft: Draft, policies: Mapping[str, Policy], command: Report, ticket: Ticket
) -> Reported:
    grant, decision_id, name = ticket.grant, command.decision_id, ticket.decision.action
    if grant is None:
        message = f"decision {decision_id} gave no grant, so there is nothing to report"
        raise CallError(Cause.NO_GRANT, f"{message}; run an action only on VERDICT_ALLOW")
    if bool(grant.backend) != command.executed:
        raise CallError(
            Cause.NO_GRANT, f"the sidecar runs `{name}`, and only its backend can answer"
        )
    # However it is worded, and whatever has been learnt since, a second `unknown` is no news.
    unknown_again = ticket.unknowns and command.unknown is not None
    if command in (ticket.report, *ticket.unknowns) or unknown_again:
        return Reported(duplicate=True)
    settling = Settling(draft, policies, ticket)
    if ticket.settlement and ticket.settled:
        if command in ticket.conflicts:
            return Reported(duplicate=True, conflict=True)
        message = (
            f"`{name}` was settled as {ticket.settlement.outcome}, and a later report differs."
        )
        draft.record(Kind.ALERT, decision_id, name, message=message, withhold=settling.withhold)
        return Reported(conflict=True)

    settlement = settling.by_report(command)
    if grant.backend:
        circuits.observe(
            draft, settling.policy.backends[grant.backend], decision_id, command.healthy
        )
    draft.record(Kind.OUTCOME, decision_id, name, settlement=settlement, withhold=settling.withhold)
    return Reported()


def expire(draft: Draft) -> None:
    """End each grant and review whose time is up, the earliest first."""
    while overdue := [p for p in draft.status.pending if p.expire_us <= draft.now_us]:
        pending = min(overdue, key=lambda other: other.expire_us)
        decision_id = pending.decision_id
        if pending.review:
            why = "its approval was not claimed" if pending.approved else "nobody answered"
            draft.end_review(
                decision_id, Reason.REVIEW_EXPIRED, f"The review ended because {why} in time."
            )
            continue
        ticket = draft.ticket(decision_id)
        assert ticket and ticket.grant
        message = "No report came in time."
        settlement = leave_unknown(draft, decision_id, ticket.grant, message)
        draft.record(
            Kind.OUTCOME, decision_id, pending.action, settlement=settlement, message=message
        )
