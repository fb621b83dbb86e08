"""The totals of a comparison, under the old policy and under the new."""

from collections import Counter
from typing import NamedTuple

from statelatch_sidecar.authoring.policy_diff.pairs import Pair, Side
from statelatch_sidecar.domain.decision import Verdict
from statelatch_sidecar.domain.record import Kind

_CALLS = ("call", Kind.DECISION)
_MEASURES = ("allowed", "denied", "transitions", "reviews", "holds", "hand_overs")


class BeforeAfter(NamedTuple):
    """How often one thing happens under the old policy and under the new."""

    name: str
    before: int
    after: int

    @property
    def change(self) -> str:
        return f"{self.after - self.before:+,}" if self.after != self.before else "0"


class _Counts:
    """The counts of one policy's sides."""

    def __init__(self) -> None:
        self.measures: Counter[str] = Counter()
        self.rules: Counter[str] = Counter()
        self.transitions: Counter[str] = Counter()

    def add(self, side: Side, *, call: bool, claim: bool) -> None:
        # A call that was sent for review can still be stopped when it is claimed.
        denied = (call or claim) and side.verdict is Verdict.DENY
        review = call and side.verdict is Verdict.REVIEW
        self.measures.update(
            allowed=int(call and side.verdict is Verdict.ALLOW),
            denied=int(denied),
            transitions=len(side.transitions),
            reviews=int(review),
            holds=len(side.holds),
            hand_overs=review + len(side.holds),
            unapplied_results=int(side.result_unapplied),
        )
        self.rules.update(side.rules if call or denied else ())
        self.transitions.update(f"{start} → {end}" for start, end in side.transitions)


class Totals:
    """The sums of a comparison, kept as its pairs arrive."""

    def __init__(self) -> None:
        self.calls = self.changes = self.left_out = 0
        self.sessions: set[str] = set()
        self.changed_sessions: set[str] = set()
        # By what differs: `verdict`, `transitions`, `holds` or `error`.
        self.differences: Counter[str] = Counter()
        self._before, self._after = _Counts(), _Counts()

    def add(self, pair: Pair) -> None:
        call, claim = pair.kind in _CALLS, pair.kind == Kind.CLAIM
        self.calls += call
        self._before.add(pair.before, call=call, claim=claim)
        self._after.add(pair.after, call=call, claim=claim)
        session = {pair.session_id} if pair.session_id else set()
        self.sessions |= session
        if differences := pair.differences:
            self.changes += 1
            self.changed_sessions |= session
            self.differences.update(differences)

    @property
    def measures(self) -> list[BeforeAfter]:
        return [self._measure(name) for name in _MEASURES]

    @property
    def unapplied_results(self) -> BeforeAfter:
        return self._measure("unapplied_results")

    @property
    def rules(self) -> list[BeforeAfter]:
        return _ranked(self._before.rules, self._after.rules)

    @property
    def transitions(self) -> list[BeforeAfter]:
        return _ranked(self._before.transitions, self._after.transitions)

    def _measure(self, name: str) -> BeforeAfter:
        return BeforeAfter(name, self._before.measures[name], self._after.measures[name])


def label(measure: BeforeAfter) -> BeforeAfter:
    """The measure with its name as a table shows it."""
    return measure._replace(name=measure.name.replace("_", "-"))


def _ranked(before: Counter[str], after: Counter[str]) -> list[BeforeAfter]:
    """The counts for each name, with the greatest change first."""
    rows = (BeforeAfter(name, before[name], after[name]) for name in before | after)
    return sorted(rows, key=lambda row: (-abs(row.after - row.before), -row.after, row.name))
