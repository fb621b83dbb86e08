"""The queue of commands, and the one task that decides them, commits, and only then replies.

Commands that arrive during a commit share the next one. Because there is one task, nothing in a
sidecar races; and because no caller runs any of it, a caller that gives up cannot stop a commit
half way.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Command, Expire, Report
from statelatch_sidecar.domain.errors import CallError, Cause, overloaded, shutting_down
from statelatch_sidecar.ledger.store import Damaged
from statelatch_sidecar.runtime.commit_batch import Answer, CommitBatch
from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.runtime.transactions import TransactionRunner

# After a commit of this many calls, the next waits for more, while one arrives in each such time.
_BUSY_JOBS = 4
_GATHER_S = 0.001
_GATHERED_COMMANDS = 48


class _Job(NamedTuple):
    """The commands of one call, as they wait in the queue."""

    commands: Sequence[Command]
    actor: str
    answers: "asyncio.Future[list[Answer]]"


class CommandQueue:
    """A bounded queue of calls, each of which has one or more commands."""

    def __init__(self, transactions: TransactionRunner) -> None:
        self._transactions = transactions
        self._jobs: deque[_Job] = deque()
        self._waiting_commands = 0
        self._has_jobs = asyncio.Event()
        self._is_closed = False

    def put(self, commands: Sequence[Command], actor: str) -> "asyncio.Future[list[Answer]]":
        """Queue a call's commands. The future has their answers once they are committed."""
        self.admit(commands)
        job = _Job(commands, actor, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        self._waiting_commands += len(commands)
        self._has_jobs.set()
        return job.answers

    def admit(self, commands: Sequence[Command]) -> None:
        """Raise `CallError` if the queue is closed, or has no room for these commands."""
        if self._is_closed:
            raise shutting_down()
        if self._waiting_commands + len(commands) > limits.WAITING_CALLS:
            settling = all(isinstance(command, Report | Expire) for command in commands)
            self.require_room(len(commands), settling=settling)

    def require_room(self, count: int, *, settling: bool = False) -> None:
        """Refuse calls past the queue's bound. Reports have more room: a grant waits for each."""
        if self._waiting_commands + count > limits.WAITING_CALLS * (1 + settling):
            raise overloaded(f"more than {limits.WAITING_CALLS} calls are waiting")

    def close(self) -> None:
        self._is_closed = True
        self._has_jobs.set()

    async def work(self) -> None:
        """Decide and commit what is queued, until the queue is closed and empty."""
        is_busy = False
        while self._jobs or not self._is_closed:
            if not self._jobs:
                self._has_jobs.clear()
                await self._has_jobs.wait()
                continue
            if is_busy:
                await self._gather()
            async with self._transactions.lock:
                is_busy = len(self._jobs) >= _BUSY_JOBS
                await self._run(self._take_jobs())

    async def _gather(self) -> None:
        """Let in the calls that are arriving. A commit costs as much as several decisions."""
        seen = 0
        while seen < self._waiting_commands < _GATHERED_COMMANDS:
            seen = self._waiting_commands
            await asyncio.sleep(_GATHER_S)

    def _take_jobs(self) -> list[_Job]:
        jobs, taken = [], 0
        while self._jobs and taken < self._transactions.max_commands:
            job = self._jobs.popleft()
            taken += len(job.commands)
            # A grant for a caller who has gone would only run out and hold the session.
            if not job.answers.cancelled():
                jobs.append(job)
        self._waiting_commands -= taken
        return jobs

    async def _run(self, jobs: list[_Job]) -> None:
        async def decide(batch: CommitBatch) -> list[list[Answer]]:
            flooded = self._waiting_commands > limits.BATCH_CALLS
            return [await _answer(batch, job, flooded=flooded) for job in batch.with_room(jobs)]

        try:
            # Those that were waiting when the store failed would each wait for it again.
            if unavailable_error := self._transactions.unavailable_error:
                raise unavailable_error
            answers = await self._transactions.run(
                decide, [c for job in jobs for c in job.commands]
            )
        except Exception as error:
            failure = as_call_error(error)
            is_local = failure.cause is Cause.INTERNAL or isinstance(error, Damaged)
        else:
            for job, own in zip(jobs, answers, strict=False):
                if not job.answers.done():
                    job.answers.set_result(own)
            if len(answers) < len(jobs):
                await self._put_back(jobs[len(answers) :])
            return
        for job in jobs:
            if job.answers.done():
                continue
            if is_local and len(jobs) > 1:
                # One call met a fault, or a damaged page. Alone, each of the others succeeds.
                await self._run([job])
            else:
                job.answers.set_exception(CallError(failure.cause, str(failure)))

    async def _put_back(self, jobs: list[_Job]) -> None:
        self._jobs.extendleft(reversed(jobs))
        self._waiting_commands += sum(len(job.commands) for job in jobs)
        # A batch of reads waits for nothing, and its callers must first let go of their answers.
        await asyncio.sleep(0)


async def _answer(batch: CommitBatch, job: _Job, *, flooded: bool) -> list[Answer]:
    answers = []
    for command in batch.with_room(job.commands):
        answers.append(await batch.run(command, job.actor))
        if flooded:
            # gRPC hands over one call in a pass of the loop, and what it keeps cannot be refused.
            await asyncio.sleep(0)
    return answers
