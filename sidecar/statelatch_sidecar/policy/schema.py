"""The JSON Schema (draft 7) of the policy file, for editors.

It knows keys and the forms of values. Names, types and expressions are the loader's to check.
"""

import json
from typing import Any

_Schema = dict[str, Any]

_TEXT: _Schema = {"type": "string"}
_FLAG: _Schema = {"type": "boolean"}
# YAML reads the expressions `true` and `0` as values, and the loader takes their text.
_EXPRESSION: _Schema = {"type": ["string", "number", "boolean"]}
_FRACTION: _Schema = {"type": "number", "minimum": 0, "maximum": 1}
_NAME = _TEXT | {"pattern": "^[A-Za-z_][A-Za-z0-9_.-]{0,127}$"}
_DURATION = _TEXT | {"pattern": "^( *[0-9]{1,9} *(ms|s|m|h|d))+ *$"}


def schema_text() -> str:
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Statelatch policy"}
    return json.dumps(head | _POLICY, indent=2) + "\n"


def _keys(required: str = "", /, **keys: tuple[_Schema, str]) -> _Schema:
    """A mapping with these keys alone. A Python keyword is written with `_` after it."""
    properties = {
        key.removesuffix("_"): {"description": description, **form}
        for key, (form, description) in keys.items()
    }
    form = {"type": "object", "required": required.split()} if required else _or_empty("object")
    return form | {"properties": properties, "additionalProperties": False}


def _or_empty(kind: str) -> _Schema:
    return {"type": [kind, "null"]}


def _list(element: _Schema) -> _Schema:
    return _or_empty("array") | {"items": element}


def _map(value: _Schema) -> _Schema:
    return _or_empty("object") | {"additionalProperties": value}


def _named(value: _Schema) -> _Schema:
    return _map(value) | {"propertyNames": _NAME}


def _count(least: int) -> _Schema:
    return {"type": "integer", "minimum": least}


def _one_of(*words: str) -> _Schema:
    return {"enum": list(words)}


_NAMES = _list(_TEXT)
_ONE_OR_MORE: _Schema = {"type": ["string", "array"], "items": _TEXT}

_DESCRIPTION = (_TEXT, "What it is for.")
_RENAMED_FROM = (_ONE_OR_MORE, "Its earlier names. Live sessions that use one are moved.")
_LET = (_map(_EXPRESSION), "Named expressions, each evaluated when it is first used.")
_FAILED_WHEN = (_EXPRESSION, "Recognises, in `result_text`, a failure sent as an ordinary result.")
_MODE = {
    "mode": (_one_of("enforce", "shadow"), "`shadow` records the verdict and allows the call."),
    "enforce_percent": (
        _count(0) | {"maximum": 100},
        "Beside `mode: shadow`, the share of subjects for whom it is enforced.",
    ),
}
_SCOPE = {
    "when": (_EXPRESSION, "It applies only if this is true."),
    "for_each": (
        _map(_EXPRESSION) | {"minProperties": 1, "maxProperties": 1},
        "`{name: list or map}`. It applies to each element.",
    ),
}

_RULE = _SCOPE | {
    "name": (_NAME, "The rule's name in findings."),
    "require": (_EXPRESSION, "The rule is met only when this is true."),
    "message": (_TEXT, "What the model is told. `{...}` holds an expression."),
}
_FROM = (_NAMES, "The actions or events that supply what is missing.")
_NEED = _RULE | {"from_": _FROM}
_GUARD = {
    **_NEED,
    **_MODE,
    "else_": (_one_of("deny", "review", "hold", "warn"), "What a failure does. Default: `deny`."),
    "strike": (_FLAG, "Counts a strike even for a review or a warning."),
    "alert": (_FLAG, "Raises an alert on every failure."),
}
_APPLIES_TO = {"actions": (_NAMES | {"minItems": 1}, "The actions it applies to. Default: all.")}


def _rules(keys: dict[str, tuple[_Schema, str]]) -> _Schema:
    return _list(_keys("name require", **keys))


_STEPS = _list(
    _keys(
        **_SCOPE,
        set=(
            _map(_EXPRESSION),
            "`path: expression`. A path is an entity, then `.field` or `[key]`.",
        ),
        delete=(_ONE_OR_MORE, "The paths to clear."),
        goto=(_TEXT, "The next state."),
        hold=(_TEXT, "Holds the session, with this message for a person."),
        alert=(_TEXT, "Raises an alert, with this message for a person."),
    )
)

