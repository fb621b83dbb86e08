"""Deciding a proposal: judge it, count it, then open its grant or its review."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.decision import (
    Decision,
    Effect,
    Finding,
    Grant,
    Reason,
    Review,
    Shadow,
    Verdict,
)
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import HoldCause, Pending
from statelatch_sidecar.engine import advice, breakers
from statelatch_sidecar.engine.calls import Call, read_call
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.stages import Ruling, judge
from statelatch_sidecar.engine.steps import StepError, reserve
from statelatch_sidecar.policy.actions import DEFAULT_TIMEOUT_US
from statelatch_sidecar.policy.model import Action, Policy


def propose(draft: Draft, command: Propose) -> Decision:
    policy = draft.policy
    call = read_call(policy, command)
    scope = proposal_scope(Edit(draft, policy), command, call.name, call.confidence, call.native)
    ruling = judge(draft, command, call, scope)
    reads = _fields_read(scope)
    shadow = call.action.shadow if call.action else policy.shadow
    stays = (
        ruling.reason is Reason.BUSY or call.name not in policy.state(draft.status.state).actions
    )
    if shadow and call.params is not None and not ruling.absolute:
        ruling = _in_shadow(ruling)
    if command.validate_only:
        return _decision(draft, call, ruling, reads)

    if not shadow:
        ruling = _count(draft, command, call, ruling)
    grant = review = None
    if ruling.verdict is Verdict.ALLOW:
        draft.update(corrections=0)
        grant = _grant(draft, command, call, ruling, scope, shadow=shadow, stays=stays)
    elif command.recorded and call.action and call.params is not None:
        grant = _grant(draft, command, call, ruling, scope, shadow=shadow, stays=False)
    elif ruling.verdict is Verdict.REVIEW:
        assert call.action
        review = _review(draft, command, call.action, ruling, scope)

    decision = _decision(draft, call, ruling, reads)
    draft.record(
        Kind.DECISION,
        command.decision_id,
        decision.action,
        decision=decision,
        grant=grant,
        review=review,
        withhold=policy.has_secrets,
    )
    return decision


def proposal_scope(
    edit: Edit, command: Propose, action: str, confidence: float | None, params: Any, **more: Any
) -> Scope:
    policy: Policy = edit.policy
    proposal = policy.types.built_in("Proposal").message_class(
        action=action if action in policy.actions else "", confidence=confidence, risk=command.risk
    )
    if params is not None:
        more["params"] = params
    secret = action in policy.actions and bool(policy.actions[action].secret_inputs)
    return Scope(edit, secret_inputs=secret, proposal=proposal, **more)


def _in_shadow(ruling: Ruling) -> Ruling:
    enforced = Shadow(ruling.verdict, ruling.reason) if ruling.reason else None
    return Ruling(
        Verdict.ALLOW,
        findings=tuple(
            Finding(f.rule, f.message, f.field, f.expected, f.effect, shadow=True)
            for f in ruling.findings
        ),
        shadow=ruling.shadow or enforced,
        reserved=ruling.reserved,
    )


def _count(draft: Draft, command: Propose, call: Call, ruling: Ruling) -> Ruling:
    """Count the proposal against the session. One that gets the session held is denied."""
    if draft.holds:
        return ruling
    decision_id = command.decision_id
    if ruling.correction:
        breakers.count_correction(draft, command.turn_id, decision_id)
    if holding := [f.message for f in ruling.findings if f.effect is Effect.HOLD and not f.shadow]:
        draft.hold(HoldCause.GUARD, " ".join(holding), decision_id)
    if ruling.strike:
        breakers.count_strike(draft, call.name, command.turn_id, decision_id)
    if not draft.holds:
        return ruling
    way_on = f"The session is now held. {advice.WAIT_FOR_PERSON}"
    reason = ruling.reason or Reason.GUARD_FAILED
    return replace(ruling, verdict=Verdict.DENY, reason=reason, way_on=way_on)


def _grant(
    draft: Draft,
    command: Propose,
    call: Call,
    ruling: Ruling,
    scope: Scope,
    *,
    shadow: bool,
    stays: bool,
) -> Grant:
    action = call.action
    lets = scope.let_facts(action.kept_lets) if action and action.kept_lets else ()
    reserved = ruling.reserved
    if action and action.reserve and not reserved:
        # The call goes ahead without having passed, so it reserves what it can.
        with suppress(StepError):
            reserved = reserve(action, scope, command.decision_id)
    if reserved:
        reserved[0].commit()
    grant = Grant(
        policy_version=draft.policy.version,
        expire_us=draft.now_us + (action.timeout_us if action else DEFAULT_TIMEOUT_US),
        action=call.name,
        lookup=action.lookup if action else True,
        lets=lets,
        reservations=reserved[1] if reserved else (),
        shadow=shadow,
        stays=stays,
    )
    draft.open(
        Pending(command.decision_id, action.name if action else "", grant.expire_us, grant.lookup)
    )
    return grant


def _review(draft: Draft, command: Propose, action: Action, ruling: Ruling, scope: Scope) -> Review:
    with scope.noting() as read_by_lets:
        lets = scope.let_facts(action.lets)
    facts = scope.facts(ruling.grounds | read_by_lets)
    review = Review(draft.now_us + draft.policy.limits.review_timeout_us, facts, lets)
    draft.open(
        Pending(command.decision_id, action.name, review.expire_us, action.lookup, review=True)
    )
    return review


def _decision(draft: Draft, call: Call, ruling: Ruling, reads: tuple[str, ...]) -> Decision:
    allowed = ruling.verdict is Verdict.ALLOW
    told = [f for f in ruling.findings if not f.shadow and (allowed or f.effect is not Effect.WARN)]
    return draft.decision(
        ruling.verdict,
        ruling.reason,
        action=call.action.name if call.action else "",
        message=" ".join([*(finding.message for finding in told), ruling.way_on]).strip(),
        findings=ruling.findings,
        shadow=ruling.shadow,
        params=call.params,
        secrets=call.secrets,
        confidence=call.confidence,
        reads=reads,
    )


def _fields_read(scope: Scope) -> tuple[str, ...]:
    entities = scope.policy.entities
    read = {
        f"{name}.{field}" if field else name for name, field, _ in scope.reads if name in entities
    }
    return tuple(sorted(read))
