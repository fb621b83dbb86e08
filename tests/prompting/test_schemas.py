"""A schema and the engine agree, and each vendor gets only what it documents."""

import json
import random

import pytest
from jsonschema import Draft202012Validator

from statelatch_sidecar.prompting.tools import ToolFormat
from tests.prompting.store import prompt
from tests.support.policies import policy_from
from tests.support.script import Script

TEXTS = ["", "a", "ab", "abc", "abcd", "a.c", "ABC", "é😀", "a@b.example", "xa.", "AA==", "5s"]
NUMBERS = [-3, -1, 0, 0.1, 0.3, 0.5, 0.7, 1, 2, 2.0, 3, 5, 9, 10, 11]
OTHERS = [True, False, "NONE", "RED", "BLUE", "2024-05-15T15:00:00Z"]
LISTS = [[], ["a"], ["a", "a"], ["ab", "abc"], ["a", "b", "c"], [1, 2], [0], ["RED"], [{"n": 1}]]
OBJECTS = [
    {},
    {"n": 1},
    {"n": 0},
    {"n": "a"},
    {"n": 1, "m": 2},
    {"7": 1},
    {"n": 1, "next": {"n": 2}},
]
VALUES = TEXTS + NUMBERS + OTHERS + LISTS + OBJECTS

# A field's type, and its rules.
SAID = [
    ("string", ""),
    ("optional string", "string: {min_len: 2, max_len: 3}"),
    ("string", "string: {len: 2}"),
    ("string", "string: {pattern: '^(?:a|b)+$'}"),
    ("string", "string: {prefix: 'a.'}"),
    ("string", "string: {suffix: '.'}"),
    ("string", "string: {contains: 'b'}"),
    ("string", "string: {in: ['a', 'ab'], not_in: ['a']}"),
    ("string", "string: {not_in: ['a']}, required: true"),
    ("optional string", "required: true"),
    ("bool", "bool: {const: true}"),
    ("bool", "required: true"),
    ("int32", "int32: {gt: 0, lt: 10}"),
    ("sint64", "sint64: {gte: -1, lte: 3}, required: true"),
    ("uint32", "uint32: {not_in: [2]}"),
    ("fixed64", "fixed64: {in: [1, 5]}"),
    ("double", "double: {gt: 0.1, lte: 2, finite: true}"),
    ("float", "float: {gte: 0.1, lte: 0.7}"),
    ("float", "float: {gt: 0.1, lt: 0.7}"),
    ("float", "float: {in: [0.1, 0.3]}"),
    ("Colour", "enum: {defined_only: true}"),
    ("Colour", "enum: {not_in: [1]}, required: true"),
    ("optional Colour", "enum: {const: 2}"),
    ("google.protobuf.Int32Value", "int32: {gt: 1}"),
    ("repeated string", "repeated: {min_items: 1, max_items: 2, unique: true}"),
    ("repeated string", "repeated: {items: {string: {min_len: 2}}}"),
    ("repeated int32", "required: true"),
    ("repeated Colour", ""),
    ("repeated Inner", ""),
    ("map<string, int32>", "map: {min_pairs: 1, max_pairs: 1, values: {int32: {gt: 0}}}"),
    ("Inner", ""),
    ("optional Inner", ""),
]
DESCRIBED = [
    ("string", "string: {email: true}"),
    ("string", "string: {max_bytes: 3}"),
    ("string", "string: {prefix: 'a', suffix: 'c'}"),
    ("string", r"string: {pattern: '^\\pL+\\z'}"),
    ("string", "string: {pattern: '^[[:alpha:]]+$'}"),
    ("string", "string: {min_len: 3}, ignore: IGNORE_IF_ZERO_VALUE"),
    ("int32", "int32: {gt: 9, lt: 1}"),
    ("int32", "cel: {id: 'even', message: 'must be even', expression: 'this % 2 == 0'}"),
    ("bytes", "bytes: {max_len: 1}"),
    ("google.protobuf.Duration", "duration: {gt: {seconds: 1}, lt: {seconds: 9}}"),
    ("google.protobuf.Timestamp", ""),
    ("map<int32, int32>", ""),
    ("map<string, int32>", "map: {keys: {string: {const: 'n'}}}"),
    ("Chain", ""),
    ("Either", ""),
    ("Grouped", ""),
]
TYPES = """
import "google/protobuf/duration.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
enum Colour { NONE = 0; RED = 1; BLUE = 2; }
message Inner { int32 n = 1 [(buf.validate.field).int32.gt = 0]; }
message Chain { int32 n = 1; optional Chain next = 2; }
message Either { oneof one { int32 n = 1; int32 m = 2; } }
message Grouped {
  option (buf.validate.message).oneof = {fields: ["n", "m"]};
  int32 n = 1 [(buf.validate.field).int32.gt = 0];
  optional int32 m = 2;
}
"""


