"""The notifications of a review, from its start to its end.

A review that asks only the session's user has none. Only the summary and the guards' messages can
quote the call. The rest of its params, its subject and people's comments stay on its card, which
needs a sign-in and can be erased.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from statelatch_sidecar.domain.approvals import describe_missing
from statelatch_sidecar.domain.decision import DecisionState, Effect, Reason, Verdict
from statelatch_sidecar.domain.record import Header, Kind, Source
from statelatch_sidecar.domain.times import SECOND_US, to_datetime
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.loading import decision_states_from
from statelatch_sidecar.ledger.store import Entry, Reader
from statelatch_sidecar.server.webhook.notification import Notification, Tone

_SHOWN_FINDINGS = 5
# By the reason of a review's end, its `outcome` and how to say it.
_ENDS = {
    Reason.REVIEW_REJECTED: ("rejected", "was rejected"),
    Reason.REVIEW_EXPIRED: ("expired", "expired"),
    Reason.REVIEW_WITHDRAWN: ("withdrawn", "was withdrawn"),
    Reason.REVIEW_CANCELLED: ("cancelled", "was cancelled, because its session changed"),
}
_LAPSES = {
    Reason.REVIEW_EXPIRED: "the host did not claim it in time",
    Reason.REVIEW_WITHDRAWN: "the host withdrew it",
    Reason.REVIEW_CANCELLED: "its session changed",
    Reason.APPROVAL_STALE: "what the approval rested on has changed",
}


def is_about_review(header: Header) -> bool:
    return header.kind in (Kind.REVIEW, Kind.CLAIM) or header.verdict is Verdict.REVIEW


def awaits_reviewers(progress: object) -> TypeGuard[DecisionState]:
    return (
        isinstance(progress, DecisionState)
        and progress.awaits_answer
        and any(tally.missing and not tally.approvers.user for tally in progress.tallies)
    )


async def of_record(reader: Reader, entry: Entry, now_us: int) -> Notification | None:
    """Return the notification for a record that `is_about_review`, if it has one."""
    all_entries = await reader.entries_of_decisions([entry.decision_id or ""])
    entries = [each for each in all_entries if each.number <= entry.number]
    if any(each.dropped for each in all_entries):
        return _of_erased(entries)
    before, after = _state(entries[:-1]), _state(entries)
    if not (after and _asks_reviewers(after)):
        return None
    if before and before.approved:
        return _lapsed(entries, after) if after.decision.verdict is Verdict.DENY else None
    if not after.awaits_answer:
        return _ended(entries, after)
    action, needs = after.decision.action, _needs(after, now_us)
    if not ((present := _state(all_entries)) and present.awaits_answer):
        # A notification that is sent late must not send anyone to a review that is over.
        needs = f"needed the approval of {describe_missing(after.tallies)}, and no longer waits."
    if not (before and _asks_reviewers(before)):
        return _notification("review.opened", entries, after, f"`{action}` {needs}", Tone.WAITING)
    if before.review != after.review:
        edit = f"`{action}` was edited by {_last_person(after)}"
        headline = f"{edit}, so earlier approvals no longer count. It {needs}"
        return _notification("review.edited", entries, after, headline, Tone.WAITING)
    return None


async def reminder(reader: Reader, decision_id: str, now_us: int) -> Notification | None:
    """Return the reminder of a review, or None if it no longer waits for reviewers."""
    entries = await reader.entries_of_decisions([decision_id])
    progress = _state(entries)
    if not (awaits_reviewers(progress) and progress.review and now_us < progress.review.expire_us):
        return None
    headline = f"`{progress.decision.action}` still {_needs(progress, now_us)}"
    notification = _notification("review.expiring", entries, progress, headline, Tone.WAITING)
    return replace(notification, time_us=now_us)


def _ended(entries: Sequence[Entry], progress: DecisionState) -> Notification:
    action, reason = progress.decision.action, progress.decision.reason
    if progress.approved:
        people = (person for tally in progress.tallies for person in tally.people)
        names = dict.fromkeys("the user" if p.is_user else f"`{p.actor}`" for p in people)
        edited = ", after an edit" if progress.original else ""
        outcome, headline = "approved", f"`{action}` was approved by {' and '.join(names)}{edited}."
    else:
        assert reason
        outcome, how = _ENDS[reason]
        by = f" by {_last_person(progress)}" if reason is Reason.REVIEW_REJECTED else ""
        headline = f"`{action}` did not run: its review {how}{by}."
    tone = Tone.GOOD if progress.approved else Tone.OVER
    return _notification("review.ended", entries, progress, headline, tone, outcome=outcome)


def _lapsed(entries: Sequence[Entry], progress: DecisionState) -> Notification:
    """Return the notification of an approval that gave no grant."""
    action, reason = progress.decision.action, progress.decision.reason
    why = (reason and _LAPSES.get(reason)) or f"its claim was denied with `{reason}`"
    headline = f"`{action}` was approved, but did not run: {why}."
    return _notification("review.lapsed", entries, progress, headline, Tone.BAD, reason=reason)


def _of_erased(entries: Sequence[Entry]) -> Notification | None:
    """Return the one notification that a review without its bodies has: that of its end."""
    header = unseal(entries[-1]).header
    if header.kind is Kind.CLAIM:
        outcome, how = "approved", "was approved"
    elif header.reason in _ENDS:
        outcome, how = _ENDS[header.reason]
    else:
        return None
    headline = f"The review of `{header.action}` {how}. Its details are no longer kept."
    id_, data = _id("review.ended", entries), {"outcome": outcome}
    return Notification.of(entries[-1], "review.ended", headline, Tone.OVER, id=id_, data=data)


def _notification(
    type_: str,
    entries: Sequence[Entry],
    progress: DecisionState,
    headline: str,
    tone: Tone,
    **data: Json,
) -> Notification:
    """Return a notification about the last of a review's entries, which add up to `progress`."""
    header, review, asked = unseal(entries[-1]).header, progress.review, progress.asked
    assert review and asked
    findings = [f for f in asked.findings if f.effect is Effect.REVIEW and not f.shadow]
    summary = "".join(review.summary)
    reasons = [finding.message for finding in findings] if progress.awaits_answer else []
    approvers = [
        {
            "user": tally.approvers.user,
            "group": tally.approvers.group,
            "count": tally.approvers.count,
            "approved_by": [person.actor for person in tally.people],
        }
        for tally in progress.tallies
    ]
    data |= {
        "version": review.version,
        "expire_time": to_datetime(review.expire_us),
        "rules": [finding.rule for finding in findings],
        "approvers": approvers,
        "actor": header.actor if header.source is Source.PERSON else "",
    }
    return Notification.of(
        entries[-1],
        type_,
        headline,
        tone,
        id=_id(type_, entries),
        card_id=header.decision_id,
        details=tuple(filter(None, [summary, *reasons[:_SHOWN_FINDINGS]])),
        data=data,
    )


