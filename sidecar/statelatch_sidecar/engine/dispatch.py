"""The engine's one entry.

`decide` reads no clock, does no I/O and changes nothing that it is given. The caller stores the
records, applies them to its `State`, and only then sends the reply.
"""

from collections.abc import Mapping
from typing import NamedTuple, assert_never

from msgspec import Struct
from msgspec.structs import replace

from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.decision import DecisionState
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind, Record, Source
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.engine import (
    answers,
    direct_writes,
    events,
    holds,
    labels,
    migrations,
    outcomes,
    reviews,
    sessions,
)
from statelatch_sidecar.engine.grants import propose
from statelatch_sidecar.engine.ruling import Proposal
from statelatch_sidecar.engine.view import SessionView
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.tool_calls import read_call

_ALERTS_KEPT = 64
_SOURCES = {
    commands.Propose: Source.MODEL,
    commands.Report: Source.TOOL,
    **dict.fromkeys((commands.Alert, commands.Migrate), Source.SIDECAR),
    **dict.fromkeys(
        (commands.Resolve, commands.Release, commands.Resume, commands.RemoveLabels), Source.PERSON
    ),
}


class Policies(NamedTuple):
    """The policy in effect, and those that open grants were issued under."""

    current: Policy
    # By version, with `current` among them. A grant settles under the policy that issued it.
    known: Mapping[str, Policy]


class Result(Struct, frozen=True):
    """What a command gives: the records to store, and what to answer once they are stored."""

    records: tuple[Record, ...]
    # The session as the command left it.
    session: SessionView
    decision_state: DecisionState | None = None
    duplicate: bool = False
    conflict: bool = False
    # After `GetReview` and `Resolve`.
    obstacle: reviews.Obstacle | None = None
    # After `Resolve`: the call fails with this, once the records are stored.
    refusal: CallError | None = None


def decide(policies: Policies, state: State, command: Command, actor: str, now_us: int) -> Result:
    """Run one command. Raises `CallError`, or `NotLoaded` from a state that is only a cache."""
    work = workspace_for(policies, state, command, now_us)
    work.begin(command, actor, _source(command))
    progress, duplicate, conflict = None, False, False
    if isinstance(command, commands.Request):
        progress, duplicate = _request(work, command)
    elif isinstance(command, commands.FollowUp):
        try:
            duplicate, conflict = _follow_up(work, policies.known, command, actor)
        except answers.RecordedRefusal as refusal:
            return Result(tuple(work.records), work.session, refusal=refusal.error)
        progress = work.decision_state(command.decision_id)
    elif isinstance(command, commands.Open):
        sessions.open_session(work, command, exists=bool(state.session(command.session_id)))
    elif isinstance(command, commands.Close):
        sessions.close_session(work)
    elif isinstance(command, commands.Migrate):
        migrations.migrate(work)
    elif isinstance(command, commands.Alert):
        duplicate = _alert(work, command)
    elif isinstance(command, commands.GetEntity):
        direct_writes.entity_named(work.policy, command.entity, command.shared_key)
    result = Result(tuple(work.records), work.session, progress, duplicate, conflict)
    if progress and isinstance(command, commands.GetReview | commands.Resolve):
        return replace(result, obstacle=reviews.obstacle(work, progress))
    return result


def workspace_for(policies: Policies, state: State, command: Command, now_us: int) -> Workspace:
    """Return a workspace on the command's session, with its overdue grants and reviews ended."""
    policy, session_id = policies.current, _session_id(state, command)
    session = state.session(session_id) if session_id else sessions.no_session(command, now_us)
    if session is None:
        return Workspace(
            policy, state, sessions.new_session(policy, command, session_id, now_us), now_us
        )
    work = Workspace(policy, state, session, now_us)
    if session_id and not isinstance(command, commands.Migrate):
        if session.status.pending:
            outcomes.catch_up(work, policies.known)
        if not policy.shared_entities <= session.identity.shared_keys.keys():
            required = isinstance(command, commands.Asking)
            work.attach_shared(sessions.with_shared_keys(policy, session.identity, required))
    return work


def _request(work: Workspace, command: commands.Request) -> tuple[DecisionState | None, bool]:
    """Return the request's decision state, and whether the request is a repeat."""
    if command.decision_id and (earlier := work.decision_state(command.decision_id)):
        if _as_sent(earlier.request) != _as_sent(command):
            message = f"request id `{command.request_id}` was used before with other content"
            advice = "repeat it unchanged, or use a new id"
            raise CallError(Cause.REQUEST_ID_REUSED, f"{message}; {advice}")
        return earlier, True
    match command:
        case commands.Propose():
            call = read_call(work.policy, command, work.session.identity)
            decision = propose(work, Proposal(command, call, counts=not command.validate_only))
            if command.validate_only:
                return DecisionState(command, decision), False
        case commands.SendEvent():
            events.send_event(work, command)
        case commands.SetFields():
            direct_writes.set_fields(work, command)
        case commands.RemoveLabels():
            labels.remove_labels(work, command)
        case commands.Resume():
            holds.resume(work, command)
        case _:
            assert_never(command)
    return work.decision_state(command.decision_id), False


def _alert(work: Workspace, command: commands.Alert) -> bool:
    """Record an alert, unless it has been raised before. Return whether it has."""
    agent = work.session.agent
    if command.once in agent.alerted:
        return True
    if command.once:
        work.set(agent=replace(agent, alerted=(*agent.alerted, command.once)[-_ALERTS_KEPT:]))
    work.record(Kind.ALERT, message=command.message)
    return False


def _as_sent(command: commands.Request) -> commands.Request:
    """Return a request without what the sidecar has added, which a repeat need not match."""
    if isinstance(command, commands.Propose):
        return replace(command, prompt_version="", likely_action="")
    return command


def _follow_up(
    work: Workspace, policies: Mapping[str, Policy], command: commands.FollowUp, actor: str
) -> tuple[bool, bool]:
    """Return whether the command is a repeat, and whether it conflicts with a settlement."""
    progress = work.decision_state(command.decision_id)
    assert progress
    match command:
        case commands.Report():
            return outcomes.report(work, policies, command, progress)
        case commands.Claim():
            return reviews.claim(work, command, progress), False
        case commands.Withdraw():
            return reviews.withdraw(work, progress), False
        case commands.Resolve():
            return answers.resolve(work, command, actor, progress), False
        case commands.Release():
            return holds.release(work, policies, command, progress), False
        case commands.GetReview():
            reviews.require_review(progress)
            return False, False
        case commands.GetDecision():
            return False, False
        case _:
            assert_never(command)


def _session_id(state: State, command: Command) -> str:
    """Return the id of the command's session, or "" if the command is about none."""
    if not isinstance(command, commands.FollowUp):
        return getattr(command, "session_id", "")
    progress = state.decision_state(command.decision_id)
    if progress and progress.session_id:
        return progress.session_id
    if isinstance(command, commands.Release):
        raise holds.no_such_hold(command)
    message = f"there is no decision `{command.decision_id}`; use the id that Propose returned"
    raise CallError(Cause.DECISION_NOT_FOUND, message)


def _source(command: Command) -> Source:
    if isinstance(command, commands.SetFields) and command.by_admin:
        return Source.PERSON
    if isinstance(command, commands.Resolve) and command.by_user:
        return Source.HOST
    if isinstance(command, commands.Close) and command.idle:
        return Source.SIDECAR
    return _SOURCES.get(type(command), Source.HOST)
