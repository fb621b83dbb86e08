"""The parts of the state that a command will most likely read. It loads any other as it goes."""

from collections.abc import Iterator

from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.decision import Ticket
from statelatch_sidecar.domain.session import Identity
from statelatch_sidecar.domain.state import Key, State
from statelatch_sidecar.engine import shared_keys
from statelatch_sidecar.policy.model import Policy


def named_keys(command: Command) -> Iterator[Key]:
    if session_id := getattr(command, "session_id", ""):
        yield ("session", session_id)
    if decision_id := getattr(command, "decision_id", ""):
        yield ("ticket", decision_id)
    if isinstance(command, commands.Open):
        yield ("subject", command.subject)
    elif isinstance(command, (commands.SetFields, commands.GetEntity)) and command.shared_key:
        yield ("shared", command.entity, command.shared_key)


def session_key(state: State, command: Command) -> Key | None:
    """A command that follows a decision names its session only through the ticket."""
    session_id = getattr(command, "session_id", "")
    if isinstance(command, commands.FollowUp):
        ticket = state.items.get(("ticket", command.decision_id))
        session_id = ticket.session_id if isinstance(ticket, Ticket) else ""
    return ("session", session_id) if session_id else None


def implied_keys(policy: Policy, state: State, command: Command) -> Iterator[Key]:
    """Return the keys of the subject and the shared entities that the command's session uses."""
    keys = {}
    if session := state.items.get(session_key(state, command) or ()):
        yield ("subject", session.identity.subject)
        keys = session.identity.shared_keys
    elif isinstance(command, commands.Open) and policy.shared_entities:
        identity = Identity(command.session_id, b"", 0, command.subject, command.attributes)
        keys = shared_keys(policy, identity)
    for name, key in keys.items():
        yield ("shared", name, key)
