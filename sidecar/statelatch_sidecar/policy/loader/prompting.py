"""Loading what steers the model: examples, phrases, the prompt, routes and the classifier."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.cel import written_regex
from statelatch_sidecar.policy.expressions import Expression, Variable, VariableKind
from statelatch_sidecar.policy.expressions.namespace import Namespace
from statelatch_sidecar.policy.expressions.templates import load_template
from statelatch_sidecar.policy.model import RISK_ASSESSMENT, Action, Intent, Prompting, Route
from statelatch_sidecar.policy.problems import listing, suggest
from statelatch_sidecar.policy.shapes import MessageShape, Shape, Validation
from statelatch_sidecar.policy.shapes.catalogue import Catalogue
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Node
from statelatch_sidecar.policy.syntax.sections import Part

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# What a template of the context can use.
_TEMPLATE_NAMES = ("state", "stopped", "actions", "waiting", "facts", "denial", "corrections_left")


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


def load_phrases(node: Node) -> tuple[str, ...]:
    phrases = tuple(dict.fromkeys(item.text().strip() for item in node.items()))
    if node and len(phrases) < grammar.MIN_PHRASES:
        least = f"at least {grammar.MIN_PHRASES} different `phrases`"
        node.key.fail(f"give {least}, or leave the key out")
    return phrases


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
    cached_actions, cache_window_us = _route_cache(part["route_cache"], actions)
    prompt_names = names.nested("prompt")
    facts = {
        name: _public_expression(prompt_names, node)
        for name, node in prompt["facts"].named().items()
    }
    return Prompting(
        facts=facts,
        template=_template(prompt["template"], facts) if prompt["template"] else None,
        routes=_routes(part["routes"], prompt_names, actions),
        cached_actions=cached_actions,
        cache_window_us=cache_window_us,
        intent=_intent(part["intent"], actions),
    )


def _route_cache(node: Node, actions: Mapping[str, Action]) -> tuple[frozenset[str], int]:
    """Return the actions whose proposals are kept, and for how many microseconds."""
    if node and not node.is_mapping and node.one_of(("off",), "setting"):
        return frozenset(), 0
    part = grammar.ROUTE_CACHE.read(node)
    lookups = [name for name, action in actions.items() if action.lookup]
    listed = part["actions"].some_of(actions, "action") if part["actions"] else lookups
    # A secret or an assessment belongs to the one call that it came with.
    cached = (n for n in listed if not (actions[n].param_secrets or actions[n].high_risk))
    return frozenset(cached), part.duration_us("window")


def _public_expression(
    names: Namespace, node: Node, elements: Mapping[str, Variable] | None = None
) -> Expression:
    """Compile an expression whose value a model may see, and so must not be secret."""
    expression = names.expression(node, ("now",), elements)
    if expression.secret:
        node.fail("this value comes from a `debug_redact` field, which never reaches a model")
    return expression


def _template(node: Node, facts: Collection[str]) -> Any:
    # Only a policy that has a template pays for importing Jinja2.
    from statelatch_sidecar.policy.context_template import compile_context_template

    try:
        return compile_context_template(node.text(), _TEMPLATE_NAMES, facts)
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
    params = {}
    for name, value in part["params"].mapping().items():
        params[name] = _public_expression(names, value, elements)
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


def _intent(node: Node, actions: Mapping[str, Action]) -> Intent | None:
    """Load the classifier's settings, but not its model. None if no action has phrases."""
    part = grammar.INTENT.read(node)
    intent = Intent(
        phrases={name: action.phrases for name, action in actions.items() if action.phrases},
        model=_model(part["model"]),
        min_similarity=part.fraction("min_similarity"),
        min_margin=part.fraction("min_margin"),
    )
    if node and not intent.phrases:
        node.key.fail("no action has `phrases` to learn from; add some, or remove `intent`")
    return intent if intent.phrases else None


def _model(node: Node) -> Path | str:
    """Read `model` as a folder or as a hub's name.

    The spelling decides, so that a folder which is missing is never asked of the hub.
    """
    text = node.text() or grammar.DEFAULT_MODEL
    if text.startswith(("./", "../", "/")):
        return Path(node.document.file).parent / text
    if not _HUB_NAME.fullmatch(text):
        node.fail("expected a hub model as `owner/name`, or a folder as `./folder` or `/folder`")
    return text
