"""The grammar of a policy file: each section's keys, with their forms, defaults and descriptions.

The loader reads a file through these sections, and `json_schema` publishes them. Names, types and
expressions are the loader's alone to check.
"""

from statelatch_sidecar.domain.commands import USER_MESSAGE
from statelatch_sidecar.domain.decision import Effect
from statelatch_sidecar.policy.syntax.sections import (
    DURATION,
    EXPRESSION,
    FLAG,
    FRACTION,
    MAPPING,
    NAME,
    ONE_OR_MORE,
    TEXT,
    Key,
    Section,
    at_least,
    list_of,
    map_of,
    named,
    one_of,
)

FORMAT = 1
DEFAULT_TIMEOUT = "5m"
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
# Chosen on the airline recordings alone: see docs/reference/measurements.md.
MIN_SIMILARITY = 0.5
MIN_MARGIN = 0.05
MIN_PHRASES = 3
ADDRESS_PATTERN = r"\$(\w+|\{\w+\})"
_WORD = " *[A-Za-z][A-Za-z0-9_]* *"
SIGNATURE_PATTERN = rf"{_WORD}\(({_WORD}(,{_WORD})*)?\)"
CURRENCY_PATTERN = "[A-Z]{3}"
MOST_DECIMALS = 18
# A property has exactly one key of each group.
SUBJECTS = ("action", "tag", "state")
CLAIMS = ("only_after", "never_after", "at_most", "reviewed_after")

_NAMES = list_of(TEXT)
_EXPRESSIONS = map_of(EXPRESSION)

# Keys that several sections have.
_DESCRIPTION = Key(TEXT, "What it is for.")
_RENAMED_FROM = Key(ONE_OR_MORE, "Its earlier names. Live sessions that use one are moved.")
_LET = Key(_EXPRESSIONS, "Named expressions, each evaluated when it is first used.")
_FAILED_WHEN = Key(
    EXPRESSION, "Recognises, in `result_text`, a failure sent as an ordinary result."
)
_MODE = Key(one_of("enforce", "shadow"), "`shadow` records the verdict and allows the call.")
_ENFORCE_PERCENT = Key(
    at_least(0) | {"maximum": 100},
    "Beside `mode: shadow`, the share of subjects for whom it is enforced.",
)
_WHEN = Key(EXPRESSION, "It applies only if this is true.")
_FOR_EACH = Key(
    _EXPRESSIONS | {"minProperties": 1, "maxProperties": 1},
    "`{name: list or map}`. It applies to each element.",
)
_FROM = Key(_NAMES, "The actions or events that supply what is missing.")
_APPLIES_TO = {
    "actions": Key(_NAMES | {"minItems": 1}, "The actions it applies to. Default: all."),
    "tags": Key(_NAMES | {"minItems": 1}, "It applies to the actions with any of these, too."),
}
_MESSAGE = Key(TEXT, "What the model is told. `{...}` holds an expression.")
_ELSE = Key(one_of(*Effect), "What a failure does.", default=Effect.DENY)
_ALERT = Key(FLAG, "Raises an alert on every failure.")
_CONDITION = "The rule is met only when this is true."

# By kind of value, an expression that gives the values.
ORIGIN = Section(
    email=Key(EXPRESSION, "E-mail addresses."),
    url=Key(EXPRESSION, "Web addresses."),
    account=Key(EXPRESSION, "Account numbers."),
    name=Key(EXPRESSION, "Names of one or more words, in any letter case."),
    exact=Key(EXPRESSION, "Values that must match letter for letter, such as a password."),
    links=Key(EXPRESSION, "Texts. Each link and address inside them is checked."),
    any_word=Key(EXPRESSION, "Words or phrases, of which the user must have said one."),
)

