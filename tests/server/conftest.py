import pytest

from tests.server.calls import opening, shop
from tests.support.sidecars import served


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
async def sidecar(data):
    """With the session `s1` open, in record 2."""
    async with served(shop(), data) as running:
        await running.agent.OpenSession(opening())
        yield running
