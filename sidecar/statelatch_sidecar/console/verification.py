"""A check of the ledger that a person has asked for. It may take longer than a page can wait."""

import asyncio

from statelatch.v1.audit_service_pb2 import Verification, VerifyLedgerRequest
from statelatch_sidecar.console.rendering import sentence
from statelatch_sidecar.console.sidecar_client import (
    LedgerDamaged,
    RequestRefused,
    SidecarClient,
    SidecarUnavailable,
    TokenRevoked,
)


class Verifier:
    """Runs one `VerifyLedger` at a time in the background.

    It keeps the result, because in a fleet the next call may reach another sidecar.
    """

    def __init__(self) -> None:
        self.last: Verification | None = None
        # Why the last check broke off. Empty if it did not.
        self.failure = ""
        self._task: asyncio.Task[None] | None = None

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    async def start(self, sidecar: SidecarClient, actor: str, wait_s: float) -> None:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._verify(sidecar, actor))
        await asyncio.wait([self._task], timeout=wait_s)

    async def _verify(self, sidecar: SidecarClient, actor: str) -> None:
        self.failure, check = "", Verification(actor=actor)
        check.time.GetCurrentTime()
        try:
            result = await sidecar.call("VerifyLedger", VerifyLedgerRequest(), timeout_s=None)
        except (LedgerDamaged, RequestRefused) as error:
            self.failure = sentence(str(error))
        except SidecarUnavailable:
            self.failure = "The sidecar stopped answering."
        except TokenRevoked:
            self.failure = "The sign-in that asked for it has ended."
        else:
            check.result.CopyFrom(result)
            self.last = check
