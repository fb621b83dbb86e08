"""Turns on a store that other sidecars write too.

What is in memory may be out of date, so a turn starts from nothing. It reads a part of the state
only once it has that part's lock, and takes it from memory only if the store shows it is current.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from statelatch_sidecar.domain.commands import Command, FollowUp, Migrate, Read, Request
from statelatch_sidecar.domain.decision import Ticket
from statelatch_sidecar.domain.entity import Entity
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.state import AGENT, RETENTION, Key
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.engine import Policies, Result
from statelatch_sidecar.ledger.loading import values_from
from statelatch_sidecar.ledger.rows import ADOPTED, lead_of, owner_of
from statelatch_sidecar.ledger.store import Damaged, Row, SharedStore, StoreError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.cache import Cache
from statelatch_sidecar.runtime.commit_batch import Answer, Clock, CommitBatch
from statelatch_sidecar.runtime.faults import as_call_error, log
from statelatch_sidecar.runtime.prefetch import implied_keys, named_keys, session_key
from statelatch_sidecar.runtime.transactions import NeedsExclusive, TransactionRunner
from statelatch_sidecar.runtime.version_skew import VersionSkew, foreign_state

# Every turn reads these, so only one that runs alone may write them.
_COMMON = (AGENT, RETENTION, ADOPTED)
_NOBODY: Key = ("subject", "")


class FleetTransactionRunner(TransactionRunner):
    # Each has a few locks, and makes other sidecars wait for all the rest.
    max_commands = 64
    _store: SharedStore

    def __init__(
        self,
        store: SharedStore,
        policy: Policy,
        clock: Clock,
        committed: Callable[[list[Record]], None],
        instance: str,
    ) -> None:
        super().__init__(store, policy, clock, committed)
        self._instance = instance
        self._skew = VersionSkew(self.known)
        self._store_fault: CallError | None = None

    @property
    def unavailable_error(self) -> CallError | None:
        return self._store_fault or self._skew.refusal(self.policy)

    async def read(self, commands: Sequence[Command], actor: str) -> list[Answer] | None:
        """From a snapshot, which waits for no lock and which a standby can give too."""
        if not all(isinstance(command, Read) for command in commands):
            return None
        try:
            async with self._store.reader.snapshot() as snapshot:
                batch = CommitBatch(
                    snapshot, Cache(), Policies(self.policy, self.known), self._clock
                )
                await batch.prefetch(commands)
                answers = [await batch.decide(c, actor) for c in batch.with_room(commands)]
        except StoreError as error:
            raise as_call_error(error) from None
        # What is overdue must be recorded, and only a commit shows that a grant is durable.
        replies = [answer for answer in answers if isinstance(answer, Result)]
        if any(r.records or (r.ticket and r.ticket.open_grant) for r in replies):
            return None
        return answers

    async def check(self) -> None:
        """Without a commit, for as long as all is well."""
        if not self._store_fault:
            with suppress(StoreError):
                await self._store.check()
                adopted = next(iter(await self._store.own.rows_at([lead_of(ADOPTED)])), None)
                return await self._skew.follow(self._store.own, adopted, self.policy)
        self._cache = Cache()
        with suppress(StoreError):
            return await self.run(lambda _: asyncio.sleep(0), ())

    async def _begin(self, commands: Sequence[Command] | None) -> CommitBatch:
        store, policies = self._store, Policies(self.policy, self.known)
        keys = await self._likely_locks(commands or (), policies)
        batch = _FleetBatch(
            store, self._cache, policies, self._clock, keys, exclusive=commands is None
        )
        batch.instance = self._instance
        batch.lease = await store.begin(None if commands is None else list(map(owner_of, keys)))
        await batch.load_ahead([*_COMMON, *keys, _NOBODY])
        await batch.load(_COMMON)
        await self._skew.follow(store.own, batch.adopted, self.policy)
        batch.refusal = self._skew.refusal(self.policy)
        await batch.prefetch(commands or ())
        return batch

    async def _commit(self, batch: CommitBatch) -> None:
        assert isinstance(batch, _FleetBatch)
        if not batch.exclusive and any(lead_of(key) in batch.writes.rows for key in _COMMON):
            raise NeedsExclusive
        await self._store.commit(batch.writes)
        for key, value in batch.state.items.items():
            self._cache.put(key, value)
        self._cache.forget(*[key for key, value in batch.state.items.items() if value is None])
        self._cache.trim()
        if self._store_fault:
            log.info("the store works again")
        self._store_fault = None

    def _failed(self, error: Exception) -> None:
        if isinstance(error, StoreError) and not isinstance(error, Damaged):
            if not self._store_fault:
                log.error("the store cannot be written, so nothing is granted: %s", error)
            message = f"the store failed ({error}), and nothing was granted; repeat the call later"
            self._store_fault = CallError(Cause.STORE_FAILED, message)

    async def _likely_locks(self, commands: Sequence[Command], policies: Policies) -> set[Key]:
        """Read with no lock, since what leads from a command to its keys hardly ever changes."""
        await self._store.connect()
        memory = self._cache
        hints = CommitBatch(self._store.own, memory, policies, self._clock)
        await hints.load_ahead(
            ("ticket", c.decision_id) for c in commands if isinstance(c, FollowUp)
        )
        keys = set(filter(None, (session_key(memory, command) for command in commands)))
        await hints.load_ahead(keys)
        for command in commands:
            # A ticket is under its session's lock, if it has a session.
            on_its_own = isinstance(command, Request) and not session_key(memory, command)
            keys.update(key for key in named_keys(command) if key[0] != "ticket" or on_its_own)
            keys.update(implied_keys(policies.current, memory, command))
        return keys - {_NOBODY}


class _FleetBatch(CommitBatch):
    def __init__(
        self,
        store: SharedStore,
        memory: Cache,
        policies: Policies,
        clock: Clock,
        locked: set[Key],
        *,
        exclusive: bool,
    ) -> None:
        super().__init__(store.own, Cache(), policies, clock)
        self.exclusive = exclusive
        self.adopted: Row | None = None
        self.refusal: CallError | None = None
        self._store, self._memory, self._locked = store, memory, {*locked, *_COMMON, _NOBODY}

    async def run(self, command: Command, actor: str) -> Answer:
        await self._store.lock(())
        return await super().run(command, actor)

    async def decide(self, command: Command, actor: str) -> Answer:
        if self.refusal and not isinstance(command, Migrate):
            return CallError(self.refusal.cause, str(self.refusal))
        answer = await super().decide(command, actor)
        if isinstance(answer, Result) and not answer.duplicate:
            session = self.state.items.get(("session", answer.session.identity.session_id))
            return await foreign_state(self, command, session) or answer
        return answer

    async def _at_hand(self, keys: set[Key]) -> dict[Key, Any]:
        owned = {key for key in keys if key[0] != "ticket"}
        await self._lock(owned - self._locked)
        return await self._current(owned) if owned else {}

    async def _lock(self, keys: set[Key]) -> None:
        await self._store.lock(list(map(owner_of, keys)))
        self._locked |= keys
        # A ticket that led to one of these sessions was read before the lock, so it is read again.
        for key, item in list(self.state.items.items()) if keys else ():
            if isinstance(item, Ticket) and ("session", item.session_id) in keys:
                self.state.forget(key)

    async def _current(self, keys: set[Key]) -> dict[Key, Any]:
        """The values that one row of each owner gives, or shows to be as they are in memory."""
        leads = {row.owner: row for row in await self.reader.rows_at(list(map(lead_of, keys)))}
        small = {key for key in keys if key[0] not in ("session", "shared")}
        found = values_from(small, leads.values())
        self.adopted = leads.get(owner_of(ADOPTED), self.adopted)
        if RETENTION in found and found[RETENTION] != self._memory.items.get(RETENTION):
            # An erased entity starts again from its first version, and a session loses messages
            # with no record of its own.
            self._memory.forget(*[k for k in self._memory.items if k[0] in ("session", "shared")])
        for key in keys - small:
            lead, known = leads.get(owner_of(key)), self._memory.items.get(key)
            if lead is None:
                found[key] = None
            elif _is_current(known, lead):
                found[key] = known
        return found


def _is_current(known: object, lead: Row) -> bool:
    if isinstance(known, Session):
        return known.last_record == lead.position
    return isinstance(known, Entity) and encode(known.head) == lead.value
