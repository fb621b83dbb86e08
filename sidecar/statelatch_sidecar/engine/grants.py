"""Deciding a proposal: judge it, open its grant or its review, and record the decision."""

from contextlib import suppress

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.decision import Decision, Effect, Grant, Review, Sighting, Verdict
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Pending
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.engine import circuits
from statelatch_sidecar.engine.approvals import review_of
from statelatch_sidecar.engine.counters import add_count, count_terms
from statelatch_sidecar.engine.facts import let_facts
from statelatch_sidecar.engine.labels import labels_after
from statelatch_sidecar.engine.marks import take_locks
from statelatch_sidecar.engine.pipeline import judge
from statelatch_sidecar.engine.reservations import RESERVE_ERRORS, reserve
from statelatch_sidecar.engine.ruling import Proposal, Ruling
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.seen import planting_edit, watched_kinds
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.cel import MessageValue
from statelatch_sidecar.policy.defaults import with_defaults
from statelatch_sidecar.policy.model import DEFAULT_TIMEOUT_US, Action

# A call that the sidecar makes ends at the action's timeout. Its grant lasts this much longer, so
# that the call's own report comes before the timer.
SETTLING_US = 2 * SECOND_US
# Each later record of the session repeats the last denial, until the next proposal.
_LONGEST_DENIAL = 1000


def propose(work: Workspace, proposal: Proposal) -> Decision:
    """Decide on a proposal. Unless it is `validate_only`, act on the verdict and record it."""
    command, call = proposal.command, proposal.call
    ruling = judge_call(work, proposal)
    reads = entity_reads(work)
    if command.validate_only:
        return decision_on(work, proposal, ruling, reads)

    grant = review = None
    if ruling.verdict is Verdict.ALLOW or (proposal.ran and call.action and call.runnable):
        grant = _open_grant(work, proposal, ruling)
    elif ruling.verdict is Verdict.REVIEW:
        review = _open_review(work, proposal, ruling)
    decision = decision_on(work, proposal, ruling, reads)
    status = work.session.status
    if ruling.verdict is not Verdict.DENY:
        corrections = 0 if ruling.verdict is Verdict.ALLOW else status.corrections
        if corrections != status.corrections or status.last_denial:
            work.update(corrections=corrections, last_denial="")
    elif ruling.correction or ruling.strike:
        work.update(last_denial="" if decision.held else decision.message[:_LONGEST_DENIAL])
    kind = Kind.CLAIM if proposal.approval else Kind.DECISION
    body = {"decision": decision, "grant": grant, "review": review}
    withhold = work.policy.has_secrets
    work.record(kind, command.decision_id, decision.action, withhold=withhold, **body)
    return decision


def judge_call(work: Workspace, proposal: Proposal) -> Ruling:
    """Put a call through the pipeline, with its params bound for the rules to read."""
    call = proposal.call
    if call.action:
        bind_call(work, call.action, proposal.command, call.confidence, call.checked)
        work.retry_of = (call.name, call.params) if call.action.lookup else None
    return judge(work, proposal)


def entity_reads(work: Workspace) -> tuple[str, ...]:
    """The entity fields that have been read so far, as `entity.field`."""
    entities = work.policy.entities
    return tuple(sorted({site.path for site in work.reads.values() if site.name in entities}))


def decision_on(
    work: Workspace, proposal: Proposal, ruling: Ruling, reads: tuple[str, ...]
) -> Decision:
    call = proposal.call
    return work.decision(
        ruling.verdict,
        ruling.reason,
        action=call.action.name if call.action else "",
        message=_message(ruling) if ruling.findings or ruling.next_step else "",
        findings=ruling.findings,
        shadow=ruling.shadow,
        params=call.params,
        removed=call.removed,
        secrets=call.secrets,
        confidence=call.confidence,
        risk_assessment=call.risk_assessment,
        reads=reads,
        origins=_origins(work.sightings) if work.sightings else (),
    )


def bind_call(
    scope: Scope, action: Action, command: Propose, confidence: float | None, params: Json
) -> None:
    """Give expressions their `proposal`, and their `params` unless those do not fit their type."""
    members: dict[str, Json] = {"action": action.name, "risk": command.risk}
    if confidence is not None:
        members["confidence"] = confidence
    scope.inputs["proposal"] = MessageValue(scope.policy.proposal_shape, members)
    if params is not None:
        if action.defaults:
            params, scope.used_defaults = with_defaults(params, action.defaults)
        scope.inputs["params"] = action.params.decode(params)
    scope.secret_inputs = action.withheld_inputs


