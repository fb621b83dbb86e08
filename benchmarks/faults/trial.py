"""One run: cause each fault under load, then check the hosts' notes against the ledger."""

import asyncio
import time
import uuid
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

import grpc

from benchmarks.faults.hosts import Hosts, broken_promises
from benchmarks.faults.rig import FAULTS, Rig
from statelatch import Subscriber
from statelatch.v1.audit_service_pb2 import VerifyLedgerRequest
from statelatch.v1.record_pb2 import LedgerRecord
from tests.server.calls import entity, opening, records, until
from tests.support.sidecars import Served

_HOSTS = 8
# gRPC's own pause before it dials again would otherwise be measured too.
REDIAL = [(f"grpc.{name}_reconnect_backoff_ms", 100) for name in ("initial", "max")]


@dataclass
class Trial:
    hosts: Hosts
    ledger: list[LedgerRecord]
    recoveries_s: dict[str, float]
    problems: list[str]


async def run_trial(rig: Rig, payments_between: int) -> Trial:
    async with AsyncExitStack() as stack:
        fleet = []
        for sidecar in rig.sidecars:
            channel = grpc.aio.insecure_channel(sidecar.address, REDIAL)
            fleet.append(Served(sidecar.address, sidecar.data, channel))
            stack.push_async_callback(channel.close)
        hosts, streamed = Hosts([sidecar.agent for sidecar in fleet]), list[LedgerRecord]()
        # It raises at a gap, a repeat or a fork in any chain. Its sidecar is among those killed.
        subscriber = Subscriber(None, fleet[0].address, token=fleet[0].token)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        stack.callback(subscriber.close)
        tasks.create_task(asyncio.to_thread(streamed.extend, subscriber))
        load = tasks.create_task(hosts.run(_HOSTS))

        recoveries_s = {}
        for name, fault in FAULTS.items():
            await more_payments(hosts, payments_between)
            await asyncio.to_thread(fault, rig)
            ended_s = time.monotonic()
            await asyncio.gather(*map(_commits, fleet))
            recoveries_s[name] = time.monotonic() - ended_s
        await more_payments(hosts, payments_between)
        hosts.stopping = True
        await load

        ledger = await records(fleet[1])
        await until(lambda: len(streamed) >= len(ledger))
        problems = await find_problems(fleet[1], hosts, ledger, streamed)
    return Trial(hosts, ledger, recoveries_s, problems)


async def more_payments(hosts: Hosts, count: int) -> None:
    enough = len(hosts.payments) + count
    await until(lambda: len(hosts.payments) >= enough)


async def _commits(sidecar: Any) -> None:
    """Wait until the sidecar has committed something new."""
    request = opening(f"probe-{uuid.uuid4()}", "probe")
    async with asyncio.timeout(60):
        while True:
            with suppress(grpc.aio.AioRpcError):
                await sidecar.agent.OpenSession(request)
                return
            await asyncio.sleep(0.02)


async def find_problems(
    sidecar: Any, hosts: Hosts, ledger: list[LedgerRecord], streamed: list[LedgerRecord]
) -> list[str]:
    sessions = {payment.subject: session_id for session_id, payment in hosts.payments.items()}
    spent = {s: (await entity(sidecar, "account", id_))["spent"] for s, id_ in sessions.items()}
    problems = list(broken_promises(hosts.payments, ledger, spent))
    problems += (f"in the stream, {p}" for p in broken_promises(hosts.payments, streamed, spent))
    if sorted(record.hash for record in streamed) != sorted(record.hash for record in ledger):
        problems.append("the stream's records are not the ledger's")
    request = VerifyLedgerRequest(decisions=True)
    verified = await sidecar.audit.VerifyLedger(request, metadata=sidecar.admin)
    return problems + [problem.message for problem in verified.problems]
