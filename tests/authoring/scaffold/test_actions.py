"""An imported policy judges params as the tool's JSON Schema does, or says where it differs."""

import json

import pytest
from jsonschema import Draft202012Validator

from statelatch_sidecar.domain.values import REDACTED, masked
from statelatch_sidecar.formats.transcripts import RecordedCall, read_conversations
from statelatch_sidecar.prompting.outputs import masked_output
from statelatch_sidecar.prompting.schemas import params_schema
from tests.authoring.scaffold.imports import imported
from tests.support.script import Script

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
AWKWARD = 'a: "b" \\ #c */ {d}\n}\nmessage X {\r\x1b[2J\x85\u2028\t中文 🙂 ??/ \\'


def holding(**properties):
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": properties, "required": list(properties)}


PASSWORD = TEXT | {"format": "password"}
LOGIN, ENTERED = holding(user=TEXT, password=PASSWORD), {"user": "u", "password": "p"}


def accepts(policy, params, action="t"):
    decision = Script(policy).propose(action, params)
    assert decision.verdict == "allow"
    return decision.shadow is None


def assert_agrees(schema, calls):
    policy, _ = imported([{"name": "t", "inputSchema": schema}])
    expected = [Draft202012Validator(schema).is_valid(call) for call in calls]
    assert set(expected) == {True, False}
    assert [accepts(policy, call) for call in calls] == expected


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        (TEXT, ["", 1, None]),
        (TEXT | {"enum": ["a b", AWKWARD, ""]}, ["a b", AWKWARD, "", "c"]),
        (TEXT | {"minLength": 2, "maxLength": 3}, ["a", "中文", "abc", "abcd"]),
        (TEXT | {"pattern": r'^#W\d+"$'}, ['#W12"', "#W12", 'x#W1"']),
        (WHOLE | {"minimum": 0, "exclusiveMaximum": 5}, [-1, 0, 4, 4.0, 4.5, 5, "1"]),
        (WHOLE | {"exclusiveMinimum": 0.5, "maximum": 2.5}, [0, 1, 2, 3]),
        (WHOLE | {"minimum": 3, "exclusiveMinimum": 1, "maximum": 1e30}, [2, 3, 2**62]),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1e-7}, [0, 1e-8, 1e-7, 1]),
        ({"enum": [1, 2.5]}, [1, 2.5, 2]),
        ({"const": False}, [False, True]),
        ({"type": ["string", "null"], "minLength": 1}, [None, "a", ""]),
        ({"anyOf": [WHOLE | {"minimum": 1}, {"type": "null"}]}, [None, 1, 0]),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, ["a", "b", "c"]),
        ({"allOf": [TEXT, {"maxLength": 1}]}, ["a", "ab"]),
        (
            {"type": "array", "items": {"enum": ["a", "b"]}, "minItems": 1, "uniqueItems": True},
            [[], ["a", "b"], ["a", "a"], ["c"], None],
        ),
        ({"type": "array", "items": holding(n=WHOLE), "maxItems": 1}, [[{"n": 1}], [{}], [1, 2]]),
        (
            {"type": "object", "additionalProperties": WHOLE | {"minimum": 0}},
            [{"a": 0}, {"a": -1}, {"a": "b"}],
        ),
    ],
)
def test_a_value_is_judged_as_its_schema_judges_it(schema, values):
    assert_agrees(holding(v=schema), [{"v": value} for value in values])


def test_an_optional_field_has_its_rules_only_when_given():
    several = {"type": "array", "items": TEXT, "minItems": 2}
    schema = holding(a=TEXT | {"minLength": 1}, b=several) | {"required": []}
    assert_agrees(schema, [{}, {"a": ""}, {"b": ["x"]}, {"b": ["x", "y"]}, {"c": 1}])


def test_a_recursive_reference_is_checked_at_every_depth():
    children = {"type": "array", "items": {"$ref": "#/$defs/a~1node"}}
    node = holding(n=WHOLE, children=children, top={"$ref": "#"}) | {"required": ["n"]}
    schema = holding(tree={"$ref": "#/$defs/a~1node"}) | {"$defs": {"a/node": node}}
    leaves = [{"n": 3}, {"n": "3"}, {"n": 3, "top": {"tree": {"n": 4}}}, {"n": 3, "top": {}}]
    assert_agrees(schema, [{"tree": {"n": 1, "children": [leaf]}} for leaf in leaves])


