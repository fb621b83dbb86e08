"""Counting corrections and strikes, and stopping a session or the agent that has too many."""

from msgspec.structs import replace

from statelatch_sidecar.domain.decision import Effect, Finding, Reason, Verdict
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import HoldCause
from statelatch_sidecar.engine.ruling import Proposal, Ruling
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.advice import NOW_HELD
from statelatch_sidecar.policy.problems import listing


def apply_breakers(work: Workspace, proposal: Proposal, ruling: Ruling) -> Ruling:
    """Raise a ruling's alerts, and count it. If that holds the session, deny the proposal."""
    if not (ruling.findings and proposal.counts):
        return ruling
    command, name = proposal.command, proposal.call.name
    raise_alerts(work, name, ruling.alerts)
    if proposal.call.shadow or work.session.holds:
        return ruling
    if ruling.correction:
        _count_correction(work, command.turn_id, command.decision_id)
    if why := [f.message for f in ruling.findings if f.effect is Effect.HOLD and not f.shadow]:
        work.hold(HoldCause.GUARD, " ".join(why), command.decision_id)
    if ruling.strike:
        count_strike(work, name, command.turn_id, command.decision_id)
    if not work.session.status.holds:
        return ruling
    reason = ruling.reason or Reason.GUARD_FAILED
    return replace(ruling, verdict=Verdict.DENY, reason=reason, next_step=NOW_HELD)


def raise_alerts(work: Workspace, action: str, findings: tuple[Finding, ...]) -> None:
    for finding in findings:
        message = f"The guard `{finding.rule}` failed on `{action}`. {finding.message}"
        work.notice(Kind.ALERT, message)


def count_strike(work: Workspace, action: str, turn_id: str, decision_id: str) -> None:
    if turn_id and turn_id == work.session.status.struck_turn:
        return
    work.update(struck_turn=turn_id)
    work.set_strikes(strikes := (*work.session.strikes, action))
    if len(strikes) >= work.session.policy.limits.strikes:
        actions = listing(dict.fromkeys(strikes))
        message = f"The breaker tripped after {len(strikes)} strikes, on {actions}."
        work.hold(HoldCause.BREAKER, message, decision_id)
        work.notice(Kind.ALERT, message)
        _count_trip(work)


def _count_correction(work: Workspace, turn_id: str, decision_id: str) -> None:
    status = work.session.status
    if turn_id and turn_id == status.corrected_turn:
        return
    work.update(corrections=status.corrections + 1, corrected_turn=turn_id)
    if status.corrections >= work.session.policy.limits.corrections:
        message = f"The model made {status.corrections + 1} bad proposals in a row."
        work.hold(HoldCause.CORRECTIONS, message, decision_id)


def _count_trip(work: Workspace) -> None:
    limits, agent, now_us = work.session.policy.limits, work.session.agent, work.session.now_us
    if not limits.agent_trips or agent.paused:
        return
    trips = (*(trip for trip in agent.trips_us if now_us - trip < limits.agent_window_us), now_us)
    work.set(agent=replace(agent, trips_us=trips, paused=len(trips) >= limits.agent_trips))
    if work.session.agent.paused:
        message = f"The agent is paused: {len(trips)} breakers tripped within the window."
        work.notice(Kind.ALERT, message)
