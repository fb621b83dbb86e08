"""The commands that share one commit."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.state import Key, NotLoaded
from statelatch_sidecar.engine.decide import Policies, Reply, decide
from statelatch_sidecar.ledger.chain import seal
from statelatch_sidecar.ledger.loading import load, stored_policies
from statelatch_sidecar.ledger.rows import rows_of, shared_writes_of
from statelatch_sidecar.ledger.store import GENESIS, Damaged, Lease, Reader, Writes
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.cache import Cache
from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.runtime.needs import implied_keys, named_keys, session_key

Clock = Callable[[], int]
Answer = Reply | CallError


class KnownPolicies(dict[str, Policy]):
    def __missing__(self, version: str) -> Policy:
        raise NotLoaded(("policy", version))

    async def load(self, reader: Reader, version: str) -> Policy:
        if version not in self:
            text = dict(await stored_policies(reader))[version]
            self[version] = await asyncio.to_thread(load_stored_policy, text)
        return self[version]


class Group:
    """It writes to its state as it goes. If anything here raises, that state must be dropped."""

    def __init__(self, reader: Reader, state: Cache, policies: Policies, clock: Clock) -> None:
        self.reader, self.state, self.policies, self.clock = reader, state, policies, clock
        self.lease = Lease(0, GENESIS)
        self.instance = ""
        self.records: list[Record] = []
        self.writes = Writes()

    async def prefetch(self, commands: Sequence[Command]) -> None:
        """Load in a few queries what the commands would otherwise ask for one by one."""
        policy, state = self.policies.current, self.state
        await self.load_sound(key for command in commands for key in named_keys(command))
        await self.load_sound(filter(None, (session_key(state, command) for command in commands)))
        await self.load_sound(key for c in commands for key in implied_keys(policy, state, c))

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
        if isinstance(answer, Reply):
            answer.records[:] = map(self.add, answer.records)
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
        return sealed

    async def load(self, keys: Iterable[Key]) -> None:
        missing = {key for key in keys if key not in self.state.items}
        for key in [key for key in missing if key[0] == "policy"]:
            missing.remove(key)
            assert isinstance(self.policies.known, KnownPolicies)
            await self.policies.known.load(self.reader, key[1])
        if missing:
            for key, value in (await self._fetch(missing)).items():
                self.state.put(key, value)

    async def load_sound(self, keys: Iterable[Key]) -> None:
        """What is damaged is left out, to fail only the commands that turn out to need it."""
        wanted = list(keys)
        try:
            await self.load(wanted)
        except Damaged:
            for key in dict.fromkeys(wanted):
                with suppress(Damaged):
                    await self.load([key])

    async def _fetch(self, keys: set[Key]) -> dict[Key, Any]:
        return await load(self.reader, keys)