@pytest.mark.parametrize("order", [1, -1])
def test_any_key_keeps_its_spelling(order):
    keys = ["order_id", "orderId", "order-id", "order__id", "OrderId", "order_id_2", "in", "from"]
    keys += ["2fa", "$filter", "名字", "地址", "_", "_id", "message", "self", "buf", "a.b", AWKWARD]
    keys = keys[::order]
    call = {key: number for number, key in enumerate(keys)}
    schema = holding(**{key: {"const": number} for key, number in call.items()})
    assert_agrees(schema, [call, *(call | {key: -1} for key in keys)])


def test_descriptions_stay_text():
    schema = holding(v=TEXT | {"description": f"The value.\n{AWKWARD}"})
    policy, _ = imported([{"name": "t", "description": AWKWARD, "inputSchema": schema}])
    assert policy.actions["t"].description == AWKWARD
    assert list(policy.types.protos.messages) == ["tools.v1.T"]
    assert policy.types.protos.comment("tools.v1.T.v").startswith('The value. a: "b"')


def test_a_name_that_no_action_may_have_is_changed_and_reported():
    names = ["a/b", "a_b", "admin", "2fa", "get-it.v2", "true", "null", "查询", "预订", "x" * 200]
    policy, notes = imported([{"name": name} for name in names])
    assert len(policy.actions) == len(names)
    assert policy.actions.keys() & set(names) == {"a_b", "get-it.v2", "true", "null"}
    assert all(accepts(policy, {}, action) for action in policy.actions)
    [renamed] = notes.values()
    assert len(renamed) == 6 and "a/b as a_b_c14cddc" in renamed


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({}, None),
        (True, [[1, "a"]]),
        ({"type": "object"}, {"deleted_at": None}),
        ({"type": ["string", "integer"]}, 1),
        ({"anyOf": [holding(a=TEXT), holding(b=TEXT)]}, {"b": "x"}),
        ({"type": "array", "items": {"type": "array", "items": TEXT}}, [["a"]]),
        ({"type": "array", "items": {"type": ["string", "null"]}}, ["a", None]),
        (holding(**{"[a]": TEXT}), {"[a]": "x"}),
        ({"$ref": "other.json#/a"}, 1),
        ({"$ref": "#/nowhere"}, 1),
        ({"$ref": "#/properties/v"}, 1),
        (WHOLE | {"minimum": "1"}, 1),
    ],
)
def test_what_protobuf_cannot_type_is_free_form_and_leaves_the_rest_typed(schema, value):
    policy, notes = imported([{"name": "t", "inputSchema": holding(v=schema, n=WHOLE)}])
    assert [places for note, places in notes.items() if "Free-form" in note] == [["t.v"]]
    assert accepts(policy, {"v": value, "n": 1})
    assert not accepts(policy, {"v": value, "n": "many"})


def test_the_model_is_told_the_schema_of_a_free_form_field():
    either = {"anyOf": [TEXT, {"$ref": "#/$defs/pair"}]}
    schema = holding(v=either) | {"$defs": {"pair": holding(left=WHOLE, right=WHOLE)}}
    policy, _ = imported([{"name": "t", "inputSchema": schema}])
    told = params_schema(policy.actions["t"], policy.types)["properties"]["v"]["description"]
    assert json.dumps(either) in told and json.dumps(schema["$defs"]["pair"]) in told


@pytest.mark.parametrize("kind", ["string", "integer", "number", "boolean"])
def test_a_required_param_that_is_nullable_must_be_given(kind):
    assert_agrees(holding(v={"type": [kind, "null"]}), [{"v": None}, {}, {"v": []}])


def test_openapis_nullable_allows_null():
    policy, _ = imported([{"name": "t", "inputSchema": holding(v=TEXT | {"nullable": True})}])
    assert accepts(policy, {"v": None}) and not accepts(policy, {})


@pytest.mark.parametrize("call", [{"v": None}, {"objects": {"k": None}}])
def test_a_null_is_never_taken_out_of_a_call(call):
    objects = {"type": "object", "additionalProperties": {"type": "object"}}
    schema = holding(v=TEXT, objects=objects) | {"required": []}
    policy, _ = imported([{"name": "t", "inputSchema": schema}], enforce=True)
    assert Script(policy).propose("t", call).params == call


