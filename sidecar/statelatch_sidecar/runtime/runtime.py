"""The runtime of one sidecar: what the gRPC services and the background jobs call."""

import asyncio
import hashlib
import socket
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol, cast

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import (
    Alert,
    Command,
    Expire,
    GetDecision,
    GetEntity,
)
from statelatch_sidecar.domain.entity import Entity, Span, SpanNotLoaded
from statelatch_sidecar.domain.errors import CallError, overloaded
from statelatch_sidecar.domain.record import SIDECAR, Record
from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.domain.state import NotLoaded
from statelatch_sidecar.engine import Result, SessionView
from statelatch_sidecar.ledger.detached import Detached
from statelatch_sidecar.ledger.rows import key_of
from statelatch_sidecar.ledger.store import Damaged, SharedStore, Store, StoreError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.clock import Clock, system_clock
from statelatch_sidecar.runtime.command_queue import CommandQueue
from statelatch_sidecar.runtime.commit_batch import Answer, CommitBatch
from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.runtime.fleet import FleetTransactionRunner
from statelatch_sidecar.runtime.migration import MigrationPlan, put_into_effect
from statelatch_sidecar.runtime.notifier import CommitNotifier
from statelatch_sidecar.runtime.transactions import TransactionRunner, Value, Work

_TIMER_INTERVAL_S = 0.25
_FLEET_TIMER_INTERVAL_S = 0.5
# Each cell that a reply lacks costs a transaction, so past this many it takes their whole map.
_VIEW_MISSES = 64


class Observer(Protocol):
    """Hears of commits and answers, for telemetry.

    Each call is a callback of its own on the event loop, so no fault in it reaches a caller.
    """

    def committed(self, records: Sequence[Record]) -> None: ...

    def answered(
        self, commands: Sequence[Command], answers: Sequence[Answer], start_ns: int, took_ns: int
    ) -> None:
        """Hear of a call's answers, in the context of that call."""


