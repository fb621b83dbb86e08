"""The end of a denial: the shortest legal way on, in words for the model."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from statelatch_sidecar.policy import mcp_lookups
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import listing
from statelatch_sidecar.policy.samples import sample_call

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
    route = _route(policy, state, action)
    if route is None:
        return "It cannot be reached from here."
    return f"First {', then '.join(_doing(policy, name) for name in route)}."


def if_meant(policy: Policy, state: str, name: str) -> str:
    """The action is a guess, and is worded as one."""
    if name not in policy.state(state).actions:
        return f"If you meant `{name}`, it is not allowed now. {way_to(policy, state, name)}"
    return f"If you meant `{name}`, send {sample_call(policy.actions[name])} with the real values."


def way_to_supply(policy: Policy, state: str, sources: Collection[str]) -> str:
    """How to get a fact that any one of some actions and events supplies."""
    routes = {name: _route(policy, state, name) for name in sources}
    at_once = [name for name, route in routes.items() if route == ()]
    if at_once:
        return f"First {' or '.join(_doing(policy, name) for name in at_once)}."
    later = [(*route, name) for name, route in routes.items() if route]
    if later:
        return f"First {', then '.join(_doing(policy, name) for name in min(later, key=len))}."
    return f"It comes from {listing(sources, 'or')}, which cannot be reached from here."


@lru_cache(maxsize=1024)
def suppliers(policy: Policy, entity: str, field: str) -> tuple[str, ...]:
    """The lookups and events that can write a field without knowing what it holds."""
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
    """The events without which some fields cannot change, however the model tries."""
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
def _route(policy: Policy, start: str, goal: str) -> tuple[str, ...] | None:
    """The fewest actions and events that can lead to a state which permits the goal."""
    seen = {start}
    queue: deque[tuple[str, tuple[str, ...]]] = deque([(start, ())])
    while queue:
        state, route = queue.popleft()
        for name, targets in _moves(policy, state):
            if name == goal:
                return route
            queue += [(target, (*route, name)) for target in targets if target not in seen]
            seen.update(targets)
    return None


def _moves(policy: Policy, state: str) -> Iterator[tuple[str, list[str]]]:
    if policy.state(state).final:
        return
    for name in policy.state(state).actions:
        yield name, [step.goto for step in policy.actions[name].on_success if step.goto]
    for name, event in policy.events.items():
        if event.states is None or state in event.states:
            yield name, [step.goto for step in event.steps if step.goto]