@pytest.mark.parametrize(
    ("schema", "keyword", "value"),
    [
        (TEXT | {"pattern": "^(?!a)"}, "pattern", "a"),
        (TEXT | {"format": "email"}, "format", "a"),
        (WHOLE | {"multipleOf": 2}, "multipleOf", 1),
        (WHOLE | {"minimum": 5, "maximum": 1}, "minimum", 3),
    ],
)
def test_a_keyword_that_is_not_checked_is_named(schema, keyword, value):
    policy, notes = imported([{"name": "t", "inputSchema": holding(v=schema)}])
    assert [places for note, places in notes.items() if f"`{keyword}`" in note] == [["t.v"]]
    assert accepts(policy, {"v": value}) and not accepts(policy, {"v": []})


@pytest.mark.parametrize(
    ("others", "verdict"),
    [
        ({}, "deny"),
        ({"additionalProperties": False}, "deny"),
        ({"additionalProperties": True}, "allow"),
        ({"additionalProperties": {}}, "allow"),
        ({"additionalProperties": WHOLE}, "allow"),
        ({"patternProperties": {"^b": WHOLE}}, "allow"),
        ({"oneOf": [{"required": ["b"]}, {"required": ["c"]}]}, "allow"),
    ],
)
def test_an_undeclared_param_passes_only_where_the_schema_says_so(others, verdict):
    schema = {"properties": {"a": TEXT}} | others
    policy, _ = imported([{"name": "t", "inputSchema": schema}], enforce=True)
    decision = Script(policy).propose("t", {"a": "x", "b": 1})
    assert (decision.verdict, decision.params) == (verdict, {"a": "x", "b": 1})
    assert Script(policy).propose("t", {"a": 1, "b": 1}).verdict == "deny"


@pytest.mark.parametrize(
    ("schema", "call", "shown"),
    [
        (holding(v=PASSWORD, n=WHOLE), {"v": "x"}, {"v": REDACTED}),
        (holding(v=TEXT | {"writeOnly": True}, n=WHOLE), {"v": "x"}, {"v": REDACTED}),
        (holding(v=LOGIN, n=WHOLE), {"v": ENTERED}, {"v": ENTERED | {"password": REDACTED}}),
        (holding(v={"anyOf": [LOGIN, TEXT]}, n=WHOLE), {"v": ENTERED}, {"v": REDACTED}),
        ({"oneOf": [holding(v=PASSWORD), holding(w=TEXT)]}, {"v": "x"}, {"v": REDACTED}),
    ],
)
def test_a_password_is_masked_and_the_rest_is_not(schema, call, shown):
    policy, _ = imported([{"name": "t", "inputSchema": schema}], enforce=True)
    decision = Script(policy).propose("t", call | {"n": 1})
    assert decision.verdict == "allow"
    assert masked(decision.params, decision.secrets) == shown | {"n": 1}


@pytest.mark.parametrize(
    ("schema", "result", "shown"),
    [
        (LOGIN, ENTERED, ENTERED | {"password": REDACTED}),
        (LOGIN, {"user": 7}, {"user": 7}),
        ({"oneOf": [LOGIN, holding(n=WHOLE)]}, ENTERED, ENTERED | {"password": REDACTED}),
        (
            holding(result={"type": "array", "items": LOGIN}) | {"title": "tOutput"},
            [ENTERED],
            [ENTERED | {"password": REDACTED}],
        ),
    ],
)
def test_a_password_in_a_result_is_masked(schema, result, shown):
    policy, _ = imported([{"name": "t", "inputSchema": holding(), "outputSchema": schema}])
    settlement = Script(policy).do("t", {}, result)
    assert masked(settlement.result, policy.actions["t"].result.secrets) == shown


@pytest.mark.parametrize(
    ("schema", "result", "other"),
    [
        ({"anyOf": [LOGIN, {"type": "null"}]}, ENTERED, "null"),
        ({"anyOf": [LOGIN, TEXT]}, ENTERED, "Nobody."),
        (LOGIN, ENTERED, json.dumps({"result": ENTERED})),
        ({"type": ["array", "null"], "items": LOGIN}, [ENTERED], "null"),
    ],
)
def test_a_result_that_need_not_be_an_object_is_masked_by_name(schema, result, other):
    tool = {"name": "t", "inputSchema": holding(), "outputSchema": holding(result=schema)}
    s = Script(imported([tool], enforce=True)[0])
    s.do("t", {}, other)
    assert not s.holds
    s.do("t", {}, result)
    shown = masked_output(s.engine.policy, s.decision_state(), json.dumps(result), late=False)
    assert json.loads(shown.strip("[]")) == ENTERED | {"password": REDACTED}


