"""Reading parts of the state, and stored policies, back from a store."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from statelatch_sidecar.domain.decision import Ticket
from statelatch_sidecar.domain.record import PolicyText, ticket_after
from statelatch_sidecar.domain.state import Key
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.rows import Queue, from_rows, owner_of
from statelatch_sidecar.ledger.store import Entry, Reader, Row


async def load(reader: Reader, keys: Collection[Key]) -> dict[Key, Any]:
    """The value of each key, or None, in at most two queries."""
    loaded: dict[Key, Any] = {}
    if ids := [key[1] for key in keys if key[0] == "ticket"]:
        tickets = tickets_from(await reader.entries_of_decisions(ids))
        loaded.update((("ticket", id_), tickets.get(id_)) for id_ in ids)
    if owners := {owner_of(key): key for key in keys if key[0] != "ticket"}:
        rows: dict[str, list[Row]] = defaultdict(list)
        for row in await reader.rows(owners):
            rows[row.owner].append(row)
        loaded.update((key, from_rows(key, rows[owner])) for owner, key in owners.items())
    return loaded


async def queued(
    reader: Reader, queue: Queue, after: str, most: int, session_id: str = ""
) -> list[tuple[str, str]]:
    """The place in the queue, and the id, of each review, hold or call that waits there."""
    only = encode(session_id) if session_id else None
    rows = await reader.rows_after(owner_of(("queue", queue)), after, only, most)
    return [(row.part, row.part.partition(" ")[2]) for row in rows]


def tickets_from(entries: Iterable[Entry]) -> dict[str, Ticket | None]:
    tickets: dict[str, Ticket | None] = {}
    for entry in entries:
        decision_id = entry.decision_id or ""
        tickets[decision_id] = ticket_after(tickets.get(decision_id), unseal(entry))
    return tickets


def is_open(ticket: Ticket | None) -> bool:
    """Whether its grant or review is open, so that any command of its session may end it."""
    return ticket is not None and bool(ticket.open_grant or ticket.under_review)


async def stored_policies(reader: Reader) -> list[tuple[str, PolicyText]]:
    """The version and text of each policy that has taken effect, in order."""
    records = map(unseal, await reader.policy_entries())
    return [(r.header.policy_version, r.body.policy) for r in records if r.body.policy]
