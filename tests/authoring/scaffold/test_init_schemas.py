"""An imported policy judges params as the tool's JSON Schema does, or says where it differs."""

import json

import pytest
from jsonschema import Draft202012Validator

from statelatch_sidecar.authoring.scaffold.project import imported_project
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.formats.tool_lists import read_tool_list
from statelatch_sidecar.formats.transcripts import RecordedCall, read_conversations
from statelatch_sidecar.policy.loader import load_stored_policy
from tests.support.script import Script

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
AWKWARD = 'a: "b" \\ #c */ {d}\n}\nmessage X {\r\x1b[2J\x85\u2028\t中文 🙂 ??/ \\'


def holding(**properties):
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": properties, "required": list(properties)}


def imported(tools):
    project = imported_project("test", read_tool_list(json.dumps(tools).encode()))
    protos = {"tools.proto": project.files["tools.proto"]}
    return load_stored_policy(PolicyText(project.files["policy.yaml"], protos, {})), project.notes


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
    assert len(renamed) == 6 and "a/b as a_b_2" in renamed


@pytest.mark.parametrize(
    "schema",
    [
        {},
        True,
        {"type": "object"},
        {"type": ["string", "integer"]},
        {"anyOf": [holding(a=TEXT), holding(b=TEXT)]},
        {"type": "array", "items": {"type": "array", "items": TEXT}},
        {"type": "array", "items": {"type": ["string", "null"]}},
        holding(a=TEXT) | {"additionalProperties": True},
        {"$ref": "other.json#/a"},
        {"$ref": "#/nowhere"},
        {"$ref": "#/properties/v"},
        WHOLE | {"minimum": "1"},
    ],
)
def test_what_protobuf_cannot_type_is_left_as_json_and_named(schema):
    policy, notes = imported([{"name": "t", "inputSchema": holding(v=schema)}])
    [(note, places)] = notes.items()
    assert "params: json" in note and places == ["t.v"]
    assert accepts(policy, {"v": [[1, "a"]]})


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


def test_an_undeclared_param_is_dropped_where_the_schema_allows_it():
    policy, notes = imported([{"name": "t", "inputSchema": {"properties": {"a": TEXT}}}])
    decision = Script(policy).propose("t", {"a": "x", "b": 1})
    assert decision.shadow is None and decision.params == {"a": "x"}
    assert list(notes.values()) == [["t"]]


@pytest.mark.parametrize("domain", ["airline", "retail"])
def test_every_recorded_call_that_its_schema_accepts_is_accepted(conversations, domain):
    tools = json.loads((conversations / domain / "tools.json").read_bytes())
    policy, _ = imported(tools)
    schemas = {t["function"]["name"]: t["function"]["parameters"] for t in tools}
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
