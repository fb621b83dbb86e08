"""Settling a grant: by a report, or by its time running out."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Propose, Report
from statelatch_sidecar.domain.decision import Finding, Grant, Outcome, Reason, Settlement, Ticket
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Hold, HoldCause
from statelatch_sidecar.domain.values import ALL_SECRET, Json, Secrets, json_text
from statelatch_sidecar.engine import breakers
from statelatch_sidecar.engine.conditions import check_rule
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.inputs import Checked, InputError, check, too_large, unpack
from statelatch_sidecar.engine.proposals import proposal_scope
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.steps import StepError, end_reservations, run_steps
from statelatch_sidecar.formats.strict_json import JsonError, parse_json, safe_text
from statelatch_sidecar.policy.catalogue import TEXT
from statelatch_sidecar.policy.expressions import EvaluationError
from statelatch_sidecar.policy.model import Action, Policy
from statelatch_sidecar.policy.shapes import MessageShape, Reading


class Reported(NamedTuple):
    duplicate: bool = False
    conflict: bool = False


def report(
    draft: Draft, policies: Mapping[str, Policy], command: Report, ticket: Ticket
) -> Reported:
    grant, decision_id = ticket.grant, command.decision_id
    if grant is None:
        message = f"decision {decision_id} gave no grant, so there is nothing to report"
        raise CallError(Cause.NO_GRANT, f"{message}; run an action only on VERDICT_ALLOW")
    policy = policies[grant.policy_version]
    action = policy.actions.get(grant.action)
    name, withhold = ticket.decision.action, action.has_secrets if action else policy.has_secrets

    if command == ticket.report:
        return Reported(duplicate=True)
    if ticket.settled:
        if command in ticket.conflicts:
            return Reported(duplicate=True, conflict=True)
        assert ticket.settlement
        message = (
            f"`{name}` was settled as {ticket.settlement.outcome}, and a later report differs."
        )
        draft.record(Kind.ALERT, decision_id, name, message=message, withhold=withhold)
        return Reported(conflict=True)
    if ticket.settlement and command.unknown is not None:
        return Reported(duplicate=True)

    settlement = _Settling(draft, policy, action, ticket, grant, command).settle()
    draft.record(Kind.OUTCOME, decision_id, name, settlement=settlement, withhold=withhold)
    return Reported()


def expire(draft: Draft) -> None:
    """End each grant and review whose time is up, the earliest first."""
    while overdue := [p for p in draft.status.pending if p.expire_us <= draft.now_us]:
        pending = min(overdue, key=lambda other: other.expire_us)
        if pending.review:
            message = "The review ended because nobody answered in time."
            draft.end_review(pending.decision_id, Reason.REVIEW_EXPIRED, message)
            continue
        ticket = draft.ticket(pending.decision_id)
        assert ticket and ticket.grant
        message = "No report came in time."
        settlement = _unknown(draft, pending.decision_id, ticket.grant, message)
        draft.record(
            Kind.OUTCOME,
            pending.decision_id,
            pending.action,
            settlement=settlement,
            message=message,
        )


def _unknown(
    draft: Draft, decision_id: str, grant: Grant, why: str, *findings: Finding
) -> Settlement:
    """The action may have run, so its reservations stay."""
    draft.close(decision_id)
    held = any(hold.decision_id == decision_id for hold in _unknown_holds(draft))
    if not (grant.lookup or grant.shadow or held):
        message = f"Nobody knows whether `{grant.action}` ran. {why}"
        draft.hold(HoldCause.UNKNOWN_OUTCOME, message, decision_id)
    return Settlement(Outcome.UNKNOWN, findings)


def _unknown_holds(draft: Draft) -> list[Hold]:
    return [hold for hold in draft.status.holds if hold.cause is HoldCause.UNKNOWN_OUTCOME]


def _result_secrets(action: Action, result: Json) -> Secrets:
    """A tool may repeat its params anywhere but in a field that is true or false."""
    if not isinstance(action.result, MessageShape) or result is None:
        return ALL_SECRET
    if not (action.params.secrets or action.secret_inputs):
        return action.result.secrets
    echoes = ((name,) for name, value in result.items() if not isinstance(value, bool))
    return (*action.result.secrets, *echoes)


class _Settling:
    """One report on one grant, under the policy that issued the grant."""

    def __init__(
        self,
        draft: Draft,
        policy: Policy,
        action: Action | None,
        ticket: Ticket,
        grant: Grant,
        command: Report,
    ) -> None:
        self.draft, self.policy, self.action = draft, policy, action
        self.ticket, self.grant, self.command = ticket, grant, command
        self.decision_id = command.decision_id

    def settle(self) -> Settlement:
        command, action = self.command, self.action
        if command.unknown is not None:
            return _unknown(self.draft, self.decision_id, self.grant, "The host could not tell.")
        if command.error is not None:
            return self._failed(command.error)
        if action and action.failed_when and command.result_text is not None:
            text = safe_text(command.result_text)
            try:
                if action.failed_when.holds(self._scope(result_text=text)):
                    return self._failed(text)
            except EvaluationError as error:
                finding = Finding("failed_when", f"`failed_when` could not be checked: {error}.")
                return _unknown(self.draft, self.decision_id, self.grant, finding.message, finding)
        return self._succeeded()

    def _failed(self, error: str) -> Settlement:
        self._close(give_back=True)
        if self.action is None:
            return Settlement(Outcome.FAILED)
        return Settlement(Outcome.FAILED, self._follow(self._scope(error=safe_text(error)), False))

    def _succeeded(self) -> Settlement:
        self._close(give_back=False)
        draft, action = self.draft, self.action
        if action is None:
            return Settlement(Outcome.SUCCEEDED)
        successes = draft.status.successes
        draft.update(successes={**successes, action.name: successes.get(action.name, 0) + 1})
        breakers.forgive(draft, action.name)

        result, native, findings = self._result(action)
        if findings:
            self._give_up(findings)
        else:
            text = self.command.result_text
            text = json_text(result) if text is None else safe_text(text)
            findings = self._follow(self._scope(result=native, result_text=text), True)
        if not action.has_secrets:
            return Settlement(Outcome.SUCCEEDED, findings)
        return Settlement(Outcome.SUCCEEDED, findings, result, _result_secrets(action, result))

    def _result(self, action: Action) -> Checked:
        command = self.command
        try:
            if command.oversize_bytes:
                raise too_large(command.oversize_bytes, limits.RESULT_BYTES)
            if command.packed:
                value: Json = unpack(command.packed, action.result, lenient=True)
            elif action.result is TEXT:
                value = safe_text(command.result_text or "")
            else:
                value = parse_json(command.result_text or "", replace_unsafe=True)
        except (JsonError, InputError) as error:
            return Checked(None, None, (Finding("result", f"The result is refused: {error}."),))
        reading = Reading("result", lenient=True, guarded=action.has_secrets)
        return check(self.policy, action.result, value, reading)

    def _close(self, *, give_back: bool) -> None:
        draft = self.draft
        draft.close(self.decision_id)
        for hold in _unknown_holds(draft):
            if hold.decision_id == self.decision_id:
                draft.lift(hold, "A late report settled the outcome.")
        if self.grant.reservations:
            end_reservations(draft, self.policy, self.grant, self.decision_id, give_back=give_back)

    def _follow(self, scope: Scope, succeeded: bool) -> tuple[Finding, ...]:
        """Apply the steps, or say why none was applied."""
        action, grant = self.action, self.grant
        assert action
        failures = [check_rule(rule, scope) for rule in action.postconditions] if succeeded else []
        findings = tuple(finding for failure in failures if failure for finding in failure.findings)
        permitted = action.name in self.policy.state(self.draft.status.state).actions
        may_move = not grant.stays and (permitted or not grant.shadow)
        try:
            if not findings:
                steps = action.on_success if succeeded else action.on_failure
                effects = run_steps(steps, scope, may_move=may_move)
                effects.apply(self.decision_id, may_hold=not grant.shadow)
        except StepError as error:
            findings = (error.finding,)
        if findings:
            self._give_up(findings)
        return findings

    def _give_up(self, findings: tuple[Finding, ...]) -> None:
        why = " ".join(finding.message for finding in findings)
        message = f"The outcome of `{self.grant.action}` was recorded, but no step applied. {why}"
        if not (self.grant.lookup or self.grant.shadow):
            self.draft.hold(HoldCause.BAD_RESULT, message, self.decision_id)
        self.draft.alert(message)

    def _scope(self, **inputs: Any) -> Scope:
        action, decision, request = self.action, self.ticket.decision, self.ticket.request
        assert action and isinstance(request, Propose)
        params = decision.params
        if isinstance(action.params, MessageShape):
            # Shadow mode and a recording can grant params that do not fit their type.
            reading = Reading("params", lenient=True)
            fitted = action.params.read(params, "", reading)
            params = None if reading.findings else action.params.native(fitted)
        edit = Edit(self.draft, self.policy)
        scope = proposal_scope(edit, request, action.name, decision.confidence, params, **inputs)
        scope.restore_lets(action.kept_lets, self.grant.lets)
        return scope
