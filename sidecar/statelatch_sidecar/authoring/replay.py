"""Judging the calls of a recorded conversation, as if a sidecar had been there."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from statelatch_sidecar.authoring.desk import Desk
from statelatch_sidecar.domain import commands, limits
from statelatch_sidecar.domain.decision import Decision, Finding
from statelatch_sidecar.domain.record import Kind, Record
from statelatch_sidecar.domain.session import Hold
from statelatch_sidecar.domain.state import AGENT, State
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine.decide import Reply
from statelatch_sidecar.formats.transcripts import Conversation, ToolCall, UserTurn
from statelatch_sidecar.policy.model import Policy

# The state that a session left, and the one that it entered.
Transition: TypeAlias = tuple[str, str]


class Judged(NamedTuple):
    conversation: str
    call_index: int
    action: str
    decision: Decision
    # Why its recorded result could not be applied, if it could not.
    result_findings: tuple[Finding, ...]
    # The holds that would have stopped the session here, or at a user's turn since the last call.
    holds: tuple[Hold, ...]
    # Over the same span.
    transitions: tuple[Transition, ...]


def transitions_in(records: Iterable[Record]) -> tuple[Transition, ...]:
    """Opening a session is none, and nor is renaming its state."""
    headers = (record.header for record in records if record.header.kind is not Kind.MIGRATION)
    states = ((header.state_before, header.state_after) for header in headers)
    return tuple((before, after) for before, after in states if before not in ("", after))


def drop_holds(state: State, session_id: str) -> None:
    """Let a held session go on with clean counts, because the recording did."""
    session = state.session(session_id)
    if session is None or not (holds := session.status.holds):
        return
    status = replace(session.status, holds=(), corrections=0, strikes=())
    state.put(("session", session_id), replace(session, status=status))
    standing = state.standing(subject := session.identity.subject)
    others = tuple(hold for hold in standing.holds if hold not in holds)
    state.put(("subject", subject), replace(standing, holds=others, strikes=()))


class Replay:
    """Each conversation is its own session and subject, and shares nothing with the others."""

    def __init__(
        self, policy: Policy, conversation: Conversation, now_us: int, attributes: Mapping[str, str]
    ) -> None:
        self._steps, name = conversation.steps, conversation.id
        self._desk = Desk(policy, now_us)
        self._name = name
        # Since the last call. At the end, what the user's last turns did.
        self.holds: list[Hold] = []
        self.transitions: list[Transition] = []
        self._desk.run(commands.Open(name, bytes(16), name, dict(attributes)))

    def __iter__(self) -> Iterator[Judged]:
        indexes = itertools.count()
        for step in self._steps:
            if isinstance(step, UserTurn):
                self._hear(step.text)
            else:
                yield self._judge(step, next(indexes))

    def _hear(self, text: str) -> None:
        data = commands.bounded(limits.EVENT_BYTES, data_json=json_text({"text": text}))
        self._run(
            commands.SendEvent(self._name, self._desk.next_id(), commands.USER_MESSAGE, **data)
        )

    def _judge(self, call: ToolCall, index: int) -> Judged:
        decision_id = self._desk.next_id()
        proposal = commands.Propose(
            self._name,
            decision_id,
            turn_id=str(call.turn),
            action=call.action,
            recorded=True,
            **commands.bounded(limits.PROPOSAL_BYTES, params_json=call.params_json),
        )
        ticket = self._run(proposal).ticket
        assert ticket
        findings: tuple[Finding, ...] = ()
        if ticket.grant:
            settled = self._run(_report(decision_id, call)).ticket
            assert settled and settled.settlement
            findings = settled.settlement.findings
        holds, self.holds = tuple(self.holds), []
        moves, self.transitions = tuple(self.transitions), []
        return Judged(self._name, index, call.action, ticket.decision, findings, holds, moves)

    def _run(self, command: commands.Command) -> Reply:
        """Run a command, then note and drop any hold: the recording carried on."""
        reply = self._desk.run(command)
        self.transitions += transitions_in(reply.records)
        if holds := reply.session.holds:
            self.holds += holds
            drop_holds(self._desk.state, self._name)
            self._desk.state.items.pop(AGENT, None)
        return reply


def _report(decision_id: str, call: ToolCall) -> commands.Report:
    if call.result is None:
        return commands.Report(decision_id, unknown="The recording has no result.")
    if call.failed:
        return commands.Report(decision_id, error=call.result)
    return commands.Report(
        decision_id, **commands.bounded(limits.RESULT_BYTES, result_text=call.result)
    )
