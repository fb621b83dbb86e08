"""Bugs to plant in the sidecar, each with the promise that the checker must find broken."""

import asyncio
import itertools
from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import patch

from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.engine import decide, edit, reviews, stages
from statelatch_sidecar.ledger import pages
from statelatch_sidecar.ledger.sqlite import store
from statelatch_sidecar.runtime import group, turns
from statelatch_sidecar.server import replies
from tests.simulation.checker import promises


class Bug(NamedTuple):
    promise: int
    plant: Callable


BUGS = {}


def bug(promise, owner, name):
    """The function stands in for `owner.name`, which it gets as its first argument."""

    def register(wrong):
        def plant():
            real = getattr(owner, name)
            return patch.object(owner, name, lambda *args, **named: wrong(real, *args, **named))

        BUGS[wrong.__name__] = Bug(promise, plant)

    return register


@bug(promises.FAIL_CLOSED, stages, "check_rule")
def guard_error_allows(real, rule, scope):
    failure = real(rule, scope)
    return None if failure and failure.errored else failure


@bug(promises.DURABLE, store.SqliteStore, "commit")
async def answers_before_the_commit(real, self, writes):
    self.committing = asyncio.create_task(real(self, writes))


@bug(promises.DURABLE, turns.Turns, "take")
async def keeps_the_cache_after_a_failure(real, self, work, commands):
    cache = self._cache
    try:
        return await real(self, work, commands)
    finally:
        self._cache = cache


@bug(promises.AS_CHECKED, replies, "_grant")
def grant_rounds_an_integer(real, ticket, grant, policy):
    params = {n: int(float(v)) if isinstance(v, int) else v for n, v in ticket.decision.params.items()}
    return real(replace(ticket, decision=replace(ticket.decision, params=params)), grant, policy)


@bug(promises.FOLLOWS_OUTCOMES, edit.Edit, "end_reservation")
def returns_a_reservation_twice(real, self, entity, path, returned, holder, cause):
    real(self, entity, path, 2 * returned, holder, cause)


@bug(promises.ONE_GRANT, decide, "_request")
def decides_a_repeat_anew(real, draft, command):
    if isinstance(command, Propose) and draft.ticket(command.decision_id):
        decide.proposals.propose(draft, command)
    return real(draft, command)


@bug(promises.AS_SEEN, reviews, "_changes")
def honours_a_stale_approval(_real, _ticket, _proposal):
    return []


@bug(promises.IN_LEDGER, group.Group, "add")
def leaves_out_a_persons_diff(real, self, record):
    if record.header.source != "person":
        return real(self, record)
    sealed = real(self, replace(record, body=replace(record.body, changes=())))
    self.state.apply(replace(sealed, body=record.body))
    return sealed


_calls = itertools.count()


@bug(promises.DETERMINISTIC, stages, "_after_guards")
def advice_depends_on_hidden_state(real, *arguments):
    return f"{real(*arguments)} ({next(_calls)})"


@bug(promises.NO_GAPS, pages, "read_page")
async def page_skips_a_record(real, *arguments):
    page = await real(*arguments)
    return page._replace(records=page.records[:-1]) if page.more else page
