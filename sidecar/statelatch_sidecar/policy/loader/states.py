"""Loading the state machine, the old names of states and actions, and the claims about paths."""

from collections.abc import Collection, Mapping

from statelatch_sidecar.policy.model import (
    Property,
    StateType,
)
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Node
from statelatch_sidecar.policy.syntax.sections import Part


def load_states(part: Part, actions: Collection[str]) -> dict[str, StateType]:
    anytime = part["anytime"].some_of(actions, "action")
    states = {}
    for name, node in part["states"].named().items():
        state = grammar.STATE.read(node)
        state["description"].text()
        own, final = state["actions"].some_of(actions, "action"), state["final"].flag()
        if own and final:
            state["actions"].key.fail("a final state permits no actions; remove them, or `final`")
        states[name] = StateType(name, () if final else tuple(dict.fromkeys(own + anytime)), final)
    return states


def load_moves(declared: Mapping[str, Node], what: str, removed: Node) -> dict[str, str]:
    """Map each old name of a state or an action to its new name.

    An old name must be out of use, or its sessions would be moved again at every reload.
    """
    pairs = [(new.key, new.one_of(declared, what)) for new in removed.mapping().values()]
    for name, node in declared.items():
        if old := node.mapping().get("renamed_from"):
            pairs += [(item, name) for item in old.one_or_more()]
    moves: dict[str, str] = {}
    for old, new in pairs:
        if old.name() in declared:
            old.fail(f"the policy still has the {what} `{old.name()}`, so it cannot be an old name")
        elif old.name() in moves:
            old.fail(f"`{old.name()}` already becomes `{moves[old.name()]}`")
        moves[old.name()] = new
    return moves


def load_property(
    node: Node,
    actions: Collection[str],
    events: Collection[str],
    states: Collection[str],
    tags: Collection[str],
    labels: Collection[str],
) -> Property:
    part = grammar.PROPERTY.read(node)
    if sum(bool(part[key]) for key in grammar.SUBJECTS) != 1:
        node.fail("a property is about one `action`, one `tag` or one `state`")
    if sum(bool(part[key]) for key in grammar.CLAIMS) != 1:
        node.fail(
            "a property makes one claim: `only_after`, `never_after`, `at_most` or `reviewed_after`"
        )
    if (reviewed := part["reviewed_after"]) and part["state"]:
        reviewed.key.fail("a state is not reviewed; name an `action` or a `tag`")
    elif reviewed and not reviewed.items():
        reviewed.fail("name at least one label")
    earlier = ([*actions, *events, *states], "action, event or state")
    for claim in (part["only_after"], part["never_after"]):
        if claim.text() in states and (claim.text() in actions or claim.text() in events):
            claim.fail(f"`{claim.text()}` is a state, and an action or event too; rename one")
    return Property(
        name=part["name"].name(),
        action=part["action"].one_of(actions, "action"),
        tag=part["tag"].one_of(tags, "tag"),
        state=part["state"].one_of(states, "state"),
        only_after=part["only_after"].one_of(*earlier),
        never_after=part["never_after"].one_of(*earlier),
        at_most=part.count("at_most") if part["at_most"] else None,
        reviewed_after=reviewed.some_of(labels, "label"),
    )
