"""Deciding a proposal: judge it, count it, then open its grant or its review."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.decision import (
    Decision,
    Effect,
    Grant,
    Reason,
    Review,
    Shadow,
    Verdict,
)
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import HoldCause, Pending
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.engine import breakers, circuits
from statelatch_sidecar.engine.calls import read_call
from statelatch_sidecar.engine.draft import NOW_HELD, Draft
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import Reads, Scope
from statelatch_sidecar.engine.stages import Ruling, judge, unavailable
from statelatch_sidecar.engine.steps import StepError, reserve
from statelatch_sidecar.policy.actions import DEFAULT_TIMEOUT_US
from statelatch_sidecar.policy.expressions import Expression, Origin, Site, Variable

# A call that the sidecar makes ends at the action's timeout. Its grant lasts this much longer, so
# that the call's own report comes before the timer.
SETTLING_US = 2 * SECOND_US
# Each later record of the session repeats it, until the next proposal.
_LONGEST_DENIAL = 1000


def propose(draft: Draft, command: Propose) -> Decision:
    proposal = Proposal(draft, command)
    proposal.mind_circuit()
    if command.validate_only:
        return proposal.decision()
    proposal.count()
    return proposal.conclude(Kind.DECISION)


class Proposal:
    """A proposal that has been judged. Nothing has changed until it is counted and concluded."""

    def __init__(self, draft: Draft, command: Propose, *, action: str = "") -> None:
        """With `action`, it is taken as a call of that, whatever it names."""
        policy = draft.policy
        self.draft, self.command = draft, command
        self.call = call = read_call(policy, command, action)
        self.scope = proposal_scope(
            Edit(draft, policy), command, call.name, call.confidence, call.native
        )
        self.ruling = judge(draft, command, call, self.scope)
        self._reads = self._fields_read()
        self._shadow = (call.action or policy).mode.shadows(draft.identity)
        permitted = call.name in policy.state(draft.status.state).actions
        self._out_of_turn = self.ruling.reason is Reason.BUSY or not permitted
        # The sidecar can send a backend only an action that it knows, with params that fit.
        runnable = (
            not (call.findings or call.action is None)
            if command.execute
            else call.params is not None
        )
        if self._shadow and runnable and not self.ruling.absolute:
            self.ruling = _in_shadow(self.ruling)
        self.binding = call.action.binding if call.action and command.execute else None

    @property
    def circuit_is_open(self) -> bool:
        return self.binding is not None and circuits.is_blocked(self.draft, self.binding.backend)

    @property
    def cannot_run(self) -> bool:
        return self.circuit_is_open and not (self.binding and self.binding.fallback_us)

    def mind_circuit(self) -> None:
        if self.ruling.verdict is Verdict.ALLOW and self.cannot_run:
            self.ruling = unavailable(self.call)

    def count(self) -> None:
        """Count it against the session. One that gets the session held is denied."""
        draft, ruling, command = self.draft, self.ruling, self.command
        for finding in ruling.alerts:
            draft.alert(
                f"The guard `{finding.rule}` failed on `{self.call.name}`. {finding.message}"
            )
        if self._shadow or draft.holds:
            return
        if ruling.correction:
            breakers.count_correction(draft, command.turn_id, command.decision_id)
        if why := [f.message for f in ruling.findings if f.effect is Effect.HOLD and not f.shadow]:
            draft.hold(HoldCause.GUARD, " ".join(why), command.decision_id)
        if ruling.strike:
            breakers.count_strike(draft, self.call.name, command.turn_id, command.decision_id)
        if draft.holds:
            reason = ruling.reason or Reason.GUARD_FAILED
            self.ruling = replace(ruling, verdict=Verdict.DENY, reason=reason, way_on=NOW_HELD)

    def conclude(self, kind: Kind) -> Decision:
        draft, call, verdict = self.draft, self.call, self.ruling.verdict
        grant = review = None
        if verdict is Verdict.ALLOW:
            draft.update(corrections=0)
            grant = self._grant(stays=self._out_of_turn)
        elif self.command.recorded and call.action and call.params is not None:
            grant = self._grant(stays=False)
        elif verdict is Verdict.REVIEW:
            review = self._review()
        decision = self.decision()
        at_fault = verdict is Verdict.DENY and (self.ruling.correction or self.ruling.strike)
        if at_fault or verdict is not Verdict.DENY:
            told = decision.message[:_LONGEST_DENIAL] if at_fault and not draft.holds else ""
            draft.update(last_denial=told)
        body = {"decision": decision, "grant": grant, "review": review}
        withhold = draft.policy.has_secrets
        draft.record(kind, self.command.decision_id, decision.action, withhold=withhold, **body)
        return decision

    def decision(self) -> Decision:
        call, ruling = self.call, self.ruling
        allowed = ruling.verdict is Verdict.ALLOW
        told = [
            f for f in ruling.findings if not f.shadow and (allowed or f.effect is not Effect.WARN)
        ]
        return self.draft.decision(
            ruling.verdict,
            ruling.reason,
            action=call.action.name if call.action else "",
            message=" ".join([*(finding.message for finding in told), ruling.way_on]).strip(),
            findings=ruling.findings,
            shadow=ruling.shadow,
            params=call.params,
            secrets=call.secrets,
            confidence=call.confidence,
            risk_assessment=call.risk_assessment,
            reads=self._reads,
        )

    def shown_lets(self) -> dict[str, Expression]:
        """The action's lets, and those of the guards that ask for a review."""
        assert self.call.action
        asking = {f.rule for f in self.ruling.findings if f.effect is Effect.REVIEW}
        guards = (guard for guard in self.call.action.guards if guard.name in asking)
        theirs = {name: let for guard in guards for name, let in guard.require.lets.items()}
        return dict(sorted({**self.call.action.lets, **theirs}.items()))

    def sent_to_backend(self) -> Reads:
        """These fields say what is done as much as the params do, so an approval covers them."""
        sent: Reads = {}
        for name, json_names in self.binding.reads.items() if self.binding else ():
            shape = self.draft.policy.entities[name].shape
            for field in (shape.by_json_name[json_name].name for json_name in json_names):
                sent[name, field, None] = Site(Variable(name, Origin.ENTITY, shape.cel_type), field)
        return sent

    def _grant(self, *, stays: bool) -> Grant:
        draft, action, decision_id = self.draft, self.call.action, self.command.decision_id
        lets = self.scope.let_facts(action.kept_lets) if action and action.kept_lets else ()
        reserved = self.ruling.reserved
        if action and action.reserve and not reserved:
            # The call goes ahead without having passed, so it reserves what it can.
            with suppress(StepError):
                reserved = reserve(action, self.scope, decision_id)
        if reserved:
            reserved[0].commit()
        backend = self.binding.backend if self.binding else None
        timeout_us = action.timeout_us if action else DEFAULT_TIMEOUT_US
        grant = Grant(
            policy_version=draft.policy.version,
            expire_us=draft.now_us + timeout_us + (SETTLING_US if backend else 0),
            action=self.call.name,
            lookup=action.lookup if action else True,
            lets=lets,
            reservations=reserved[1] if reserved else (),
            versions=self._versions() if action and action.lookup else {},
            shadow=self._shadow,
            stays=stays,
            backend=backend.name if backend else "",
            fallback_only=self.circuit_is_open,
        )
        if backend and not grant.fallback_only:
            circuits.let_through(draft, backend, decision_id, grant.expire_us)
            draft.notice(Kind.START, f"Calling the backend `{backend.name}`.")
        self._open(grant.expire_us, started=backend is not None)
        return grant

    def _review(self) -> Review:
        draft, scope = self.draft, self.scope
        assert self.call.action
        with scope.noting() as read_by_lets:
            scope.let_facts(self.call.action.lets)
        facts = scope.facts(self.ruling.grounds | read_by_lets | self.sent_to_backend())
        expire_us = draft.now_us + draft.policy.limits.review_timeout_us
        self._open(expire_us, review=True, hold_count=draft.standing.hold_count)
        lets = scope.let_facts(self.shown_lets())
        return Review(draft.policy.version, draft.now_us, expire_us, facts, lets)

    def _open(self, expire_us: int, **marks: Any) -> None:
        action = self.call.action
        name, lookup = (action.name, action.lookup) if action else ("", True)
        decision_id, now_us = self.command.decision_id, self.draft.now_us
        self.draft.open(Pending(decision_id, name, now_us, expire_us, lookup, **marks))

    def _versions(self) -> dict[str, int]:
        entities = sorted(self.draft.entities.items())
        return {name: entity.head.version for name, entity in entities if entity.head.acted_on}

    def _fields_read(self) -> tuple[str, ...]:
        places = (place for place in self.scope.reads if place[0] in self.draft.policy.entities)
        return tuple(sorted({f"{name}.{field}" if field else name for name, field, _ in places}))


def proposal_scope(
    edit: Edit, command: Propose, action: str, confidence: float | None, params: Any, **more: Any
) -> Scope:
    known = edit.policy.actions.get(action)
    proposal = edit.policy.types.built_in("Proposal").message_class(
        action=action if known else "", confidence=confidence, risk=command.risk
    )
    if params is not None:
        more["params"] = params
    return Scope(
        edit,
        secret_inputs=known.withheld_inputs if known else frozenset(),
        proposal=proposal,
        **more,
    )


def _in_shadow(ruling: Ruling) -> Ruling:
    enforced = Shadow(ruling.verdict, ruling.reason) if ruling.reason else None
    return Ruling(
        Verdict.ALLOW,
        findings=tuple(msgspec.structs.replace(f, shadow=True) for f in ruling.findings),
        shadow=ruling.shadow or enforced,
        alerts=ruling.alerts,
        reserved=ruling.reserved,
    )
