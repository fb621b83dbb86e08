"""One task that decides every command in turn, commits, and only then replies.

Commands that arrive during a commit share the next one. Because there is one task, nothing
races; and because no caller runs any of it, a caller that gives up cannot stop a commit half way.
If a commit fails, all that is in memory is dropped and read again.
"""

import asyncio
import hashlib
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Command, Expire, GetDecision
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import SIDECAR, Record
from statelatch_sidecar.engine.decide import Reply
from statelatch_sidecar.ledger.rows import key_of
from statelatch_sidecar.ledger.store import GENESIS, Store, Tip
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.cache import Cache
from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.runtime.group import Clock, Group, KnownPolicies
from statelatch_sidecar.runtime.migration import Plan, plan_migration

_GROUP_COMMANDS = 512
_TIMER_INTERVAL_S = 0.25

Answer = Reply | CallError


def system_clock() -> int:
    return time.time_ns() // 1000


class Observer(Protocol):
    """Each call is a callback of its own on the event loop, so no fault in it reaches a caller."""

    def committed(self, records: Sequence[Record]) -> None: ...

    def answered(
        self, commands: Sequence[Command], answers: Sequence[Answer], start_ns: int, took_ns: int
    ) -> None:
        """It runs in the context of the call that brought the commands."""


class _Job(NamedTuple):
    commands: Sequence[Command]
    actor: str
    answers: "asyncio.Future[list[Answer]]"


