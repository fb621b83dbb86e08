"""The advice that ends a denial: what the model can do next, and how to write a call."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.policy import mcp_lookups
from statelatch_sidecar.policy.model import RISK_ASSESSMENT, Action, Policy
from statelatch_sidecar.policy.problems import listing
from statelatch_sidecar.policy.shapes import ListShape, MapShape, MessageShape, Shape, Untyped
from statelatch_sidecar.policy.shapes.scalars import Enumeration, Wrapper

WAIT_FOR_PERSON = "Make no more calls, and tell the user that a person will take over."
NOW_HELD = f"The session is now held. {WAIT_FOR_PERSON}"
# A longer list of the allowed actions would bury the rest of a denial, so it is left out.
LISTED_ACTIONS = 30


def callable_actions(policy: Policy, state: str) -> list[str]:
    """The actions that a state permits, less the MCP lookups, which no model can call."""
    return [name for name in policy.state(state).actions if name not in mcp_lookups.ACTIONS]


@lru_cache(maxsize=1024)
def allowed_now(policy: Policy, state: str) -> str:
    """The sentence that lists the actions which the model may call. Empty if they are too many."""
    actions = callable_actions(policy, state)
    if len(actions) > LISTED_ACTIONS:
        return ""
    listed = listing(actions, limit=LISTED_ACTIONS)
    return f"Allowed now: {listed}." if actions else "No action is allowed now."


def way_to(policy: Policy, state: str, action: str) -> str:
    """Say what must come first for an action to be permitted."""
    path = _shortest_path(policy, state, action)
    if path is None:
        return "It cannot be reached from here."
    return f"First {', then '.join(_doing(policy, name) for name in path)}."


def if_meant(policy: Policy, state: str, name: str) -> str:
    """Say how to call an action that the model is only guessed to have meant."""
    if name not in policy.state(state).actions:
        return f"If you meant `{name}`, it is not allowed now. {way_to(policy, state, name)}"
    return f"If you meant `{name}`, send {sample_call(policy.actions[name])} with the real values."


def way_to_supply(policy: Policy, state: str, sources: Collection[str]) -> str:
    """Say how to get a fact that any one of some actions and events supplies."""
    paths = {name: _shortest_path(policy, state, name) for name in sources}
    at_once = [name for name, path in paths.items() if path == ()]
    if at_once:
        return f"First {' or '.join(_doing(policy, name) for name in at_once)}."
    later = [(*path, name) for name, path in paths.items() if path]
    if later:
        return f"First {', then '.join(_doing(policy, name) for name in min(later, key=len))}."
    return f"It comes from {listing(sources, 'or')}, which cannot be reached from here."


@lru_cache(maxsize=1024)
def suppliers(policy: Policy, entity: str, field: str) -> tuple[str, ...]:
    """Return the lookups and events that can write a field without knowing what it holds."""
    steps = {name: action.on_success for name, action in policy.actions.items() if action.lookup}
    steps |= {name: event.steps for name, event in policy.events.items()}
    return tuple(
        name
        for name in steps
        if any(
            (entity, field) in write.target.places and not write.is_relative
            for step in steps[name]
            for write in step.writes
        )
    )


def events_behind(policy: Policy, reads: Iterable[tuple[str, str | None, str | None]]) -> list[str]:
    """Return the events without which some fields cannot change, however the model tries."""
    events = []
    for name, field, _ in reads:
        writers = (
            policy.entities[name].writers.get(field or "", ()) if name in policy.entities else ()
        )
        if not any(writer in policy.actions for writer in writers):
            events += [writer for writer in writers if writer in policy.events]
    return sorted(set(events))


def _doing(policy: Policy, name: str) -> str:
    # Told only to wait, a model repeats its call, since it has no way to do nothing.
    return f"call `{name}`" if name in policy.actions else f"answer the user and await `{name}`"


@lru_cache(maxsize=1024)
def _shortest_path(policy: Policy, start: str, goal: str) -> tuple[str, ...] | None:
    """Return the fewest actions and events that can lead to a state which permits the goal."""
    seen = {start}
    queue: deque[tuple[str, tuple[str, ...]]] = deque([(start, ())])
    while queue:
        state, path = queue.popleft()
        for name, targets in _moves(policy, state):
            if name == goal:
                return path
            queue += [(target, (*path, name)) for target in targets if target not in seen]
            seen.update(targets)
    return None


def _moves(policy: Policy, state: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each action and event that a state permits, with the states that it may lead to."""
    if policy.state(state).final:
        return
    for name in policy.state(state).actions:
        yield name, [step.goto for step in policy.actions[name].on_success if step.goto]
    for name, event in policy.events.items():
        if event.states is None or state in event.states:
            yield name, [step.goto for step in event.steps if step.goto]


def sample_call(action: Action) -> str:
    """Return the JSON of a call: the action's first example, or else one with placeholders.

    It comes from the policy, and never from a session.
    """
    # An author's example may hold a real code or key.
    secret = action.param_secrets
    shown = action.examples and not secret
    params = action.examples[0] if shown else _placeholder(action.params, "params", ())
    call = {"action": action.name, "params": params}
    if action.high_risk:
        call[RISK_ASSESSMENT] = "<what could go wrong>"
    return json_text(call)


def _placeholder(shape: Shape, name: str, outer: tuple[Shape, ...]) -> Json:
    """Return a value to fill in. `outer` has the messages around it, to end a recursion."""
    match shape:
        case MessageShape() if shape not in outer:
            members: dict[str, Json] = {}
            for key, field in shape.by_json_name.items():
                first_of_oneof = field.rivals and not members.keys() & field.rivals
                if field.required or first_of_oneof or isinstance(field.shape, ListShape):
                    members[key] = _placeholder(field.shape, key, (*outer, shape))
            return members
        case MessageShape() | MapShape() | Untyped():
            return {}
        case ListShape():
            return [] if shape.element in outer else [_placeholder(shape.element, name, outer)]
        case Wrapper():
            return _placeholder(shape.inner, name, outer)
        case Enumeration():
            return f"<{'|'.join(shape.numbers)}>"
    return f"<{name}>" if shape.zero in ("", None) else shape.zero
