"""Reading parts of the state, and stored policies, back from a store."""

from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterable
from typing import Any

from statelatch_sidecar.domain.decision import DecisionState
from statelatch_sidecar.domain.record import PolicyText, Retention, decision_state_after
from statelatch_sidecar.domain.session import Agent
from statelatch_sidecar.domain.state import AGENT, DROPPED, RETENTION, Key
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.rows import (
    Queue,
    from_rows,
    key_of,
    lead_of,
    meta_from,
    owner_of,
    sessions_owner,
)
from statelatch_sidecar.ledger.spans import is_large, load_large
from statelatch_sidecar.ledger.store import Entry, Reader, Row, RowReader


async def load(
    reader: Reader, keys: Collection[Key], leads: Iterable[Row] | None = None
) -> dict[Key, Any]:
    """Return the value of each key, or None. `leads` has the keys' lead rows, if they were read."""
    loaded: dict[Key, Any] = {}
    if ids := [key[1] for key in keys if key[0] == "decision"]:
        decision_states = decision_states_from(await reader.entries_of_decisions(ids))
        loaded = {("decision", id_): decision_states.get(id_) for id_ in ids}
    if owned := [key for key in keys if key[0] != "decision"]:
        loaded.update(await load_rows(reader, owned, leads))
    return loaded


async def load_rows(
    reader: RowReader, keys: Collection[Key], leads: Iterable[Row] | None = None
) -> dict[Key, Any]:
    """Return the value of each key that is stored as rows. A large entity comes only in part."""
    large: dict[Key, Any] = {}
    if shared := {lead_of(key) for key in keys if key[0] == "shared"}:
        rows = await reader.rows_at(shared) if leads is None else leads
        metas = [meta_from(row) for row in rows if (row.owner, row.part) in shared]
        if large_metas := list(filter(is_large, metas)):
            large = await load_large(reader, large_metas)
    whole = [key for key in keys if key not in large]
    return large | values_from(
        whole, await reader.rows(list(map(owner_of, whole))) if whole else ()
    )


async def load_agent(reader: Reader) -> Agent:
    return (await load(reader, [AGENT]))[AGENT] or Agent()


async def load_retention(reader: Reader) -> Retention:
    return (await load(reader, [RETENTION]))[RETENTION] or Retention()


def values_from(keys: Iterable[Key], rows: Iterable[Row]) -> dict[Key, Any]:
    by_owner: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_owner[row.owner].append(row)
    return {key: from_rows(key, by_owner[owner_of(key)]) for key in keys}


async def by_owner(rows: AsyncIterable[Row]) -> AsyncIterator[tuple[Key, list[Row]]]:
    """Group rows by their owner's key. Each owner's rows must come together."""
    own: list[Row] = []
    async for row in rows:
        if own and row.owner != own[0].owner:
            yield key_of(own[0].owner), own
            own = []
        own.append(row)
    if own:
        yield key_of(own[0].owner), own


async def queued(reader: Reader, queue: Queue, after: str, limit: int) -> list[tuple[str, str]]:
    """Return the place and the id of each review, hold or call that waits in a queue."""
    return _places(await reader.rows_after(owner_of(("queue", queue)), after, None, limit))


async def sessions_of(
    reader: Reader, subject: str, after: str, limit: int
) -> list[tuple[str, str]]:
    """Return the place and the id of each of a subject's sessions. No subject stands for any."""
    return _places(await reader.rows_after(sessions_owner(subject), after, None, limit))


def _places(rows: list[Row]) -> list[tuple[str, str]]:
    return [(row.part, row.part.partition(" ")[2]) for row in rows]


def decision_states_from(entries: Iterable[Entry]) -> dict[str, Any]:
    """Return, by decision id, the decision state that these entries add up to, or `DROPPED`."""
    decision_states: dict[str, Any] = {}
    for entry in entries:
        decision_id = entry.decision_id or ""
        progress = decision_states.get(decision_id)
        gone = entry.dropped or progress is DROPPED
        decision_states[decision_id] = (
            DROPPED if gone else decision_state_after(progress, unseal(entry))
        )
    return decision_states


def is_open(progress: object) -> bool:
    """Whether its grant or review is open, so that any command of its session may end it."""
    return isinstance(progress, DecisionState) and bool(
        progress.open_grant or progress.under_review
    )


async def stored_policies(reader: Reader) -> list[tuple[str, PolicyText]]:
    """Return the version and the text of each policy that has taken effect, in order."""
    records = map(unseal, await reader.policy_entries())
    return [(r.header.policy_version, r.body.policy) for r in records if r.body.policy]
