"""Where a review stands after each of its records. No single record says so."""

from dataclasses import dataclass, field

from statelatch_sidecar.audit_client.bodies import RecordBody
from statelatch_sidecar.audit_client.changes import MemberChange, differing
from statelatch_sidecar.domain.approvals import ANY_REVIEWER, Answer, Tally
from statelatch_sidecar.domain.commands import Resolve
from statelatch_sidecar.domain.decision import Review
from statelatch_sidecar.domain.values import Json


@dataclass(frozen=True)
class ReviewProgress:
    """A review just after it opened, or just after an approval."""

    tallies: list[Tally]
    # What the approval changed in the params. A change to a masked value cannot be seen.
    edits: list[MemberChange] = field(default_factory=list)
    # Those whose approvals that edit has voided.
    voided: tuple[str, ...] = ()

    @property
    def is_complete(self) -> bool:
        return not any(tally.missing for tally in self.tallies)

    @property
    def is_plain(self) -> bool:
        """Whether any one reviewer will do, so that there is nothing to count."""
        return [tally.approvers for tally in self.tallies] == [ANY_REVIEWER]

    @property
    def count(self) -> str:
        """How far it has come, as in `1 of 2`. Empty where one approval was all that it needed."""
        first, *others = self.tallies
        if others:
            # One approval may count towards several of them, so their sum would mislead.
            return "all have answered" if self.is_complete else "more needed"
        return _count(first) if first.approvers.count > 1 or first.missing else ""

    def describe(self) -> list[str]:
        """Return a line for each of its `Approvers`, with those who have approved."""
        return [] if self.is_plain and self.is_complete else list(map(_describe, self.tallies))


@dataclass
class _OpenReview:
    """A review's present version, and the approvals of that version."""

    review: Review
    params: Json
    approvals: list[Answer] = field(default_factory=list)


class ReviewFollower:
    """Takes records in their order, and follows each review whose opening it has seen."""

    def __init__(self) -> None:
        self._open: dict[str, _OpenReview] = {}

    def follow(
        self, kind: str, decision_id: str, actor: str, body: RecordBody
    ) -> ReviewProgress | None:
        """Return the review's progress, if the record opens or approves one."""
        if kind not in ("decision", "review", "claim"):
            return None
        earlier, terms, command = self._open.pop(decision_id, None), body.review, body.command
        is_approval = earlier is not None and command.approve is True
        now = earlier if is_approval else None
        if terms and (is_approval or kind == "decision"):
            review = Review(
                "", 0, 0, approvers=terms.approvers, version=terms.version, unseen=terms.unseen
            )
            now = _OpenReview(review, body.decision.params)
        if now is None:
            return None
        self._open[decision_id] = now
        if earlier is None or not is_approval:
            return ReviewProgress(now.review.tallies(()))
        approval = Resolve(decision_id, True, groups=command.groups, by_user=command.by_user)
        answer = Answer(approval, actor, 0, now.review.version, is_edit=now is not earlier)
        now.approvals.append(answer)
        tallies = now.review.tallies(now.approvals)
        if now is earlier:
            return ReviewProgress(tallies)
        changes = differing("", earlier.params, now.params)
        edits = [change._replace(path=change.path.removeprefix(".")) for change in changes]
        others = (a for a in earlier.approvals if a.person.identity != answer.person.identity)
        voided = dict.fromkeys("the user" if a.command.by_user else a.actor for a in others)
        return ReviewProgress(tallies, edits, tuple(voided))


def _count(tally: Tally) -> str:
    return f"{tally.approvers.count - tally.missing} of {tally.approvers.count}"


def _describe(tally: Tally) -> str:
    asked = tally.approvers.describe()
    names = "" if tally.approvers.user else ", ".join(person.actor for person in tally.people)
    if not tally.people:
        return f"Needs the approval of {asked}."
    by = f" ({names})" if names else ""
    if tally.missing:
        return f"Needs the approval of {asked}, and has {_count(tally)}{by}."
    return f"Has the approval of {asked}{by}."