class Runtime:
    """Runs commands and transactions on a store, and ends grants and reviews that are overdue."""

    def __init__(
        self, store: Store, policy: Policy, clock: Clock = system_clock, instance: str = ""
    ) -> None:
        self.store = store
        self.clock = clock
        self.observers: list[Observer] = []
        self.ledger_id = b""
        # Held to make an archive or a backup, and to erase, so that no copy escapes an erasure.
        self.files_lock = asyncio.Lock()
        self.notifier = CommitNotifier(shared=store.shared)
        self.transactions = TransactionRunner(store, policy, clock, self._committed)
        if store.shared:
            shared, instance = cast(SharedStore, store), instance or socket.gethostname()
            self.transactions = FleetTransactionRunner(
                shared, policy, clock, self._committed, instance
            )
        self.queue = CommandQueue(self.transactions)
        self._waiting_claims = 0
        self._detached = Detached()
        self._stopping = asyncio.Event()

    @property
    def policy(self) -> Policy:
        return self.transactions.policy

    @property
    def file_prefix(self) -> str:
        """How the names of this ledger's backups and archives start. Ledgers may share a folder."""
        return self.ledger_id.hex()[:8]

    async def start(self) -> None:
        """Put the policy into effect, and start. Raises `CallError` if the policy is refused."""
        await self.adopt(self.policy, SIDECAR)
        first = await self.store.own.entries_at([Position(1, 1)])
        if not first:
            # Every decision's id would change, so a repeated request would be decided again.
            raise Damaged("the ledger is damaged: it lacks its first record")
        self.ledger_id = first[0].hash
        self._tasks = list(map(asyncio.create_task, (self.queue.work(), self._keep_time())))

    async def stop(self) -> None:
        """Refuse new commands, and finish those that are waiting."""
        self._stopping.set()
        self.queue.close()
        await asyncio.wait(self._tasks)
        await self._detached.finish()
        self.notifier.stop()

    async def adopt(self, policy: Policy, actor: str) -> MigrationPlan | None:
        """Put a policy into effect between two commits, with the moves that it asks for.

        Return None if it was in effect already. Cancelling this could stop a commit half way.
        """
        transactions = self.transactions
        async with transactions.lock:
            plan = await transactions.run(
                lambda batch: put_into_effect(batch, policy, transactions.known, actor), None
            )
            transactions.policy = policy
            await transactions.check()
        return plan

    async def run_exclusive(self, work: Work[Value]) -> Value:
        """Run `work` in a transaction of its own, with no other in the fleet beside it."""
        return await self._run_apart(work, None)

    def decision_id(self, session_id: str, request_id: str) -> str:
        """Return a request's decision id, under which a repeat finds it. No two ledgers share one.

        A session's ids start alike, which keeps them together in the store's index.
        """
        digest = hashlib.sha256(self.ledger_id + session_id.encode())
        start = digest.hexdigest()[:8]
        digest.update(b"\0" + request_id.encode())
        return start + digest.hexdigest()[:24]

    async def submit(self, commands: Sequence[Command], actor: str) -> list[Answer]:
        """Run commands in order, under one commit. Raises `CallError` if that fails.

        If they take too much memory, only the first ones are run and answered.
        """
        if self.store.shared:
            self.queue.admit(commands)
            if (answers := await self.transactions.read(commands, actor)) is not None:
                return answers
            if unavailable_error := self.transactions.unavailable_error:
                raise CallError(unavailable_error.cause, str(unavailable_error))
        queued = self.queue.put(commands, actor)
        return await (self._observed(commands, queued) if self.observers else queued)

    async def run(self, command: Command, actor: str) -> Result:
        [answer] = await self.submit([command], actor)
        if isinstance(answer, CallError):
            raise answer
        return answer

    async def alert(self, message: str, actor: str = SIDECAR) -> None:
        """Record an alert, unless the ledger cannot be written."""
        with suppress(CallError):
            await self.run(Alert(message), actor)

    async def read_view(self, view: SessionView, reading: Callable[[], Value]) -> Value:
        """Call a function that reads a result, and load the spans and policies that it needs.

        An entity that lacks a span is replaced by the entity as it is now, which may be newer.
        """
        spans: list[Span] = []
        while True:
            try:
                return reading()
            except NotLoaded as missing:
                [(_, version)] = missing.keys
                loading: Awaitable[object] = self.transactions.known.load(
                    self.store.reader, version
                )
            except SpanNotLoaded as missing:
                field = Span(missing.span.name, missing.span.shared_key, missing.span.field)
                spans.append(missing.span if len(spans) < _VIEW_MISSES else field)
                loading = self._load_into(view, spans)
            try:
                await loading
            except StoreError as error:
                raise as_call_error(error) from None

    async def _load_into(self, view: SessionView, spans: Sequence[Span]) -> None:
        """Give a view the entity of the last span, with all of its spans among these."""
        name, shared_key = spans[-1].name, spans[-1].shared_key
        work = partial(_load_entity, spans=[span for span in spans if span.name == name])
        view.entities.stored[name] = await self._run_apart(work, [GetEntity("", name, shared_key)])

    async def wait_while(
        self, decision_id: str, waiting: Callable[[Result], object], wait_s: float
    ) -> Result:
        """Return the decision, once it has stopped waiting or the time is up."""
        end_s = time.monotonic() + wait_s
        with self.notifier.subscribe(decision_id) as woken:
            while True:
                reply = await self.run(GetDecision(decision_id), SIDECAR)
                left_s = end_s - time.monotonic()
                if left_s <= 0 or not waiting(reply):
                    return reply
                with self.waiting():
                    await self.notifier.wait(woken, left_s)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Count a call that waits for a person or a backend, and refuse one too many."""
        if self._waiting_claims >= limits.WAITING_CLAIMS:
            raise overloaded(f"{limits.WAITING_CLAIMS} calls are waiting for a decision")
        self._waiting_claims += 1
        try:
            yield
        finally:
            self._waiting_claims -= 1

    async def _run_apart(self, work: Work[Value], commands: Sequence[Command] | None) -> Value:
        """Run a transaction outside the queue, and to its end even if the caller gives up."""

        async def run() -> Value:
            async with self.transactions.lock:
                return await self.transactions.run(work, commands)

        self.queue.admit(())
        return await self._detached.run(run())

    async def _observed(
        self, commands: Sequence[Command], queued: Awaitable[list[Answer]]
    ) -> list[Answer]:
        start_ns, steady_ns = time.time_ns(), time.monotonic_ns()
        answers = await queued
        took_ns, loop = time.monotonic_ns() - steady_ns, asyncio.get_running_loop()
        commands = commands[: len(answers)]
        for observer in self.observers:
            loop.call_soon(observer.answered, commands, answers, start_ns, took_ns)
        return answers

    def _committed(self, records: list[Record]) -> None:
        self.notifier.notify(records)
        for observer in self.observers:
            asyncio.get_running_loop().call_soon(observer.committed, records)

    async def _keep_time(self) -> None:
        interval_s = _FLEET_TIMER_INTERVAL_S if self.store.shared else _TIMER_INTERVAL_S
        stopping = asyncio.create_task(self._stopping.wait())
        while not stopping.done():
            try:
                async with self.transactions.lock:
                    await self.transactions.check()
                if not self.transactions.unavailable_error and await self._expire():
                    continue
            except Exception as error:
                as_call_error(error)
            await asyncio.wait([stopping], timeout=interval_s)

    async def _expire(self) -> bool:
        """End the grants and reviews that are overdue, and return whether more may be.

        Deadlines are in the store, so any sidecar ends them, even late. Of sidecars that try at
        once, the first ends the grant and the others find nothing to do.
        """
        limit = self.transactions.max_commands
        owners = await self.store.reader.owners_due(self.clock(), limit)
        expiries = [Expire(key_of(owner)[1]) for owner in owners]
        answers = await self.submit(expiries, SIDECAR) if expiries else []
        may_be_more = len(owners) == limit or len(answers) < len(owners)
        return may_be_more and all(isinstance(answer, Result) for answer in answers)


async def _load_entity(batch: CommitBatch, spans: Sequence[Span]) -> Entity:
    """Return a shared entity with these spans loaded."""
    name, shared_key = spans[0].name, spans[0].shared_key
    await batch.load([("shared", name, shared_key)])
    if missing := [span for span in spans if not batch.state.shared(name, shared_key).has(span)]:
        await batch.load_spans(missing)
    return batch.state.shared(name, shared_key)
