"""Timing a case beside its baseline, so that a noisy moment falls on both alike."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.load import LoadGenerator, Timing
from benchmarks.relative.checkout import Checkout
from statelatch_sidecar.cli.text import table


class Comparison(NamedTuple):
    """The two checkouts, the load generator and the sizes of one run."""

    this: Checkout
    other: Checkout
    load: LoadGenerator
    rounds: int
    calls: int
    reservations: int
    entries: int
    sessions: int
    recordings: Path

    @property
    def checkouts(self) -> tuple[Checkout, Checkout]:
        return self.this, self.other


class Pair(NamedTuple):
    """Two functions, each of which times one round."""

    case: Callable[[], Timing]
    baseline: Callable[[], Timing]


def compare(rounds: int, pairs: Mapping[str, Pair], headings: tuple[str, str]) -> None:
    """Run every pair in each round, and print the medians of the rounds.

    A first round warms up, and is not counted. Case and baseline alternate in going first.
    """
    timings: dict[str, list[tuple[Timing, Timing]]] = {name: [] for name in pairs}
    for number in range(1 + rounds):
        for name, pair in pairs.items():
            if number % 2:
                case, baseline = pair.case(), pair.baseline()
            else:
                baseline, case = pair.baseline(), pair.case()
            timings[name].append((case, baseline))
    columns = ("", *(f"{heading} µs" for heading in headings), "CPU ratio", "range", "time ratio")
    print(table([columns, *(_row(name, own[1:]) for name, own in timings.items())]), flush=True)


def _row(name: str, rounds: Sequence[tuple[Timing, Timing]]) -> tuple[str | int, ...]:
    cpu_ratios = [_cpu_us(case) / _cpu_us(baseline) for case, baseline in rounds]
    time_ratios = [_elapsed_us(case) / _elapsed_us(baseline) for case, baseline in rounds]
    return (
        name,
        *(round(median(map(_cpu_us, side))) for side in zip(*rounds, strict=True)),
        f"{median(cpu_ratios):.2f}",
        f"{min(cpu_ratios):.2f} to {max(cpu_ratios):.2f}",
        f"{median(time_ratios):.2f}",
    )


def _cpu_us(timing: Timing) -> float:
    return timing.server_cpu_s / timing.count * 1e6


def _elapsed_us(timing: Timing) -> float:
    return timing.elapsed_s / timing.count * 1e6
