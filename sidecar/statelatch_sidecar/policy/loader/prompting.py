"""Loading what steers the model: an action's examples, the prompt, and routes."""

from collections.abc import Collection, Mapping
from typing import Any

from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.cel import written_regex
from statelatch_sidecar.policy.expressions import Expression, Variable, VariableKind
from statelatch_sidecar.policy.expressions.namespace import Namespace
from statelatch_sidecar.policy.expressions.templates import load_template
from statelatch_sidecar.policy.loader.intent import load_intent
from statelatch_sidecar.policy.model import RISK_ASSESSMENT, Action, Prompting, Route
from statelatch_sidecar.policy.problems import listing, suggest
from statelatch_sidecar.policy.shapes import MessageShape, Shape, Validation
from statelatch_sidecar.policy.shapes.catalogue import Catalogue
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Node
from statelatch_sidecar.policy.syntax.sections import Part

# What a template of the context can use.
TEMPLATE_NAMES = ("state", "stopped", "actions", "waiting", "facts", "denial", "corrections_left")


def load_examples(node: Node, params: Shape, types: Catalogue) -> tuple[Json, ...]:
    """Load an action's examples, and note each that would be denied as params."""
    examples = []
    for item in node.items():
        validation, value = Validation("params"), item.value()
        if not isinstance(value, dict | None):
            item.fail("an example gives the action's params, as `{name: value}`")
            continue
        example = params.read(value or {}, "", validation)
        if not validation.findings:
            types.rules.check(params, example, validation)
        for finding in validation.findings:
            item.fail(f"this example would be denied: {finding.message}")
        examples.append(example)
    return tuple(examples)


def is_high_risk(node: Node, params: Shape) -> bool:
    """Read `high_risk`, and note a param whose name the assessment would need."""
    if node.flag() and isinstance(params, MessageShape) and RISK_ASSESSMENT in params.by_json_name:
        node.fail(
            f"a tool call carries its `{RISK_ASSESSMENT}` as a param; rename the action's own"
        )
    return node.flag()


def load_prompting(part: Part, names: Namespace, actions: Mapping[str, Action]) -> Prompting:
    """Load the sections `prompt`, `routes`, `route_cache` and `intent`."""
    prompt = grammar.PROMPT.read(part["prompt"])
    cache = part["route_cache"]
    is_off = cache and not cache.is_mapping and cache.one_of(("off",), "setting")
    caching = None if is_off else grammar.ROUTE_CACHE.read(cache)
    lookups = [name for name, action in actions.items() if action.lookup]
    listed = caching["actions"] if caching else None
    cached = listed.some_of(actions, "action") if listed else lookups if caching else ()
    prompt_names = names.nested("prompt")
    facts = {
        name: _public_expression(prompt_names, node)
        for name, node in prompt["facts"].named().items()
    }
    return Prompting(
        facts=facts,
        template=_template(prompt["template"], facts) if prompt["template"] else None,
        routes=_routes(part["routes"], prompt_names, actions),
        # A secret or an assessment belongs to the one call that it came with.
        cached_actions=frozenset(
            n for n in cached if not (actions[n].params.secrets or actions[n].high_risk)
        ),
        cache_window_us=caching.duration_us("window") if caching else 0,
        intent=load_intent(part["intent"], actions),
    )


def _public_expression(
    names: Namespace, node: Node, elements: Mapping[str, Variable] | None = None
) -> Expression:
    """Compile an expression whose value a model may see, and so must not be secret."""
    expression = names.expression(node, ("now",), elements)
    if expression.secret:
        node.fail("this value comes from a `debug_redact` field, which never reaches a model")
    return expression


def _template(node: Node, facts: Collection[str]) -> Any:
    from statelatch_sidecar.policy.context_template import compile_context_template

    try:
        return compile_context_template(node.text(), TEMPLATE_NAMES, facts)
    except ValueError as error:
        node.fail(str(error))
        return None


def _routes(node: Node, names: Namespace, actions: Mapping[str, Action]) -> tuple[Route, ...]:
    routes: list[Route] = []
    for item in node.items():
        route = _route(item, names, actions)
        if route.name and any(route.name == other.name for other in routes):
            item.fail(f"there is already a route named `{route.name}`; rename one")
        routes.append(route)
    return tuple(routes)


def _route(node: Node, names: Namespace, actions: Mapping[str, Action]) -> Route:
    part = grammar.ROUTE.read(node)
    if bool(part["action"]) == bool(part["reply"]):
        node.fail("a route gives one `action` or one `reply`")
    if not (part["when"] or part["match"]):
        node.fail("a route needs a `match`, a `when`, or both")
    pattern = None
    try:
        pattern = written_regex(part["match"].text()) if part["match"] else None
    except ValueError as error:
        part["match"].fail(str(error))
    groups = tuple(pattern.groupindex) if pattern else ()
    captures = cel_types.map_of(cel_types.STRING, cel_types.STRING)
    elements = {
        "message": Variable("message", VariableKind.INPUT, cel_types.STRING),
        "match": Variable("match", VariableKind.INPUT, captures, keys=groups),
    }
    action = actions.get(part["action"].one_of(actions, "action"))
    params = {
        name: _public_expression(names, value, elements)
        for name, value in part["params"].mapping().items()
    }
    for name, value in part["params"].mapping().items():
        if names.compiler.types.holds_secrets(params[name].type):
            value.fail("this value holds a `debug_redact` field, which a route cannot pass on")
    if action:
        _check_params(node, part, action, params)
    elif part["params"] and part["reply"]:
        part["params"].key.fail("a reply has no params")
    return Route(
        name=part["name"].name(),
        pattern=pattern,
        when=names.condition(part["when"], ("now",), elements) if part["when"] else None,
        action=action.name if action else "",
        params=params,
        reply=load_template(part["reply"], names, ("now",), elements),
    )


def _check_params(node: Node, part: Part, action: Action, params: Mapping[str, Expression]) -> None:
    """Note a route whose action could not be proposed with the route's params."""
    if action.high_risk:
        part["action"].fail(f"`{action.name}` is high-risk, and a route cannot assess that")
    if not isinstance(action.params, MessageShape):
        return
    fields = action.params.by_json_name
    for name, value in part["params"].mapping().items():
        if name not in fields:
            value.key.fail(f"unknown param `{name}`; {suggest(name, fields)}")
        elif not fields[name].shape.accepts(params[name].type):
            value.fail(
                f"`{name}` is {fields[name].shape.cel_type}, but this is {params[name].type}"
            )
    if missing := [name for name, field in fields.items() if field.required and name not in params]:
        node.fail(f"`{action.name}` needs {listing(missing)} under `params`")
