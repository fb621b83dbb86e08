import contextlib
import itertools

import pytest

from tests.server.calls import shop
from tests.support.sidecars import Clock, served


@pytest.fixture
async def join(tmp_path, request):
    """Starts one more sidecar: `a`, `b` and so on. They share a clock and a database."""
    clock, names = Clock(), itertools.cycle("abcdefgh")
    async with contextlib.AsyncExitStack() as running:

        async def join(policy=None, url=None, **options):
            name, url = next(names), url or request.getfixturevalue("database")
            own = await running.enter_async_context(contextlib.AsyncExitStack())
            options |= {"store_url": url, "instance": name}
            sidecar = await own.enter_async_context(
                served(policy or shop(), tmp_path / name, clock, **options)
            )
            sidecar.stop = own.aclose
            return sidecar

        yield join
