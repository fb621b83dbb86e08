"""Unreachable states, dead ends and unused actions, in a policy that is taken as enforced."""

from collections import defaultdict

from statelatch_sidecar.authoring.model_check.knowledge import Knowledge
from statelatch_sidecar.authoring.model_check.moves import Configuration, Moves
from statelatch_sidecar.policy.model import Policy


def flaws(policy: Policy) -> list[str]:
    """A sentence for each unreachable state, dead end, and action that is never allowed."""
    moves = Moves(Knowledge(policy, ()), policy.actions, shadow=False)
    # By reachable state, the actions that it may grant.
    granted: dict[str, set[str]] = {policy.initial: set()}
    # By state, the states that lead to it without a person.
    leading_to: dict[str, set[str]] = defaultdict(set)
    unexplored = [policy.initial]
    while unexplored:
        state = unexplored.pop()
        for move in moves.after(Configuration(state, ())):
            granted[state].update([move.granted] if move.granted else ())
            for end in moves.settlements(move.to) if move.to.pending else [move]:
                if end.to.state not in granted:
                    granted[end.to.state] = set()
                    unexplored.append(end.to.state)
                if not end.by_person and end.to.state != state:
                    leading_to[end.to.state].add(state)

    allowed = set().union(*granted.values())
    return [
        *(f"The state `{s}` cannot be reached." for s in policy.states if s not in granted),
        *_dead_ends(policy, granted, leading_to),
        *(f"The action `{a}` is never allowed." for a in policy.actions if a not in allowed),
    ]


def _dead_ends(
    policy: Policy, granted: dict[str, set[str]], leading_to: dict[str, set[str]]
) -> list[str]:
    finishing = {state for state in granted if policy.states[state].final}
    unexplored = list(finishing)
    while unexplored:
        earlier = leading_to[unexplored.pop()] - finishing
        finishing |= earlier
        unexplored += earlier
    # Where only a person ends a session, or nothing does, it is enough that it can go on.
    if any(not policy.states[state].final for state in finishing):
        stuck, why = granted.keys() - finishing, "no final state can be reached from it"
    else:
        leavable = set().union(*leading_to.values())
        stuck = {state for state, actions in granted.items() if not actions} - leavable - finishing
        why = "it allows no action, and no event leaves it"
    return [f"The state `{s}` is a dead end: {why}." for s in policy.states if s in stuck]
