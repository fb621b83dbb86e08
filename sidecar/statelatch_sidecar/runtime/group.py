"""The commands that share one commit."""

import asyncio
from collections.abc import Callable, Iterable, Iterator

from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Body, Header, Kind, Record, Source
from statelatch_sidecar.domain.state import Key, NotLoaded
from statelatch_sidecar.engine.decide import Policies, Reply, decide
from statelatch_sidecar.ledger.chain import seal
from statelatch_sidecar.ledger.loading import load, stored_policies
from statelatch_sidecar.ledger.rows import rows_of, shared_writes_of
from statelatch_sidecar.ledger.store import Entry, Row, SharedWrite, Store, Tip
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.cache import Cache
from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.runtime.migration import Plan

Clock = Callable[[], int]


class KnownPolicies(dict[str, Policy]):
    def __missing__(self, version: str) -> Policy:
        raise NotLoaded(("policy", version))


class Group:
    """It writes to the cache as it goes. If anything here raises, the cache must be dropped."""

    def __init__(self, store: Store, cache: Cache, known: KnownPolicies, tip: Tip) -> None:
        self.tip = tip
        self.records: list[Record] = []
        self._store = store
        self._cache = cache
        self._known = known
        self._entries: list[Entry] = []
        self._rows: dict[tuple[str, str], Row] = {}
        self._shared_writes: list[SharedWrite] = []

    @property
    def decision_ids(self) -> set[str]:
        return {record.header.decision_id for record in self.records}

    async def prefetch(self, waiting: list[Command]) -> None:
        """Load in a few queries what the commands would otherwise ask for one by one."""
        await self._load(key for command in waiting for key in _named_keys(command))
        await self._load(key for command in waiting for key in self._implied_keys(command))

    async def run(
        self, policy: Policy, command: Command, actor: str, clock: Clock
    ) -> Reply | CallError:
        while True:
            try:
                reply = decide(Policies(policy, self._known), self._cache, command, actor, clock())
            except NotLoaded as missing:
                await self._load(missing.keys)
            except Exception as error:
                return as_call_error(error)
            else:
                reply.records[:] = map(self.add, reply.records)
                return reply

    async def adopt(self, policy: Policy, plan: Plan, actor: str, clock: Clock) -> None:
        if plan.refusals:
            raise CallError(Cause.POLICY_REFUSED, "\n".join(plan.refusals))
        header = Header(Kind.POLICY, clock(), actor, Source.SIDECAR, policy.version)
        message = f"The policy `{policy.name}` took effect."
        self.add(Record(header, Body(policy=policy.text, message=message)))
        moves: list[Command] = [commands.Migrate(session_id) for session_id in plan.sessions]
        await self.prefetch(moves)
        for move in moves:
            if isinstance(answer := await self.run(policy, move, actor, clock), CallError):
                raise answer

    def add(self, record: Record) -> Record:
        """Gives the record as it is sealed."""
        session_id = record.header.session_id
        session = self._cache.session(session_id) if session_id else None
        sealed, entry = seal(record, self.tip, session.last_record if session else None)
        self._cache.apply(sealed)
        self.tip = Tip(entry.sequence, entry.hash)
        self._entries.append(entry)
        self.records.append(sealed)
        self._rows.update(
            ((row.owner, row.part), row) for row in rows_of(sealed, session, self._cache)
        )
        self._shared_writes += shared_writes_of(sealed)
        return sealed

    async def commit(self) -> None:
        if self._entries:
            await self._store.commit(self._entries, self._rows.values(), self._shared_writes)
        self._cache.trim()

    def _implied_keys(self, command: Command) -> Iterator[Key]:
        if isinstance(command, commands.FollowUp):
            if ticket := self._cache.items.get(("ticket", command.decision_id)):
                yield ("session", ticket.session_id)
        elif session := self._cache.items.get(("session", getattr(command, "session_id", ""))):
            identity = session.identity
            yield ("subject", identity.subject)
            yield from (("shared", name, key) for name, key in identity.shared_keys.items())

    async def _load(self, keys: Iterable[Key]) -> None:
        missing = {key for key in keys if key not in self._cache.items}
        for key in [key for key in missing if key[0] == "policy"]:
            missing.remove(key)
            text = dict(await stored_policies(self._store.own))[key[1]]
            self._known[key[1]] = await asyncio.to_thread(load_stored_policy, text)
        if missing:
            for key, value in (await load(self._store.own, missing)).items():
                self._cache.put(key, value)


def _named_keys(command: Command) -> Iterator[Key]:
    if session_id := getattr(command, "session_id", ""):
        yield ("session", session_id)
    if decision_id := getattr(command, "decision_id", ""):
        yield ("ticket", decision_id)
    if isinstance(command, commands.Open):
        yield ("subject", command.subject)
