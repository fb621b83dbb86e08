"""Settling one grant, under the policy that issued it."""

from collections.abc import Mapping

from statelatch_sidecar.domain.commands import Propose, Release, Report
from statelatch_sidecar.domain.decision import (
    DecisionState,
    Effect,
    Finding,
    Outcome,
    Settlement,
    Verdict,
)
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.marks import call_digest
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Hold, HoldCause
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine import marks
from statelatch_sidecar.engine.conditions import check_rules
from statelatch_sidecar.engine.counters import return_counts
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.facts import restored_lets
from statelatch_sidecar.engine.grants import bind_call
from statelatch_sidecar.engine.labels import labels_after
from statelatch_sidecar.engine.reservations import end_reservations
from statelatch_sidecar.engine.seen import result_edit
from statelatch_sidecar.engine.steps import StepError, run_steps
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.formats.strict_json import safe_text
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.expressions import RESULT_INPUTS
from statelatch_sidecar.policy.inputs import Checked, read_result, result_secrets
from statelatch_sidecar.policy.model import Action, Policy, Step
from statelatch_sidecar.policy.problems import listing
from statelatch_sidecar.policy.secret_names import secrets_by_name, text_masked_by_name
from statelatch_sidecar.policy.shapes import TEXT
from statelatch_sidecar.policy.tool_calls import fitted

_SUCCEEDED = Settlement(Outcome.SUCCEEDED)


