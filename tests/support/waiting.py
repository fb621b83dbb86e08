"""Waiting for what another task or process does. Each wait fails after a minute."""

import asyncio
import time

_PATIENCE_S = 60


def eventually(condition):
    deadline = time.monotonic() + _PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


async def becomes(ask, expected):
    """Await `ask()` until it gives the expected value."""
    async with asyncio.timeout(_PATIENCE_S):
        while await ask() != expected:
            await asyncio.sleep(0.02)


async def at_least(count, ask):
    """Await `ask()` until it gives so many items, and return them."""
    async with asyncio.timeout(_PATIENCE_S):
        while len(found := await ask()) < count:
            await asyncio.sleep(0.02)
    return found
