"""Judging the calls of a recorded conversation, as if a sidecar had been there."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from statelatch_sidecar.authoring.in_memory import InMemoryEngine
from statelatch_sidecar.domain import commands, limits
from statelatch_sidecar.domain.decision import Decision, Finding
from statelatch_sidecar.domain.record import Kind, Record
from statelatch_sidecar.domain.session import Hold
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine import Result
from statelatch_sidecar.formats.namespaces import action_name
from statelatch_sidecar.formats.transcripts import Conversation, RecordedCall, UserMessage
from statelatch_sidecar.policy.model import Policy

# The state that a session left, and the one that it entered.
Transition: TypeAlias = tuple[str, str]


class Start(NamedTuple):
    """When a conversation with no recorded times takes place."""

    time_us: int
    # Whether a conversation that has times is moved to start then too.
    is_forced: bool = False


class JudgedCall(NamedTuple):
    """A recorded call, and what the policy makes of the call and of its result."""

    conversation: str
    call_index: int
    action: str
    decision: Decision
    # Why its recorded result could not be applied, if it could not.
    result_findings: tuple[Finding, ...]
    # The holds that would have stopped the session at this call, or since the last call.
    holds: tuple[Hold, ...]
    # The changes of state since the last call, this call's included.
    transitions: tuple[Transition, ...]


def transitions_in(records: Iterable[Record]) -> tuple[Transition, ...]:
    """The changes of state in the records. Opening a session or renaming a state is not one."""
    headers = (record.header for record in records if record.header.kind is not Kind.MIGRATION)
    states = ((header.state_before, header.state_after) for header in headers)
    return tuple((before, after) for before, after in states if before not in ("", after))


class Replay:
    """One conversation under one policy. Iterating over it judges each call.

    The conversation is its own session and subject, and shares nothing with other conversations.
    The clock follows the recorded times, and never goes back.
    """

    def __init__(
        self,
        policy: Policy,
        conversation: Conversation,
        start: Start,
        attributes: Mapping[str, str],
    ) -> None:
        self._steps, name = conversation.steps, conversation.id
        recorded_us = next((step.time_us for step in self._steps if step.time_us), start.time_us)
        self._shift_us = start.time_us - recorded_us if start.is_forced else 0
        self._engine = InMemoryEngine(policy, recorded_us + self._shift_us)
        self._name = name
        # What has happened since the last call: at the end, what the user's last messages did.
        self.holds: list[Hold] = []
        self.transitions: list[Transition] = []
        self._engine.run(commands.Open(name, bytes(16), name, dict(attributes)))

    def __iter__(self) -> Iterator[JudgedCall]:
        indexes = itertools.count()
        for step in self._steps:
            if step.time_us:
                self._engine.now_us = max(self._engine.now_us, step.time_us + self._shift_us)
            if isinstance(step, UserMessage):
                self._hear(step.text)
            elif step.repeated:
                self._judge(step, next(indexes))
            else:
                yield self._judge(step, next(indexes))

    def _hear(self, text: str) -> None:
        data = commands.bounded(limits.EVENT_BYTES, data_json=json_text({"text": text}))
        self._run(
            commands.SendEvent(self._name, self._engine.next_id(), commands.USER_MESSAGE, **data)
        )

    def _judge(self, call: RecordedCall, index: int) -> JudgedCall:
        decision_id = self._engine.next_id()
        action = action_name(call.namespace, call.action, self._engine.policy.actions)
        proposal = commands.Propose(
            self._name,
            decision_id,
            turn_id=str(call.turn),
            action=action,
            **commands.bounded(limits.PROPOSAL_BYTES, params_json=call.params_json),
        )
        progress = self._follow(self._engine.as_if_run(proposal)).decision_state
        assert progress
        findings: tuple[Finding, ...] = ()
        if progress.grant:
            settled = self._run(_report(decision_id, call)).decision_state
            assert settled and settled.settlement
            findings = settled.settlement.findings
        elif call.result is not None and action in self._engine.policy.actions:
            findings = (Finding("params", "The params of its call could not be read."),)
        holds, self.holds = tuple(self.holds), []
        moves, self.transitions = tuple(self.transitions), []
        return JudgedCall(self._name, index, action, progress.decision, findings, holds, moves)

    def _run(self, command: commands.Command) -> Result:
        return self._follow(self._engine.run(command))

    def _follow(self, result: Result) -> Result:
        """Note what a command did, and lift any hold: the recording carried on."""
        self.transitions += transitions_in(result.records)
        if holds := result.session.holds:
            self.holds += holds
            self._engine.carry_on(self._name)
        return result


def _report(decision_id: str, call: RecordedCall) -> commands.Report:
    if call.result is None:
        return commands.Report(decision_id, unknown="The recording has no result.")
    if call.failed:
        return commands.Report(decision_id, error=call.result)
    return commands.Report(
        decision_id, **commands.bounded(limits.RESULT_BYTES, result_text=call.result)
    )
