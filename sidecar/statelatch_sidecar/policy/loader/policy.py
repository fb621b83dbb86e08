"""Loading a whole policy: every section checked, and every problem reported at once."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

from statelatch_sidecar.domain.commands import USER_MESSAGE
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.expressions import Variable, VariableKind
from statelatch_sidecar.policy.expressions.analysis import Vocabularies
from statelatch_sidecar.policy.expressions.display import Displays
from statelatch_sidecar.policy.expressions.namespace import Compiler, Namespace
from statelatch_sidecar.policy.loader.actions import ActionLoader
from statelatch_sidecar.policy.loader.backends import load_backends
from statelatch_sidecar.policy.loader.constants import load_constants, type_of
from statelatch_sidecar.policy.loader.entities import load_entities
from statelatch_sidecar.policy.loader.functions import load_functions
from statelatch_sidecar.policy.loader.plans import with_plans
from statelatch_sidecar.policy.loader.prompting import load_prompting
from statelatch_sidecar.policy.loader.rules import read_mode, read_policy_rule
from statelatch_sidecar.policy.loader.states import load_moves, load_property, load_states
from statelatch_sidecar.policy.model import (
    WRITER_WORDS,
    Action,
    Limits,
    Policy,
)
from statelatch_sidecar.policy.pins import Pins, read_pins
from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.policy.searchable import load_searchable
from statelatch_sidecar.policy.shapes.catalogue import Catalogue
from statelatch_sidecar.policy.shapes.protos import Protos
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Document, Node
from statelatch_sidecar.policy.syntax.imports import read_with_imports
from statelatch_sidecar.policy.syntax.sections import Part
from statelatch_sidecar.policy.syntax.sources import (
    Sources,
    read_sources,
    stored_sources,
    version_of,
)


def load_policy(path: Path, settings: Mapping[str, str] | None = None) -> Policy:
    """Load a policy file and its protos, with the constants that `settings` replaces.

    Raises `PolicyError`, `SettingError` for a wrong setting, or `OSError`.
    """
    return _load(read_sources(path, settings or {}), is_stored=False)


def load_stored_policy(text: PolicyText) -> Policy:
    """Load a policy from a ledger, without the checks that a later release has added."""
    return _load(stored_sources(text), is_stored=True)


def _load(sources: Sources, *, is_stored: bool) -> Policy:
    try:
        return _compile(sources, is_stored=is_stored)
    except RecursionError:
        problem = sources.document.problem(0, "the policy's types or lets nest too deeply")
        raise PolicyError([problem]) from None


def _compile(sources: Sources, *, is_stored: bool) -> Policy:
    document = sources.document
    part = read_with_imports(document, sources.imported)
    types = Catalogue(Protos(sources.text.protos, sources.paths))
    actions, events = _actions_and_events(part)
    writers = [*actions, *events]

    tags, labels = (
        {n: m.text() for n, m in part[key].named().items()} for key in ("tags", "labels")
    )
    vocabularies: Vocabularies = {
        "session.labels[]": ("label", labels),
        "session.state": ("state", part["states"].mapping()),
        "proposal.action": ("action", actions),
    }
    displays = Displays(part["display"])
    names = _built_in_names(Compiler(types, {} if is_stored else vocabularies, displays), actions)
    constants = load_constants(names.declared(part["constants"]), sources.text.settings)
    for name, value in constants.items():
        keys = tuple(value) if isinstance(value, dict) else None
        constant = Variable(name, VariableKind.CONSTANT, type_of(value), keys=keys, value=value)
        names.variables[name] = constant
    names.compiler.functions = load_functions(part["functions"], names)
    entities = load_entities(part["entities"], names, writers)
    lets = names.add_lets(part["let"])
    for node in (*lets.values(), part["failed_when"]):
        node.shared = bool(node)

    states, counters = load_states(part, actions), part["counters"].named()
    backends = load_backends(part["backends"], types)
    read_rule = partial(read_policy_rule, actions=actions, tags=tags)
    loader = ActionLoader(
        backends=backends,
        names=names,
        entities=entities,
        states=states,
        sources=writers,
        needs=[read_rule(node, grammar.POLICY_NEED) for node in part["needs"].items()],
        guards=[read_rule(node, grammar.POLICY_GUARD) for node in part["guards"].items()],
        counters={name: read_rule(node, grammar.COUNTER) for name, node in counters.items()},
        tags=tags,
        labels=labels,
        failed_when=part["failed_when"],
        mode=read_mode(part),
    )
    loaded = with_plans({name: loader.action(name, node) for name, node in actions.items()})
    loaded_events = {name: loader.event(name, node) for name, node in events.items()}
    shapes = [shape for action in loaded.values() for shape in (action.params, action.result)]
    shapes += (event.data for event in loaded_events.values())
    shapes += (entity.shape for entity in entities.values() if entity)
    policy = Policy(
        name=part["name"].text(),
        version=version_of(sources.text),
        text=sources.text,
        mode=loader.mode,
        constants=constants,
        entities={name: entity for name, entity in entities.items() if entity},
        initial=part["initial"].one_of(states, "state"),
        states=states,
        actions=loaded,
        events=loaded_events,
        backends=backends,
        limits=_limits(part["limits"]),
        prompting=load_prompting(part, names, loaded),
        searchable=load_searchable(part["searchable"], shapes),
        tags=tags,
        labels=labels,
        exits=part["exits"].some_of(states, "state"),
        properties=tuple(
            load_property(n, actions, events, states, tags, labels)
            for n in part["properties"].items()
        ),
        state_moves=load_moves(part["states"].named(), "state", part["removed_states"]),
        action_moves=load_moves(actions, "action", Node(document, None)),
        counted=frozenset(names.compiler.counted),
        pins=_pins(part["pins"], sources.text.pins),
        files=sources.files,
        displays=displays,
        types=types,
    )
    _check_counters(counters, loaded)
    _check_windows(loaded, part)
    if problems := document.problems + types.protos.problems:
        raise PolicyError(problems)
    # A broken expression hides the names in it, so this is told only of an otherwise sound policy.
    _check_use(document, lets, names.compiler)
    if part["display"]:
        displays.check(_displayable(policy, names.compiler))
    if document.problems:
        raise PolicyError(document.problems)
    return policy


def _pins(node: Node, text: str) -> Pins | None:
    if not node:
        return None
    try:
        return read_pins(text)
    except ValueError as error:
        problem = error if text else "the file is missing or empty"
        advice = "restore the file, or remove this key and run `statelatch pin`"
        node.fail(f"cannot read the pins in `{node.text()}`: {problem}; {advice}")
        return None


def _check_use(policy: Document, lets: Mapping[str, Node], compiler: Compiler) -> None:
    """Refuse the policy's own unused lets and functions. Imported ones may serve other policies."""
    unused = [(f"let `{n}`", let) for n, let in lets.items() if let not in compiler.checked_lets]
    functions = compiler.functions.items()
    unused += [(f"function `{n}`", f.node) for n, f in functions if n not in compiler.called]
    for what, node in unused:
        if node.document is policy:
            node.key.fail(f"nothing uses the {what}, so it cannot be checked; remove it")