class Settling:
    """The settlement of one grant. It sets the workspace's scope to the grant's terms."""

    def __init__(
        self,
        work: Workspace,
        policies: Mapping[str, Policy],
        progress: DecisionState,
        output: str | None = None,
    ) -> None:
        """`output` is the text of the tool's result or error, if there is one."""
        grant, decision, request = progress.grant, progress.decision, progress.request
        assert grant and isinstance(request, Propose)
        self._work, self._decision_state, self._grant = work, progress, grant
        self._decision_id = request.decision_id
        self._release: Release | None = None
        policy = policies[grant.policy_version]
        work.reset(policy)
        # None for an action that shadow mode let through, and the policy lacks.
        action = self._action = policy.actions.get(grant.action)
        self.withhold = (action or policy).has_secrets
        if action:
            # Shadow mode and a recording can grant params that do not fit their type.
            fits = decision.verdict is Verdict.ALLOW and not grant.shadow
            params = decision.params if fits else fitted(action, decision.params)
            bind_call(work, action, request, decision.confidence, params)
            work.granted_in, work.retry_of = decision.state, (action.name, decision.params)
            work.facts_us = grant.time_us
            if action.kept_lets:
                work.kept_lets = restored_lets(policy, action.kept_lets, grant.lets)
                work.forget_lets()
        if output and policy.has_secrets and text_masked_by_name(policy, action, output) != output:
            self._withhold("result_text", "error")
            if action and action.result is TEXT:
                self._withhold("result")

    def by_report(self, report: Report) -> Settlement:
        """Settle the grant as its host or its backend reports."""
        action = self._action
        if action and action.labels and self._decision_state.unknowns:
            # The answer is late, and a person may have removed its labels since the grant.
            self._work.update(labels=labels_after(self._work, action))
        if report.answered and report.unknown is not None:
            return self._tool_error(report.unknown)
        if report.oversize_bytes and not self._is_at_stake():
            return self._unkept_result()
        if report.unknown is not None:
            # The sidecar words its own reports, and keeps secrets out of them.
            return self.unknown(report.unknown if report.executed else "The host could not tell.")
        if report.error is not None:
            return self._failed(report.error)
        if action and action.failed_when and report.result_text is not None:
            text = self._work.inputs["result_text"] = safe_text(report.result_text)
            try:
                if action.failed_when.holds(self._work):
                    return self._failed(text)
            except EvaluationError as error:
                finding = Finding("failed_when", f"`failed_when` could not be checked: {error}.")
                return self.unknown(finding.message, finding)
        if report.result_text is None and action and action.always_moves(succeeded=True):
            # As a success that left the session where it is, it could be made to run again.
            finding = Finding("result", "The result is not text of a size that can be kept.")
            return self.unknown(finding.message, finding)
        return self._succeeded(report)

    def by_person(self, release: Release) -> Settlement:
        """Settle the grant as a person says. A bad result raises, so that they can correct it."""
        self._release, action = release, self._action
        if release.skip_steps and action and action.always_moves(succeeded=bool(release.succeeded)):
            message = f"the steps of `{action.name}` cannot fail, so they are never skipped"
            raise CallError(Cause.CHANGE_REFUSED, f"{message}; to go elsewhere, name an exit")
        if not release.succeeded:
            return self._failed(release.comment)
        return self._succeeded(Report(self._decision_id, release.result_text))

    def unknown(self, why: str, *findings: Finding, may_hold: bool = True) -> Settlement:
        """Leave the outcome unknown. The reservations stay, and under a hold the locks do too."""
        work, grant = self._work, self._grant
        was_open = work.end_pending(self._decision_id)
        if may_hold and not (grant.lookup or grant.shadow or self._unknown_hold()):
            message = f"Nobody knows whether `{grant.action}` ran. {why}"
            work.hold(HoldCause.UNKNOWN_OUTCOME, message, self._decision_id)
        elif was_open:
            # Nobody is asked to settle it, so the locks give way to gaps.
            marks.release_locks(work, grant.locks)
            marks.leave_gaps(work, self._doubtful_steps(), grant.action, self._decision_id)
        return Settlement(Outcome.UNKNOWN, findings)

    def _tool_error(self, error: str) -> Settlement:
        """Settle on an error that may follow an effect. It holds only if something is at stake."""
        if self._grant.lookup:
            return self._failed(error)
        if self._action:
            self._remember(self._action, error)
        is_at_stake = self._is_at_stake()
        if not is_at_stake and (hold := self._unknown_hold()):
            self._work.lift(hold, "The tool has answered, and nothing depends on its outcome.")
        why = "Its tool gave no result, and may have done the work."
        return self.unknown(why, may_hold=is_at_stake and not self._decision_state.unknowns)

    def _unkept_result(self) -> Settlement:
        """Settle a success whose result is too large to keep, and which no rule or step reads."""
        self._count_success()
        finding = Finding("result", "The result is too large for the ledger.", effect=Effect.WARN)
        return Settlement(Outcome.SUCCEEDED, (finding,))

    def _is_at_stake(self) -> bool:
        """Whether the outcome matters to the grant's policy, or to the one now in effect."""
        policies = (self._work.policy, self._work.session.policy)
        return any(policy.depends_on_outcome(self._grant.action) for policy in policies)

    def _doubtful_steps(self) -> tuple[Step, ...]:
        """The steps whose cells are unknown while the outcome is. An old lookup's facts stand."""
        action = self._action
        return () if action is None else action.plan.certain if action.lookup else action.on_success

    def _failed(self, error: str) -> Settlement:
        self._close(give_back=True)
        if self._action is None:
            return Settlement(Outcome.FAILED)
        self._work.inputs["error"] = safe_text(error)
        self._remember(self._action, error)
        return Settlement(Outcome.FAILED, self._follow(self._action, self._action.on_failure))

    def _count_success(self) -> None:
        self._close(give_back=False)
        work, action = self._work, self._action
        if action is None:
            return
        name = work.session.policy.action_moves.get(action.name, action.name)
        successes = work.session.status.successes
        work.update(successes={**successes, name: successes.get(name, 0) + 1})
        # A success clears the action's own strikes, and no other's.
        if name in (strikes := work.session.strikes):
            work.set_strikes(tuple(struck for struck in strikes if struck != name))

    def _succeeded(self, report: Report) -> Settlement:
        self._count_success()
        work, action = self._work, self._action
        if action is None:
            return _SUCCEEDED
        skips = self._release and self._release.skip_steps
        result, findings = Checked(None, ()) if skips else self._result(action, report)
        is_suspect = self.withhold or report.packed
        if named := secrets_by_name(work.policy, action.result, result) if is_suspect else ():
            self._withhold("result", "result_text")
        text = json_text(result) if report.packed else safe_text(report.result_text or "")
        if not (findings or skips):
            work.inputs |= {"result_text": text, "stale": report.stale_us is not None}
            work.facts_us = report.stale_us or work.facts_us
            is_missing = self._release and report.result_text is None
            work.inputs["result"] = "" if is_missing else action.result.decode(result)
            for failure in check_rules(action.postconditions, work):
                findings += failure.findings
        if findings:
            # Nothing in a refused result can be believed, not even which entries it is about.
            self._forget_result()
        self._remember(action, text)
        if findings:
            self._give_up(action.on_success, findings)
        else:
            findings = self._follow(action, action.on_success, succeeded=True)
        if skips or not self.withhold:
            work.result = (result, ())
            return Settlement(Outcome.SUCCEEDED, findings)
        secrets = result_secrets(action, result)
        # Only a declared field is searchable, so a secret by its name hides nothing from a search.
        work.result = (result, secrets if action.has_secrets else ())
        secrets += tuple(path for path in named if path not in secrets)
        return Settlement(Outcome.SUCCEEDED, findings, result, secrets)

    def _withhold(self, *inputs: str) -> None:
        """Keep the tool's raw output from the ledger's readers, and these inputs from messages."""
        self.withhold = True
        self._work.secret_inputs = {*self._work.secret_inputs, *inputs}

    def _remember(self, action: Action, text: str) -> None:
        """Note the values in a tool's output, for origin rules."""
        if (work := self._work).policy.has_origins:
            work.keep(result_edit(work, action, self._decision_state.decision, safe_text(text)))

    def _result(self, action: Action, report: Report) -> Checked:
        if not (self._release and report.result_text is None):
            return read_result(self._work.policy, action, report)
        if not action.needs_result:
            return Checked(None, ())
        message = f"The policy needs what `{action.name}` returned."
        return Checked(None, (Finding("result", message),))

    def _close(self, *, give_back: bool) -> None:
        """End the grant's hold, locks and gaps. `give_back` returns its counts and reservations."""
        work, grant = self._work, self._grant
        was_open = work.end_pending(self._decision_id)
        if not was_open and (hold := self._unknown_hold()):
            work.lift(hold, "A late report settled the outcome.")
            was_open = True
        if grant.locks and (was_open or self._release):
            marks.release_locks(work, grant.locks)
        if self._decision_state.unknowns:
            edit = Edit(work.session.entities, work.policy)
            places = marks.footprint(self._doubtful_steps(), work)
            marks.close_gaps(edit, places, lambda _, gap: gap.decision_id == self._decision_id)
            work.keep(edit)
        if give_back and grant.counts:
            return_counts(work, grant.counts, f"{grant.action}.return")
        if grant.reservations:
            end_reservations(work, grant, self._decision_id, give_back=give_back)

    def _follow(
        self, action: Action, steps: tuple[Step, ...], *, succeeded: bool = False
    ) -> tuple[Finding, ...]:
        """Apply the steps, or say why none was applied."""
        work, grant, release = self._work, self._grant, self._release
        if release and release.skip_steps:
            marks.leave_gaps(work, steps, action.name)
            return ()
        if not steps:
            return ()
        in_turn = not grant.shadow or action.name in work.policy.state(work.own_state).actions
        try:
            effects = run_steps(steps, work, grant, may_move=in_turn and not grant.stays)
        except StepError as error:
            self._give_up(steps, (error.finding,))
            return (error.finding,)
        if succeeded and action.plan.supplying:
            marks.note_looked_up(effects.edit, action, work)
        if action.lookup and effects.edit.marked:
            self._make_up(steps, effects.edit)
        # A person who names an exit has already said what becomes of the session.
        may_hold = not grant.shadow and not (release and release.state)
        effects.apply(work, self._decision_id, may_hold=may_hold)
        if not effects.edit.outdated:
            return ()
        newer = f"{listing(effects.edit.outdated)} may be newer than the result of `{action.name}`"
        message = f"{newer}, so what it held was kept. Look it up again."
        return (Finding("outdated", message, effect=Effect.WARN),)

    def _make_up(self, steps: tuple[Step, ...], edit: Edit) -> None:
        """Close the gaps that the same lookup left earlier: this result takes that one's place."""
        self._forget_result()
        call = call_digest(self._grant.action, self._decision_state.decision.params)
        places = marks.footprint(steps, self._work)
        marks.close_gaps(edit, places, lambda e, g: g.call == call and edit.is_since(e, g.version))

    def _forget_result(self) -> None:
        for name in RESULT_INPUTS:
            self._work.inputs.pop(name, None)
        self._work.forget_lets()

    def _give_up(self, steps: tuple[Step, ...], findings: tuple[Finding, ...]) -> None:
        """Apply no step: make their cells unknown, raise an alert, and hold the session."""
        grant, why = self._grant, " ".join(finding.message for finding in findings)
        if self._release:
            advice = "Give a result that fits. If there is none, skip the steps."
            raise CallError(Cause.CHANGE_REFUSED, f"{why} {advice}")
        message = f"The outcome of `{grant.action}` was recorded, but no step applied. {why}"
        if grant.lookup:
            # The gaps then depend on the params alone, so that the same lookup finds them.
            self._forget_result()
        if unknown := marks.leave_gaps(self._work, steps, grant.action):
            message += f" Unknown until written again: {listing(unknown)}."
        if not (grant.lookup or grant.shadow):
            self._work.hold(HoldCause.BAD_RESULT, message, self._decision_id)
        self._work.notice(Kind.ALERT, message)

    def _unknown_hold(self) -> Hold | None:
        holds = (h for h in self._work.session.status.holds if h.cause is HoldCause.UNKNOWN_OUTCOME)
        return next((hold for hold in holds if hold.decision_id == self._decision_id), None)
