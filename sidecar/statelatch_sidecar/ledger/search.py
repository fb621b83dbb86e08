"""Finding sessions, subjects and decisions by the start of an id, and records by a value."""

import re

from statelatch_sidecar.domain.session import Identity, Position
from statelatch_sidecar.ledger import index
from statelatch_sidecar.ledger.listing import Found, Listing
from statelatch_sidecar.ledger.store import LAST_CHARACTER, Reader


async def sessions(reader: Reader, text: str, limit: int) -> list[Identity]:
    """Return the sessions whose ids start with a text. A whole match comes first."""
    start = index.folded(text)
    ids = [_name_in(term) for term in await reader.terms(index.SESSION_ID + start, "", limit)]
    known = await index.identities(reader, ids)
    return [known[id_] for id_ in ids if id_ in known and index.folded(id_).startswith(start)]


async def subjects(reader: Reader, text: str, limit: int) -> list[str]:
    """Return the subjects that start with a text, and have a session. A whole match comes first."""
    start, found, after = index.SESSION_SUBJECT + index.folded(text), dict[str, None](), ""
    while len(found) < limit and (terms := await reader.terms(start, after, limit)):
        found |= dict.fromkeys(map(_name_in, terms))
        # One subject may have any number of sessions, so the rest of the last one's are skipped.
        after = index.END.join([*terms[-1].split(index.END)[:2], LAST_CHARACTER])
    return list(found)[:limit]


async def decisions(reader: Reader, text: str, limit: int) -> list[Position]:
    """Return the first record of each decision whose id starts with a text."""
    start = index.folded(text)
    if not re.fullmatch("[0-9a-f]+", start):
        return []
    return await reader.decisions_starting(start, limit)


def with_value(reader: Reader, text: str) -> Listing:
    """Return the records in which a searchable field has this whole value."""
    return Listing(reader, [index.value_term(text)])


def fields_with(found: Found, text: str) -> list[tuple[str, str]]:
    """Return the searchable fields of a record that have a value, each with its own spelling."""
    wanted = index.folded(text)
    return [pair for pair in found.record.body.searchable if index.folded(pair[1]) == wanted]


def _name_in(term: str) -> str:
    return term.partition(index.END)[2].partition(index.END)[0]
