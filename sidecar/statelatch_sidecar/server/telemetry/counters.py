"""Counts of what this sidecar has committed and of its failed calls, and its decisions' latency.

Every label's value is a member of an enum or a name from the policy. Counting is an addition in
a dict, which an exporter's thread copies: it takes no lock that a decision could wait for.
"""

from collections.abc import Iterable, Sequence
from itertools import product

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from statelatch_sidecar.domain.commands import Command, Propose, Report
from statelatch_sidecar.domain.decision import Outcome, Reason, Verdict
from statelatch_sidecar.domain.health import Sign, signs_of
from statelatch_sidecar.domain.record import Kind, Record
from statelatch_sidecar.domain.session import HoldCause
from statelatch_sidecar.engine import Result
from statelatch_sidecar.runtime.commit_batch import Answer
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.transport.status import FAILED_CALLS

# Stands for every name that the policy lacks. No action can be called this.
UNKNOWN_ACTION = "(unknown)"
_LATENCY_BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class _Counter:
    """One counter metric, with a count for each series of label values."""

    def __init__(self, meter: Meter, name: str, about: str, *labels: str) -> None:
        self._labels = labels
        self._counts: dict[tuple[str, ...], int] = {}
        meter.create_observable_counter(f"statelatch.{name}", [self._observe], description=about)

    def start_at_zero(self, *values: Iterable[str]) -> None:
        """Create every series of these label values, or `increase` would miss its first event."""
        for series in product(*values):
            self._counts.setdefault(series, 0)

    def add(self, *series: str) -> None:
        self._counts[series] = self._counts.get(series, 0) + 1

    def _observe(self, _options: CallbackOptions) -> list[Observation]:
        return [
            Observation(count, dict(zip(self._labels, map(str, series), strict=True)))
            for series, count in self._counts.copy().items()
        ]


def _failed_calls(_options: CallbackOptions) -> list[Observation]:
    return [Observation(count, {"reason": cause.name}) for cause, count in FAILED_CALLS.items()]


class Counters:
    """The runtime's observer that counts records and times decisions."""

    def __init__(self, meter: Meter, runtime: Runtime) -> None:
        self._runtime = runtime
        self._decisions = _Counter(meter, "decisions", "Proposals decided", "action", "verdict")
        self._denials = _Counter(meter, "denials", "Proposals denied", "reason")
        self._outcomes = _Counter(meter, "outcomes", "Outcomes of grants", "action", "outcome")
        self._people = _Counter(meter, "person_needed", "Reviews and holds", "action")
        self._holds = _Counter(meter, "holds", "Sessions held", "cause")
        self._signs = _Counter(meter, "health_signs", "What the health score is made of", "sign")
        self._records = _Counter(meter, "records", "Records committed", "kind")
        meter.create_observable_counter(
            "statelatch.failed_calls", [_failed_calls], description="Calls that ended in an error"
        )
        self._latency = meter.create_histogram(
            "statelatch.decision.duration",
            "s",
            "From a proposal's place in the queue to its commit",
            explicit_bucket_boundaries_advisory=_LATENCY_BOUNDS_S,
        )
        self._denials.start_at_zero(Reason)
        self._holds.start_at_zero(HoldCause)
        self._signs.start_at_zero(Sign)
        self._records.start_at_zero(Kind)
        self._start_action_series()

    def committed(self, records: Sequence[Record]) -> None:
        for record in records:
            self._count(record)

    def answered(
        self, commands: Sequence[Command], answers: Sequence[Answer], start_ns: int, took_ns: int
    ) -> None:
        for command, answer in zip(commands, answers, strict=True):
            if (
                isinstance(command, Propose)
                and not command.validate_only
                and isinstance(answer, Result)
            ):
                self._latency.record(took_ns / 1e9)

    def _start_action_series(self) -> None:
        actions = [*self._runtime.policy.actions, UNKNOWN_ACTION]
        self._decisions.start_at_zero(actions, Verdict)
        self._outcomes.start_at_zero(actions, Outcome)
        self._people.start_at_zero([*actions, *self._runtime.policy.events])

    def _count(self, record: Record) -> None:
        header, body = record.header, record.body
        policy = self._runtime.policy
        action = header.action if header.action in policy.actions else UNKNOWN_ACTION
        denial = header.reason if header.verdict is Verdict.DENY else None
        self._records.add(header.kind)
        if header.kind is Kind.POLICY:
            self._start_action_series()
        elif header.kind is Kind.DECISION and header.verdict:
            self._decisions.add(action, header.verdict)
            if denial:
                self._denials.add(denial)
            if body.review:
                self._people.add(action)
        elif header.kind is Kind.OUTCOME and header.outcome:
            self._outcomes.add(action, header.outcome)
        elif header.kind is Kind.HOLD and body.hold:
            self._holds.add(body.hold.cause)
            self._people.add(header.action if header.action in policy.events else action)
        for sign in signs_of(
            header.kind,
            denial=denial,
            outcome=header.outcome,
            effects=[f.effect for f in body.settlement.findings] if body.settlement else (),
            check_failed=isinstance(body.command, Report) and body.command.check_failed,
        ):
            self._signs.add(sign)