def _origins(sightings: list[Sighting]) -> tuple[Sighting, ...]:
    """Return the sightings that a decision records, with those that failed first."""
    return tuple(sorted(dict.fromkeys(sightings), key=lambda s: s.accepted)[: limits.FINDINGS])


def _message(ruling: Ruling) -> str:
    allowed = ruling.verdict is Verdict.ALLOW
    told = [f for f in ruling.findings if not f.shadow and (allowed or f.effect is not Effect.WARN)]
    return " ".join([*[finding.message for finding in told], ruling.next_step]).strip()


def _open_grant(work: Workspace, proposal: Proposal, ruling: Ruling) -> Grant:
    """Take a grant's reservations, locks, counts and labels, and add it to the pending ones.

    The call has no action where shadow mode lets through one that the policy lacks.
    """
    command, action, session = proposal.command, proposal.call.action, work.session
    if ruling.findings:
        # A let that was `Locked` for the rules has a value for a call that goes ahead.
        work.forget_lets()
    lets = let_facts(work, action.kept_lets) if action and action.kept_lets else ()
    reserved = ruling.reserved
    if action and action.reserve and not reserved:
        # The call goes ahead without having passed, so it reserves what it can.
        with suppress(*RESERVE_ERRORS):
            reserved = reserve(action, work)
    labels = labels_after(work, action) if action and action.labels else session.status.labels
    terms = count_terms(action, work) if action and action.counters else ()
    if reserved:
        work.keep(reserved[0])
    locks = take_locks(work, action.plan.locking) if action and action.plan.locking else ()
    lookup = action is None or action.lookup
    backend = action.binding.backend if action and action.binding and command.execute else None
    timeout_us = action.timeout_us if action else DEFAULT_TIMEOUT_US
    grant = Grant(
        policy_version=work.policy.version,
        expire_us=session.now_us + timeout_us + (SETTLING_US if backend else 0),
        action=proposal.call.name,
        lookup=lookup,
        lets=lets,
        reservations=reserved[1] if reserved else (),
        locks=locks,
        counts=tuple(add_count(*each, work) for each in terms) if terms else (),
        time_us=session.now_us if work.policy.timed else 0,
        versions=work.session.entities.versions() if action and lookup else {},
        shadow=proposal.call.shadow,
        stays=ruling.out_of_turn and ruling.verdict is Verdict.ALLOW,
        backend=backend.name if backend else "",
        fallback_only=backend is not None and circuits.is_blocked(session, backend),
    )
    if backend and not grant.fallback_only:
        circuits.let_through(work, backend, command.decision_id, grant.expire_us)
        work.notice(Kind.START, f"Calling the backend `{backend.name}`.")
    name, times = action.name if action else "", (session.now_us, grant.expire_us)
    pending = Pending(command.decision_id, name, *times, lookup, started=backend is not None)
    granted, watched = session.status.granted, session.status.watched
    if action and granted.get(name) != work.policy.label_digests[name]:
        granted = granted | {name: work.policy.label_digests[name]}
    if not (action and action.lookup):
        if watched != ():
            watched = watched_kinds(work)
        # A later result may repeat what this call stores. Only a person's approval vouches for it.
        is_approved = proposal.approval and ruling.verdict is Verdict.ALLOW and not ruling.shadow
        if watched and not is_approved:
            work.keep(planting_edit(work, proposal.call.name, proposal.call.params))
    opened = (*session.status.pending, pending)
    work.update(pending=opened, labels=labels, granted=granted, watched=watched)
    return grant


def _open_review(work: Workspace, proposal: Proposal, ruling: Ruling) -> Review:
    action, session = proposal.call.action, work.session
    assert action
    review = review_of(work, action, ruling)
    terms = (proposal.command.decision_id, action.name, review.time_us, review.expire_us)
    pending = Pending(
        *terms, action.lookup, review=True, hold_count=session.subject_state.hold_count
    )
    work.update(pending=(*session.status.pending, pending))
    return review