@pytest.mark.parametrize(
    ("schemas", "part"),
    [
        ({"inputSchema": {"type": "object", "additionalProperties": PASSWORD}}, "params"),
        ({"outputSchema": PASSWORD}, "result"),
        ({"outputSchema": holding(result=PASSWORD)}, "result"),
        ({"outputSchema": holding(id=TEXT) | {"additionalProperties": PASSWORD}}, "result"),
    ],
)
def test_a_secret_that_no_field_can_stand_for_is_masked_with_all_around_it(schemas, part):
    policy, notes = imported([{"name": "t", "inputSchema": holding(), **schemas}])
    assert policy.actions["t"].secret_inputs == {part}
    assert any("Masked as a whole" in note for note in notes)


COUNTED = {"type": "object", "properties": {"n": WHOLE | {"default": 1}}}


@pytest.mark.parametrize(
    ("schema", "defaults"),
    [
        (WHOLE | {"default": 3}, {"v": 3}),
        ({"anyOf": [TEXT, {"type": "null"}], "default": "no"}, {"v": "no"}),
        ({"type": "array", "items": TEXT, "default": ["a"]}, {"v": ["a"]}),
        ({"type": "array", "items": COUNTED}, {"v.n": 1}),
        ({"type": "object", "additionalProperties": COUNTED}, {"v.n": 1}),
        (COUNTED, {"v": {}, "v.n": 1}),
        (COUNTED | {"default": {"n": 2}}, {"v": {"n": 2}, "v.n": 1}),
        ({"anyOf": [COUNTED, {"type": "null"}], "default": None}, {"v.n": 1}),
        (WHOLE | {"default": 0}, {}),
        (WHOLE | {"default": "many"}, {}),
        (PASSWORD | {"default": "****"}, {}),
    ],
)
def test_the_stated_defaults_are_imported(schema, defaults):
    properties = {"type": "object", "properties": {"v": schema}}
    policy, notes = imported([{"name": "t", "inputSchema": properties}])
    assert any("states no default" in note for note in notes) == ({} in defaults.values())
    found = policy.actions["t"].defaults
    assert {".".join(f.name for f in each.path): each.value for each in found} == defaults


def test_a_models_call_reaches_the_imported_tool_of_its_namespace():
    tool = {"type": "function", "name": "refund", "parameters": holding(id=TEXT)}
    policy, _ = imported([{"type": "namespace", "name": "crm", "tools": [tool]}], enforce=True)
    call = {"type": "function_call", "namespace": "crm", "name": "refund", "arguments": {"id": "A"}}
    decision = Script(policy).propose(model_output=json.dumps(call))
    assert (decision.verdict, decision.action) == ("allow", "refund")


def closed(schema):
    """The schema with `additionalProperties: false` beside each `properties`."""

    def close(part):
        return {"additionalProperties": False, **part} if "properties" in part else part

    return json.loads(json.dumps(schema), object_hook=close)


@pytest.mark.parametrize("domain", ["airline", "retail"])
def test_every_recorded_call_that_fits_its_schema_with_no_undeclared_key_is_accepted(
    conversations, domain
):
    tools = json.loads((conversations / domain / "tools.json").read_bytes())
    policy, _ = imported(tools)
    schemas = {t["function"]["name"]: closed(t["function"]["parameters"]) for t in tools}
    calls = set()
    for file in (conversations / domain).glob("[ce]*.jsonl"):
        with file.open("rb") as stream:
            steps = [step for talk in read_conversations(stream, file.name) for step in talk.steps]
        calls |= {
            (step.action, step.params_json) for step in steps if isinstance(step, RecordedCall)
        }
    valid = [
        (action, params)
        for action, params in sorted(calls)
        if action in schemas and Draft202012Validator(schemas[action]).is_valid(json.loads(params))
    ]
    assert len(valid) > 100
    assert [(a, params) for a, params in valid if not accepts(policy, params, a)] == []
