"""What ends a grant: a report, or its time running out."""

from collections.abc import Mapping

from statelatch_sidecar.domain.commands import Expire, Report
from statelatch_sidecar.domain.decision import DecisionState, Reason
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import SIDECAR, Kind, Source
from statelatch_sidecar.engine import circuits
from statelatch_sidecar.engine.settling import Settling
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.model import Policy

# The most that one grant can need: its time runs out, its tool waits, and then gives an error.
_UNKNOWNS_KEPT = 3


def report(
    work: Workspace, policies: Mapping[str, Policy], command: Report, progress: DecisionState
) -> tuple[bool, bool]:
    """Return whether the report is a repeat, and whether it conflicts with the settlement."""
    grant, decision_id, name = progress.grant, command.decision_id, progress.decision.action
    if grant is None:
        message = f"decision {decision_id} gave no grant, so there is nothing to report"
        raise CallError(Cause.NO_GRANT, f"{message}; run an action only on VERDICT_ALLOW")
    if bool(grant.backend) != command.executed:
        message = f"the sidecar runs `{name}`, and only its backend can answer"
        raise CallError(Cause.NO_GRANT, message)
    if command in (progress.report, *progress.unknowns) or _is_unknown_again(command, progress):
        return True, False
    output = command.result_text or command.error or command.unknown
    settling = Settling(work, policies, progress, output)
    if (settled := progress.settlement) and progress.settled:
        if command in progress.conflicts:
            return True, True
        message = f"`{name}` was settled as {settled.outcome}, and a later report differs."
        work.record(Kind.ALERT, decision_id, name, message=message, withhold=settling.withhold)
        return False, True

    settlement = settling.by_report(command)
    if grant.backend:
        circuits.observe(work, work.policy.backends[grant.backend], decision_id, command.healthy)
    work.record(Kind.OUTCOME, decision_id, name, settlement=settlement, withhold=settling.withhold)
    return False, False


def _is_unknown_again(command: Report, progress: DecisionState) -> bool:
    """Whether a report only repeats, in any words, that the outcome is unknown.

    A tool's own late error is news.
    """
    if command.unknown is None or not progress.unknowns:
        return False
    return not command.answered or progress.settled or len(progress.unknowns) >= _UNKNOWNS_KEPT


def catch_up(work: Workspace, policies: Mapping[str, Policy]) -> None:
    """End what is overdue, so that no answer depends on how promptly a timer fires.

    A review also ends if its subject was held in another session, which could not reach it.
    """
    session, was_held, is_due = work.session, False, False
    for pending in session.status.pending:
        was_held |= pending.review and pending.hold_count != session.subject_state.hold_count
        is_due |= pending.expire_us <= session.now_us
    if not (was_held or is_due):
        return
    work.begin(Expire(session.identity.session_id), SIDECAR, Source.SIDECAR)
    while overdue := [p for p in work.session.status.pending if p.expire_us <= session.now_us]:
        first = min(overdue, key=lambda other: other.expire_us)
        if first.review:
            why = "its approval was not claimed" if first.approved else "nobody answered"
            message = f"The review ended because {why} in time."
            work.end_review(first.decision_id, Reason.REVIEW_EXPIRED, message)
            continue
        progress, message = work.decision_state(first.decision_id), "No report came in time."
        assert progress
        unknown = Settling(work, policies, progress).unknown(message)
        work.record(
            Kind.OUTCOME, first.decision_id, first.action, settlement=unknown, message=message
        )
    work.reset(session.policy)
    if was_held:
        work.cancel_reviews("was held")
