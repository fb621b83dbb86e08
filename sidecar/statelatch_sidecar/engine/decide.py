"""The engine's one entry.

`decide` reads no clock, does no I/O and changes nothing that it is given. The caller stores the
records, applies them to its `State`, and only then sends the reply.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.decision import Ticket
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import SIDECAR, Kind, Record, Source
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.engine import (
    direct,
    events,
    holds,
    migrations,
    outcomes,
    proposals,
    reviews,
    sessions,
)
from statelatch_sidecar.engine.draft import Draft
from statelatch_sidecar.policy.model import Policy


class Policies(NamedTuple):
    current: Policy
    # By version, the current one included. A grant settles under the one that issued it.
    known: Mapping[str, Policy]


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
    if not session_id:
        session = sessions.no_session(command, now_us)
    elif found := state.session(session_id):
        session = found
    elif isinstance(command, commands.Open):
        return Reply(sessions.open_session(policy, state, command, actor, now_us))
    else:
        message = f"there is no session `{session_id}`; open it with OpenSession"
        raise CallError(Cause.SESSION_NOT_FOUND, message)

    draft = Draft(policy, state, session, now_us)
    if isinstance(command, commands.Migrate):
        draft.begin(command, actor, Source.SIDECAR)
        migrations.migrate(draft)
        return Reply(draft)
    _catch_up(draft)
    sessions.bind_shared(draft, required=isinstance(command, commands.Asking))
    draft.begin(command, actor, _source(command))
    if isinstance(command, commands.Request):
        return _request(draft, command)
    if isinstance(command, commands.FollowUp):
        return _follow_up(policies, draft, command)
    if isinstance(command, commands.Open):
        sessions.check_same(draft.identity, command)
    elif isinstance(command, commands.Close):
        sessions.close_session(draft)
    elif isinstance(command, commands.Alert):
        draft.record(Kind.ALERT, message=command.message)
    elif isinstance(command, commands.GetEntity):
        direct.entity_named(policy, command.entity, command.shared_key)
    return Reply(draft)


def _catch_up(draft: Draft) -> None:
    """What is overdue ends first, so that no answer depends on how promptly a timer fires.

    So does a review whose subject was held in another session, which could not reach it.
    """
    if not draft.status.pending:
        return
    due_us = draft.status.due_us
    was_held = any(review.hold_count != draft.standing.hold_count for review in draft.reviews)
    if was_held or (due_us is not None and due_us <= draft.now_us):
        draft.begin(commands.Expire(draft.identity.session_id), SIDECAR, Source.SIDECAR)
        outcomes.expire(draft)
        if was_held:
            draft.cancel_reviews("was held")


def _request(draft: Draft, command: commands.Request) -> Reply:
    if isinstance(command, commands.Propose) and command.validate_only:
        return Reply(draft, Ticket(command, proposals.propose(draft, command)))
    if earlier := draft.ticket(command.decision_id):
        if _as_sent(earlier.request) != _as_sent(command):
            message = f"request id `{command.request_id}` was used before with other content"
            raise CallError(
                Cause.REQUEST_ID_REUSED, f"{message}; repeat it unchanged, or use a new id"
            )
        return Reply(draft, earlier, duplicate=True)
    match command:
        case commands.Propose():
            proposals.propose(draft, command)
        case commands.SendEvent():
            events.send_event(draft, command)
        case commands.SetFields():
            direct.set_fields(draft, command)
        case commands.Resume():
            holds.resume(draft, command)
        case _:
            assert_never(command)
    return Reply(draft, draft.ticket(command.decision_id))


def _as_sent(command: commands.Request) -> commands.Request:
    if isinstance(command, commands.Propose):
        return replace(command, prompt_version="", likely_action="")
    return command


def _follow_up(policies: Policies, draft: Draft, command: commands.FollowUp) -> Reply:
    ticket = draft.ticket(command.decision_id)
    assert ticket
    duplicate = conflict = False
    match command:
        case commands.Report():
            duplicate, conflict = outcomes.report(draft, policies.known, command, ticket)
        case commands.Claim():
            duplicate = reviews.claim(draft, command, ticket)
        case commands.Withdraw():
            duplicate = reviews.withdraw(draft, ticket)
        case commands.Resolve():
            duplicate = reviews.resolve(draft, command, ticket)
        case commands.Release():
            duplicate = holds.release(draft, policies.known, command, ticket)
        case commands.GetDecision():
            pass
        case _:
            assert_never(command)
    return Reply(draft, draft.ticket(command.decision_id), duplicate, conflict)


def _session_id(state: State, command: Command) -> str:
    """Empty for a command that is about no session."""
    if not isinstance(command, commands.FollowUp):
        return getattr(command, "session_id", "")
    ticket = state.ticket(command.decision_id)
    if ticket and ticket.session_id:
        return ticket.session_id
    if isinstance(command, commands.Release):
        raise holds.no_such_hold(command)
    message = f"there is no decision `{command.decision_id}`; use the id that Propose returned"
    raise CallError(Cause.DECISION_NOT_FOUND, message)


def _source(command: Command) -> Source:
    match command:
        case commands.Propose():
            return Source.MODEL
        case commands.Alert() | commands.Close(idle=True):
            return Source.SIDECAR
        case commands.Report():
            return Source.TOOL
        case commands.Resolve() | commands.Release() | commands.Resume():
            return Source.PERSON
        case commands.SetFields(by_admin=True):
            return Source.PERSON
    return Source.HOST
