import pytest

from tests.server.calls import assert_intact, opening, shop
from tests.server.people import bank
from tests.support.sidecars import served


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
async def sidecar(data, store_url):
    """With the session `s1` open, in record 2."""
    async with served(shop(), data, store_url=store_url) as running:
        await running.agent.OpenSession(opening())
        yield running


@pytest.fixture
async def office(data, store_url):
    """A sidecar whose policy needs people, with `s1` open. Its ledger must verify at the end."""
    async with served(bank(), data, store_url=store_url) as running:
        await running.agent.OpenSession(opening())
        yield running
        await assert_intact(running)
