"""Measure this checkout against another one, in interleaved rounds. Run it on a quiet machine."""

import argparse
from pathlib import Path

from benchmarks.load import load_generator
from benchmarks.relative import cpu, shared_entities, space
from benchmarks.relative.checkout import Checkout
from benchmarks.relative.pairs import Comparison
from benchmarks.servers import MACHINE, scratch

_ROOT = Path(__file__).parents[2]
_PARTS = {
    part.__name__: part
    for part in (
        cpu.calls,
        cpu.replay,
        space.storage,
        shared_entities.sqlite,
        shared_entities.postgresql,
        space.verify,
    )
}
# By flag, the default and the help.
_SIZES = {
    "rounds": (5, "rounds that are counted"),
    "calls": (2048, "the most calls of a case in a round"),
    "reservations": (3000, "open reservations on a shared entity"),
    "entries": (1_000_000, "entries in a shared map"),
    "sessions": (50_000, "sessions in the larger ledger that is verified"),
}


def main() -> None:
    options = _options()
    with scratch() as cache:
        this, other = Checkout("this", _ROOT, cache), Checkout("other", options.against, cache)
        print(f"{options.rounds} rounds of up to {options.calls:,} calls; {MACHINE}")
        with load_generator() as load:
            sizes = {name: getattr(options, name) for name in _SIZES}
            run = Comparison(this, other, load, recordings=options.recordings, **sizes)
            for name in options.parts or _PARTS:
                print(f"\n{name}", flush=True)
                _PARTS[name](run)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(_PARTS)}")
    parser.add_argument(
        "--against", type=Path, required=True, metavar="FOLDER", help="the other checkout"
    )
    parser.add_argument(
        "--recordings",
        type=Path,
        default=_ROOT.parent / "shared" / "conversations" / "airline",
        metavar="FOLDER",
        help="where the airline's edition1.jsonl and edition2.jsonl are",
    )
    for name, (default, about) in _SIZES.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{about} ({default:,})")
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - _PARTS.keys():
        parser.error(f"there is no part `{unknown.pop()}`; choose from {', '.join(_PARTS)}")
    if too_small := [name for name in _SIZES if getattr(options, name) < 1]:
        parser.error(f"--{too_small[0]} must be at least 1")
    return options


main()