class Runtime:
    def __init__(self, store: Store, policy: Policy, clock: Clock = system_clock) -> None:
        self.store = store
        self.policy = policy
        self.clock = clock
        self.stopped = False
        self.observers: list[Observer] = []
        self._known = KnownPolicies({policy.version: policy})
        self._cache = Cache()
        # None after a failure, when only the store knows.
        self._tip: Tip | None = None
        self._committed = GENESIS
        self.ledger_id = b""

        self._jobs: deque[_Job] = deque()
        self._waiting_commands = 0
        self._stopping = False
        self._turn = asyncio.Lock()
        self._has_jobs = asyncio.Event()
        self._has_news = asyncio.Event()
        self._watchers: dict[str, set[asyncio.Event]] = {}

    async def start(self) -> None:
        """Raises `CallError` if the policy does not fit the sessions in the store."""
        await self.adopt(self.policy, SIDECAR)
        first = await self.store.own.entry(1)
        self.ledger_id = first.hash if first else b""
        self._worker = asyncio.create_task(self._work())
        self._timers = asyncio.create_task(self._fire_timers())

    async def stop(self) -> None:
        """Refuse new commands, and finish those that are waiting."""
        self._stopping = True
        self._timers.cancel()
        self._has_jobs.set()
        await asyncio.wait([self._worker, self._timers])
        self.stopped = True
        self._wake(self._watchers)
        self._has_news.set()

    async def adopt(self, policy: Policy, actor: str) -> Plan | None:
        """Put a policy into effect between two commits, with the moves that it asks for.

        Gives None if it was in effect already. Cancelling this could stop a commit half way.
        """
        async with self._turn:
            try:
                group = await self._new_group()
                plan = await plan_migration(self.store.own, policy, self._known)
                if plan:
                    self._known[policy.version] = policy
                    await group.adopt(policy, plan, actor, self.clock)
                    await self._commit(group)
            except Exception:
                self._cache, self._tip = Cache(), None
                raise
            self.policy = policy
            return plan

    def decision_id(self, session_id: str, request_id: str) -> str:
        """One request has one id, so a repeat finds its first decision. No two ledgers share one.

        A session's ids start alike, which keeps them together in the store's index.
        """
        digest = hashlib.sha256(self.ledger_id + session_id.encode())
        start = digest.hexdigest()[:8]
        digest.update(b"\0" + request_id.encode())
        return start + digest.hexdigest()[:24]

    async def submit(self, commands: Sequence[Command], actor: str) -> list[Answer]:
        """Run commands in order, under one commit. Raises `CallError` if that fails."""
        if self._stopping:
            raise CallError(Cause.SHUTTING_DOWN, "the sidecar is stopping; repeat the call later")
        if self._waiting_commands + len(commands) > limits.WAITING_CALLS:
            message = f"more than {limits.WAITING_CALLS} calls are waiting; repeat the call later"
            raise CallError(Cause.OVERLOADED, message)
        job = _Job(commands, actor, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        self._waiting_commands += len(commands)
        self._has_jobs.set()
        return await (self._observed(job) if self.observers else job.answers)

    async def _observed(self, job: _Job) -> list[Answer]:
        start_ns, steady_ns = time.time_ns(), time.monotonic_ns()
        answers = await job.answers
        took_ns, loop = time.monotonic_ns() - steady_ns, asyncio.get_running_loop()
        for observer in self.observers:
            loop.call_soon(observer.answered, job.commands, answers, start_ns, took_ns)
        return answers

    async def run(self, command: Command, actor: str) -> Reply:
        [answer] = await self.submit([command], actor)
        if isinstance(answer, CallError):
            raise answer
        return answer

    async def wait_for_answer(self, decision_id: str, wait_s: float) -> None:
        """Return once a review has been answered or has ended, or the time is up."""
        woken = asyncio.Event()
        # Before the first look, so that an answer which comes between the two is not missed.
        self._watchers.setdefault(decision_id, set()).add(woken)
        try:
            ticket = (await self.run(GetDecision(decision_id), SIDECAR)).ticket
            if ticket and ticket.under_review and not ticket.approved:
                with suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), wait_s)
        finally:
            self._watchers[decision_id].remove(woken)
            if not self._watchers[decision_id]:
                del self._watchers[decision_id]

    async def wait_for_record(self, after: int, timeout_s: float) -> None:
        """Return once a later record is committed, the runtime has stopped, or the time is up."""
        if self._committed.sequence <= after and not self.stopped:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._has_news.wait()

    async def _work(self) -> None:
        while self._jobs or not self._stopping:
            if not self._jobs:
                self._has_jobs.clear()
                await self._has_jobs.wait()
            else:
                async with self._turn:
                    await self._run(self._take_jobs())

    def _take_jobs(self) -> list[_Job]:
        jobs, taken = [], 0
        while self._jobs and taken < _GROUP_COMMANDS:
            job = self._jobs.popleft()
            taken += len(job.commands)
            # A grant for a caller who has gone would only run out and hold the session.
            if not job.answers.cancelled():
                jobs.append(job)
        self._waiting_commands -= taken
        return jobs

    async def _run(self, jobs: list[_Job]) -> None:
        try:
            group = await self._new_group()
            await group.prefetch([command for job in jobs for command in job.commands])
            answers = [
                [await group.run(self.policy, c, job.actor, self.clock) for c in job.commands]
                for job in jobs
            ]
            await self._commit(group)
        except Exception as error:
            self._cache, self._tip = Cache(), None
            failure = as_call_error(error)
        else:
            for job, own in zip(jobs, answers, strict=True):
                if not job.answers.done():
                    job.answers.set_result(own)
            return
        for job in jobs:
            if job.answers.done():
                continue
            if failure.cause is Cause.INTERNAL and len(jobs) > 1:
                # One call met a fault. Alone, each of the others succeeds.
                await self._run([job])
            else:
                job.answers.set_exception(CallError(failure.cause, str(failure)))

    async def _new_group(self) -> Group:
        if self._tip is None:
            self._tip = await self.store.recover()
        return Group(self.store, self._cache, self._known, self._tip)

    async def _commit(self, group: Group) -> None:
        await group.commit()
        self._tip = group.tip
        if group.tip != self._committed:
            self._committed = group.tip
            self._has_news.set()
            self._has_news = asyncio.Event()
            self._wake(self._watchers.keys() & group.decision_ids)
            for observer in self.observers:
                asyncio.get_running_loop().call_soon(observer.committed, group.records)

    def _wake(self, decision_ids: Iterable[str]) -> None:
        for decision_id in decision_ids:
            for woken in self._watchers[decision_id]:
                woken.set()

    async def _fire_timers(self) -> None:
        """Deadlines are in the store, so those that passed while no sidecar ran fire too."""
        while True:
            expired: list[Answer] = []
            try:
                owners = await self.store.reader.owners_due(self.clock(), _GROUP_COMMANDS)
                if owners:
                    expired = await self.submit([Expire(key_of(o)[1]) for o in owners], SIDECAR)
            except Exception as error:
                as_call_error(error)
            if sum(isinstance(answer, Reply) for answer in expired) < _GROUP_COMMANDS:
                await asyncio.sleep(_TIMER_INTERVAL_S)
