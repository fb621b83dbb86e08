"""Measure the sidecar's speed and memory. Run it on a quiet machine."""

import argparse

from benchmarks.load import load_generator
from benchmarks.servers import MACHINE
from benchmarks.speed import alternatives, calls, gateway, growth, origins, overheads
from benchmarks.speed.rounds import Run

PARTS = {
    part.__name__: part
    for part in (
        calls.calls,
        calls.arrivals,
        growth.sessions,
        growth.sizes,
        growth.memory,
        origins.origins,
        gateway.gateway,
        overheads.subscribers,
        overheads.telemetry,
        overheads.fleet,
        alternatives.steps,
        alternatives.opa,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; or all")
    parser.add_argument("--calls", type=int, default=2048, help="calls of each case in a round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part `{unknown.pop()}`")
    print(f"{options.rounds} rounds of {options.calls:,} calls; {MACHINE}")
    with load_generator() as load:
        for name in options.parts or PARTS:
            print(f"\n{name}", flush=True)
            PARTS[name](Run(load, options.rounds, options.calls))


main()
