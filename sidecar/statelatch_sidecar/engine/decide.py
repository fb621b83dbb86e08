"""The engine's one entry.

`decide` reads no clock, does no I/O and changes nothing that it is given. The caller stores the
records, applies them to its `State`, and only then sends the reply.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, assert_never

from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.decision import Ticket
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import SIDECAR, Kind, Record, Source
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.engine import events, outcomes, proposals, sessions
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.policy.model import Policy


class Policies(NamedTuple):
    current: Policy
    # By version, the current one included. A grant settles under the one that issued it.
    known: Mapping[str, Policy]

    @classmethod
    def only(cls, policy: Policy) -> "Policies":
        return cls(policy, {policy.version: policy})


@dataclass
class Reply:
    # The session as the command left it.
    session: Draft
    ticket: Ticket | None = None
    duplicate: bool = False
    conflict: bool = False

    @property
    def records(self) -> list[Record]:
        return self.session.records


def decide(policies: Policies, state: State, command: Command, actor: str, now_us: int) -> Reply:
    """Raises `CallError`, or `NotLoaded` from a state that is only a cache."""
    policy = policies.current
    session_id = _session_id(state, command)
    session = state.session(session_id)
    if session is None:
        if not isinstance(command, commands.Open):
            message = f"there is no session `{session_id}`; open it with OpenSession"
            raise CallError(Cause.SESSION_NOT_FOUND, message)
        draft = Draft(policy, state, sessions.new_session(policy, command, now_us), now_us)
        draft.set(identity=draft.identity)
        sessions.bind_shared(draft)
        draft.begin(command, actor, Source.HOST)
        draft.record(Kind.SESSION_OPENED)
        return Reply(draft)

    # What is overdue ends first, so that no answer depends on how promptly a timer fires.
    draft = Draft(policy, state, session, now_us)
    due_us = session.status.due_us
    # So does a review whose subject was held in another session, which could not reach it.
    overtaken = draft.holds and draft.reviews
    if overtaken or (due_us is not None and due_us <= now_us):
        draft.begin(commands.Expire(session_id), SIDECAR, Source.SIDECAR)
        outcomes.expire(draft)
        if draft.holds:
            draft.cancel_reviews("was held")
    return _run(policies, draft, command, actor)


def _run(policies: Policies, draft: Draft, command: Command, actor: str) -> Reply:
    match command:
        case commands.Propose() if command.validate_only:
            sessions.bind_shared(draft)
            return Reply(draft, Ticket(command, proposals.propose(draft, command)))
        case commands.Propose() | commands.SendEvent():
            if earlier := draft.ticket(command.decision_id):
                _check_repeat(earlier, command)
                return Reply(draft, earlier, duplicate=True)
            sessions.bind_shared(draft)
            if isinstance(command, commands.Propose):
                draft.begin(command, actor, Source.MODEL)
                proposals.propose(draft, command)
            else:
                draft.begin(command, actor, Source.HOST)
                events.send_event(draft, command)
            return Reply(draft, draft.ticket(command.decision_id))
        case commands.Report():
            ticket = draft.ticket(command.decision_id)
            assert ticket
            draft.begin(command, actor, Source.TOOL)
            duplicate, conflict = outcomes.report(draft, policies.known, command, ticket)
            return Reply(draft, draft.ticket(command.decision_id), duplicate, conflict)
        case commands.GetDecision():
            return Reply(draft, draft.ticket(command.decision_id))
        case commands.Open():
            sessions.check_same(draft.identity, command)
        case commands.Close():
            draft.begin(command, actor, Source.HOST)
            sessions.close_session(draft)
        case commands.GetSession() | commands.Expire():
            pass
        case _:
            assert_never(command)
    return Reply(draft)


def _session_id(state: State, command: Command) -> str:
    if not isinstance(command, commands.Report | commands.GetDecision):
        return command.session_id
    ticket = state.ticket(command.decision_id)
    if ticket is None:
        message = f"there is no decision `{command.decision_id}`; use the id that Propose returned"
        raise CallError(Cause.DECISION_NOT_FOUND, message)
    return ticket.request.session_id


def _check_repeat(earlier: Ticket, command: commands.Propose | commands.SendEvent) -> None:
    if earlier.request != command:
        message = f"request id `{command.request_id}` was used in this session with other content"
        raise CallError(Cause.REQUEST_ID_REUSED, f"{message}; repeat it unchanged, or use a new id")
