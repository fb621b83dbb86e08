"""Counters: limits on the count or the sum of grants, across sessions.

A counter's keys are spread by their digests over 256 shared entities, so that sidecars seldom wait
for each other. Each key has a tally and a queue of entries, one for each second or day in which it
counted. An entry is the second of its last grant, its amount, and the second of its first.
A grant adds to the newest entry and drops those that have run out, so its cost does not depend on
how many the window holds.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import astuple

from statelatch_sidecar.domain.decision import Count
from statelatch_sidecar.domain.entities import Entities
from statelatch_sidecar.domain.times import SECOND_US, to_datetime
from statelatch_sidecar.domain.values import Json, canonical, exact_sum
from statelatch_sidecar.engine.conditions import RULE_OBSERVER, UnmetCondition, unmet
from statelatch_sidecar.engine.edit import Edit
from statelatch_sidecar.engine.scope import CountsRunningCalls
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.cel import EvaluationError, Value
from statelatch_sidecar.policy.expressions.templates import in_words
from statelatch_sidecar.policy.model import Action, Counter

_TALLIES, _ENTRIES, _SWEPT = "tallies", "entries", "swept_s"
# The most entries that one command looks through for room, and that it sweeps away.
_STEP_LIMIT = 1000


class _Tally(NamedTuple):
    """One key's queue: its entries are numbered from `first` to just before `end`."""

    first: int = 0
    end: int = 0
    total: float = 0
    # The second of its newest entry.
    last_s: int = 0


def check_counters(action: Action, work: Workspace) -> list[UnmetCondition]:
    failures, observe = [], RULE_OBSERVER.get()
    for counter in action.counters:
        outer, work.reads = work.reads, {}
        try:
            _await_counted_calls(counter, work)
            if terms := _terms(counter, work):
                problem = _excess(counter, *terms, work)
                failures += [unmet(counter.rule, work, [problem], None)] if problem else []
                if observe:
                    observe(counter.rule, not problem)
        except EvaluationError as error:
            failures.append(unmet(counter.rule, work, [], error))
        work.reads = outer | work.reads
    return failures


def _await_counted_calls(counter: Counter, work: Workspace) -> None:
    """Raise `Locked` while a call runs whose success could change the counter's terms."""
    if counter.rule.counts_successes and work.heeds_locks:
        counted = {name for condition in counter.rule.conditions for name in condition.counts}
        running = {grant.action for grant in work.session.status.grants}
        if running and (None in counted or running & counted):
            raise CountsRunningCalls


def count_terms(action: Action, work: Workspace) -> list[tuple[Counter, str, float]]:
    """Return each counter, key and amount that a grant adds to. A counter's error skips it."""
    found = []
    for counter in action.counters:
        with suppress(EvaluationError):
            if (terms := _terms(counter, work)) and terms[1]:
                found.append((counter, *terms))
    return found


def usage(counter: Counter, work: Workspace) -> tuple[float, float]:
    """What a call's key has used, and what the call adds. Raises `EvaluationError`."""
    if (terms := _terms(counter, work)) is None:
        raise EvaluationError("the counter does not apply")
    key, amount = terms
    now_s = work.session.now_us / SECOND_US
    return _pruned(counter, work.session.entities, key, now_s).total, amount


def return_counts(work: Workspace, counts: tuple[Count, ...], cause: str) -> None:
    for name, key, number, time_s, amount in map(astuple, counts):
        work.attach(name, key[:2])
        edit = Edit(work.session.entities, work.policy)
        entry = edit.value(name, _ENTRIES, f"{key}:{number}")
        # An entry that has run out is gone, and its number may be another's by now.
        if entry and entry[2] == time_s:
            tally, left = _tally(edit, name, key), exact_sum(entry[1], -amount)
            tally = tally._replace(total=exact_sum(tally.total, -amount))
            rest = [entry[0], left, time_s] if left else None
            edit.put(name, _ENTRIES, f"{key}:{number}", rest, cause)
            edit.put(name, _TALLIES, key, list(tally) if tally.total else None, cause)
            work.keep(edit)


def _terms(counter: Counter, work: Workspace) -> tuple[str, float] | None:
    """The digest of a proposal's key, and its amount. None if the counter does not apply."""
    if counter.rule.when and not counter.rule.when.holds(work):
        return None
    amount = _number(counter.amount.evaluate(work), "amount") if counter.amount else 1
    named = _key_text(counter.key.evaluate(work)) if counter.key else ""
    key = sha256(canonical([counter.entity, named])).hexdigest()[:32]
    work.attach(counter.entity, key[:2])
    return key, amount


