import asyncio
import shutil

import pytest

from statelatch.v1 import agent_service_pb2 as pb
from tests.server.calls import event, note, opening, propose, report, shop
from tests.support.sidecars import Clock, served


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
    async with served(shop(limit="200"), data, clock):
        pass


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """A stopped sidecar's data folder, with a record of every kind."""
    data = tmp_path_factory.mktemp("ledger") / "data"
    asyncio.run(write_every_kind(data))
    return data


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")
