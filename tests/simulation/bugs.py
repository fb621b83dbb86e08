"""Bugs to plant in the sidecar, each with the promise that the checker must find broken."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from unittest.mock import patch

from msgspec.structs import replace

from statelatch_sidecar.domain import decision
from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.engine import answers, approvals, dispatch, edit, rules
from statelatch_sidecar.ledger import pages
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.runtime import command_queue, commit_batch, transactions
from statelatch_sidecar.server import replies
from tests.simulation.checker import promises


class Bug(NamedTuple):
    promises: tuple[int, ...]
    plant: Callable


BUGS = {}


def bug(owner, name, *broken):
    """The function stands in for `owner.name`, which it gets as its first argument."""

    def register(wrong):
        def plant():
            real = getattr(owner, name)
            return patch.object(owner, name, lambda *args, **named: wrong(real, *args, **named))

        BUGS[wrong.__name__] = Bug(broken, plant)

    return register


@bug(rules, "check_rules", promises.FAIL_CLOSED)
def guard_error_allows(real, conditions, scope):
    return [failure for failure in real(conditions, scope) if failure.reason != "GUARD_ERROR"]


@bug(command_queue.CommandQueue, "_run", promises.DURABLE)
async def answers_before_the_commit(_real, self, jobs):
    async def answer_at_once(batch):
        for job in jobs:
            answers = [await batch.run(command, job.actor) for command in job.commands]
            if not job.answers.done():
                job.answers.set_result(answers)

    with suppress(StoreError):
        await self._transactions.run(answer_at_once, ())


# It shows either as a record that builds on a lost one, or as a change that has no record.
@bug(transactions.TransactionRunner, "run", promises.DURABLE, promises.IN_LEDGER)
async def keeps_the_cache_after_a_failure(real, self, work, commands):
    cache = self._cache
    try:
        return await real(self, work, commands)
    finally:
        self._cache = cache


@bug(replies, "_grant", promises.AS_CHECKED)
def grant_rounds_an_integer(real, progress, grant, policy):
    params = {
        n: int(float(v)) if isinstance(v, int) else v for n, v in progress.decision.params.items()
    }
    return real(
        replace(progress, decision=replace(progress.decision, params=params)), grant, policy
    )


@bug(edit.Edit, "add", promises.FOLLOWS_OUTCOMES)
def returns_a_reservation_twice(real, self, entity, path, amount, cause):
    real(self, entity, path, 2 * amount if cause.endswith(".return") else amount, cause)


@bug(dispatch, "_request", promises.ONE_GRANT)
def decides_a_repeat_anew(real, work, command):
    if isinstance(command, Propose) and work.decision_state(command.decision_id):
        call = dispatch.read_call(work.policy, command, work.session.identity)
        dispatch.propose(work, dispatch.Proposal(command, call))
    return real(work, command)


@bug(approvals, "_changes", promises.AS_SEEN)
def honours_a_stale_approval(_real, *_arguments):
    return []


@bug(decision, "tally", promises.AS_SEEN, promises.DURABLE)
def takes_one_approval_for_two(real, approvers, given):
    return real(replace(approvers, count=1), given)


@bug(answers, "refusal_of", promises.AS_SEEN)
def lets_a_proposer_approve(real, progress, subject, person, *, approve):
    return real(replace(progress, proposer=""), subject, person, approve=approve)


@bug(commit_batch.CommitBatch, "add", promises.IN_LEDGER)
def leaves_out_a_persons_diff(real, self, record):
    if record.header.source != "person":
        return real(self, record)
    sealed = real(self, replace(record, body=replace(record.body, changes=())))
    self.state.apply(replace(sealed, body=record.body))
    return sealed


_calls = itertools.count()


@bug(rules, "_next_step", promises.DETERMINISTIC)
def advice_depends_on_hidden_state(real, *arguments):
    return f"{real(*arguments)} ({next(_calls)})"


@bug(pages, "read_page", promises.NO_GAPS)
async def page_skips_a_record(real, *arguments):
    page = await real(*arguments)
    return page._replace(records=page.records[:-1]) if len(page.records) > 20 else page