POSTCONDITION = Section(
    name=Key(NAME, "The rule's name in findings.", required=True),
    require=Key(EXPRESSION, _CONDITION, required=True),
    for_each=_FOR_EACH,
    when=_WHEN,
    message=_MESSAGE,
)
NEED = Section(
    **POSTCONDITION.keys,
    from_=_FROM,
    within=Key(DURATION, "How long ago `from` may have supplied what the rule reads."),
)
APPROVERS = Section(
    group=Key(TEXT, "The reviewers' group. Default: any reviewer."),
    count=Key(at_least(1), "How many different people must approve.", default=1),
)
_APPROVERS = Key(
    {"oneOf": [one_of("user"), APPROVERS.form]},
    "With `else: review`, who approves: `user`, or `{group, count}`. Default: any one reviewer.",
)
GUARD = Section(
    **NEED.keys | {"require": Key(EXPRESSION, f"{_CONDITION} A guard has this or `origin`.")},
    origin=Key(ORIGIN.form, "Values that must have come from the user or from a trusted result."),
    sources=Key(
        list_of(one_of("user", "results")), "Whose values `origin` accepts. Default: both."
    ),
    else_=_ELSE,
    approvers=_APPROVERS,
    strike=Key(FLAG, "Counts a strike even for a review or a warning."),
    alert=_ALERT,
    mode=_MODE,
    enforce_percent=_ENFORCE_PERCENT,
)
_ONE_CONDITION = {"oneOf": [{"required": ["require"]}, {"required": ["origin"]}]}
POLICY_NEED = Section(**NEED.keys, **_APPLIES_TO)
POLICY_GUARD = Section(**GUARD.keys, **_APPLIES_TO)

COUNTER = Section(
    at_most=Key(EXPRESSION, "The most that may be counted for one key.", required=True),
    **_APPLIES_TO,
    key=Key(EXPRESSION, "What is counted apart, such as a customer. Default: one count for all."),
    sum=Key(EXPRESSION, "The amount that a grant adds. Default: 1."),
    window=Key(DURATION, "How long a grant counts. Without this or `day`, for ever."),
    day=Key(TEXT, "A time zone. A grant counts until the end of its calendar day there."),
    when=_WHEN,
    message=_MESSAGE,
    else_=_ELSE,
    approvers=_APPROVERS,
    alert=_ALERT,
    mode=_MODE,
    enforce_percent=_ENFORCE_PERCENT,
    renamed_from=Key(TEXT, "Its first name, under which its counts are kept."),
)

STEP = Section(
    for_each=_FOR_EACH,
    when=_WHEN,
    set=Key(_EXPRESSIONS, "`path: expression`. A path is an entity, then `.field` or `[key]`."),
    delete=Key(ONE_OR_MORE, "The paths to clear."),
    goto=Key(TEXT, "The next state."),
    hold=Key(TEXT, "Holds the session, with this message for a person."),
    alert=Key(TEXT, "Raises an alert, with this message for a person."),
)
_STEPS = list_of(STEP.form)

CHOICE = Section(
    values=Key(EXPRESSION, "A list of the values, or a map with them as keys.", required=True),
    from_=_FROM,
)

