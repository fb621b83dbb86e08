"""Playing a scenario on the engine, as its host and its people."""

from msgspec.structs import replace

from statelatch_sidecar.authoring.in_memory import InMemoryEngine
from statelatch_sidecar.authoring.scenarios.coverage import Coverage
from statelatch_sidecar.authoring.scenarios.expectations import Answer, Failure, judge
from statelatch_sidecar.authoring.scenarios.model import (
    CONFLICT,
    LAST,
    OLDEST,
    PROPOSER,
    Answering,
    Given,
    Scenario,
    Step,
    Wait,
)
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.decision import Finding
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.times import to_datetime
from statelatch_sidecar.engine import Result, SessionView
from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.tool_calls import read_call
from statelatch_sidecar.prompting.outputs import is_screened, masked_output

_CONFLICT = Finding(CONFLICT, "The grant was settled differently before.")


class _Impossible(Exception):
    """A step that cannot be taken at this point of its scenario."""


def run_scenario(scenario: Scenario, coverage: Coverage) -> list[Failure]:
    """Return the failures of the first step that fails. Later steps would only repeat them."""
    with coverage.watching(scenario.policy):
        try:
            play = _Play(scenario, coverage)
        except CallError as error:
            return [Failure(scenario.place, f"the session cannot be opened: {error}")]
        for step in scenario.steps:
            try:
                failures = play.take(step)
            except _Impossible as error:
                failures = [Failure(step.place, str(error))]
            if failures and step.used_at:
                failures.append(Failure(step.used_at, "that step is in the set-up used here"))
            if failures:
                return failures
    return []


