"""Where a review or a hold stands, in words for the person who looks at its card."""

from typing import NamedTuple

from statelatch.v1 import decision_pb2 as pb
from statelatch.v1.review_service_pb2 import Answer, Approvers, HeldSession, Review
from statelatch_sidecar.policy.expressions.display import as_words

_ENDINGS = {
    pb.REASON_REVIEW_REJECTED: ("Rejected", "The action was not run.", "bad"),
    pb.REASON_REVIEW_EXPIRED: ("Expired", "Its time ran out, and the action was not run.", ""),
    pb.REASON_REVIEW_WITHDRAWN: ("Withdrawn", "The agent took the call back.", ""),
}
_OUTCOMES = {
    pb.OUTCOME_UNSPECIFIED: ("The agent is running it.", "good"),
    pb.OUTCOME_SUCCEEDED: ("It ran.", "good"),
    pb.OUTCOME_FAILED: ("The agent tried it, and it failed.", "wait"),
    pb.OUTCOME_UNKNOWN: ("The agent tried it, and nobody knows whether it ran.", "wait"),
}
_SETTLED = {pb.OUTCOME_SUCCEEDED: "It ran. ", pb.OUTCOME_FAILED: "It had no effect. "}


class CardStatus(NamedTuple):
    """Whether a card still waits and, if not, what became of its action."""

    # Empty while it waits for an answer.
    ending: str = ""
    text: str = ""
    # `good`, `bad`, `wait` or nothing.
    tone: str = ""
    # Nothing more can become of it.
    is_final: bool = False


def of_review(review: Review) -> CardStatus:
    decision, obstacle = review.decision, review.obstacle
    if decision.verdict == pb.VERDICT_ALLOW:
        is_settled = decision.outcome in _SETTLED
        return CardStatus("Approved", *_OUTCOMES[decision.outcome], is_final=is_settled)
    if decision.verdict == pb.VERDICT_DENY:
        why = " ".join(f.message for f in decision.findings if f.effect != pb.EFFECT_REVIEW)
        ending = "Approved, but not run" if decision.approved else "Ended"
        return CardStatus(*_ENDINGS.get(decision.reason, (ending, why, "wait")), is_final=True)
    ending = "Approved" if decision.approved else ""
    if not review.HasField("obstacle"):
        return CardStatus(ending, "The agent can go on.", "good") if ending else CardStatus()
    if obstacle.approval_kept:
        return CardStatus(ending, f"It cannot run yet. {obstacle.message}", "wait")
    start = "It will not run as things stand:" if ending else "It would not run, even if approved:"
    why = obstacle.message.removeprefix("The approval is void, because ")
    return CardStatus(ending, f"{start} {why}", "bad")


def of_hold(held: HeldSession) -> CardStatus:
    if not held.HasField("release"):
        return CardStatus()
    text = f"{_SETTLED.get(held.release.outcome, '')}The session was left in {held.release.state}."
    return CardStatus("Released", text, "good", is_final=True)


def whom(approvers: Approvers, count: int | None = None) -> str:
    """Name those who must approve, as in "2 people from finance"."""
    if approvers.user:
        return "the user"
    count = approvers.count if count is None else count
    if not approvers.group:
        return "any reviewer" if count == 1 else f"any {count} reviewers"
    return f"{count} {'person' if count == 1 else 'people'} from {approvers.group}"


def still_needed(review: Review) -> str:
    """Name those whose approval a review still lacks."""
    missing = ((each, each.count - len(each.approved_by)) for each in review.approvers)
    return " and ".join(whom(each, count) for each, count in missing if count > 0)


def verb(answer: Answer) -> str:
    if answer.edit:
        return "edited and approved it"
    return "approved it" if answer.approve else "rejected it"


def objection(finding: pb.Finding) -> str:
    """Return a finding's message, without the expression that stands in where a rule has none."""
    if finding.expected and f"it requires `{finding.expected}`" in finding.message:
        return f"It does not meet the rule “{as_words(finding.rule)}”."
    return finding.message
