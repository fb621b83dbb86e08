"""Listing decisions from the index, newest first."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from statelatch_sidecar.domain.decision import Outcome, Verdict
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.incidents import Incident
from statelatch_sidecar.domain.record import Kind, Record
from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger import index
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.store import Damaged, Entry, Reader, Stamp

COUNTED_RECORDS = 10_000
EARLIEST_US, LATEST_US = -(1 << 62), 1 << 62

_TERMS_A_READ = 2000
# A body may have a megabyte, so a page's records are read a few at a time.
_RECORDS_A_READ = 25


@dataclass(frozen=True)
class DecisionFilter:
    """`statelatch.v1.DecisionFilter` explains each member."""

    rule: str = ""
    # An `Effect`, or `index.SHADOW`.
    effect: str = ""
    action: str | None = None
    verdicts: frozenset[str] = frozenset()
    incidents: frozenset[str] = frozenset()
    subject: str = ""
    instance: str = ""
    start_us: int = EARLIEST_US
    end_us: int = LATEST_US

    @property
    def scope(self) -> str:
        if self.instance:
            return index.scope(index.INSTANCE, index.part(self.instance))
        return index.scope(index.SUBJECT, self.subject) if self.subject else index.scope(index.ALL)

    def passes(self, traits: index.Traits) -> bool:
        is_held = traits.kind == Kind.HOLD and Incident.HOLD in self.incidents
        # These filters also list what follows a decision, such as its review or its outcome.
        may_be_later = self.rule or self.effect or self.incidents or self.instance
        return bool(
            (may_be_later or traits.kind == Kind.DECISION)
            and (not self.rule or traits.rule == index.part(self.rule))
            and (not self.effect or traits.effect == self.effect)
            and (self.action is None or traits.action == index.part(self.action))
            and (not self.verdicts or traits.verdict in self.verdicts)
            and (not self.incidents or traits.incident in self.incidents or is_held)
        )


class Found(NamedTuple):
    """A record that the index gave, and where its decision stands now."""

    entry: Entry
    record: Record
    subject: str
    verdict: Verdict | None
    outcome: Outcome | None

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.record.header.time_us, *self.entry.position)


@dataclass(frozen=True)
class Listing:
    """The records that have any of some terms, within a span of time."""

    reader: Reader
    terms: Sequence[str]
    start_us: int = EARLIEST_US
    end_us: int = LATEST_US

    async def count(self) -> int:
        """Count the records, and stop at one more than `COUNTED_RECORDS`."""
        span = (self.start_us, self.end_us)
        return await self.reader.record_count(self.terms, *span, COUNTED_RECORDS + 1)

    async def stamps(self, before: Stamp | None, limit: int) -> list[Stamp]:
        """Return the stamps of the newest records that come before a stamp."""
        end, stamps = Stamp(self.end_us, 0, 0), list[Stamp]()
        before = min(before or end, end)
        while len(stamps) < limit:
            # A record comes once for each of the terms that it has.
            found = await self.reader.newest(self.terms, self.start_us, before, limit)
            stamps += dict.fromkeys(found)
            if len(found) < limit:
                break
            before = found[-1]
        return stamps[:limit]

    async def read(self, stamps: Sequence[Stamp]) -> AsyncIterator[Found]:
        """Yield the records, less any that has stopped matching, as by an erasure just now."""
        terms, wanted = set(self.terms), set(stamps)
        async for found in found_at(self.reader, [stamp.position for stamp in stamps]):
            postings = index.postings_of(found.record, found.subject)
            if found.stamp in wanted and any(term in terms for term, *_ in postings):
                yield found


async def decisions(reader: Reader, wanted: DecisionFilter) -> Listing:
    """Return the listing of the records that pass a filter."""
    await require_index(reader)
    start, terms, after = wanted.scope, list[str](), ""
    while True:
        page = await reader.terms(start, after, _TERMS_A_READ)
        terms += (term for term in page if wanted.passes(index.Traits.parse(term[len(start) :])))
        if len(page) < _TERMS_A_READ:
            return Listing(reader, terms, wanted.start_us, wanted.end_us)
        after = page[-1]


async def require_index(reader: Reader) -> None:
    if (version := await reader.format()) < index.FIRST_FORMAT:
        problem = f"this ledger has format {version}, which has no index"
        raise CallError(Cause.INVALID_REQUEST, f"{problem}; a sidecar builds one when it starts")


async def found_at(reader: Reader, positions: Sequence[Position]) -> AsyncIterator[Found]:
    """Yield the records at these places, in the same order."""
    for start in range(0, len(positions), _RECORDS_A_READ):
        for found in await _read(reader, positions[start : start + _RECORDS_A_READ]):
            yield found


async def _read(reader: Reader, positions: Sequence[Position]) -> list[Found]:
    entries = {entry.position: entry for entry in await reader.entries_at(positions)}
    if lacking := set(positions) - entries.keys():
        chain, sequence = min(lacking)
        raise Damaged(f"the index is damaged: chain {chain} has no record {sequence}")
    subjects = await index.subjects_of(reader, entries.values())
    verdicts: dict[str | None, Verdict | None] = {}
    outcomes: dict[str | None, Outcome | None] = {}
    ids = {entry.decision_id for entry in entries.values() if entry.decision_id}
    for later in await reader.entries_of_decisions(ids):
        header = unseal(later._replace(salt=None, body=None)).header
        verdicts[later.decision_id] = header.verdict or verdicts.get(later.decision_id)
        outcomes[later.decision_id] = header.outcome or outcomes.get(later.decision_id)
    return [
        Found(
            entry,
            unseal(entry),
            subjects.get(entry.number, ""),
            verdicts.get(entry.decision_id),
            outcomes.get(entry.decision_id),
        )
        for entry in (entries[position] for position in positions)
    ]
