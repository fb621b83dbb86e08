"""What grows as sessions, policies and ledgers do."""

import shutil
import statistics
from functools import partial
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.load import Timing
from benchmarks.servers import POLICY, Server, scratch, sidecar
from benchmarks.speed.agent import BATCHED
from benchmarks.speed.rounds import Run, compare, show
from benchmarks.speed.shop import Shop
from statelatch_sidecar.domain.limits import MIB

SESSIONS = 100_000
# Few enough for all to stay in the sidecar's memory.
_LARGE_SESSIONS = 32


def sizes(run: Run) -> None:
    with (
        scratch() as folder,
        sidecar() as usual,
        sidecar(policy=_larger_policy(folder)) as with_large_policy,
        sidecar() as with_long_ledger,
    ):
        # Each of the others ends with two records for each session, and two more for each round.
        Shop(run.load, [with_long_ledger], run.calls).steps(BATCHED, 10 * (run.rounds + 2))
        servers = {"as above": usual, "policy": with_large_policy, "ledger": with_long_ledger}
        shops = {name: Shop(run.load, [server], run.calls) for name, server in servers.items()}
        found = compare(run, {n: partial(shop.propose, BATCHED) for n, shop in shops.items()})
    for name in ("policy", "ledger"):
        show(f"time with 10 times the {name}", found["as above"].rate / found[name].rate)


def sessions(run: Run) -> None:
    with sidecar() as one, sidecar() as other:
        shops = {
            f"{count:,} prices": Shop(run.load, [server], _LARGE_SESSIONS, count)
            for server, count in ((one, 500), (other, 5000))
        }

        def proposed(shop: Shop) -> Timing:
            timings = (shop.propose(BATCHED) for _ in range(run.calls // _LARGE_SESSIONS))
            return sum(timings, Timing(0, []))

        small, large = compare(run, {n: partial(proposed, shops[n]) for n in shops}).values()
    show("time with 10 times the session", small.rate / large.rate)


def memory(run: Run) -> None:
    starts_s = []
    for _ in range(run.rounds):
        with sidecar() as server:
            starts_s.append(server.start_s)
    spread = f"{min(starts_s):.2f} to {max(starts_s):.2f}"
    print(f"  start, until it listens: {statistics.median(starts_s):.2f} s ({spread})")
    with sidecar() as server:
        show("idle, MB", _resident_mb(server))
        for _ in range(SESSIONS // 5000):
            shop = Shop(run.load, [server], 5000)
            shop.propose(BATCHED)
        show(f"after {SESSIONS:,} sessions with a purchase each, MB", _resident_mb(server))
        before_bytes = server.stored_bytes
        steps = shop.steps(BATCHED, 4).count
        each = (server.stored_bytes - before_bytes) / steps
        print(f"  stored for a decision and its outcome: {each:,.0f} bytes, with indexes")
        print(f"  the whole ledger: {server.stored_bytes / MIB:,.0f} MiB")


def _larger_policy(folder: Path) -> Path:
    """Write a policy with ten times the actions, all permitted, and ten times the states."""
    yaml = YAML(typ="safe")
    policy = yaml.load(POLICY)
    for number in range(9):
        policy["actions"][f"buy_{number}"] = action = yaml.load(POLICY)["actions"]["buy"]
        action["on_success"].append({"goto": f"shopping_{number}"})
    for state in ("shopping", *(f"shopping_{number}" for number in range(9))):
        policy["states"][state] = {"actions": list(policy["actions"])}
    shutil.copy(POLICY.with_name("shop.proto"), folder)
    yaml.dump(policy, folder / POLICY.name)
    return folder / POLICY.name


def _resident_mb(server: Server) -> float:
    return server.process.memory_info().rss / 1e6
