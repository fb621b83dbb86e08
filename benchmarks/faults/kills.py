"""Kill a loaded sidecar on SQLite many times, then check the hosts' notes against its ledger."""

import argparse
import asyncio
import random
import time
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Any

import grpc

from benchmarks.faults.hosts import Hosts
from benchmarks.faults.trial import REDIAL, Trial, find_problems, more_payments
from benchmarks.servers import scratch
from statelatch import Subscriber
from statelatch.v1.record_pb2 import LedgerRecord
from tests.server.calls import PROTO, YAML, records, until
from tests.support.policies import write_policy
from tests.support.sidecars import Served, spawned

_HOSTS = 16
# Several commits long, so that a kill falls anywhere in one.
_JITTER_S = 0.05


class _Victim:
    """One data folder and one address, and whichever process has them now."""

    def __init__(self, folder: Path) -> None:
        self._policy, self._data = write_policy(folder, YAML, PROTO), folder / "data"
        self._listen = f"unix:{folder / 'socket'}"
        self.running = ExitStack()
        self._start()

    def kill_and_start(self) -> None:
        self.sidecar.process.kill()
        self.running.close()
        self._start()

    def _start(self) -> None:
        process = spawned(self._policy, self._data, listen=self._listen)
        self.sidecar: Any = self.running.enter_context(process)


async def run_kills(folder: Path, kills: int) -> Trial:
    chance, victim = random.Random(kills), _Victim(folder)
    async with AsyncExitStack() as stack:
        stack.enter_context(victim.running)
        address = victim.sidecar.address
        channel = await stack.enter_async_context(grpc.aio.insecure_channel(address, REDIAL))
        sidecar = Served(address, victim.sidecar.data, channel)
        hosts, streamed = Hosts([sidecar.agent] * 3), list[LedgerRecord]()
        subscriber = Subscriber(None, address, token=sidecar.token)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        stack.callback(subscriber.close)
        tasks.create_task(asyncio.to_thread(streamed.extend, subscriber))
        load = tasks.create_task(hosts.run(_HOSTS))

        for _ in range(kills):
            await more_payments(hosts, chance.randint(1, 3 * _HOSTS))
            await asyncio.sleep(chance.uniform(0, _JITTER_S))
            await asyncio.to_thread(victim.kill_and_start)
        hosts.stopping = True
        await load

        ledger = await records(sidecar)
        await until(lambda: len(streamed) >= len(ledger))
        problems = await find_problems(sidecar, hosts, ledger, streamed)
    return Trial(hosts, ledger, {}, problems)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    kills, start_s = parser.parse_args().kills, time.monotonic()
    with scratch() as folder:
        trial = asyncio.run(run_kills(folder, kills))
    payments = trial.hosts.payments.values()
    # Both copies of the proposal came back as duplicates, so its first answer was lost.
    unanswered = sum(all(answer.duplicate for answer in p.answers) for p in payments)
    print(
        f"{kills} kills in {time.monotonic() - start_s:.0f} s",
        f"{len(payments):,} decisions, {sum(payment.granted for payment in payments):,} grants, "
        f"{len(trial.ledger):,} records, {trial.hosts.repeats:,} calls repeated",
        f"{unanswered:,} decisions were committed and not answered before a kill",
        f"{len(trial.problems)} problems",
        *trial.problems,
        sep="\n",
    )
    return 1 if trial.problems else 0


if __name__ == "__main__":
    raise SystemExit(main())
