"""Break a fleet under load in five ways, and print how long it took to recover from each."""

import argparse
import asyncio
import statistics

from benchmarks.faults.rig import FAULTS, rigged
from benchmarks.faults.trial import run_trial
from benchmarks.servers import MACHINE
from statelatch_sidecar.cli.text import table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each on a new database")
    parser.add_argument("--outage", type=float, default=8, metavar="SECONDS")
    parser.add_argument("--payments", type=int, default=200, help="between two faults")
    options = parser.parse_args()

    trials = []
    for _ in range(options.rounds):
        with rigged(options.outage) as rig:
            trials.append(asyncio.run(run_trial(rig, options.payments)))

    payments = [payment for trial in trials for payment in trial.hosts.payments.values()]
    problems = [problem for trial in trials for problem in trial.problems]
    repeats = sum(trial.hosts.repeats for trial in trials)
    rows = [("seconds to recover", "median", "longest")]
    for name in FAULTS:
        times_s = [trial.recoveries_s[name] for trial in trials]
        rows.append((name, f"{statistics.median(times_s):.1f}", f"{max(times_s):.1f}"))
    print(
        f"{options.rounds} rounds, outages of {options.outage:g} s; {MACHINE}\n\n{table(rows)}\n\n"
        f"{len(payments):,} decisions, {sum(payment.granted for payment in payments):,} grants, "
        f"{sum(len(trial.ledger) for trial in trials):,} records, "
        f"{repeats:,} calls repeated, {len(problems)} problems",
        *problems,
        sep="\n",
    )
    return 1 if problems else 0


if __name__ == "__main__":
    raise SystemExit(main())
