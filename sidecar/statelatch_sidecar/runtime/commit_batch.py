"""The commands that share one commit."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import TypeVar

from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.entity import Span, SpanNotLoaded
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.state import Key, NotLoaded
from statelatch_sidecar.engine import Policies, Result, decide
from statelatch_sidecar.ledger.cache import EXPANSION, Cache, weight_bytes
from statelatch_sidecar.ledger.chain import seal
from statelatch_sidecar.ledger.index import postings_of, session_postings
from statelatch_sidecar.ledger.loading import load, stored_policies
from statelatch_sidecar.ledger.rows import rows_of, shared_writes_of
from statelatch_sidecar.ledger.spans import load_spans, wanted_spans
from statelatch_sidecar.ledger.store import GENESIS, Damaged, Lease, Reader, Row, Tip, Writes
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.clock import Clock
from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.runtime.prefetch import implied_keys, named_keys, session_keys

Answer = Result | CallError
Item = TypeVar("Item")

# How much a key holds shows only once it is read.
_KEYS_A_READ = 16
_MAP_ENTRY_BYTES = 50
_POLICIES_KEPT = 16


class KnownPolicies(dict[str, Policy]):
    """Compiled policies by version. Asking for one that is only stored raises `NotLoaded`."""

    def __missing__(self, version: str) -> Policy:
        raise NotLoaded(("policy", version))

    def adopt(self, policy: Policy) -> None:
        """Add a policy that takes effect, and forget the oldest, which the ledger still has."""
        self.pop(policy.version, None)
        self[policy.version] = policy
        for version in list(self)[:-_POLICIES_KEPT]:
            del self[version]

    async def load(self, reader: Reader, version: str) -> Policy:
        if version not in self:
            text = dict(await stored_policies(reader))[version]
            self[version] = await asyncio.to_thread(load_stored_policy, text)
        return self[version]


class CommitBatch:
    """Decides commands in order, and collects what their one transaction must store.

    It writes to its state as it goes, so if anything here raises, that state must be dropped.
    """

    def __init__(self, reader: Reader, state: Cache, policies: Policies, clock: Clock) -> None:
        self.reader, self.state, self.policies, self.clock = reader, state, policies, clock
        self.lease = Lease(0, GENESIS)
        self.instance = ""
        self.records: list[Record] = []
        self.writes = Writes()
        # Estimates of the memory that the commands have taken, and that was loaded ahead of them.
        self._taken_bytes = self._ahead_bytes = 0
        # The lead rows that `_take_current` last read, if it reads any.
        self._leads: list[Row] | None = None

    def with_room(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the first item, and more until the work on them has taken too much memory."""
        limit_bytes = self._taken_bytes + limits.COMMIT_BYTES
        return takewhile(lambda _: self._taken_bytes <= limit_bytes, items)

    async def prefetch(self, commands: Sequence[Command]) -> None:
        """Load in a few queries what the commands would otherwise ask for one by one."""
        await self.load_ahead(named_keys(commands))
        await self.load_ahead(sessions := session_keys(self.state, commands))
        await self.load_ahead(implied_keys(self.policies.current, self.state, commands, sessions))

    async def decide(self, command: Command, actor: str) -> Answer:
        """Decide a command, loading what it reads. This changes nothing."""
        miss_count = 0
        while True:
            try:
                return decide(self.policies, self.state, command, actor, self.clock())
            except NotLoaded as missing:
                loading = self.load(missing.keys)
            except SpanNotLoaded as missing:
                miss_count += 1
                loading = self._load_wanted(command, actor, missing.span, miss_count)
            except Exception as error:
                return as_call_error(error)
            try:
                await loading
            except Damaged as error:
                return as_call_error(error)

    async def run(self, command: Command, actor: str) -> Answer:
        """Decide a command, and add its records."""
        answer = await self.decide(command, actor)
        if isinstance(answer, Result):
            answer = replace(answer, records=tuple(map(self.add, answer.records)))
            self._taken_bytes += _retained_bytes(answer)
        return answer

    def add(self, record: Record) -> Record:
        """Seal a record into the chain, apply it, and return it as sealed."""
        session_id, writes = record.header.session_id, self.writes
        session = self.state.items["session", session_id] if session_id else None
        sealed, entry = seal(record, self.lease, session and session.last_record, self.instance)
        self.state.apply(sealed)
        self.lease = Lease(entry.chain, Tip(entry.sequence, entry.hash))
        self.records.append(sealed)
        writes.entries.append(entry)
        writes.put(rows_of(sealed, session, self.state))
        writes.shared_writes += shared_writes_of(sealed)
        writes.postings += postings_of(sealed, session.identity.subject if session else "")
        if session is None and (identity := sealed.body.identity):
            writes.postings += session_postings(identity)
        # Once as the record, and once as its bytes.
        self._taken_bytes += 2 * len(entry.body or b"")
        return sealed

    async def load(self, keys: Iterable[Key]) -> None:
        for some in await self._unread(keys):
            self._taken_bytes += await self._read(some)

    async def load_spans(self, spans: Collection[Span]) -> None:
        self._taken_bytes += EXPANSION * await load_spans(self.reader, self.state, spans)

    async def load_ahead(self, keys: Collection[Key]) -> None:
        """Load keys, but for any that are damaged or too large. Those cost only their commands."""
        try:
            for some in await self._unread(keys):
                if self._ahead_bytes <= limits.COMMIT_BYTES:
                    self._ahead_bytes += await self._read(some)
        except Damaged:
            if len(keys) > 1:
                for key in dict.fromkeys(keys):
                    await self.load_ahead([key])

    async def _load_wanted(self, command: Command, actor: str, span: Span, miss_count: int) -> None:
        deciding = partial(decide, self.policies, self.state, command, actor, self.clock())
        await self.load_spans(await wanted_spans(self.reader, deciding, span, miss_count))

    async def _unread(self, keys: Iterable[Key]) -> list[list[Key]]:
        """Return the keys that must come from the store, a few at a time and in their order."""
        items = self.state.items
        missing = {key: None for key in keys if key not in items}
        if not missing:
            return []
        for key in [key for key in missing if key[0] == "policy"]:
            del missing[key]
            assert isinstance(self.policies.known, KnownPolicies)
            await self.policies.known.load(self.reader, key[1])
        await self._take_current(set(missing))
        unread = [key for key in missing if key not in items]
        return [unread[at : at + _KEYS_A_READ] for at in range(0, len(unread), _KEYS_A_READ)]

    async def _take_current(self, keys: set[Key]) -> None:
        """Put into the state the values that need no reading in full."""

    async def _read(self, keys: list[Key]) -> int:
        """Read keys into the state, and return their weight."""
        values = await load(self.reader, keys, self._leads)
        self.state.put_all(values)
        return sum(map(weight_bytes, values.values()))


def _retained_bytes(result: Result) -> int:
    """Estimate what a result keeps alive: each map that it changed, as that map was before."""
    stored, counts = result.session.entities.stored, {}
    for record in result.records:
        for change in record.body.changes:
            if change.key is not None and change.entity in stored:
                entries = stored[change.entity].fields.get(change.field, ())
                counts[change.entity, change.field] = len(entries)
    return _MAP_ENTRY_BYTES * sum(counts.values())