class _Play:
    """One run of a scenario."""

    def __init__(self, scenario: Scenario, coverage: Coverage) -> None:
        self._engine = InMemoryEngine(scenario.policy, scenario.start_us)
        self._coverage = coverage
        self._opening = scenario.opening
        # By session, the decision behind each step's `id`.
        self._decision_ids: dict[str, dict[str, str]] = {}
        self._open(scenario.opening)

    def take(self, step: Step) -> list[Failure]:
        session_id = step.session_id or self._opening.session_id
        if session_id not in self._decision_ids and not isinstance(step.act, commands.Open):
            raise _Impossible(
                f"no session `{session_id}`; {suggest(session_id, self._decision_ids)}"
            )
        if step.at_us is not None:
            self._pass_time(step.at_us)
        try:
            answer = self._act(step, session_id)
        except CallError as error:
            answer = Answer(error=error)
        session = self._view(session_id) if session_id in self._decision_ids else None
        return judge(step, answer, session)

    def _act(self, step: Step, session_id: str) -> Answer:
        engine = self._engine
        ids = {"session_id": session_id, "decision_id": engine.next_id()}
        match act := step.act:
            case commands.Propose():
                return self._propose(step, replace(act, **ids))
            case commands.SendEvent():
                return self._decide(replace(act, **ids))
            case commands.Report():
                return self._report(act, self._decision_id(session_id, act.decision_id))
            case Answering():
                return self._answer(act, self._decision_id(session_id, act.command.decision_id))
            case commands.Withdraw():
                decision_id = self._decision_id(session_id, act.decision_id)
                return self._decide(replace(act, decision_id=decision_id))
            case commands.Claim():
                return self._claim(step, self._decision_id(session_id, act.decision_id))
            case commands.Release():
                return self._release(act, session_id)
            case commands.SetFields():
                versions = self._view(session_id).entity(act.entity).meta.field_versions
                self._run(replace(act, expected_versions=versions, **ids))
            case commands.RemoveLabels():
                self._run(replace(act, **ids))
            case commands.Resume():
                self._run(replace(act, decision_id=ids["decision_id"]))
            case commands.Open():
                subject = act.subject or self._opening.subject
                attributes = act.attributes or self._opening.attributes
                self._open(commands.Open(session_id, act.salt, subject, attributes))
            case commands.Close():
                self._run(commands.Close(session_id))
            case Given():
                for name, values in act.entities.items():
                    engine.give(session_id, name, values)
            case Wait():
                self._pass_time(engine.now_us + act.duration_us)
        return Answer()

    def _propose(self, step: Step, command: commands.Propose) -> Answer:
        action = read_call(self._engine.policy, command).action
        execute = bool(action and action.binding) if step.execute is None else step.execute
        decision_ids = self._decision_ids[command.session_id]
        decision_ids[LAST] = decision_ids[step.id or LAST] = command.decision_id
        answer = self._decide(replace(command, execute=execute))
        return self._with_report(answer, step, command.decision_id)

    def _answer(self, answering: Answering, decision_id: str) -> Answer:
        progress = self._engine.state.decision_state(decision_id)
        present = progress.review.version if progress and progress.review else 1
        command = replace(
            answering.command,
            decision_id=decision_id,
            request_id=self._engine.next_id(),
            version=answering.command.version or present,
        )
        return self._decide(command, answering.actor)

    def _claim(self, step: Step, decision_id: str) -> Answer:
        progress = self._engine.state.decision_state(decision_id)
        assert progress and isinstance(progress.request, commands.Propose)
        answer = self._decide(commands.Claim(decision_id, execute=progress.request.execute))
        return self._with_report(answer, step, decision_id)

    def _with_report(self, answer: Answer, step: Step, decision_id: str) -> Answer:
        """Send the step's report if the decision gave a grant, and add what came of that."""
        progress = self._engine.state.decision_state(decision_id)
        if step.report and progress and progress.grant:
            reported = self._report(step.report, decision_id)
            answer.settlement, answer.masked_text = reported.settlement, reported.masked_text
        return answer

    def _report(self, report: commands.Report, decision_id: str) -> Answer:
        progress = self._engine.state.decision_state(decision_id)
        executed = bool(progress and progress.grant and progress.grant.backend)
        reply = self._run(replace(report, decision_id=decision_id, executed=executed))
        progress = reply.decision_state
        assert progress and progress.grant and progress.settlement
        answer = Answer(settlement=progress.settlement)
        if reply.conflict:
            answer.settlement = replace(progress.settlement, findings=(_CONFLICT,))
        policy = self._engine.policy
        if not executed and is_screened(policy, progress.grant):
            text = report.result_text or report.error or report.unknown or ""
            answer.masked_text = masked_output(policy, progress, text, late=reply.conflict)
        return answer

    def _release(self, release: commands.Release, session_id: str) -> Answer:
        holds = self._view(session_id).holds
        hold = next((hold for hold in holds if release.hold_id in (OLDEST, hold.cause)), None)
        if hold is None:
            causes = ", ".join(hold.cause for hold in holds) or "none"
            raise _Impossible(f"release: expected the hold `{release.hold_id}`, got {causes}")
        progress = self._run(replace(release, hold_id=hold.hold_id)).decision_state
        settles = release.succeeded is not None
        return Answer(settlement=progress.settlement if progress and settles else None)

    def _open(self, command: commands.Open) -> None:
        self._run(command)
        self._decision_ids.setdefault(command.session_id, {})

    def _pass_time(self, until_us: int) -> None:
        if until_us < self._engine.now_us:
            now = to_datetime(self._engine.now_us).isoformat()
            raise _Impossible(f"time cannot go back, and it is already {now}")
        self._engine.now_us = until_us
        for session_id in self._decision_ids:
            self._run(commands.Expire(session_id))

    def _decision_id(self, session_id: str, step_id: str) -> str:
        decision_ids = self._decision_ids[session_id]
        if not decision_ids:
            raise _Impossible("the session has made no proposal yet")
        if step_id not in decision_ids:
            raise _Impossible(
                f"no proposal has the id `{step_id}`; {suggest(step_id, decision_ids)}"
            )
        return decision_ids[step_id]

    def _view(self, session_id: str) -> SessionView:
        return self._run(commands.GetSession(session_id)).session

    def _decide(self, command: commands.Command, actor: str = PROPOSER) -> Answer:
        progress = self._run(command, actor).decision_state
        assert progress
        return Answer(decision=progress.decision, approved=progress.approved)

    def _run(self, command: commands.Command, actor: str = PROPOSER) -> Result:
        reply = self._engine.run(command, actor)
        if reply.refusal:
            raise reply.refusal
        # An exit that a person names is not one of the policy's transitions.
        if not (isinstance(command, commands.Release) and command.state):
            self._coverage.note(reply.records)
        return reply
