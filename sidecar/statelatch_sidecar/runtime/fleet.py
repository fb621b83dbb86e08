"""Transactions on a store that other sidecars write too.

What is in memory may be out of date, so a transaction starts from nothing. It reads a part of the
state only once it has that part's lock, and takes it from memory only if the store shows that it is
current.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from statelatch_sidecar.domain.commands import Command, FollowUp, Migrate, Read, Request
from statelatch_sidecar.domain.decision import DecisionState
from statelatch_sidecar.domain.entity import Entity, SpanNotLoaded
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import SIDECAR, Record
from statelatch_sidecar.domain.session import Session
from statelatch_sidecar.domain.state import AGENT, RETENTION, Key
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.engine import Policies, Result, decide
from statelatch_sidecar.ledger.cache import Cache
from statelatch_sidecar.ledger.loading import values_from
from statelatch_sidecar.ledger.rows import ADOPTED, lead_of, owner_of
from statelatch_sidecar.ledger.store import Damaged, Row, SharedStore, StoreError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.clock import Clock
from statelatch_sidecar.runtime.commit_batch import Answer, CommitBatch
from statelatch_sidecar.runtime.faults import as_call_error, log
from statelatch_sidecar.runtime.prefetch import implied_keys, named_keys, session_keys
from statelatch_sidecar.runtime.transactions import NeedsExclusive, TransactionRunner
from statelatch_sidecar.runtime.version_skew import VersionSkew, foreign_state

# Every transaction reads these, so only an exclusive one may write them.
_COMMON = (AGENT, RETENTION, ADOPTED)
_NOBODY: Key = ("subject", "")


class FleetTransactionRunner(TransactionRunner):
    """Runs a sidecar's transactions beside those of the other sidecars of a fleet."""

    # Each command takes a few locks, and other sidecars wait for them until the commit.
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
        """Answer reads from a snapshot, which needs no lock and which a standby can give too."""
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
        if any(r.records or (r.decision_state and r.decision_state.open_grant) for r in replies):
            return None
        return answers

    async def check(self) -> None:
        """Check the store and the fleet's policy. It commits only after a failure."""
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
        self._cache.put_all(batch.state.items)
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
        """Return the keys to lock. They are read with no lock, since they hardly ever change."""
        await self._store.connect()
        memory = self._cache
        hints = CommitBatch(self._store.own, memory, policies, self._clock)
        follow_ups = [command for command in commands if isinstance(command, FollowUp)]
        await hints.load_ahead([("decision", command.decision_id) for command in follow_ups])
        await hints.load_ahead(sessions := session_keys(memory, commands))
        keys = {*sessions, *implied_keys(policies.current, memory, commands, sessions)}
        keys.update([key for key in named_keys(commands) if key[0] != "decision"])
        for command in commands:
            # A decision state is under its session's lock, if it has a session.
            if isinstance(command, Request) and not getattr(command, "session_id", ""):
                keys.add(("decision", command.decision_id))
        return keys - {_NOBODY}


class _FleetBatch(CommitBatch):
    """A batch that locks each part of the state before it reads it."""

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

    async def prefetch(self, commands: Sequence[Command]) -> None:
        """Also try the commands out, so that one query loads the map entries that they read."""
        await super().prefetch(commands)
        in_part = [v for v in self.state.items.values() if isinstance(v, Entity) and v.loaded]
        if len(commands) < 2 or not in_part:
            return
        spans = set()
        for command in commands:
            try:
                decide(self.policies, self.state, command, SIDECAR, self.clock())
            except SpanNotLoaded as missing:
                spans.add(missing.span)
            except Exception:
                # The command meets the same when it is run.
                continue
        with suppress(Damaged):
            await self.load_spans([span for span in spans if span.is_cell])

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

    async def _take_current(self, keys: set[Key]) -> None:
        owned = {key for key in keys if key[0] != "decision"}
        await self._lock(owned - self._locked)
        if owned:
            self.state.put_all(await self._current(owned))

    async def _lock(self, keys: set[Key]) -> None:
        await self._store.lock(list(map(owner_of, keys)))
        self._locked |= keys
        # A decision that led to one of these sessions was read before the lock: read it again.
        for key, item in list(self.state.items.items()) if keys else ():
            if isinstance(item, DecisionState) and ("session", item.session_id) in keys:
                self.state.forget(key)

    async def _current(self, keys: set[Key]) -> dict[Key, Any]:
        """Return the values that their lead rows give, or show to be as they are in memory."""
        self._leads = await self.reader.rows_at(list(map(lead_of, keys)))
        leads = {row.owner: row for row in self._leads}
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
    return isinstance(known, Entity) and encode(known.meta) == lead.value