_CHOICE = _keys(
    "values", values=(_EXPRESSION, "A list of the values, or a map with them as keys."), from_=_FROM
)

_ACTION = _keys(
    description=(_TEXT, "What the model is told. Default: the comment on the `params` message."),
    lookup=(_FLAG, "It has no side effect, and cannot `goto` or `reserve`."),
    params=(_TEXT, "A message, or `json` for untyped params. Left out, it takes none."),
    unknown_fields=(
        _one_of("deny", "drop", "keep"),
        "What becomes of undeclared params. Default: `deny`.",
    ),
    nulls=(
        _one_of("drop", "keep"),
        "Whether a null in a typed param stands for an absent one, or stays. Default: `drop`.",
    ),
    examples=(_list(_or_empty("object")), "Params that the model is shown. Each is checked."),
    phrases=(
        {"type": "array", "items": _TEXT, "minItems": 3},
        "What a model might write in place of the call. They need the extra `intent`.",
    ),
    high_risk=(_FLAG, "A proposal must carry a `risk_assessment`, which is recorded."),
    result=(_TEXT, "A message, `list<...>`, `json`, or `text` (the default)."),
    timeout=(_DURATION, "How long a grant may stay unreported. Default: `5m`."),
    let=_LET,
    choices=(_map({"anyOf": [_TEXT, _CHOICE]}), "Narrows params to values from the entities."),
    needs=(_rules(_NEED), "Facts that must have been looked up."),
    guards=(_rules(_GUARD), "Rules of the business that must hold."),
    postconditions=(_rules(_RULE), "Rules that are checked on the result."),
    reserve=(_map(_EXPRESSION), "`path: amount`. Added at the grant, and taken back on failure."),
    failed_when=_FAILED_WHEN,
    on_success=(_STEPS, "The steps that follow a success."),
    on_failure=(_STEPS, "The steps that follow a failure."),
    renamed_from=_RENAMED_FROM,
    **_MODE,
    backend=(_TEXT, "The backend on which the sidecar runs it."),
    call=(_TEXT, "A unary gRPC method, or an HTTP method and path: `POST /orders/{order_id}`."),
    reads=(_NAMES, "The entity fields that the backend receives, as `entity.field`."),
    idempotent=(_FLAG, "It may be sent again when it may already have arrived."),
    attempts=(_count(1), "At most so many tries. Default: 3."),
    attempt_timeout=(_DURATION, "How long one try may take. Default: `timeout`."),
    fallback=(_DURATION, "For a lookup, how old an earlier result may be and still stand in."),
)

_ANY_EVENT = {"description": _DESCRIPTION, "let": _LET, "steps": (_STEPS, "What follows it.")}
_EVENT = _keys(
    **_ANY_EVENT,
    data=(_TEXT, "A message, or `json`. Left out, it has none."),
    states=(_NAMES, "The states that accept it. Default: all that are not final."),
)
_USER_MESSAGE = {"description": "The built-in event, with `data.text`.", **_keys(**_ANY_EVENT)}

_STATE = _keys(
    description=_DESCRIPTION,
    actions=(_NAMES, "The actions that it permits."),
    final=(_FLAG, "A session that enters it is finished."),
    renamed_from=_RENAMED_FROM,
)

_ENTITY = _keys(
    "type",
    type=(_TEXT, "The message that holds its facts."),
    shared_by=(_TEXT, "A key from `session`. Sessions with the same key see the same entity."),
    writers=(
        _map(_ONE_OR_MORE),
        "Who may write a field: actions, events, `host`, `admin`; `once`.",
    ),
)

_CIRCUIT = _keys(
    failures=(_count(1), "So many failed actions in a row open it. Default: 5."),
    cool_off=(_DURATION, "How long it stays open. Default: `30s`."),
)
_BACKEND = _keys(
    "address",
    address=(_TEXT | {"pattern": r"^\$(\w+|\{\w+\})$"}, "`$VARIABLE`, which holds the address."),
    service=(_TEXT, "A gRPC service of the protos. Left out, the backend is HTTP with JSON."),
    headers=(_map(_EXPRESSION), "Sent with every call. `$VARIABLE` comes from the environment."),
    check=(_TEXT, "A call that must pass before each action, written like `call`."),
    circuit=(_CIRCUIT, "When its circuit breaker opens, and for how long."),
)

