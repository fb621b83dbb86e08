"""Two windows of one host, whose gateways have one data folder."""

import asyncio

import pytest

from statelatch import AsyncClient
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.own_sidecar import own_sidecar
from tests.server.calls import until
from tests.support.policies import write_policy

POLICY = """
initial: a
states: {a: {actions: [buy]}}
constants: {most: 2}
actions: {buy: {}}
counters: {all: {at_most: most}}
"""


@pytest.fixture
def home(tmp_path_factory):
    """It is short enough for a socket."""
    return tmp_path_factory.mktemp("own")


async def buy(address, window):
    async with AsyncClient(address, timeout_s=60) as client:
        session = await client.open_session(window)
        return (await session.run("buy", {}, lambda grant: "ok")).decision.verdict


async def test_they_share_limits_and_the_second_goes_on_when_the_first_ends(home):
    policy = write_policy(home, POLICY)
    first = own_sidecar(policy, [], home / "data")
    address = await first.__aenter__()
    async with own_sidecar(policy, [], home / "data") as second:
        assert await buy(address, "first") == "allow"
        await first.__aexit__(None, None, None)
        assert [await buy(second, "second") for _ in range(2)] == ["allow", "deny"]


async def test_a_gateway_is_never_served_another_policy(home):
    policy, other = write_policy(home, POLICY), home / "other.yaml"
    other.write_text(policy.read_text())
    async with own_sidecar(policy, [], home / "data"):
        for path, settings in ((other, []), (policy, [("most", "1")])):
            with pytest.raises(Stop, match="another gateway is using the data folder"):
                await own_sidecar(path, settings, home / "data").__aenter__()
    async with own_sidecar(other, [], home / "data") as address:
        assert await buy(address, "later") == "allow"


async def test_a_takeover_waits_for_files_that_load_and_serves_those(home, caplog):
    policy = write_policy(home, POLICY)
    first = own_sidecar(policy, [], home / "data")
    await first.__aenter__()
    async with own_sidecar(policy, [], home / "data") as address:
        policy.write_text("{")
        await first.__aexit__(None, None, None)
        await until(lambda: "nothing is forwarded until" in caplog.text)
        buying = asyncio.create_task(buy(address, "second"))
        write_policy(home, POLICY.replace("most: 2", "most: 0"))
        assert await buying == "deny"
