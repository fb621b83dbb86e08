"""The CPU that the same work takes in this checkout and in the other."""

from functools import partial

from benchmarks.load import Timing
from benchmarks.relative.checkout import Checkout
from benchmarks.relative.pairs import Comparison, Pair, compare
from benchmarks.speed.agent import ALONE, BATCHED, MANY
from benchmarks.speed.shop import Shop

_HEADINGS = ("this", "other")
_ALONE_CALLS = 500
# The day on which the airline's recorded conversations take place.
_NOW = "2024-05-15T15:00:00-05:00"


def calls(run: Comparison) -> None:
    """Compare the sidecars' CPU for each call, or for each proposal with its report."""
    with run.this.sidecar() as our_server, run.other.sidecar() as their_server:
        shops = [Shop(run.load, [server], run.calls) for server in (our_server, their_server)]
        unary = Pair(*(partial(shop.propose, MANY) for shop in shops))
        pairs = {
            "a proposal and its report, batched": Pair(*(partial(s.steps, BATCHED) for s in shops)),
            "a guard's denial, batched": Pair(*(partial(shop.deny, BATCHED) for shop in shops)),
            "unary Propose, 64 in flight": unary,
            "the same from AsyncClient, against unary": Pair(
                partial(shops[0].propose_gathered, MANY), unary.baseline
            ),
            "a call that comes alone": Pair(
                *(partial(shop.propose, ALONE, _ALONE_CALLS) for shop in shops)
            ),
        }
        compare(run.rounds, pairs, _HEADINGS)


def replay(run: Comparison) -> None:
    """Compare the CPU of `statelatch replay` for each judged call, the command's start included."""
    policy = run.other.root / "examples" / "airline" / "policy.yaml"
    files = {edition: run.recordings / f"edition{edition}.jsonl" for edition in (1, 2)}
    if not all(file.is_file() for file in files.values()):
        print(f"skipped: the airline's recordings are not in {run.recordings}; see --recordings")
        return

    def replayed(checkout: Checkout) -> Timing:
        options = ("--now", _NOW, "--json", "--set")
        first, second = (
            checkout.command("replay", policy, file, *options, f"edition={edition}")
            for edition, file in files.items()
        )
        return first + second

    pair = Pair(*(partial(replayed, checkout) for checkout in run.checkouts))
    compare(run.rounds, {"the airline recordings": pair}, _HEADINGS)
