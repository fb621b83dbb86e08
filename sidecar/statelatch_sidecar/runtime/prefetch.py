"""The parts of the state that commands will most likely read. A command loads any other itself."""

from collections.abc import Iterable

from statelatch_sidecar.domain.commands import Command, FollowUp, GetEntity, Open, SetFields
from statelatch_sidecar.domain.decision import DecisionState
from statelatch_sidecar.domain.session import Identity
from statelatch_sidecar.domain.state import Key, State
from statelatch_sidecar.engine import shared_keys
from statelatch_sidecar.policy.model import Policy


def named_keys(commands: Iterable[Command]) -> list[Key]:
    """Return the keys that the commands name themselves."""
    keys: list[Key] = []
    for command in commands:
        if session_id := getattr(command, "session_id", ""):
            keys.append(("session", session_id))
        if decision_id := getattr(command, "decision_id", ""):
            keys.append(("decision", decision_id))
        if isinstance(command, Open):
            keys.append(("subject", command.subject))
        elif isinstance(command, (SetFields, GetEntity)) and command.shared_key:
            keys.append(("shared", command.entity, command.shared_key))
    return keys


def session_keys(state: State, commands: Iterable[Command]) -> list[Key]:
    """Return the keys of the commands' sessions. A follow-up names its session by its decision."""
    keys: list[Key] = []
    for command in commands:
        session_id = getattr(command, "session_id", "")
        if isinstance(command, FollowUp):
            decision = state.items.get(("decision", command.decision_id))
            session_id = decision.session_id if isinstance(decision, DecisionState) else ""
        if session_id:
            keys.append(("session", session_id))
    return keys


def implied_keys(
    policy: Policy, state: State, commands: Iterable[Command], sessions: Iterable[Key]
) -> list[Key]:
    """Return the keys of the subjects and the shared entities that the commands' sessions use."""
    keys: list[Key] = []
    pairs: list[tuple[str, str]] = []
    for session in filter(None, map(state.items.get, sessions)):
        keys.append(("subject", session.identity.subject))
        pairs += session.identity.shared_keys.items()
    for command in commands if policy.shared_entities else ():
        if isinstance(command, Open) and not state.items.get(("session", command.session_id)):
            identity = Identity(command.session_id, b"", 0, command.subject, command.attributes)
            pairs += shared_keys(policy, identity).items()
    return keys + [("shared", *pair) for pair in pairs]
