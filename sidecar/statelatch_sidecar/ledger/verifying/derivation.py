"""Deriving each command's records again, from its recorded input, policy and time.

Every command runs on today's engine. Where today's revision wrote the records, any difference is a
problem. Where an earlier revision did, a difference is noted as revised and is no problem.
"""

import asyncio
import re
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import (
    ENGINE_REVISION,
    UNCOMMANDED,
    Body,
    Header,
    PolicyText,
    Record,
    Retention,
)
from statelatch_sidecar.domain.session import FORGOTTEN, Position
from statelatch_sidecar.domain.values import canonical
from statelatch_sidecar.engine import Policies, decide
from statelatch_sidecar.ledger.verifying.findings import Findings
from statelatch_sidecar.ledger.verifying.rebuilt import RebuiltState
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError

# A release may word these otherwise without a new revision.
WORDING = frozenset({"message", "expected", "last_denial"})
# How the engine keeps its books. Revisions differ in these without deciding anything otherwise.
_BOOKKEEPING = frozenset(
    {"metas", "marks", "locks", "versions", "shared_versions", "removed", "reads"}
    | {"allowed_actions", "stopped", "successes", "granted", "watched", "version"}
)
_SEALING = frozenset(
    {"engine_revision", "instance", "chain", "sequence", "session_previous"}
    | {"body_digest", "previous_hash"}
)
# A policy reads a session's user messages by their name, or as a part of the whole session.
_MAY_READ_MESSAGES = re.compile(r"user_messages|\bsession\b(?!\s*\.)")
_COMPILED_POLICIES = 4


@dataclass
class _Command:
    """A command whose records are being compared with those that it gives today."""

    # Of its first record.
    header: Header
    # The records that should still follow. None once they cannot be known.
    expected: list[Record] | None
    # Its session had user messages then that retention has removed since.
    lacks_messages: bool = False