def _excess(counter: Counter, key: str, amount: float, work: Workspace) -> str:
    """Say why an amount does not fit, and when it will. Empty if it fits."""
    limit, rule = _number(counter.limit.evaluate(work), "limit"), counter.rule
    entities, now_s = work.session.entities, work.session.now_us / SECOND_US
    tally = _pruned(counter, entities, key, now_s)
    work.totals[rule.name] = tally.total
    if (excess := exact_sum(exact_sum(tally.total, amount), -limit)) <= 0:
        return ""
    told = f"The limit `{rule.name}` is {in_words(limit, counter.unit)} {counter.period}, "
    told += f"and {in_words(tally.total, counter.unit)} is used."
    if any(part and work.withholds(part) for part in (counter.amount, counter.limit)):
        told = f"The limit `{rule.name}` is reached."
    told = rule.message.render(work) if rule.message else told
    if amount > limit or counter.end_s(0) == math.inf:
        return f"{told} Waiting will not make room."
    end_s = counter.end_s(tally.last_s)
    for number, (time_s, freed, _) in _entries(entities, counter.entity, key, tally):
        if (excess := exact_sum(excess, -freed)) <= 0 or number - tally.first > _STEP_LIMIT:
            end_s = counter.end_s(time_s) if excess <= 0 else end_s
            break
    moment = to_datetime(int(end_s) * SECOND_US).isoformat().replace("+00:00", "Z")
    return f"{told} There will be room at {moment}, in {math.ceil(end_s - now_s)} seconds."


def add_count(counter: Counter, key: str, amount: float, work: Workspace) -> Count:
    """Add a grant's amount to its key's newest entry, and drop the entries that have run out."""
    work.attach(counter.entity, key[:2])
    name, cause, now_s = counter.entity, counter.rule.name, work.session.now_us / SECOND_US
    edit = Edit(work.session.entities, work.policy)
    _sweep(counter, edit, now_s)
    tally = _pruned(counter, edit, key, now_s)
    for number in range(_tally(edit, name, key).first, tally.first):
        edit.put(name, _ENTRIES, f"{key}:{number}", None, cause)
    # A window is rounded up to whole seconds, so that no grant stops counting early.
    time_s, number = math.floor(now_s) if counter.zone else math.ceil(now_s), tally.end
    if tally.first < tally.end and counter.end_s(tally.last_s) >= counter.end_s(time_s):
        time_s, number = max(time_s, tally.last_s), tally.end - 1
    _, before, first_s = edit.value(name, _ENTRIES, f"{key}:{number}") or (0, 0, time_s)
    edit.put(name, _ENTRIES, f"{key}:{number}", [time_s, exact_sum(before, amount), first_s], cause)
    total = exact_sum(tally.total, amount)
    edit.put(name, _TALLIES, key, [tally.first, number + 1, total, time_s], cause)
    work.keep(edit)
    return Count(name, key, number, first_s, amount)


def _sweep(counter: Counter, edit: Edit, now_s: float) -> None:
    """Once in each window, remove the keys of one entity that have had no grant for as long."""
    name, cause = counter.entity, counter.rule.name
    if counter.end_s(edit.value(name, _SWEPT) or 0) > now_s:
        return
    for key, stored in sorted((edit.value(name, _TALLIES) or {}).items()):
        if counter.end_s((tally := _Tally(*stored)).last_s) <= now_s:
            if len(edit.changes) > _STEP_LIMIT:
                return
            for number in range(tally.first, tally.end):
                edit.put(name, _ENTRIES, f"{key}:{number}", None, cause)
            edit.put(name, _TALLIES, key, None, cause)
    edit.put(name, _SWEPT, None, int(now_s), cause)


def _pruned(counter: Counter, entities: Entities, key: str, now_s: float) -> _Tally:
    """A key's tally without the entries that have run out."""
    tally = _tally(entities, counter.entity, key)
    for number, (time_s, amount, _) in _entries(entities, counter.entity, key, tally):
        if counter.end_s(time_s) > now_s:
            return tally._replace(first=number)
        tally = tally._replace(total=exact_sum(tally.total, -amount))
    return tally._replace(first=tally.end, total=0)


def _tally(entities: Entities, name: str, key: str) -> _Tally:
    return _Tally(*(entities.value(name, _TALLIES, key) or ()))


def _entries(entities: Entities, name: str, key: str, tally: _Tally) -> Iterator[tuple[int, Json]]:
    for number in range(tally.first, tally.end):
        if entry := entities.value(name, _ENTRIES, f"{key}:{number}"):
            yield number, entry


def _number(value: Value, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise EvaluationError(f"its {what} is not a number, or is negative")
    return int(value) if isinstance(value, int) else value


def _key_text(value: Value) -> Json:
    """A key in one spelling, so that untyped params cannot make three keys of 7, 7.0 and "7"."""
    if value and isinstance(value, list):
        return list(map(_key_text, value))
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    if not (value and isinstance(value, str)):
        raise EvaluationError("its key is empty, or is not a string or an integer")
    return value
