import asyncio
import shutil

import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.admin_service_pb2 import EraseSubjectRequest
from tests.runtime.backends.fakes import dead_address
from tests.server.calls import PROTO, event, note, opening, propose, report, shop
from tests.server.people import claim, correct, resolve, resume
from tests.support.policies import policy_from
from tests.support.sidecars import Clock, served

BOUND = """
entities: {account: {type: t.Account, shared_by: session.subject}}
initial: open
states: {open: {actions: [ask, ship]}}
backends: {stock: {address: $STOCK, circuit: {failures: 1}}}
actions:
  ask: {guards: [{name: never, require: "false", else: review}]}
  ship: {backend: stock, call: POST /ship, attempts: 1}
"""


async def write_what_people_and_backends_do(data, clock):
    """It leaves a review and a hold in their queues."""
    with dead_address("http") as address:
        policy, environment = policy_from(BOUND, PROTO), {"STOCK": address}
        async with served(policy, data, clock, environment=environment) as sidecar:
            await sidecar.agent.OpenSession(opening("s3"))
            call = pb.ExecuteRequest(session_id="s3", request_id="r", call={"action": "ship"})
            await sidecar.agent.Execute(call)
            asked = await propose(sidecar, "ask", {}, "s3")
            await resolve(sidecar, asked.decision_id)
            await sidecar.agent.Report(report(await claim(sidecar, asked.decision_id), unknown="?"))
            await correct(sidecar, "account", {"spent": 3}, shared_key="u2")
            await correct(sidecar, "account", {"spent": 0}, shared_key="u3")
            await resume(sidecar)
            await sidecar.agent.OpenSession(opening("s4"))
            await propose(sidecar, "ask", {}, "s4")


async def write_every_kind(data):
    clock = Clock()
    async with served(shop(), data, clock) as sidecar:
        agent = sidecar.agent
        await agent.OpenSession(opening())
        await agent.SendEvent(event("user_message", {"text": "你好"}))
        for key in ("a", "b"):
            await agent.SendEvent(note(key, "text"))
        await agent.SendEvent(event("forget", {"key": "b", "text": ""}))
        await propose(sidecar, "pay", {"amount": 101})
        paid = await propose(sidecar, "pay", {"amount": 30})
        clock.advance(600)
        await agent.Report(report(paid, {"paid": 30}))
        await agent.Report(report(paid, error="declined"))
        await propose(sidecar, "ask")
        await agent.CloseSession(pb.CloseSessionRequest(session_id="s1"))
        await agent.OpenSession(opening("s2"))
        await propose(sidecar, "pay", {"amount": 5}, "s2")
    await write_what_people_and_backends_do(data, clock)
    for old, new in (("open", "trading"), ("trading", "open")):
        states = f"initial: {new}\nstates: {{{new}: {{renamed_from: {old}}}}}\nactions: {{}}"
        async with served(policy_from(states), data, clock):
            pass
    async with served(shop(limit="200"), data, clock) as sidecar:
        await sidecar.agent.OpenSession(pb.OpenSessionRequest(session_id="s5", subject="u5"))
        request = EraseSubjectRequest(subject="u5", comment="asked")
        await sidecar.administer.EraseSubject(request, metadata=sidecar.admin)


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """A stopped sidecar's data folder, with a record of every kind."""
    data = tmp_path_factory.mktemp("ledger") / "data"
    asyncio.run(write_every_kind(data))
    return data


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")
