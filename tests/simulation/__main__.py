"""`make soak`: many seeds on all cores, or one seed again."""

import argparse
import math
import os
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from tests.simulation.bugs import BUGS
from tests.simulation.run import run, workers


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--operations", type=int, default=1_000_000, help="over all seeds")
    parser.add_argument("--length", type=int, default=5000, help="operations for each seed")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seed", type=int, help="run this seed alone")
    parser.add_argument("--history", type=Path, help="with --seed, write its history to this file")
    parser.add_argument("--bug", choices=BUGS, help="plant this bug")
    options = parser.parse_args(arguments)
    if options.length < 1 or options.operations < 1:
        parser.error("--operations and --length must be at least 1")
    if options.history and options.seed is None:
        parser.error("--history needs --seed")
    count = math.ceil(options.operations / options.length)
    seeds = range(options.first_seed, options.first_seed + count)
    return soak(seeds if options.seed is None else [options.seed], options)


def soak(seeds, options):
    one = partial(run, operations=options.length, bug=options.bug, history_path=options.history)
    operations, failed, seen, start_s = 0, [], Counter(), time.monotonic()
    done = 0
    with suppress(KeyboardInterrupt), workers(min(len(seeds), os.cpu_count())) as pool:
        for done, result in enumerate(pool.map(one, seeds), 1):
            operations += result.operations
            seen += result.seen
            progress = f"{done}/{len(seeds)} seeds, {operations:,} operations"
            ending = f"seed {result.seed} {'FAILED' if result.failure else 'ok'}"
            print(f"{progress}, {time.monotonic() - start_s:.0f} s: {ending} {result.digest}")
            if result.failure:
                failed.append(result.seed)
                print(f"  {result.failure}\n  Replay it: {replay_command(result.seed, options)}")
            sys.stdout.flush()
    for case, count in sorted(seen.items()):
        print(f"{count:>11,}  {case}")
    print(f"{done} of {len(seeds)} seeds ran {operations:,} operations. Failed: {failed or 'none'}")
    return 1 if failed or done < len(seeds) else 0


def replay_command(seed, options):
    bug = f" --bug {options.bug}" if options.bug else ""
    return f"make soak ARGS='--seed {seed} --length {options.length}{bug} --history history.jsonl'"


if __name__ == "__main__":
    sys.exit(main())
