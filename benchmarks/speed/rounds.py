"""Every case runs once in each round, so that a noisy minute falls on all of them alike."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import psutil

from benchmarks.speed.client import Client, Timing
from statelatch_sidecar.cli.text import table


class Setting(NamedTuple):
    client: Client
    rounds: int
    calls: int


class Figures(NamedTuple):
    rates: list[float]
    p50_us: int
    p99_us: int
    cpu_us: int
    refused: float

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


def compare(setting: Setting, cases: Mapping[str, Callable[[], Timing]]) -> dict[str, Figures]:
    """It prints their table. A first round warms them up, and is not counted."""
    before = psutil.cpu_times()
    runs = [[case() for case in cases.values()] for _ in range(1 + setting.rounds)][1:]
    after = psutil.cpu_times()
    figures = {
        name: _figures(own) for name, own in zip(cases, zip(*runs, strict=True), strict=True)
    }
    rows: list[Sequence[str | int]] = [("", "a second", "range", "p50 µs", "p99 µs", "CPU µs")]
    for name, own in figures.items():
        spread = f"{min(own.rates):,.0f} to {max(own.rates):,.0f}"
        rows.append((name, round(own.rate), spread, own.p50_us, own.p99_us, own.cpu_us))
    notes = [f"{name}: {own.refused:.1%} refused" for name, own in figures.items() if own.refused]
    stolen = getattr(after, "steal", 0) - getattr(before, "steal", 0)
    print(table(rows), *notes, f"CPU steal: {stolen / (sum(after) - sum(before)):.1%}", sep="\n")
    return figures


def judge(measure: str, value: float, *, least: float = 0, most: float = 0) -> None:
    met = value >= least if least else value <= most
    target = f"at least {least:g}" if least else f"at most {most:g}"
    print(f"  {measure}: {value:,.2f} (target {target}: {'met' if met else 'MISSED'})")


def _figures(runs: Sequence[Timing]) -> Figures:
    timed = (pair for run in runs for pair in zip_longest(run.latencies_s, run.codes))
    latencies_s = sorted(latency for latency, code in timed if not code)
    p50, p99 = (round(latencies_s[int(len(latencies_s) * share)] * 1e6) for share in (0.5, 0.99))
    cpu_us = round(statistics.median(run.server_cpu_s / run.count for run in runs) * 1e6)
    refused = statistics.mean(sum(map(bool, run.codes)) / len(run.latencies_s) for run in runs)
    return Figures([run.count / run.elapsed_s for run in runs], p50, p99, cpu_us, refused)
