"""A person's answer to a review: a rejection, an approval, or an approval of edited params."""

from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.approvals import Answer, Person, describe_missing, requesters
from statelatch_sidecar.domain.commands import Resolve
from statelatch_sidecar.domain.decision import Decision, DecisionState, Reason, Review, Verdict
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.values import canonical, json_text
from statelatch_sidecar.engine import breakers
from statelatch_sidecar.engine.approvals import changed_facts, new_findings, review_after_edit
from statelatch_sidecar.engine.grants import decision_on, entity_reads, judge_call
from statelatch_sidecar.engine.origins import vouchable
from statelatch_sidecar.engine.param_edits import edit_note, edited_params
from statelatch_sidecar.engine.reviews import missing_shared_key, proposed_again, require_review
from statelatch_sidecar.engine.ruling import Proposal, approval_advice
from statelatch_sidecar.engine.seen import vouching_edit
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.problems import listing
from statelatch_sidecar.policy.tool_calls import read_call

_AFTER_REJECTION = "Do not repeat this call. Tell the user that it was rejected."
_ENDINGS: dict[Reason | None, str] = {
    Reason.REVIEW_EXPIRED: "the review has expired",
    Reason.REVIEW_WITHDRAWN: "the host has withdrawn the call",
    Reason.REVIEW_CANCELLED: "the review was cancelled",
}


class RecordedRefusal(Exception):
    """An answer that fails, although its records are to be stored."""

    def __init__(self, error: CallError) -> None:
        self.error = error


def resolve(work: Workspace, command: Resolve, actor: str, progress: DecisionState) -> bool:
    """Record an answer, and return whether it is a repeat. May raise `RecordedRefusal`."""
    review = require_review(progress)
    answer = Answer(command, actor, work.session.now_us, review.version)
    if any(_is_retry(answer, earlier) for earlier in progress.answers):
        return True
    subject = work.session.identity.subject
    if refusal := refusal_of(progress, subject, answer.person, approve=command.approve):
        raise refusal
    if command.version != review.version:
        message = f"a person has edited the review, which is now at version {review.version}"
        advice = "read it again, and answer that version"
        raise CallError(Cause.REVIEW_CHANGED, f"{message}; {advice}", version=str(review.version))
    if not command.approve:
        _reject(work, command, progress)
    elif command.params_json is not None and (edit := _edit(work, command, progress)):
        decision, review = edit
        answer = replace(answer, version=review.version, is_edit=True)
        _approve(work, answer, replace(progress, review=review), decision)
    elif _has_counted(progress, answer.person):
        return True
    else:
        _approve(work, answer, progress)
    return False


def refusal_of(
    progress: DecisionState, subject: str, person: Person, *, approve: bool
) -> CallError | None:
    """Return why a review takes no such answer from a person, or None if it does."""
    required = require_review(progress).required
    if not any(approvers.admits(person) for approvers in required):
        asked = " and ".join(approvers.describe() for approvers in required)
        outsider = "the user" if person.is_user else f"`{person.actor}`"
        return CallError(Cause.NOT_AN_APPROVER, f"the review asks {asked}, and not {outsider}")
    if progress.approved or progress.decision.reason is Reason.REVIEW_REJECTED:
        last, how = progress.answers[-1], "approved" if progress.approved else "rejected"
        who = "the user" if last.command.by_user else f"`{last.actor}`"
        return CallError(Cause.ALREADY_RESOLVED, f"{who} has already {how} it", actor=last.actor)
    if not progress.under_review:
        message = _ENDINGS.get(progress.decision.reason, "the review has already ended")
        return CallError(Cause.ALREADY_RESOLVED, message)
    if approve and person.identity in requesters(progress.proposer, subject):
        message = (
            f"`{person.actor}` proposed the call or is its user, so someone else must approve it"
        )
        return CallError(Cause.NOT_AN_APPROVER, message)
    return None


def _is_retry(answer: Answer, earlier: Answer) -> bool:
    # The roster may have changed between the two attempts.
    same_request = replace(answer.command, groups=earlier.command.groups) == earlier.command
    return same_request and answer.person.identity == earlier.person.identity


