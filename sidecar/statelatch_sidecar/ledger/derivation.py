"""Deriving each command's records again, from its recorded input, policy and time."""

import asyncio

import msgspec
from msgspec.structs import replace

from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.domain.values import canonical
from statelatch_sidecar.engine.decide import Policies, decide
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError


class Derivation:
    """Is shown each record in order, before the state applies it."""

    def __init__(self, state: State) -> None:
        self.count = 0
        self._state = state
        self._policies: dict[str, Policy] = {}
        self._expected: list[Record] = []

    @property
    def unfinished(self) -> bool:
        """The last command should have given more records."""
        return bool(self._expected)

    async def check(self, record: Record) -> str | None:
        """What is wrong with the record, if anything."""
        header, body = record.header, record.body
        problem = None
        if (body.policy or body.command) and self._expected:
            problem = f"a record of kind {self._expected[0].header.kind} should come before it"
            self._expected = []
        if body.policy:
            return await self._load(record) or problem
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
            self._expected = reply.records
        if not self._expected:
            return "running its command again does not give it"
        return _difference(record, self._expected.pop(0)) or problem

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


def _difference(stored: Record, derived: Record) -> str | None:
    unsealed = replace(
        stored.header, chain=0, sequence=0, session_previous=None, body_digest="", previous_hash=""
    )
    pairs: list[tuple[msgspec.Struct, ...]] = [
        (unsealed, derived.header),
        (stored.body, derived.body),
    ]
    members = [
        name
        for ours, theirs in pairs
        for name in ours.__struct_fields__
        if canonical(getattr(ours, name)) != canonical(getattr(theirs, name))
    ]
    return f"running its command again gives another {', '.join(members)}" if members else None