def session_with(nulls="drop", **messages):
    """An action for each list of fields, and one with untyped params."""
    proto, actions = TYPES, "untyped: {params: json}, bare: {}"
    for name, fields in messages.items():
        lines = [
            f"{kind} f{n} = {n + 1} [(buf.validate.field) = {{{rules}}}];"
            for n, (kind, rules) in enumerate(fields)
        ]
        proto += f"message {name} {{ {' '.join(lines)} }}\n"
        actions += f", {name}: {{params: t.{name}, nulls: {nulls}}}"
    states = f"open: {{actions: [untyped, bare, {', '.join(messages)}]}}"
    return Script(
        policy_from(f"initial: open\nstates: {{{states}}}\nactions: {{{actions}}}", proto)
    )


@pytest.fixture(scope="module")
def script():
    alone = {f"m{n}": [field] for n, field in enumerate(SAID + DESCRIBED)}
    return session_with(**alone, all_said=SAID)


def verdicts(script, action):
    """A function from params to whether the schema accepts them, and whether the engine does."""
    tools = {tool["name"]: tool for tool in json.loads(prompt(script, ToolFormat.MCP).tools_json)}
    Draft202012Validator.check_schema(tools[action]["inputSchema"])
    schema = Draft202012Validator(tools[action]["inputSchema"])
    return lambda params: (
        schema.is_valid(params),
        script.propose(action, params, validate_only=True).verdict == "allow",
    )


@pytest.mark.parametrize("field", SAID + DESCRIBED, ids=" ".join)
def test_a_schema_says_a_rule_exactly_or_is_looser(script, field):
    judge = verdicts(script, f"m{(SAID + DESCRIBED).index(field)}")
    found = {json.dumps(p): judge(p) for p in [{}, *({"f0": value} for value in VALUES)]}
    assert {(True, True), (False, False)} <= set(found.values())
    assert [params for params, pair in found.items() if pair == (False, True)] == []
    if field in SAID:
        assert [params for params, pair in found.items() if pair == (True, False)] == []


def test_schema_and_engine_agree_on_random_params(script):
    chance, judge, seen = random.Random(5), verdicts(script, "all_said"), set()
    alone = {f"f{n}": verdicts(script, f"m{n}") for n in range(len(SAID))}
    good = {name: [v for v in VALUES if own({"f0": v})[1]] for name, own in alone.items()}
    for _ in range(200):
        params = {name: chance.choice(values) for name, values in good.items()}
        for name in chance.sample([*good, "unknown"], chance.randrange(3)):
            params[name] = chance.choice([*VALUES, None])
        by_schema, by_engine = judge({k: v for k, v in params.items() if v is not None})
        assert by_schema == by_engine, params
        seen.add(by_engine)
    assert seen == {True, False}


@pytest.fixture(scope="module")
def keeping():
    return session_with("keep", **{f"m{n}": [field] for n, field in enumerate(SAID)})


def test_a_schema_takes_null_just_where_it_would_reach_the_tool(script, keeping):
    found = set()
    for n, field in enumerate(SAID):
        by_schema, by_engine = verdicts(keeping, f"m{n}")({"f0": None})
        assert by_schema == by_engine, field
        assert not verdicts(script, f"m{n}")({"f0": None})[0], field
        found.add(by_schema)
    assert found == {True, False}


