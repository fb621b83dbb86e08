"""The JSON Schema of the policy file."""

import json

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.syntax.document import Node
from statelatch_sidecar.policy.syntax.json_schema import schema_text
from tests.cli.running import output
from tests.policy.test_imports import COMMON
from tests.support.policies import EXAMPLES, write_policy

SCHEMA = json.loads(schema_text())
IMPORTED = json.loads(schema_text(imported=True))
POLICIES = sorted(EXAMPLES.glob("**/policy.yaml"))
LEAST = "statelatch: 1\nname: n\ninitial: s\nstates: {s: {actions: [a]}}\nactions: {a: }"

# It has every kind of mapping that the loader reads.
EVERY_SECTION = """
    imports: [common.yaml]
    initial: s
    states: {s: {actions: [a]}}
    needs: [{name: n, require: true}]
    guards: [{name: o, origin: {name: session.subject}, else: review, approvers: {count: 2}}]
    counters: {c: {at_most: 1}}
    entities: {e: {type: t.P}}
    events: {pressed: {steps: [{goto: s}]}}
    display: {id: {label: Id}}
    backends: {b: {address: $B}}
    properties: [{name: once, action: a, at_most: 1}]
    routes: [{name: r, match: hi, reply: Hello.}]
    intent: {min_margin: 0.1}
    limits: {agent: {trips: 2, window: 1m}}
    actions:
      a:
        params: t.P
        phrases: [one, two, three]
        choices: {id: {values: "['x']"}}
        needs: [{name: own_need, require: true}]
        guards: [{name: own_guard, require: true}]
        postconditions: [{name: p, require: true}]
"""


def parsed(text):
    return YAML(typ="safe", pure=True).load(text)


def errors(policy, schema=SCHEMA):
    return [error.message for error in Draft7Validator(schema).iter_errors(policy)]


def closed_mappings(schema):
    if schema.get("additionalProperties") is False:
        yield schema
    inner = [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ())]
    inner += schema.get("oneOf", ())
    for part in [*inner, *schema.get("properties", {}).values()]:
        yield from closed_mappings(part) if isinstance(part, dict) else ()


def test_the_command_prints_a_valid_schema():
    printed = json.loads(output("schema"))
    Draft7Validator.check_schema(printed)
    assert printed == SCHEMA


@pytest.mark.parametrize("path", POLICIES, ids=lambda path: path.parent.name)
def test_every_example_validates(path):
    assert errors(parsed(path.read_text(encoding="utf-8"))) == []


@pytest.mark.parametrize(
    "mistake",
    [
        "gaurds: []",
        "imports: common.yaml",
        "functions: {domain: x}",
        "statelatch: 2",
        "mode: shadowed",
        "states: [s]",
        "states: {s: {final: 'yes'}}",
        "actions: {two words: }",
        "actions: {a: {timeout: 30}}",
        "actions: {a: {guards: [{name: g}]}}",
        "actions: {a: {needs: [{name: n, require: x, else: review}]}}",
        "actions: {a: {on_success: {goto: s}}}",
        "events: {user_message: {data: json}}",
        "backends: {b: {address: 'http://localhost'}}",
        "properties: [{name: p, action: a, state: s, at_most: 1}]",
    ],
)
def test_a_typical_mistake_does_not_validate(mistake):
    assert errors(parsed(LEAST)) == []
    assert errors(parsed(LEAST) | parsed(mistake))


def test_an_imported_file_has_a_schema_of_its_own():
    assert json.loads(output("schema", "--imported")) == IMPORTED
    Draft7Validator.check_schema(IMPORTED)
    assert errors(parsed(COMMON), IMPORTED) == []
    assert errors(parsed(LEAST) | parsed(COMMON)) == []
    assert errors(parsed(LEAST), IMPORTED)


def test_its_keys_are_the_loaders(monkeypatch, tmp_path):
    read, fields = set(), Node.fields

    def recording(node, required="", optional="", *rest):
        read.add((frozenset(required.split()), frozenset(f"{required} {optional}".split())))
        return fields(node, required, optional, *rest)

    monkeypatch.setattr(Node, "fields", recording)
    (tmp_path / "common.yaml").write_text("")
    load_policy(write_policy(tmp_path, EVERY_SECTION, "message P { string id = 1; }"))
    assert read == {
        (frozenset(mapping.get("required", ())), frozenset(mapping["properties"]))
        for mapping in [*closed_mappings(SCHEMA), IMPORTED]
    }


def test_every_key_has_a_description():
    keys = [key for mapping in closed_mappings(SCHEMA) for key in mapping["properties"].values()]
    assert keys and all(key.get("description") for key in keys)
