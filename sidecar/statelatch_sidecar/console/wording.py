"""The contract's names in plain words, for people who have read neither it nor the policy."""

from typing import NamedTuple

from statelatch.v1.session_pb2 import Hold, HoldCause
from statelatch_sidecar.audit_client.records import AuditRecord, word
from statelatch_sidecar.policy.expressions.display import as_words


class Badge(NamedTuple):
    """A short coloured label."""

    text: str
    # `good`, `bad`, `wait` or nothing. The text always says as much as the colour.
    tone: str = ""


_HOLDS = {
    "corrections": "The agent kept making bad calls",
    "breaker": "The agent kept breaking rules",
    "guard": "A rule stopped the session",
    "step": "The policy asks for a person",
    "unknown_outcome": "Nobody knows whether an action ran",
    "bad_result": "An action ran, and its result was refused",
}
_REASONS = {
    "ACTION_NOT_ALLOWED": "Not allowed in this state",
    "BUSY": "Another action was open",
    "FREE_TEXT": "Prose, where a call was due",
    "GUARD_ERROR": "A rule could not be checked",
    "GUARD_FAILED": "A rule failed",
    "MISSING_FACT": "A fact was not looked up",
}
_BADGES = {
    "allow": Badge("Allowed", "good"),
    "deny": Badge("Denied", "bad"),
    "review": Badge("Sent to a person", "wait"),
    "succeeded": Badge("Succeeded", "good"),
    "failed": Badge("Failed", "bad"),
    "unknown": Badge("Unknown", "wait"),
    "hold": Badge("Held", "wait"),
    "release": Badge("Released", "good"),
    "alert": Badge("Alert", "bad"),
}
_TITLES = {
    "session_opened": "Session opened",
    "session_closed": "Session closed",
    "decision": "The agent proposed `{}`",
    "outcome": "Outcome of `{}`",
    "event": "Event `{}`",
    "review": "Review of `{}`",
    "claim": "The host claimed `{}`",
    "start": "The sidecar started `{}`",
    "hold": "The session stopped for a person",
    "release": "The hold was lifted",
    "alert": "Someone should look at this",
    "resume": "The agent was resumed",
    "erasure": "The session was removed",
    "migration": "Moved to a new policy",
}
_LATER = {
    "allow": "then allowed",
    "deny": "then not run",
    "succeeded": "then succeeded",
    "failed": "then failed",
    "unknown": "outcome unknown",
}
# The choices of the filters on the list of decisions.
VERDICTS = {verdict: _BADGES[verdict].text for verdict in ("allow", "review", "deny")}
EFFECTS = {
    "deny": "Denied the call",
    "review": "Asked a person",
    "hold": "Held the session",
    "warn": "Only warned",
    "shadow": "None: shadow mode",
}
INCIDENTS = {
    "person": "Needed a person",
    "review": "Review",
    "hold": "Hold",
    "breaker_trip": "A breaker tripped",
    "fault": "Lowered the health score",
    "violation": "Broke a rule",
    "stale_state": "Stale state",
    "refused_result": "Result refused",
}


def later(name: str) -> str:
    """Return what became of a listed decision, given its last verdict or its outcome."""
    return _LATER.get(name, name)


def hold_cause(hold: Hold) -> str:
    return word(HoldCause, hold.cause)


def hold_title(hold: Hold) -> str:
    return _HOLDS.get(hold_cause(hold), "The session is held")


def reason(name: str) -> str:
    return _REASONS.get(name) or as_words(name.lower())


def title(record: AuditRecord) -> str:
    if labels := record.body.command.labels:
        return "Labels removed: " + ", ".join(f"`{label}`" for label in labels)
    if record.kind == "write":
        return "A correction" if record.source == "person" else "A write by the host"
    if record.kind == "event" and record.action == "user_message":
        return "The user wrote"
    if record.kind in ("decision", "event") and not record.action:
        return "An unknown event" if record.kind == "event" else "The agent made no known call"
    return _TITLES.get(record.kind, as_words(record.kind)).format(record.action)


def writer(record: AuditRecord) -> str:
    """Return a sentence on who wrote a field, given the record that changed it."""
    action, person = record.action, record.actor if record.by_person else ""
    match record.kind:
        case "write":
            return f"{person} corrected it." if person else "The host wrote it directly."
        case "event" if action == "user_message":
            return "The policy wrote it, when the user sent a message."
        case "event":
            return f"The host sent the event `{action}`, which writes it."
        case "decision" | "claim":
            return f"It was reserved when the agent was allowed to run `{action}`."
        case "outcome" if person:
            return f"{person} settled that the agent's `{action}` had {record.outcome}."
        case "outcome":
            return f"The agent ran `{action}`, and it {record.outcome}."
    return f"{title(record)}."


def _approval(record: AuditRecord) -> Badge:
    how, progress = "Edited and approved" if record.is_edit else "Approved", record.progress
    if progress is None:
        # It is not known whether this approval was the last that the review needed.
        return Badge(how)
    text = f"{how}, {progress.count}" if progress.count else how
    return Badge(text, "good" if progress.is_complete else "wait")


def badge(record: AuditRecord) -> Badge | None:
    match record.kind, record.verdict:
        case "review", "" | "review":
            return _approval(record)
        case "review", _:
            ending = as_words(record.reason.removeprefix("REVIEW_").lower())
            return Badge(ending, "bad" if record.reason == "REVIEW_REJECTED" else "")
        case "event" | "write" | "resume", "allow":
            return None
    return _BADGES.get(record.verdict or record.outcome or record.kind)
