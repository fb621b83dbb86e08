import asyncio
import functools

import pytest
import tenacity

from tests.server.webhook.office import Office
from tests.server.webhook.receiving import Receiver


@pytest.fixture
def receiver():
    with Receiver().running() as running:
        yield running


@pytest.fixture
def waits(monkeypatch):
    """The pauses between a notification's first attempts, which are noted and not taken."""
    noted = []

    async def sleep(seconds):
        noted.append(seconds)
        await asyncio.sleep(0.001)

    retrying = functools.partial(tenacity.AsyncRetrying, sleep=sleep)
    monkeypatch.setattr(tenacity, "AsyncRetrying", retrying)
    monkeypatch.setattr("statelatch_sidecar.server.webhook.sender._RETRY_S", 0.01)
    return noted


@pytest.fixture
def closed(receiver, data, store_url):
    """An office that the test opens itself."""
    return Office(receiver, data, store_url)


@pytest.fixture
async def office(closed):
    async with closed.open():
        yield closed
