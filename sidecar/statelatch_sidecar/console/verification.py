"""A check of the ledger that a person has asked for. It may take longer than a page can wait."""

import asyncio

from statelatch.v1.audit_service_pb2 import VerifyLedgerRequest
from statelatch_sidecar.console.sidecar_client import (
    RequestRefused,
    SidecarClient,
    SidecarUnavailable,
    TokenRevoked,
)


class Verifier:
    """Runs one `VerifyLedger` at a time in the background. The sidecar keeps the result."""

    def __init__(self) -> None:
        self.broke_off = False
        self._task: asyncio.Task[None] | None = None

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    async def start(self, sidecar: SidecarClient, wait_s: float) -> None:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._verify(sidecar))
        await asyncio.wait([self._task], timeout=wait_s)

    async def _verify(self, sidecar: SidecarClient) -> None:
        self.broke_off = False
        try:
            await sidecar.call("VerifyLedger", VerifyLedgerRequest(), timeout_s=None)
        except (SidecarUnavailable, RequestRefused, TokenRevoked):
            self.broke_off = True
