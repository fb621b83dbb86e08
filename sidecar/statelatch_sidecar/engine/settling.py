"""Settling one grant, under the policy that issued it."""

from collections.abc import Mapping
from typing import Any

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Propose, Release, Report
from statelatch_sidecar.domain.decision import Effect, Finding, Grant, Outcome, Settlement, Ticket
from statelatch_sidecar.domain.errors import CallError, Cause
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
from statelatch_sidecar.policy.problems import listing
from statelatch_sidecar.policy.shapes import MessageShape, Reading


def leave_unknown(
    draft: Draft, decision_id: str, grant: Grant, why: str, *findings: Finding
) -> Settlement:
    """The action may have run, so its reservations stay."""
    draft.close(decision_id)
    if not (grant.lookup or grant.shadow or _unknown_hold(draft, decision_id)):
        message = f"Nobody knows whether `{grant.action}` ran. {why}"
        draft.hold(HoldCause.UNKNOWN_OUTCOME, message, decision_id)
    return Settlement(Outcome.UNKNOWN, findings)


class Settling:
    def __init__(self, draft: Draft, policies: Mapping[str, Policy], ticket: Ticket) -> None:
        assert ticket.grant
        self._draft, self._ticket, self._grant = draft, ticket, ticket.grant
        self._decision_id = ticket.request.decision_id
        self.policy = policies[self._grant.policy_version]
        # None for an action that shadow mode let through, and the policy lacks.
        self._action = self.policy.actions.get(self._grant.action)
        self.withhold = (self._action or self.policy).has_secrets
        self._release: Release | None = None

    def by_report(self, report: Report) -> Settlement:
        action = self._action
        if report.unknown is not None:
            # The sidecar words its own reports, and keeps secrets out of them.
            return self._unknown(report.unknown if report.executed else "The host could not tell.")
        if report.error is not None:
            return self._failed(report.error)
        if action and action.failed_when and report.result_text is not None:
            text = safe_text(report.result_text)
            try:
                if action.failed_when.holds(self._scope(result_text=text)):
                    return self._failed(text)
            except EvaluationError as error:
                finding = Finding("failed_when", f"`failed_when` could not be checked: {error}.")
                return self._unknown(finding.message, finding)
        if report.result_text is None and action and action.always_moves(succeeded=True):
            # As a success that left the session where it is, it could be made to run again.
            finding = Finding("result", "The result is not text of a size that can be kept.")
            return self._unknown(finding.message, finding)
        return self._succeeded(report)

    def by_person(self, release: Release) -> Settlement:
        """What a report would hold the session for is refused, so the person can correct it."""
        self._release, action = release, self._action
        if release.skip_steps and action and action.always_moves(succeeded=bool(release.succeeded)):
            message = f"the steps of `{action.name}` cannot fail, so they are never skipped"
            raise CallError(Cause.CHANGE_REFUSED, f"{message}; to go elsewhere, name an exit")
        if not release.succeeded:
            return self._failed(release.comment)
        return self._succeeded(Report(self._decision_id, release.result_text))

    @property
    def _has_steps(self) -> bool:
        return self._action is not None and not (self._release and self._release.skip_steps)

    def _unknown(self, why: str, *findings: Finding) -> Settlement:
        return leave_unknown(self._draft, self._decision_id, self._grant, why, *findings)

    def _failed(self, error: str) -> Settlement:
        self._close(give_back=True)
        if not self._has_steps:
            return Settlement(Outcome.FAILED)
        return Settlement(Outcome.FAILED, self._follow(self._scope(error=safe_text(error)), False))

    def _succeeded(self, report: Report) -> Settlement:
        self._close(give_back=False)
        draft, action = self._draft, self._action
        if action:
            name = draft.policy.action_moves.get(action.name, action.name)
            successes = draft.status.successes
            draft.update(successes={**successes, name: successes.get(name, 0) + 1})
            breakers.forgive(draft, name)
        if action is None or not self._has_steps:
            return Settlement(Outcome.SUCCEEDED)

        result, native, findings = self._result(action, report)
        if findings:
            self._give_up(findings)
        else:
            text = json_text(result) if report.packed else safe_text(report.result_text or "")
            scope = self._scope(result=native, result_text=text, stale=report.stale_us is not None)
            findings = self._follow(scope, True)
        if not action.has_secrets:
            return Settlement(Outcome.SUCCEEDED, findings)
        return Settlement(Outcome.SUCCEEDED, findings, result, _result_secrets(action, result))

    def _result(self, action: Action, report: Report) -> Checked:
        if self._release and report.result_text is None:
            if action.result is not TEXT and "result" in action.settles_on:
                finding = Finding(
                    "result", f"`{action.name}` needs its result, a {action.result.cel_type}."
                )
                return Checked(None, None, (finding,))
            return Checked(None, "", ())
        try:
            if report.oversize_bytes:
                raise too_large(report.oversize_bytes, limits.RESULT_BYTES)
            if report.packed:
                value: Json = unpack(report.packed, action.result, lenient=True)
            elif action.result is TEXT:
                value = safe_text(report.result_text or "")
            else:
                value = parse_json(report.result_text or "", replace_unsafe=True)
        except (JsonError, InputError) as error:
            return Checked(None, None, (Finding("result", f"The result is refused: {error}."),))
        reading = Reading("result", lenient=True, guarded=action.has_secrets)
        return check(self.policy, action.result, value, reading)

    def _close(self, *, give_back: bool) -> None:
        draft, decision_id = self._draft, self._decision_id
        draft.close(decision_id)
        if hold := _unknown_hold(draft, decision_id):
            draft.lift(hold, "A late report settled the outcome.")
        if self._grant.reservations:
            end_reservations(draft, self.policy, self._grant, decision_id, give_back=give_back)

    def _follow(self, scope: Scope, succeeded: bool) -> tuple[Finding, ...]:
        """Apply the steps, or say why none was applied."""
        action, grant = self._action, self._grant
        assert action
        failures = [check_rule(rule, scope) for rule in action.postconditions] if succeeded else []
        findings = tuple(finding for failure in failures if failure for finding in failure.findings)
        permitted = action.name in self.policy.state(scope.edit.own_state).actions
        may_move = not grant.stays and (permitted or not grant.shadow)
        # A person who names an exit has already said what becomes of the session.
        may_hold = not grant.shadow and not (self._release and self._release.state)
        try:
            if not findings:
                steps = action.steps_after(succeeded=succeeded)
                run_steps(steps, scope, may_move=may_move).apply(
                    self._decision_id, may_hold=may_hold
                )
        except StepError as error:
            findings = (error.finding,)
        if findings:
            self._give_up(findings)
        elif outdated := scope.edit.outdated:
            newer = f"{listing(outdated)} may be newer than the result of `{action.name}`"
            message = f"{newer}, so what it held was kept."
            findings = (Finding("outdated", f"{message} Look it up again.", effect=Effect.WARN),)
        return findings

    def _give_up(self, findings: tuple[Finding, ...]) -> None:
        grant, why = self._grant, " ".join(finding.message for finding in findings)
        if self._release:
            advice = "Give a result that fits, or settle the outcome and skip the steps."
            raise CallError(Cause.CHANGE_REFUSED, f"{why} {advice}")
        message = f"The outcome of `{grant.action}` was recorded, but no step applied. {why}"
        if not (grant.lookup or grant.shadow):
            self._draft.hold(HoldCause.BAD_RESULT, message, self._decision_id)
        self._draft.alert(message)

    def _scope(self, **inputs: Any) -> Scope:
        action, decision, request = self._action, self._ticket.decision, self._ticket.request
        assert action and isinstance(request, Propose)
        params = decision.params
        if isinstance(action.params, MessageShape):
            # Shadow mode and a recording can grant params that do not fit their type.
            reading = Reading("params", lenient=True)
            fitted = action.params.read(params, "", reading)
            params = None if reading.findings else action.params.native(fitted)
        # A fallback was made before its grant, so any write may be the newer.
        versions = {} if inputs.get("stale") else self._grant.versions
        edit = Edit(self._draft, self.policy, versions if self._grant.lookup else None)
        edit.granted_in = decision.state
        scope = proposal_scope(edit, request, action.name, decision.confidence, params, **inputs)
        scope.restore_lets(action.kept_lets, self._grant.lets)
        return scope


def _unknown_hold(draft: Draft, decision_id: str) -> Hold | None:
    unknown = (hold for hold in draft.status.holds if hold.cause is HoldCause.UNKNOWN_OUTCOME)
    return next((hold for hold in unknown if hold.decision_id == decision_id), None)


def _result_secrets(action: Action, result: Json) -> Secrets:
    """A tool may repeat its params anywhere but in a field that is true or false."""
    if not isinstance(action.result, MessageShape) or result is None:
        return ALL_SECRET
    if not action.withheld_inputs:
        return action.result.secrets
    echoes = ((name,) for name, value in result.items() if not isinstance(value, bool))
    return (*action.result.secrets, *echoes)
