"""Calling the sidecar from a task that the host may cancel."""

from collections.abc import Awaitable
from typing import TypeVar

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

T = TypeVar("T")


async def cancellable(call: Awaitable[T]) -> T:
    """Await a gRPC call, and let anyio recognise its cancellation.

    gRPC raises a cancellation of its own, which would end the host's whole connection.
    """
    try:
        return await call
    except anyio.get_cancelled_exc_class():
        await checkpoint_if_cancelled()
        raise