def _displayable(
    policy: Policy, compiler: Compiler
) -> Iterator[tuple[str, str, cel_types.CelType]]:
    """Yield the owner, the name and the type of each field, let and constant."""
    for owner, descriptor in policy.types.protos.messages.items():
        for name, field in policy.types.message(descriptor).fields.items():
            yield owner, name, field.shape.cel_type
    yield from ((owner, name, kind) for (owner, name), kind in compiler.let_types.items())
    yield from (("", name, type_of(value)) for name, value in policy.constants.items())


def _check_counters(nodes: Mapping[str, Node], actions: Mapping[str, Action]) -> None:
    """Refuse a counter that would share its counts with another, or its name with a guard."""
    owners: dict[str, str] = {}
    for action in actions.values():
        guards = {guard.name for guard in action.guards}
        for counter in action.counters:
            name = counter.rule.name
            if owners.setdefault(counter.entity, name) != name:
                nodes[name].key.fail(
                    f"`{name}` would keep its counts with `{owners[counter.entity]}`"
                )
            elif name in guards:
                nodes[name].key.fail(f"`{action.name}` also has a guard `{name}`; rename one")


def _check_windows(actions: Mapping[str, Action], part: Part) -> None:
    """Refuse a `within` that would have no effect."""
    for name, action in actions.items():
        for rule in action.preconditions:
            if rule.within_us and not rule.awaited and name not in rule.sources:
                problem = f"the rule `{rule.name}` reads nothing that a lookup in its `from` writes"
                part["actions"].mapping()[name].key.fail(f"{problem}, so `within` cannot apply")


def _actions_and_events(part: Part) -> tuple[dict[str, Node], dict[str, Node]]:
    actions, events = part["actions"].named(), part["events"].named()
    for name, node in [*actions.items(), *events.items()]:
        if name in WRITER_WORDS:
            node.key.fail(f"`{name}` has its own meaning in `writers`; choose another name")
    events.setdefault(USER_MESSAGE, Node(part["actions"].document, None))
    for name in actions.keys() & events.keys():
        actions[name].key.fail(f"`{name}` is also an event; choose another name")
    return actions, events


def _built_in_names(compiler: Compiler, actions: Collection[str]) -> Namespace:
    session = compiler.types.built_in("Session").cel_type
    variables = [
        Variable("session", VariableKind.SESSION, session, keys=tuple(actions)),
        Variable("now", VariableKind.INPUT, cel_types.TIMESTAMP),
    ]
    return Namespace(compiler, {variable.name: variable for variable in variables}, {})


def _limits(node: Node) -> Limits:
    part = grammar.LIMITS.read(node)
    agent = grammar.AGENT_LIMITS.read(part["agent"]) if part["agent"] else None
    return Limits(
        corrections=part.count("corrections"),
        strikes=part.count("strikes"),
        review_timeout_us=part.duration_us("review_timeout"),
        by_subject=part.word("scope", "scope") == "subject",
        agent_trips=agent.count("trips") if agent else 0,
        agent_window_us=agent.duration_us("window") if agent else 0,
    )