# The keys of an action that has a `backend`.
BINDING = Section(
    call=Key(TEXT, "A unary gRPC method, or an HTTP method and path: `POST /orders/{order_id}`."),
    reads=Key(_NAMES, "The entity fields that the backend receives, as `entity.field`."),
    idempotent=Key(FLAG, "It may be sent again when it may already have arrived."),
    attempts=Key(at_least(1), "At most so many tries.", default=3),
    attempt_timeout=Key(DURATION, "How long one try may take. Default: `timeout`."),
    fallback=Key(DURATION, "For a lookup, how old an earlier result may be and still stand in."),
)
SECRET_PARTS = ("params", "result")
ACTION = Section(
    description=Key(TEXT, "What the model is told. Default: the comment on the `params` message."),
    summary=Key(TEXT, "The call in a sentence, for a person. `{...}` holds an expression."),
    lookup=Key(FLAG, "It has no side effect, and cannot `goto` or `reserve`."),
    mode=_MODE,
    params=Key(TEXT, "A message, or `json` for untyped params. Left out, it takes none."),
    unknown_fields=Key(
        one_of("deny", "drop", "keep"), "What becomes of undeclared params.", default="deny"
    ),
    result=Key(TEXT, "A message, `list<...>`, `json`, or `text` (the default)."),
    timeout=Key(DURATION, "How long a grant may stay unreported.", default=DEFAULT_TIMEOUT),
    let=_LET,
    choices=Key(
        map_of({"anyOf": [TEXT, CHOICE.form]}),
        "Narrows params to values from the entities.",
        holds_rules=True,
    ),
    needs=Key(list_of(NEED.form), "Facts that must have been looked up.", holds_rules=True),
    guards=Key(
        list_of(GUARD.form | _ONE_CONDITION),
        "Rules of the business that must hold.",
        holds_rules=True,
    ),
    reserve=Key(
        _EXPRESSIONS,
        "`path: amount`. Added at the grant, and taken back on failure.",
        holds_rules=True,
    ),
    failed_when=_FAILED_WHEN,
    postconditions=Key(
        list_of(POSTCONDITION.form), "Rules that are checked on the result.", holds_rules=True
    ),
    on_success=Key(_STEPS, "The steps that follow a success."),
    on_failure=Key(_STEPS, "The steps that follow a failure."),
    enforce_percent=_ENFORCE_PERCENT,
    renamed_from=_RENAMED_FROM,
    examples=Key(list_of(MAPPING), "Params that the model is shown. Each is checked."),
    phrases=Key(
        {"type": "array", "items": TEXT, "minItems": MIN_PHRASES},
        "What a model might write in place of the call. They need the extra `intent`.",
    ),
    high_risk=Key(FLAG, "A proposal must carry a `risk_assessment`, which is recorded."),
    nulls=Key(
        one_of("drop", "keep"),
        "Whether a null in a typed param stands for an absent one, or stays.",
        default="drop",
    ),
    tags=Key(_NAMES, "The classes of action that it belongs to.", holds_rules=True),
    labels=Key(
        {"anyOf": [_NAMES, _EXPRESSIONS]},
        "What its answer brings into the session: names, or `name: condition`.",
        holds_rules=True,
    ),
    trusts=Key(list_of(EXPRESSION), "The parts of its result that `origin` rules accept."),
    result_format=Key(one_of("json", "yaml"), "How a typed result is written.", default="json"),
    defaults=Key(MAPPING, "`param: value`. What rules read, and the tool uses, if it is left out."),
    secret=Key(
        list_of(one_of(*SECRET_PARTS)),
        "The parts that are secret as a whole, where no field can be marked `debug_redact`.",
        holds_rules=True,
    ),
    backend=Key(TEXT, "The backend on which the sidecar runs it."),
    **BINDING.keys,
)

_EVERY_EVENT = {"description": _DESCRIPTION, "let": _LET, "steps": Key(_STEPS, "What follows it.")}
BUILT_IN_EVENT = Section(
    **_EVERY_EVENT,
    show_to_reviewers=Key(
        FLAG, "Reviewers read the user's message, though the policy has secrets."
    ),
)
EVENT = Section(
    **_EVERY_EVENT,
    data=Key(TEXT, "A message, or `json`. Left out, it has none."),
    states=Key(_NAMES, "The states that accept it. Default: all that are not final."),
)
_USER_MESSAGE = Key(BUILT_IN_EVENT.form, "The built-in event, with `data.text`.")

STATE = Section(
    description=_DESCRIPTION,
    actions=Key(_NAMES, "The actions that it permits."),
    final=Key(FLAG, "A session that enters it is finished."),
    renamed_from=_RENAMED_FROM,
)