_AGENT = _keys(
    "trips window",
    trips=(_count(1), "So many tripped breakers pause the agent."),
    window=(_DURATION, "The time within which they count."),
)
_LIMITS = _keys(
    corrections=(_count(0), "Bad proposals in a row that pass without a hold. Default: 2."),
    strikes=(_count(1), "So many strikes trip the breaker. Default: 3."),
    review_timeout=(_DURATION, "How long a review may wait. Default: `1h`."),
    scope=(_one_of("session", "subject"), "What strikes and holds span. Default: `session`."),
    agent=(_AGENT, "When to pause the whole agent. Left out, never."),
)

_PROPERTY = _keys(
    "name",
    name=(_NAME, "The property's name in a proof."),
    action=(_TEXT, "The claim is about this action being granted."),
    state=(_TEXT, "The claim is about this state being entered."),
    only_after=(_TEXT, "It happens only after this action, event or state."),
    never_after=(_TEXT, "It never happens after this action, event or state."),
    at_most=(_count(0), "It happens at most so many times in a session."),
) | {
    "allOf": [
        {"oneOf": [{"required": [key]} for key in keys]}
        for keys in (("action", "state"), ("only_after", "never_after", "at_most"))
    ]
}

_PROMPT = _keys(
    facts=(_named(_EXPRESSION), "Named expressions: all that the model is shown of the entities."),
    template=(_TEXT, "Jinja2, in place of the built-in wording of the context."),
)
_ROUTE = _keys(
    "name",
    name=(_NAME, "The route's name in a response."),
    match=(_TEXT, "RE2, searched for in the user's message. Named groups are in `match`."),
    when=(_EXPRESSION, "It applies only if this is true."),
    action=(_TEXT, "The action to propose."),
    params=(_map(_EXPRESSION), "`param: expression`."),
    reply=(_TEXT, "What to tell the user instead. `{...}` holds an expression."),
)
_ROUTE_CACHE = _keys(
    window=(_DURATION, "How long a proposal is remembered. Default: `5m`."),
    actions=(_NAMES, "The actions whose proposals are remembered. Default: the lookups."),
)
_INTENT = _keys(
    model=(_TEXT, "An ONNX embedding model: `owner/name` on the Hugging Face hub, or `./folder`."),
    min_similarity=(_FRACTION, "How like an action's phrases the text must be. Default: 0.5."),
    min_margin=(_FRACTION, "How far behind the next action must be. Default: 0.05."),
)

_POLICY = _keys(
    "statelatch name initial states actions",
    statelatch=({"enum": [1, "1"]}, "The format of this file."),
    name=(_TEXT, "The policy's name."),
    description=_DESCRIPTION,
    protos=(_NAMES, "proto3 files, relative to the policy."),
    constants=(_or_empty("object"), "Values that expressions use by name, and `--set` replaces."),
    entities=(_map(_ENTITY), "The facts that a session keeps."),
    initial=(_TEXT, "The state in which a session opens."),
    states=(_named(_STATE), "The state machine."),
    anytime=(_NAMES, "Actions that every state permits, unless it is final."),
    actions=(_named(_ACTION), "What the model may ask for."),
    backends=(_named(_BACKEND), "Services that the sidecar calls itself."),
    events=(
        _named(_EVENT) | {"properties": {"user_message": _USER_MESSAGE}},
        "Facts that only the host can supply.",
    ),
    let=_LET,
    needs=(_rules(_NEED | _APPLIES_TO), "Facts that several actions need."),
    guards=(_rules(_GUARD | _APPLIES_TO), "Rules on several actions."),
    failed_when=_FAILED_WHEN,
    limits=(_LIMITS, "When a session is held, or the agent paused."),
    **_MODE,
    removed_states=(_map(_TEXT), "`old: new`. Live sessions in a removed state are moved."),
    prompt=(_PROMPT, "What the model is told."),
    routes=(_list(_ROUTE), "Rules that answer a user's message before the model is asked."),
    route_cache=({"anyOf": [_one_of("off"), _ROUTE_CACHE]}, "Reuse of the model's proposals."),
    intent=(_INTENT, "The classifier that names the action which free text likely meant."),
    exits=(_NAMES, "States in which a person may leave a held session."),
    properties=(_list(_PROPERTY), "Claims about every path, which `statelatch prove` checks."),
)
