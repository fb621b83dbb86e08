"""Comparing what a step did with what its author expected."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from statelatch_sidecar.authoring.scenarios.fields import value_at
from statelatch_sidecar.authoring.scenarios.model import Expected, Place, Step, compact
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.decision import Decision, Effect, Finding, Settlement, Verdict
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.engine import SessionView

_NONE = "none"


class Failure(NamedTuple):
    """An expectation that was not met."""

    place: Place
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


@dataclass
class Answer:
    """What came of a step."""

    decision: Decision | None = None
    settlement: Settlement | None = None
    error: CallError | None = None
    # The decision's review has had every approval that it needs.
    approved: bool = False
    # What the model reads in place of the host's report. None if it reads the report itself.
    masked_text: str | None = None

    @property
    def findings(self) -> list[Finding]:
        parts = (self.decision, self.settlement)
        return [finding for part in parts if part for finding in part.findings]

    @property
    def message(self) -> str:
        told = str(self.error or (self.decision.message if self.decision else ""))
        untold = (finding.message for finding in self.findings if finding.message not in told)
        return " ".join([told, *untold]).strip()


def judge(step: Step, answer: Answer, session: SessionView | None) -> list[Failure]:
    failures = []
    actuals = _actuals(answer, session)
    for expected in (*_implied(step, answer), *step.expected):
        actual: Json
        if expected.path:
            actual = value_at(session, expected.path) if session else None
        else:
            actual = actuals[expected.name]
        contains = expected.name == "message" and not expected.path
        if not (expected.value in actual if contains else expected.value == actual):
            wanted = f"{'to contain ' * contains}{_shown(expected, expected.value)}"
            contrast = f"expected {wanted}, got {_shown(expected, actual)}"
            failures.append(Failure(expected.place, f"{expected.name}: {contrast}"))
    if failures and answer.message:
        failures.append(Failure(step.place, f"the answer was: {answer.message}"))
    return failures


def _implied(step: Step, answer: Answer) -> Iterator[Expected]:
    """Yield the default expectations: nothing goes wrong unless the step says that it will."""
    named = {expected.name for expected in step.expected if not expected.path}
    if "refused" in named:
        return
    yield Expected(step.place, "refused", _NONE)
    asks = isinstance(step.act, commands.Propose | commands.SendEvent | commands.Claim)
    if asks and answer.decision and not named & {"verdict", "reason", "enforced"}:
        yield Expected(step.place, "verdict", Verdict.ALLOW)
        if "shadow" not in named:
            yield Expected(step.place, "shadow", _NONE)
    findings = answer.settlement.findings if answer.settlement else ()
    if "rules" not in named and any(finding.effect is not Effect.WARN for finding in findings):
        yield Expected(step.place, "rules", [])


def _actuals(answer: Answer, session: SessionView | None) -> dict[str, Json]:
    decision = answer.decision
    labels = session.status.labels if session else {}
    return {
        "verdict": decision.verdict if decision else _NONE,
        "reason": decision.reason if decision and decision.reason else _NONE,
        "shadow": decision.shadow.verdict if decision and decision.shadow else _NONE,
        "enforced": (decision.shadow or decision).verdict if decision else _NONE,
        "rules": sorted({finding.rule for finding in answer.findings}),
        "message": answer.message,
        "masked_text": _NONE if answer.masked_text is None else compact(answer.masked_text),
        "outcome": answer.settlement.outcome if answer.settlement else _NONE,
        "state": session.status.state if session else _NONE,
        "held": bool(session and session.holds),
        "approved": answer.approved,
        "labels": sorted(labels),
        "refused": answer.error.cause.name if answer.error else _NONE,
    }


def _shown(expected: Expected, value: Json) -> str:
    is_word = isinstance(value, str) and not expected.path and expected.name != "message"
    return str(value) if is_word else json_text(value)