ENTITY = Section(
    type=Key(TEXT, "The message that holds its facts.", required=True),
    shared_by=Key(TEXT, "A key from `session`. Sessions with the same key see the same entity."),
    writers=Key(
        map_of(ONE_OR_MORE),
        "Who may write a field: actions, events, `host`, `admin`; `once`.",
        holds_rules=True,
    ),
)

DISPLAY = Section(
    label=Key(TEXT, "What people call it. Default: its name, as words."),
    currency=Key(TEXT | {"pattern": f"^{CURRENCY_PATTERN}$"}, "Its ISO 4217 code, such as `USD`."),
    unit=Key(TEXT, "Any other unit, such as `kg`. It is written after the number."),
    decimals=Key(
        at_least(0) | {"maximum": MOST_DECIMALS},
        "How many of its last digits stand after the point: 2 for cents. `currency` needs this.",
    ),
)

CIRCUIT = Section(
    failures=Key(at_least(1), "So many failed actions in a row open it.", default=5),
    cool_off=Key(DURATION, "How long it stays open.", default="30s"),
)
BACKEND = Section(
    address=Key(
        TEXT | {"pattern": f"^{ADDRESS_PATTERN}$"},
        "`$VARIABLE`, which holds the address.",
        required=True,
    ),
    service=Key(TEXT, "A gRPC service of the protos. Left out, the backend is HTTP with JSON."),
    headers=Key(_EXPRESSIONS, "Sent with every call. `$VARIABLE` comes from the environment."),
    check=Key(TEXT, "A call that must pass before each action, written like `call`."),
    circuit=Key(CIRCUIT.form, "When its circuit breaker opens, and for how long."),
)

AGENT_LIMITS = Section(
    trips=Key(at_least(1), "So many tripped breakers pause the agent.", required=True),
    window=Key(DURATION, "The time within which they count.", required=True),
)
LIMITS = Section(
    corrections=Key(at_least(0), "Bad proposals in a row that pass without a hold.", default=2),
    strikes=Key(at_least(1), "So many strikes trip the breaker.", default=3),
    review_timeout=Key(DURATION, "How long a review may wait.", default="1h"),
    scope=Key(one_of("session", "subject"), "What strikes and holds span.", default="session"),
    agent=Key(AGENT_LIMITS.form, "When to pause the whole agent. Left out, never."),
)

PROPERTY = Section(
    name=Key(NAME, "The property's name in a proof.", required=True),
    action=Key(TEXT, "The claim is about this action being granted."),
    tag=Key(TEXT, "The claim is about any action with this tag being granted."),
    state=Key(TEXT, "The claim is about this state being entered."),
    only_after=Key(TEXT, "It happens only after this action, event or state."),
    never_after=Key(TEXT, "It never happens after this action, event or state."),
    at_most=Key(at_least(0), "It happens at most so many times in a session."),
    reviewed_after=Key(
        _NAMES | {"minItems": 1}, "It needs a review while the session has all of these labels."
    ),
)
_ONE_OF_EACH = {
    "allOf": [{"oneOf": [{"required": [key]} for key in keys]} for keys in (SUBJECTS, CLAIMS)]
}

PROMPT = Section(
    facts=Key(named(EXPRESSION), "Named expressions: all that the model is shown of the entities."),
    template=Key(TEXT, "Jinja2, in place of the built-in wording of the context."),
)
ROUTE = Section(
    name=Key(NAME, "The route's name in a response.", required=True),
    when=_WHEN,
    match=Key(TEXT, "RE2, searched for in the user's message. Named groups are in `match`."),
    action=Key(TEXT, "The action to propose."),
    params=Key(_EXPRESSIONS, "`param: expression`."),
    reply=Key(TEXT, "What to tell the user instead. `{...}` holds an expression."),
)
ROUTE_CACHE = Section(
    window=Key(DURATION, "How long a proposal is remembered.", default="5m"),
    actions=Key(_NAMES, "The actions whose proposals are remembered. Default: the lookups."),
)
INTENT = Section(
    model=Key(
        TEXT, "An ONNX embedding model: `owner/name` on the Hugging Face hub, or `./folder`."
    ),
    min_similarity=Key(
        FRACTION, "How like an action's phrases the text must be.", default=MIN_SIMILARITY
    ),
    min_margin=Key(FRACTION, "How far behind the next action must be.", default=MIN_MARGIN),
)

