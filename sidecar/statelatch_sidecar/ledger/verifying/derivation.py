"""Deriving each command's records again, from its recorded input, policy and time."""

import asyncio
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import UNCOMMANDED, Body, Record, Retention
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.domain.values import canonical
from statelatch_sidecar.engine.decide import Policies, decide
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError

# A later release may word these otherwise, and must still verify what an earlier one wrote.
WORDING = ("message", "expected", "last_denial")


class Derivation:
    """Is shown each record in order, before the state applies it."""

    def __init__(self, state: State, retention: Retention) -> None:
        self.count = 0
        self._state, self._retention = state, retention
        self._policies: dict[str, Policy] = {}
        # A command's records follow each other in one chain, while other chains go on.
        self._expected: dict[int, list[Record]] = defaultdict(list)
        # The chains whose first records after the base may come of a command that is in it.
        self._midway = set(retention.dropped)

    @property
    def unfinished(self) -> list[int]:
        """The chains whose last command should have given more records."""
        return [chain for chain, expected in self._expected.items() if expected]

    async def check(self, record: Record) -> str | None:
        """What is wrong with the record, if anything."""
        header, body = record.header, record.body
        if self._retention.has_dropped(header.position):
            return await self._load(record)
        expected, problem = self._expected[header.chain], None
        if body.command or header.kind in UNCOMMANDED:
            self._midway.discard(header.chain)
            if expected:
                problem = f"a record of kind {expected[0].header.kind} should come before it"
                expected.clear()
        if header.kind in UNCOMMANDED:
            return await self._load(record) or _overreach(record) or problem
        if body.command:
            policy = self._policies.get(header.policy_version)
            if policy is None:
                return f"the ledger does not hold its policy, {header.policy_version}"
            policies = Policies(policy, self._policies)
            self.count += 1
            try:
                reply = decide(policies, self._state, body.command, header.actor, header.time_us)
            except (CallError, KeyError) as error:
                return f"its command fails when run again: {error}"
            expected += reply.records
        if expected:
            return _difference(record, expected.pop(0)) or problem
        return (
            None if header.chain in self._midway else "running its command again does not give it"
        )

    async def _load(self, record: Record) -> str | None:
        version, text = record.header.policy_version, record.body.policy
        if text and version not in self._policies:
            try:
                policy = await asyncio.to_thread(load_stored_policy, text)
            except PolicyError as error:
                return f"its policy does not load: {error.problems[0]}"
            if policy.version != version:
                return "its policy's text does not have the version that it names"
            self._policies[version] = policy
        return None


def _overreach(record: Record) -> str | None:
    """No command accounts for these records, so they may not change what decisions read."""
    rest = replace(record.body, message="", policy=None, retention=None, residues=())
    return None if rest == Body() else f"a record of kind {record.header.kind} cannot change this"


def _difference(stored: Record, derived: Record) -> str | None:
    sealing = ("instance", "chain", "sequence", "session_previous", "body_digest", "previous_hash")
    sealing += ("engine_revision",)
    unsealed = replace(stored.header, **{name: getattr(derived.header, name) for name in sealing})
    pairs: list[tuple[msgspec.Struct, ...]] = [
        (unsealed, derived.header),
        (stored.body, derived.body),
    ]
    members = [
        name
        for ours, theirs in pairs
        for name in ours.__struct_fields__
        if name not in WORDING and _differ(getattr(ours, name), getattr(theirs, name))
    ]
    return f"running its command again gives another {', '.join(members)}" if members else None


def _differ(ours: object, theirs: object) -> bool:
    if canonical(ours) == canonical(theirs):
        return False
    return canonical(_unworded(ours)) != canonical(_unworded(theirs))


def _unworded(value: object) -> object:
    if isinstance(value, msgspec.Struct):
        names = (name for name in value.__struct_fields__ if name not in WORDING)
        return {name: _unworded(getattr(value, name)) for name in names}
    return list(map(_unworded, value)) if isinstance(value, tuple) else value
