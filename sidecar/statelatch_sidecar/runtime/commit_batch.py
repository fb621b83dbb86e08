"""The commands that share one commit."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, TypeVar

from msgspec.structs import replace

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.state import Key, NotLoaded
from statelatch_sidecar.engine import Policies, Result, decide
from statelatch_sidecar.ledger.chain import seal
from statelatch_sidecar.ledger.loading import load, stored_policies
from statelatch_sidecar.ledger.rows import rows_of, shared_writes_of
from statelatch_sidecar.ledger.store import GENESIS, Damaged, Lease, Reader, Writes
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.cache import Cache, weight_bytes
from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.runtime.prefetch import implied_keys, named_keys, session_key

Clock = Callable[[], int]
Answer = Result | CallError
Item = TypeVar("Item")

# How much a key holds shows only once it is read.
_KEYS_A_READ = 16
_MAP_ENTRY_BYTES = 50


class KnownPolicies(dict[str, Policy]):
    def __missing__(self, version: str) -> Policy:
        raise NotLoaded(("policy", version))

    async def load(self, reader: Reader, version: str) -> Policy:
        if version not in self:
            text = dict(await stored_policies(reader))[version]
            self[version] = await asyncio.to_thread(load_stored_policy, text)
        return self[version]


class CommitBatch:
    """It writes to its state as it goes. If anything here raises, that state must be dropped."""

    def __init__(self, reader: Reader, state: Cache, policies: Policies, clock: Clock) -> None:
        self.reader, self.state, self.policies, self.clock = reader, state, policies, clock
        self.lease = Lease(0, GENESIS)
        self.instance = ""
        self.records: list[Record] = []
        self.writes = Writes()
        # Estimates of the memory that the commands have taken, and that was loaded ahead of them.
        self._taken_bytes = self._ahead_bytes = 0

    def with_room(self, items: Iterable[Item]) -> Iterator[Item]:
        """The first item, and further ones until the work on them has taken too much memory."""
        limit_bytes = self._taken_bytes + limits.TURN_BYTES
        return takewhile(lambda _: self._taken_bytes <= limit_bytes, items)

    async def prefetch(self, commands: Sequence[Command]) -> None:
        """Load in a few queries what the commands would otherwise ask for one by one."""
        policy, state = self.policies.current, self.state
        await self.load_ahead(key for command in commands for key in named_keys(command))
        await self.load_ahead(filter(None, (session_key(state, command) for command in commands)))
        await self.load_ahead(key for c in commands for key in implied_keys(policy, state, c))

    async def decide(self, command: Command, actor: str) -> Answer:
        """It changes nothing."""
        while True:
            try:
                return decide(self.policies, self.state, command, actor, self.clock())
            except NotLoaded as missing:
                try:
                    await self.load(missing.keys)
                except Damaged as error:
                    return as_call_error(error)
            except Exception as error:
                return as_call_error(error)

    async def run(self, command: Command, actor: str) -> Answer:
        answer = await self.decide(command, actor)
        if isinstance(answer, Result):
            answer = replace(answer, records=tuple(map(self.add, answer.records)))
            self._taken_bytes += _copied_bytes(answer)
        return answer

    def add(self, record: Record) -> Record:
        """Gives the record as it is sealed."""
        session_id = record.header.session_id
        session = self.state.session(session_id) if session_id else None
        previous = session.last_record if session else None
        sealed, entry = seal(record, self.lease, previous, self.instance)
        self.state.apply(sealed)
        self.lease = Lease(entry.chain, entry.tip)
        self.records.append(sealed)
        self.writes.entries.append(entry)
        self.writes.put(rows_of(sealed, session, self.state))
        self.writes.shared_writes += shared_writes_of(sealed)
        # Once as the record, and once as its bytes.
        self._taken_bytes += 2 * len(entry.body or b"")
        return sealed

    async def load(self, keys: Iterable[Key]) -> None:
        for some in await self._unread(keys):
            self._taken_bytes += await self._read(some)

    async def load_ahead(self, keys: Iterable[Key]) -> None:
        """What is damaged or too much is left out, to cost only the commands that do need it."""
        wanted = list(keys)
        try:
            for some in await self._unread(wanted):
                if self._ahead_bytes <= limits.TURN_BYTES:
                    self._ahead_bytes += await self._read(some)
        except Damaged:
            if len(wanted) > 1:
                for key in dict.fromkeys(wanted):
                    await self.load_ahead([key])

    async def _unread(self, keys: Iterable[Key]) -> list[list[Key]]:
        """Those that must come from the store, a few at a time and in their order."""
        items = self.state.items
        missing = dict.fromkeys(key for key in keys if key not in items)
        if not missing:
            return []
        for key in [key for key in missing if key[0] == "policy"]:
            del missing[key]
            assert isinstance(self.policies.known, KnownPolicies)
            await self.policies.known.load(self.reader, key[1])
        for key, value in (await self._at_hand(set(missing))).items():
            self.state.put(key, value)
        unread = [key for key in missing if key not in items]
        return [unread[at : at + _KEYS_A_READ] for at in range(0, len(unread), _KEYS_A_READ)]

    async def _at_hand(self, keys: set[Key]) -> dict[Key, Any]:
        """The values that need no reading in full."""
        return {}

    async def _read(self, keys: list[Key]) -> int:
        """Gives their weight."""
        values = await load(self.reader, keys)
        for key, value in values.items():
            self.state.put(key, value)
        return sum(map(weight_bytes, values.values()))


def _copied_bytes(reply: Result) -> int:
    """A reply keeps each map in which it changed an entry as that map was before."""
    changes = (change for record in reply.records for change in record.body.changes)
    maps = {(change.entity, change.field) for change in changes if change.key is not None}
    entries = (reply.session.entities.count(name, field) for name, field in maps)
    return _MAP_ENTRY_BYTES * sum(entries)