POLICY = Section(
    statelatch=Key({"enum": [FORMAT, str(FORMAT)]}, "The format of this file.", required=True),
    name=Key(TEXT, "The policy's name.", required=True),
    initial=Key(TEXT, "The state in which a session opens.", required=True),
    states=Key(named(STATE.form), "The state machine.", required=True),
    actions=Key(named(ACTION.form), "What the model may ask for.", required=True),
    description=_DESCRIPTION,
    mode=_MODE,
    imports=Key(_NAMES, "YAML files of shared rules and names, relative to this file."),
    protos=Key(_NAMES, "proto3 files, relative to the policy."),
    pins=Key(TEXT, "The JSON file of the MCP tools that a person has accepted."),
    constants=Key(MAPPING, "Values that expressions use by name, and `--set` replaces."),
    tags=Key(named(TEXT), "Classes of actions, each with what it means."),
    labels=Key(named(TEXT), "What a session's model may have been shown, each with what it means."),
    counters=Key(named(COUNTER.form), "Limits on how often, or how much, actions are granted."),
    entities=Key(map_of(ENTITY.form), "The facts that a session keeps."),
    display=Key(
        map_of({"anyOf": [TEXT, DISPLAY.form | {"dependencies": {"currency": ["decimals"]}}]}),
        "By `name` or `Owner.name`, the label and the unit of fields, lets and constants.",
    ),
    let=_LET,
    functions=Key(
        _EXPRESSIONS | {"propertyNames": {"pattern": f"^{SIGNATURE_PATTERN}$"}},
        "`name(parameters): expression`. Each is checked where it is called.",
    ),
    anytime=Key(_NAMES, "Actions that every state permits, unless it is final."),
    needs=Key(list_of(POLICY_NEED.form), "Facts that several actions need.", holds_rules=True),
    guards=Key(
        list_of(POLICY_GUARD.form | _ONE_CONDITION), "Rules on several actions.", holds_rules=True
    ),
    failed_when=_FAILED_WHEN,
    limits=Key(LIMITS.form, "When a session is held, or the agent paused."),
    events=Key(
        named(EVENT.form) | {"properties": {USER_MESSAGE: _USER_MESSAGE.schema}},
        "Facts that only the host can supply.",
    ),
    backends=Key(named(BACKEND.form), "Services that the sidecar calls itself."),
    searchable=Key(_NAMES, "By `name` or `Owner.name`, the fields whose values a search finds."),
    exits=Key(_NAMES, "States in which a person may leave a held session."),
    properties=Key(
        list_of(PROPERTY.form | _ONE_OF_EACH),
        "Claims about every path, which `statelatch prove` checks.",
    ),
    enforce_percent=_ENFORCE_PERCENT,
    removed_states=Key(map_of(TEXT), "`old: new`. Live sessions in a removed state are moved."),
    prompt=Key(PROMPT.form, "What the model is told."),
    routes=Key(
        list_of(ROUTE.form), "Rules that answer a user's message before the model is asked."
    ),
    route_cache=Key(
        {"anyOf": [one_of("off"), ROUTE_CACHE.form]}, "Reuse of the model's proposals."
    ),
    intent=Key(INTENT.form, "The classifier that names the action which free text likely meant."),
)

# The keys whose members an imported file adds to the policy's.
IMPORTABLE = ("constants", "tags", "labels", "counters", "let", "functions", "needs", "guards")
IMPORTED = Section(
    statelatch=POLICY.keys["statelatch"]._replace(required=False),
    **{key: POLICY.keys[key] for key in ("description", "imports", *IMPORTABLE)},
)
