"""Loading a whole policy: every section checked, and every problem reported at once."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from statelatch_sidecar.domain.commands import USER_MESSAGE
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.expressions import Expression, Variable, VariableKind
from statelatch_sidecar.policy.expressions.analysis import Vocabularies
from statelatch_sidecar.policy.expressions.display import Displays
from statelatch_sidecar.policy.expressions.namespace import IDENTITY_FIELDS, Compiler, Namespace
from statelatch_sidecar.policy.loader.actions import ActionLoader
from statelatch_sidecar.policy.loader.backends import load_backends
from statelatch_sidecar.policy.loader.constants import load_constants, type_of
from statelatch_sidecar.policy.loader.functions import load_functions
from statelatch_sidecar.policy.loader.plans import planned
from statelatch_sidecar.policy.loader.prompting import load_prompting
from statelatch_sidecar.policy.loader.rules import read_mode, read_wide_rules
from statelatch_sidecar.policy.model import (
    ONCE,
    WRITER_WORDS,
    Action,
    EntityType,
    Limits,
    Policy,
    Property,
    StateType,
)
from statelatch_sidecar.policy.pins import Pins, read_pins
from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.policy.searchable import load_searchable
from statelatch_sidecar.policy.shapes import MessageShape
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
    entities = _entities(part["entities"], names, writers)
    lets = names.add_lets(part["let"])
    for node in (*lets.values(), part["failed_when"]):
        node.shared = bool(node)

    states, counters = _states(part, actions), part["counters"].named()
    backends = load_backends(part["backends"], types)
    loader = ActionLoader(
        backends=backends,
        names=names,
        entities=entities,
        states=states,
        sources=writers,
        needs=read_wide_rules(part["needs"].items(), grammar.POLICY_NEED, actions, tags),
        guards=read_wide_rules(part["guards"].items(), grammar.POLICY_GUARD, actions, tags),
        counters=dict(
            zip(
                counters,
                read_wide_rules(counters.values(), grammar.COUNTER, actions, tags),
                strict=True,
            )
        ),
        tags=tags,
        labels=labels,
        failed_when=part["failed_when"],
        mode=read_mode(part),
    )
    loaded = planned({name: loader.action(name, node) for name, node in actions.items()})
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
            _property(n, actions, events, states, tags, labels) for n in part["properties"].items()
        ),
        state_moves=_moves(part["states"].named(), "state", part["removed_states"]),
        action_moves=_moves(actions, "action", Node(document, None)),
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
    for name, action in actions.items():
        for rule in (*action.needs, *action.guards):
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


def _entities(node: Node, names: Namespace, writers: list[str]) -> dict[str, EntityType | None]:
    """Load the entities and add their names. An entity whose type is wrong is None."""
    entities: dict[str, EntityType | None] = {}
    before_entities = names.nested("")
    for name, entry in node.mapping().items():
        part = grammar.ENTITY.read(entry)
        shape = names.compiler.types.entity(part["type"])
        shared_by = _shared_by(part["shared_by"], before_entities)
        if not names.is_free(entry.key):
            continue
        names.variables[name] = Variable(name, VariableKind.ENTITY, shape.cel_type)
        entities[name] = None
        if isinstance(shape, MessageShape):
            entities[name] = EntityType(
                name, shape, shared_by, *_writers(part["writers"], shape, writers)
            )
    return entities


def _shared_by(node: Node, names: Namespace) -> Expression | None:
    if not node:
        return None
    key = names.expression(node, ())
    if not {field for _, field in key.reads} <= IDENTITY_FIELDS:
        node.fail("a key is fixed when a session opens; use its `id`, `subject` or `attributes`")
    elif key.type not in (cel_types.STRING, cel_types.DYN):
        node.fail(f"a key must be a string, but this is {key.type}")
    return key


def _writers(
    node: Node, shape: MessageShape, known: list[str]
) -> tuple[dict[str, tuple[str, ...]], frozenset[str]]:
    """Return who may write each field that is restricted, and the fields written only once."""
    writers, once = {}, set()
    for entry in node.mapping().values():
        field = entry.key.one_of(shape.fields, f"field of {shape.cel_type}")
        listed = [item.one_of([*known, *WRITER_WORDS], "writer") for item in entry.one_or_more()]
        if ONCE in listed:
            once.add(field)
        if listed != [ONCE]:
            writers[field] = tuple(writer for writer in listed if writer not in (ONCE, ""))
    return writers, frozenset(once)


def _states(part: Part, actions: Collection[str]) -> dict[str, StateType]:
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


def _moves(declared: Mapping[str, Node], what: str, removed: Node) -> dict[str, str]:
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


def _property(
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
