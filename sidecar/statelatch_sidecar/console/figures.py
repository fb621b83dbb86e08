"""The overview's charts and rankings, computed from the last day's activity."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple, Self

from statelatch_sidecar.console.activity import BUCKET_S, DAY_S, Activity, Key, Measure
from statelatch_sidecar.domain.health import Health, Sign

_LISTED = 6


class TimeSpan(NamedTuple):
    """A period that the overview can show, and how its chart divides it."""

    label: str
    length_s: int
    bar_s: int
    # Every so many bars have their time under them.
    tick: int


SPANS = {"day": TimeSpan("24 hours", DAY_S, 3600, 6), "hour": TimeSpan("Hour", 3600, BUCKET_S, 10)}


class Bar(NamedTuple):
    """The number of decisions of each verdict in one interval of the chart."""

    start_s: int
    allowed: int
    reviewed: int
    denied: int

    @classmethod
    def of(cls, start_s: int, counts: Counter[Key]) -> Self:
        return cls(start_s, *(counts[Measure.VERDICTS, v] for v in ("allow", "review", "deny")))

    @property
    def total(self) -> int:
        return self.allowed + self.reviewed + self.denied

    @property
    def denied_percent(self) -> float:
        return 100 * self.denied / max(self.total, 1)


class ActionLoad(NamedTuple):
    """How often one action needed a person."""

    action: str
    reviews: int
    holds: int
    proposals: int


@dataclass(frozen=True)
class Figures:
    """The counts of one time span, which ends with the bar that is still being filled."""

    bars: list[Bar]
    counts: Counter[Key]

    @classmethod
    def of(cls, activity: Activity, span: TimeSpan, now_s: float) -> Self:
        end_s = (int(now_s) // span.bar_s + 1) * span.bar_s
        bars, total = [], Counter[Key]()
        for start_s in range(end_s - span.length_s, end_s, span.bar_s):
            counts = activity.between(start_s, start_s + span.bar_s)
            bars.append(Bar.of(start_s, counts))
            total.update(counts)
        return cls(bars, total)

    @property
    def whole(self) -> Bar:
        return Bar.of(self.bars[0].start_s, self.counts)

    @property
    def top_count(self) -> int:
        return _round_up(max(bar.total for bar in self.bars))

    @property
    def top_percent(self) -> int:
        return _round_up(max(bar.denied_percent for bar in self.bars))

    @property
    def rules(self) -> list[tuple[tuple[str, ...], int]]:
        return self._by(Measure.RULES).most_common(_LISTED)

    @property
    def action_loads(self) -> list[ActionLoad]:
        reviews, holds, proposals = map(
            self._by, (Measure.REVIEWS, Measure.HOLDS, Measure.PROPOSALS)
        )
        busiest = (reviews + holds).most_common(_LISTED)
        return [ActionLoad(key[0], reviews[key], holds[key], proposals[key]) for key, _ in busiest]

    @property
    def hold_count(self) -> int:
        return self._by(Measure.HOLDS).total()

    @property
    def trip_count(self) -> int:
        return self._by(Measure.TRIPS).total()

    @property
    def alert_count(self) -> int:
        return self._by(Measure.ALERTS).total()

    @property
    def health(self) -> Health | None:
        """The health of all instances together, or None if they were idle."""
        signs = sum(self._signs_by_instance().values(), Counter[Sign]())
        return Health.of(signs) if signs else None

    @property
    def health_by_instance(self) -> list[tuple[str, Health]]:
        """The instances with the lowest scores, lowest first."""
        scored = [
            (instance, Health.of(signs)) for instance, signs in self._signs_by_instance().items()
        ]
        return sorted(scored, key=lambda each: each[1].score)[:_LISTED]

    def _signs_by_instance(self) -> dict[str, Counter[Sign]]:
        instances: dict[str, Counter[Sign]] = defaultdict(Counter)
        for (instance, sign), number in self._by(Measure.SIGNS).items():
            instances[instance][Sign(sign)] = number
        return instances

    def _by(self, measure: Measure) -> Counter[tuple[str, ...]]:
        return Counter({key[1:]: n for key, n in self.counts.items() if key[0] is measure})


def _round_up(highest: float) -> int:
    """Return the top of an axis. It is even, so that the middle line has a whole number too."""
    step = 2 * 10 ** max(0, len(str(math.ceil(highest))) - 2) * (5 if highest > 10 else 1)
    return int(max(1, math.ceil(highest / step)) * step)
