"""Counting corrections and strikes, and stopping a session or the agent that has too many."""

from msgspec.structs import replace

from statelatch_sidecar.domain.session import HoldCause
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.policy.problems import listing


def count_correction(draft: Draft, turn_id: str, decision_id: str) -> None:
    if turn_id and turn_id == draft.status.corrected_turn:
        return
    corrections = draft.status.corrections + 1
    draft.update(corrections=corrections, corrected_turn=turn_id)
    if corrections > draft.policy.limits.corrections:
        message = f"The model made {corrections} bad proposals in a row."
        draft.hold(HoldCause.CORRECTIONS, message, decision_id)


def count_strike(draft: Draft, action: str, turn_id: str, decision_id: str) -> None:
    if turn_id and turn_id == draft.status.struck_turn:
        return
    draft.update(struck_turn=turn_id)
    draft.set_strikes((*draft.strikes, action))
    if len(draft.strikes) >= draft.policy.limits.strikes:
        actions = listing(dict.fromkeys(draft.strikes))
        message = f"The breaker tripped after {len(draft.strikes)} strikes, on {actions}."
        draft.hold(HoldCause.BREAKER, message, decision_id)
        draft.alert(message)
        _count_trip(draft)


def forgive(draft: Draft, action: str) -> None:
    """An action that has succeeded clears its own strikes, and no other's."""
    draft.set_strikes(tuple(struck for struck in draft.strikes if struck != action))


def _count_trip(draft: Draft) -> None:
    limits = draft.policy.limits
    if not limits.agent_trips or draft.agent.paused:
        return
    recent = [trip for trip in draft.agent.trips_us if draft.now_us - trip < limits.agent_window_us]
    trips = (*recent, draft.now_us)
    draft.set(agent=replace(draft.agent, trips_us=trips, paused=len(trips) >= limits.agent_trips))
    if draft.agent.paused:
        draft.alert(f"The agent is paused: {len(trips)} breakers tripped within the window.")