class _StoredPolicies(dict[str, Policy]):
    """Policies by version. Only the last few stay compiled, and any other is compiled again."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: dict[str, PolicyText] = {}

    def add(self, policy: Policy) -> Policy:
        if len(self) == _COMPILED_POLICIES:
            del self[next(iter(self))]
        self[policy.version], self.texts[policy.version] = policy, policy.text
        return policy

    def __missing__(self, version: str) -> Policy:
        return self.add(load_stored_policy(self.texts[version]))


class Derivation:
    """Runs the recorded commands again. It takes each record before the state applies it."""

    def __init__(self, findings: Findings, state: RebuiltState, retention: Retention) -> None:
        self._findings, self._state, self._retention = findings, state, retention
        self._policies = _StoredPolicies()
        # By chain: a command's records follow each other in one chain, while other chains go on.
        self._commands: dict[int, _Command] = {}
        # The chains whose first records after the base may come of a command that is in it.
        self._midway = set(retention.dropped)

    async def check(self, record: Record) -> None:
        header, body = record.header, record.body
        if body.policy and (problem := await self._load_policy(record)):
            self._findings.fail(header.position, problem)
        if self._retention.has_dropped(header.position):
            return
        if body.command or header.kind in UNCOMMANDED:
            self._midway.discard(header.chain)
            self._end_command(header.position, "a record of kind {} should come before it")
        if header.kind in UNCOMMANDED:
            if problem := _overreach(record):
                self._findings.fail(header.position, problem)
            return
        if body.command:
            await self._run_again(record)
        command = self._commands.get(header.chain)
        if command is None or command.header.engine_revision != header.engine_revision:
            if header.chain not in self._midway:
                self._findings.fail(header.position, "no command accounts for it")
        elif command.expected == []:
            self._differs(command, header.position, "running its command again does not give it")
        elif command.expected and (difference := _difference(record, command.expected.pop(0))):
            self._differs(command, header.position, difference)

    def finish(self) -> None:
        for chain in list(self._commands):
            missing = "it is missing: the last command gave a record of kind {} too"
            self._end_command(self._findings.next_in(chain), missing)

    async def _run_again(self, record: Record) -> None:
        header, recorded = record.header, record.body.command
        assert recorded
        command = self._commands[header.chain] = _Command(header, None)
        if header.policy_version not in self._policies.texts:
            problem = f"the ledger does not hold its policy, {header.policy_version}"
            self._findings.fail(header.position, problem)
            return
        self._findings.derived_count += 1
        policy = self._policies[header.policy_version]
        policies, state = Policies(policy, self._policies), self._state.cache

        def run() -> list[Record] | Exception:
            session = state.session(header.session_id)
            if session and FORGOTTEN in session.user_messages:
                texts = (policy.text.yaml, *policy.text.imports.values())
                command.lacks_messages = any(map(_MAY_READ_MESSAGES.search, texts))
            try:
                return list(decide(policies, state, recorded, header.actor, header.time_us).records)
            except (CallError, KeyError) as error:
                return error

        if isinstance(found := await self._state.read(run), list):
            command.expected = found
        else:
            self._differs(command, header.position, f"its command fails when run again: {found}")

    def _end_command(self, at: Position, missing: str) -> None:
        command = self._commands.pop(at.chain, None)
        if command and command.expected:
            self._differs(command, at, missing.format(command.expected[0].header.kind))

    def _differs(self, command: _Command, at: Position, how: str) -> None:
        revision = command.header.engine_revision
        if command.lacks_messages:
            self._findings.derived_count -= 1
            self._findings.skipped_count += 1
            command.expected = None
        elif revision < ENGINE_REVISION:
            self._findings.note_revised(at, f"engine revision {revision} wrote it; {how}")
            command.expected = None
        else:
            self._findings.fail(at, how)

    async def _load_policy(self, record: Record) -> str | None:
        version, text = record.header.policy_version, record.body.policy
        if text and version not in self._policies.texts:
            try:
                policy = await asyncio.to_thread(load_stored_policy, text)
            except PolicyError as error:
                return f"its policy does not load: {error.problems[0]}"
            if policy.version != version:
                return "its policy's text does not have the version that it names"
            self._policies.add(policy)
        return None


def _overreach(record: Record) -> str | None:
    """Say so if a record that no command accounts for changes what decisions read."""
    rest = replace(record.body, message="", policy=None)
    if rest.retention:
        rest = replace(rest, retention=None, residues=(), erased=(), kept_messages={})
    return None if rest == Body() else f"a record of kind {record.header.kind} cannot change this"


def _difference(stored: Record, derived: Record) -> str | None:
    is_earlier = stored.header.engine_revision < ENGINE_REVISION
    ignored = WORDING | _BOOKKEEPING if is_earlier else WORDING
    members = [
        *_members_that_differ(stored.header, derived.header, _SEALING),
        *_members_that_differ(stored.body, derived.body, ignored),
    ]
    if is_earlier and "verdict" in members and derived.header.verdict:
        today = f"{derived.header.verdict} {derived.header.reason or ''}".strip()
        return f"its verdict was {stored.header.verdict}, and would now be {today}"
    return f"running its command again gives another {', '.join(members)}" if members else None


def _members_that_differ(
    ours: msgspec.Struct, theirs: msgspec.Struct, ignored: frozenset[str]
) -> list[str]:
    return [
        name
        for name in ours.__struct_fields__
        if name not in ignored and _differ(getattr(ours, name), getattr(theirs, name), ignored)
    ]


def _differ(ours: object, theirs: object, ignored: frozenset[str]) -> bool:
    if canonical(ours) == canonical(theirs):
        return False
    return canonical(_without(ignored, ours)) != canonical(_without(ignored, theirs))


def _without(ignored: frozenset[str], value: object) -> object:
    if isinstance(value, msgspec.Struct):
        names = (name for name in value.__struct_fields__ if name not in ignored)
        return {name: _without(ignored, getattr(value, name)) for name in names}
    return [_without(ignored, item) for item in value] if isinstance(value, tuple) else value
