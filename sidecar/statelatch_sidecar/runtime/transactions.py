"""Running transactions: in each, a batch of commands is decided and committed.

A sidecar runs one at a time. If one fails, all that is in memory is dropped and read again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.engine import Policies
from statelatch_sidecar.ledger.cache import Cache
from statelatch_sidecar.ledger.loading import load
from statelatch_sidecar.ledger.rows import ADOPTED
from statelatch_sidecar.ledger.store import Aborted, Store
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.clock import Clock
from statelatch_sidecar.runtime.commit_batch import Answer, CommitBatch, KnownPolicies

RETRIES = 3

Value = TypeVar("Value")
Work = Callable[[CommitBatch], Awaitable[Value]]


class NeedsExclusive(Exception):
    """The batch has written what every other transaction reads, so it must run again, alone."""


class TransactionRunner:
    """Runs transactions on a store that no other sidecar writes, so its cache is always current."""

    # How many commands a transaction takes from the queue.
    max_commands = 512

    def __init__(
        self,
        store: Store,
        policy: Policy,
        clock: Clock,
        committed: Callable[[list[Record]], None],
    ) -> None:
        self.known = KnownPolicies({policy.version: policy})
        self.policy = policy
        self.lock = asyncio.Lock()
        self._store, self._clock, self._committed = store, clock, committed
        self._cache = Cache()
        self._policy_in_doubt = False

    @property
    def unavailable_error(self) -> CallError | None:
        """Why no transaction can run now, where that is known without trying."""
        return None

    async def run(self, work: Work[Value], commands: Sequence[Command] | None) -> Value:
        """Run `work` in one transaction, which is exclusive if `commands` is None.

        Hold `lock` to call this, and never cancel it: that could stop a commit half way. `work`
        may be called more than once.
        """
        retries = 0
        while True:
            try:
                batch = await self._begin(commands)
                result = await work(batch)
                await self._commit(batch)
            except Exception as error:
                self._cache = Cache()
                await self._store.abandon()
                if isinstance(error, NeedsExclusive):
                    commands = None
                elif not isinstance(error, Aborted) or (retries := retries + 1) > RETRIES:
                    self._failed(error)
                    raise
            else:
                if batch.records:
                    self._committed(batch.records)
                return result

    async def read(self, commands: Sequence[Command], actor: str) -> list[Answer] | None:
        """Return the commands' answers if they need no transaction, and otherwise None."""
        return None

    async def check(self) -> None:
        """Bring `unavailable_error` up to date. Hold `lock` to call this."""

    async def _begin(self, commands: Sequence[Command] | None) -> CommitBatch:
        lease = await self._store.begin(())
        if self._policy_in_doubt:
            version = (await load(self._store.own, [ADOPTED]))[ADOPTED]
            self.policy, self._policy_in_doubt = self.known.get(version, self.policy), False
        policies = Policies(self.policy, self.known)
        batch = CommitBatch(self._store.own, self._cache, policies, self._clock)
        batch.lease = lease
        await batch.prefetch(commands or ())
        return batch

    async def _commit(self, batch: CommitBatch) -> None:
        await self._store.commit(batch.writes)
        self._cache.trim()

    def _failed(self, error: Exception) -> None:
        # A reload's commit may have landed although it was reported as failed.
        self._policy_in_doubt = True
