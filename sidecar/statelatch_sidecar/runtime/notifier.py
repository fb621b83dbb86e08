"""Waiting for a commit. This sidecar's commits wake a waiter at once; in a fleet it also polls."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from statelatch_sidecar.domain.record import Kind, Record

# NOTIFY would be prompter, but it makes all commits of a database take turns.
FLEET_POLL_S = 0.2
_ANY = ""


class CommitNotifier:
    """Wakes the calls and the streams that wait for a commit."""

    def __init__(self, *, shared: bool) -> None:
        """`shared` says that other processes write the ledger."""
        self.stopped = False
        # It rises with each commit of this sidecar, and with its stop.
        self.count = 0
        self._shared = shared
        self._waiters: dict[str, set[asyncio.Event]] = {}

    def notify(self, records: list[Record]) -> None:
        self.count += 1
        if self._waiters and any(record.header.kind is Kind.RESUME for record in records):
            # Any claim may have been waiting for the end of the pause.
            self._wake(set(self._waiters))
        elif self._waiters:
            self._wake({_ANY, *(record.header.decision_id for record in records)})

    def stop(self) -> None:
        self.stopped = True
        self.count += 1
        self._wake(set(self._waiters))

    @contextmanager
    def subscribe(self, decision_id: str = _ANY) -> Iterator[asyncio.Event]:
        """Enter this before looking, so that nothing is missed between the look and the wait."""
        woken = asyncio.Event()
        self._waiters.setdefault(decision_id, set()).add(woken)
        try:
            yield woken
        finally:
            self._waiters[decision_id].remove(woken)
            if not self._waiters[decision_id]:
                del self._waiters[decision_id]

    async def wait(self, woken: asyncio.Event, timeout_s: float) -> None:
        """Return when it is time to look again."""
        if self._shared:
            timeout_s = min(timeout_s, FLEET_POLL_S)
        if not self.stopped:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await woken.wait()
        woken.clear()

    def _wake(self, decision_ids: set[str]) -> None:
        for decision_id in decision_ids & self._waiters.keys():
            for woken in self._waiters[decision_id]:
                woken.set()