def _id(type_: str, entries: Sequence[Entry]) -> bytes:
    """Return a notification's id. A review has one reminder and one end, whatever their record."""
    if type_ in ("review.expiring", "review.ended"):
        return hashlib.sha256(entries[0].hash + type_.encode()).digest()
    return entries[-1].hash


def _state(entries: Sequence[Entry]) -> DecisionState | None:
    progress = next(iter(decision_states_from(entries).values()), None)
    return progress if isinstance(progress, DecisionState) else None


def _asks_reviewers(progress: DecisionState) -> bool:
    return any(not tally.approvers.user for tally in progress.tallies)


def _last_person(progress: DecisionState) -> str:
    person = progress.answers[-1].person
    return "the user" if person.is_user else f"`{person.actor}`"


def _needs(progress: DecisionState, now_us: int) -> str:
    """Say who must still approve, and by when."""
    assert progress.review
    expire_us = progress.review.expire_us
    deadline = f"by {to_datetime(expire_us):%Y-%m-%d %H:%M} UTC"
    if expire_us > now_us:
        deadline = f"within {_in_words(expire_us - now_us)} ({deadline})"
    return f"needs the approval of {describe_missing(progress.tallies)} {deadline}."


def _in_words(duration_us: int) -> str:
    """Round a duration to the largest unit of which it holds at least two."""
    for unit, seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1)):
        if (count := duration_us / (seconds * SECOND_US)) >= 2:
            return f"{round(count)} {unit}"
    return "a second"