def _has_counted(progress: DecisionState, person: Person) -> bool:
    """Whether a person has approved this version, and could add nothing by doing so again."""
    tallies = progress.tallies
    has_approved = any(p.identity == person.identity for tally in tallies for p in tally.people)
    return has_approved and not any(tally.waits_for(person) for tally in tallies)


def _reject(work: Workspace, command: Resolve, progress: DecisionState) -> None:
    breakers.count_strike(work, progress.decision.action, "", command.decision_id)
    comment = f" Their comment: {json_text(command.comment)}" if command.comment else ""
    message = f"{'The user' if command.by_user else 'A person'} rejected this call.{comment}"
    work.end_review(command.decision_id, Reason.REVIEW_REJECTED, message, _AFTER_REJECTION)


def _approve(
    work: Workspace, answer: Answer, progress: DecisionState, edited: Decision | None = None
) -> None:
    command = answer.command
    missing = describe_missing(replace(progress, answers=(*progress.answers, answer)).tallies)
    if not missing:
        pending = work.session.status.pending
        own = command.decision_id
        work.update(
            pending=tuple(replace(p, approved=True) if p.decision_id == own else p for p in pending)
        )
    how = "Edited and approved" if edited else "Approved"
    if command.vouch and (values := vouchable(work.policy, progress.decision)):
        work.keep(vouching_edit(work, values))
        how = "Approved and vouched for"
    rest = f", but it still needs {missing}" if missing else ""
    work.record(
        Kind.REVIEW,
        command.decision_id,
        progress.decision.action,
        message=f"{how}{rest}. {command.comment}".strip(),
        decision=edited,
        review=progress.review if edited else None,
        withhold=command.params_json is not None and work.policy.has_secrets,
    )


def _edit(
    work: Workspace, command: Resolve, progress: DecisionState
) -> tuple[Decision, Review] | None:
    """Put edited params through the pipeline. Return None if they are the review's own."""
    earlier, pending = require_review(progress), work.session.status.pending
    again = proposed_again(
        work, progress, edited_params(command.params_json or "", progress.decision)
    )
    # With no session to go by, shadow mode lets no denied edit through.
    call = read_call(work.policy, again)
    # What would be dropped may be the whole edit, under a misspelt name.
    if call.removed:
        raise _refused(f"The action would not be given {listing(call.removed)}.")
    if not call.findings and canonical(call.params) == canonical(progress.decision.params):
        return None
    if earlier.version >= limits.REVIEW_VERSIONS:
        raise _refused(f"A review has at most {limits.REVIEW_VERSIONS} versions.")
    if problem := missing_shared_key(work):
        raise _refused(problem)

    work.end_pending(again.decision_id)
    proposal = Proposal(again, call, counts=False)
    ruling = judge_call(work, proposal)
    reads = entity_reads(work)
    work.update(pending=pending)
    if ruling.verdict is Verdict.DENY:
        why = " ".join(finding.message for finding in ruling.findings)
        if command.by_user and ruling.strike and command not in progress.denied_edits:
            _strike_for_edit(work, command, call.name, why)
            raise RecordedRefusal(_refused(why))
        raise _refused(why)
    # The new version rests on the facts as they are now, and the editor saw them as they were.
    if changed := changed_facts(work, earlier):
        raise _refused(f"{listing(changed)} changed after the call was proposed.")
    assert call.action
    breakers.raise_alerts(work, call.name, new_findings(ruling.alerts, progress))
    asking = replace(ruling, verdict=Verdict.REVIEW, reason=Reason.GUARD_FAILED)
    note = edit_note(progress.original or progress.decision, call.params, call.secrets)
    review = replace(review_after_edit(work, call.action, asking, progress), edit_note=note)
    asking = replace(asking, next_step=approval_advice(call.name, review.required))
    return decision_on(work, proposal, asking, reads), review


def _strike_for_edit(work: Workspace, command: Resolve, action: str, why: str) -> None:
    """Count a user's denied edit as a strike: they get no more tries at a guard than a model."""
    breakers.count_strike(work, action, "", command.decision_id)
    message = f"The user's edit of `{action}` was denied. {why}"
    withhold = work.policy.has_secrets
    work.record(Kind.ALERT, command.decision_id, action, message=message, withhold=withhold)


def _refused(why: str) -> CallError:
    return CallError(Cause.CHANGE_REFUSED, f"the edit is refused. {why}".removesuffix("."))
