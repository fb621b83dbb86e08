"""Cancelling a run at a chosen moment."""

import asyncio

import grpc
import pytest


class Stall:
    """Cancels a run in its first tool, or while the reply with its first grant is on its way."""

    def __init__(self, client, during, folder):
        self.runs, self._run, send = 0, None, client._transport._send

        async def stalling(method, request, **options):
            reply = await send(method, request, **options)
            if method == during and reply.decision.HasField("grant") and self._run.cancel():
                # A real call that never ends, since gRPC raises a `CancelledError` of its own.
                async with grpc.aio.insecure_channel(f"unix:{folder}/nobody") as channel:
                    await channel.unary_unary("/never/Ends")(b"", wait_for_ready=True)
            return reply

        async def unlock() -> str:
            """Open the till."""
            self.runs += 1
            self._run.cancel()
            await asyncio.Future()

        client._transport._send, self.unlock = stalling, unlock

    async def cancel(self, run):
        self._run = asyncio.create_task(run)
        with pytest.raises(asyncio.CancelledError):
            await self._run
