"""Every case runs once in each round, so that a noisy minute falls on all of them alike."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import psutil

from benchmarks.load import LoadGenerator, Timing
from statelatch_sidecar.cli.text import table


class Run(NamedTuple):
    """The load generator and the sizes of one run of the benchmark."""

    load: LoadGenerator
    rounds: int
    calls: int


class Figures(NamedTuple):
    """One case's results over all rounds."""

    rates: list[float]
    p50_us: int
    p99_us: int
    cpu_us: int
    refused: float

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


def compare(run: Run, cases: Mapping[str, Callable[[], Timing]]) -> dict[str, Figures]:
    """Run the cases, and print their table. A first round warms them up, and is not counted."""
    before = psutil.cpu_times()
    rounds = [[case() for case in cases.values()] for _ in range(1 + run.rounds)][1:]
    after = psutil.cpu_times()
    figures = {
        name: _figures(own) for name, own in zip(cases, zip(*rounds, strict=True), strict=True)
    }
    rows: list[Sequence[str | int]] = [("", "a second", "range", "p50 µs", "p99 µs", "CPU µs")]
    for name, own in figures.items():
        spread = f"{min(own.rates):,.0f} to {max(own.rates):,.0f}"
        rows.append((name, round(own.rate), spread, own.p50_us, own.p99_us, own.cpu_us))
    notes = [f"{name}: {own.refused:.1%} refused" for name, own in figures.items() if own.refused]
    stolen = getattr(after, "steal", 0) - getattr(before, "steal", 0)
    print(table(rows), *notes, f"CPU steal: {stolen / (sum(after) - sum(before)):.1%}", sep="\n")
    return figures


def show(measure: str, value: float) -> None:
    print(f"  {measure}: {value:,.2f}")


def _figures(rounds: Sequence[Timing]) -> Figures:
    timed = (pair for each in rounds for pair in zip_longest(each.latencies_s, each.codes))
    latencies_s = sorted(latency for latency, code in timed if not code)
    p50, p99 = (round(latencies_s[int(len(latencies_s) * share)] * 1e6) for share in (0.5, 0.99))
    cpu_us = round(statistics.median(each.server_cpu_s / each.count for each in rounds) * 1e6)
    refused = statistics.mean(sum(map(bool, each.codes)) / len(each.latencies_s) for each in rounds)
    return Figures([each.count / each.elapsed_s for each in rounds], p50, p99, cpu_us, refused)