NULLS_PROTO = """
    import "google/protobuf/wrappers.proto";
    message P {
      google.protobuf.StringValue id = 1;
      // Who it goes to.
      optional string owner = 2;
    }
    message Page { repeated P rows = 1; map<string, string> tags = 2; }
    service S { rpc Run(P) returns (P); }
"""
NULLS_POLICY = """
    initial: s
    states: {s: {actions: [assign, page, post, get, rpc]}}
    backends: {web: {address: $WEB}, grpc: {address: $GRPC, service: t.S}}
    actions:
      assign: {params: t.P, nulls: keep, choices: {owner: "['a']"}}
      page: {params: t.Page, nulls: keep}
      post: {params: t.P, nulls: keep, backend: web, call: "POST /p/{id}"}
      get: {params: t.P, nulls: keep, backend: web, call: GET /p}
      rpc: {params: t.P, nulls: keep, backend: grpc, call: Run}
"""


@pytest.mark.parametrize("form", ToolFormat)
def test_each_format_says_null_in_its_own_way(form):
    script = Script(policy_from(NULLS_POLICY, NULLS_PROTO))
    made = prompt(script, form)
    keys = ("parameters", "parametersJsonSchema", "input_schema", "inputSchema")
    tools = [tool.get("function", tool) for tool in json.loads(made.tools_json)]
    assign, page = (next(t[key] for key in keys if key in t) for t in tools[:2])
    owner, about = {"type": "string", "enum": ["a"]}, {"description": "Who it goes to."}
    if form is ToolFormat.GEMINI:
        assert assign["properties"]["owner"] == owner | about | {"nullable": True}
    else:
        assert assign["properties"]["owner"] == about | {"anyOf": [owner, {"type": "null"}]}
    script.do("assign", {"id": None, "owner": None})
    params = {"rows": [{"id": None, "owner": None}], "tags": None}
    Draft202012Validator(page).validate(params)
    output = Draft202012Validator(json.loads(made.output_schema_json))
    output.validate({"action": "page", "params": params})


@pytest.mark.parametrize("action", ["post", "get", "rpc"])
@pytest.mark.parametrize("null", ["id", "owner"])
def test_a_null_is_not_offered_where_a_backend_could_not_be_sent_it(action, null):
    judge = verdicts(Script(policy_from(NULLS_POLICY, NULLS_PROTO)), action)
    is_in_body = (action, null) == ("post", "owner")
    assert judge({"id": "a", "owner": "a", null: None}) == (is_in_body, is_in_body)


def parts(schema):
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for part in [*inner, *schema.get("properties", {}).values()]:
        if isinstance(part, dict):
            yield from parts(part)


def test_openai_gets_its_subset_and_the_rest_in_words(script):
    tools = [tool["function"] for tool in json.loads(prompt(script).tools_json)]
    every = [part for tool in tools for part in parts(tool["parameters"])]
    assert not {"not", "uniqueItems", "minProperties"} & {key for part in every for key in part}
    assert any("uniqueItems" in part.get("description", "") for part in every)
    assert all("properties" in tool["parameters"] and tool["strict"] is False for tool in tools)


def test_gemini_gets_its_subset_and_can_still_send_a_map(script):
    tools = {t["name"]: t for t in json.loads(prompt(script, ToolFormat.GEMINI).tools_json)}
    every = [part for t in tools.values() if "parameters" in t for part in parts(t["parameters"])]
    refused = {"not", "uniqueItems", "additionalProperties", "exclusiveMinimum", "format"}
    assert not refused & {key for part in every for key in part}
    assert {part["type"] for part in every if "enum" in part} == {"string"}
    assert all(part["properties"] for part in every if part["type"] == "object")
    assert tools["bare"].keys() == {"name", "description"}
    assert "parametersJsonSchema" in tools["untyped"].keys() & tools["all_said"].keys()
