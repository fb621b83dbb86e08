"""A compiled predicate passes nothing that protovalidate refuses, and passes the common cases."""

import json
import os
import random
import sys
from collections import Counter

import protovalidate
import pytest

from statelatch_sidecar.policy.shapes import MessageShape, Validation
from tests.support.policies import example, policy_from

SEEDS = int(os.environ.get("PREDICATE_SEEDS", 2))
TYPES = """
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/wrappers.proto";
enum Colour { option allow_alias = true; NONE = 0; RED = 1; ROUGE = 1; BLUE = 2; }
message Chain { int32 n = 1 [(buf.validate.field).int32.gt = 0]; optional Chain next = 2; }
message Even {
  option (buf.validate.message).cel = {id: "even", expression: "this.n % 2 == 0"};
  int32 n = 1;
}
message One { oneof one { option (buf.validate.oneof).required = true; int32 n = 1; } }
message Group {
  option (buf.validate.message).oneof = {fields: ["n"], required: true};
  int32 n = 1;
}
"""
TEXTS = [
    "",
    "a",
    "b",
    "ab",
    "a\n",
    "\na",
    "A",
    "é",
    "é😀",
    "e\u0301",
    "٣",
    "3",
    "a b",
    "\u212a",
    "\v",
]
PATTERNS = ["", "a", "^a", "a$", "^.$", "^..$", r"^\w+$", r"\W", r"\d", r"^\D*$", r"\s", r"\S"]
PATTERNS += [r"\b", r"\B", r"^\pL+\z", "(?i)k", "(?m)^a$", "[^a]", "^[[:alpha:]]*$", "^(a|b){2}$"]
SIGNED, UNSIGNED = [-2, -1, 0, 1, 2, 2**31 - 1], [0, 1, 2, 2**32 - 1]
FRACTIONS = [-1, -0.0, 0, 0.1, 0.10000000149011612, 0.7, 1e-60, 2, 2**24 + 1, 2**53 + 1]
MEMBERS = [{}, {"n": 0}, {"n": 1}, {"n": 2}, {"n": 2, "next": {"n": 0}}, {"n": 2, "next": {"n": 1}}]
# By a field's type: the name of its rules, and values for it.
KINDS = {
    **{name: (name, SIGNED) for name in ("int32", "sint32", "sfixed32")},
    **{name: (name, [*SIGNED, 2**63 - 2, 2**63 - 1]) for name in ("int64", "sint64", "sfixed64")},
    **{name: (name, UNSIGNED) for name in ("uint32", "fixed32")},
    **{name: (name, [*UNSIGNED, 2**64 - 1]) for name in ("uint64", "fixed64")},
    **{name: (name, FRACTIONS) for name in ("float", "double")},
    "string": ("string", TEXTS),
    "bool": ("bool", [True, False]),
    "bytes": ("bytes", ["", "AA==", "AB==", "AAA="]),
    "Colour": ("enum", ["NONE", "RED", "ROUGE", "BLUE"]),
    "google.protobuf.StringValue": ("string", TEXTS),
    "google.protobuf.FloatValue": ("float", FRACTIONS),
    "google.protobuf.UInt32Value": ("uint32", UNSIGNED),
    "google.protobuf.Duration": ("duration", ["0s", "1s", "5s"]),
    "google.protobuf.Value": ("", [0, "a", None]),
    **dict.fromkeys(("Chain", "Even", "One", "Group"), ("", MEMBERS)),
}


def type_rules(chance, kind):
    name, values = KINDS[kind]
    literals = [
        json.dumps(v, ensure_ascii=False) for v in ([0, 1, 2] if name == "enum" else values)
    ]

    def literal():
        return chance.choice(literals + ["nan", "inf"] * (values is FRACTIONS))

    rules = [f"const: {literal()}"]
    rules += [f"{n}: [{literal()}, {literal()}]" for n in ("in", "not_in") if name != "bool"]
    if name == "string":
        sizes = ["len", "min_len", "max_len", "len_bytes", "min_bytes", "max_bytes"]
        rules += [f"{n}: {chance.randrange(4)}" for n in sizes]
        rules += [f"{n}: {literal()}" for n in ("prefix", "suffix", "contains", "not_contains")]
        rules += [f"pattern: {json.dumps(chance.choice(PATTERNS))}", "hostname: true"]
    elif name == "enum":
        rules += ["defined_only: true"]
    elif name in ("bytes", "duration"):
        rules = ["max_len: 1" if name == "bytes" else "gt: {seconds: 1}"]
    elif name != "bool":
        rules += [f"{bound}{chance.choice(['', 'e'])}: {literal()}" for bound in ("gt", "lt")]
        rules += ["finite: true"] * (values is FRACTIONS)
    chosen = chance.sample(rules, min(len(rules), chance.choice([0, 1, 1, 1, 2])))
    return f"{name}: {{{', '.join(chosen)}}}" if name else ""


def with_options(chance, rules):
    options = ["required: true"] * 3 + ["ignore: IGNORE_IF_ZERO_VALUE", "ignore: IGNORE_ALWAYS"]
    options += ["cel: {id: 'c', expression: 'false'}", "cel_expression: 'false'"] + [""] * 13
    return f"{{{rules} {chance.choice(options)}}}"


def field_by(chance):
    """The declaration of a field `f`, and a function that makes values for it."""
    kind = chance.choice([*KINDS, *["string"] * 6, "float", "Colour", "Chain"])
    form = chance.choice(["", "", "optional", "oneof", "repeated", "map"])
    rules, values = type_rules(chance, kind), KINDS[kind][1]
    key = chance.choice(["string", "int64", "bool"])

    def value():
        count = chance.randrange(4)
        if form == "repeated":
            return chance.choices(values, k=count)
        if form == "map":
            keys = [str(k).lower() for k in chance.choices(KINDS[key][1], k=count)]
            return {k: chance.choice([*values, None]) for k in keys}
        return chance.choice(values)

    def some(*choices):
        return " ".join(choice for choice in choices if chance.random() < 0.4)

    if form == "repeated":
        unique = "unique: true" if KINDS[kind][0] and "." not in kind else ""
        items = f"items: {with_options(chance, rules)}"
        rules = f"repeated: {{{some('min_items: 1', 'max_items: 2', unique, items)}}}"
    elif form == "map":
        keys = f"keys: {with_options(chance, type_rules(chance, key))}"
        entries = f"values: {with_options(chance, rules)}"
        rules = f"map: {{{some('min_pairs: 2', 'max_pairs: 2', keys, entries)}}}"
    declared = f"map<{key}, {kind}>" if form == "map" else f"{form.replace('oneof', '')} {kind}"
    line = f"{declared} f = 1 [(buf.validate.field) = {with_options(chance, rules)}];"
    return f"oneof o {{ {line} google.protobuf.Value g = 2; }}" if form == "oneof" else line, value


def compiled(lines):
    """For each line, the shape and the predicate of a message that has the line as its body."""
    proto = TYPES + "".join(f"message M{n} {{ {line} }}\n" for n, line in enumerate(lines))
    types = policy_from("initial: s\nstates: {s: }\nactions: {}", proto).types
    shapes = [types.find(f"t.M{n}") for n in range(len(lines))]
    assert types.protos.problems == []
    return [(shape, types.rules.predicate(shape)) for shape in shapes]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_nothing_passes_that_protovalidate_refuses(seed):
    chance, validator, seen = random.Random(seed), protovalidate.Validator(), Counter()
    lines, makers = zip(*(field_by(chance) for _ in range(400)), strict=True)
    for line, make, (shape, passes) in zip(lines, makers, compiled(lines), strict=True):
        for sent in [
            {},
            {"f": None},
            {"f": make(), "g": None},
            *({"f": make()} for _ in range(20)),
        ]:
            lenient = chance.random() < 0.5
            validation = Validation("params", lenient=lenient, keep_nulls=chance.random() < 0.5)
            value = shape.read(sent, "", validation)
            if not validation.findings:
                is_valid = not validator.collect_violations(shape.native(value))
                assert is_valid or not passes(value), (line, value)
                seen[is_valid, passes(value)] += 1
    assert seen[False, False] > 1000 and seen[True, True] > 2 * seen[True, False], seen


def test_patterns_match_as_protovalidate_has_them():
    rule = "string f = 1 [(buf.validate.field).string.pattern = {}];"
    validator, lines = protovalidate.Validator(), [rule.format(json.dumps(p)) for p in PATTERNS]
    for pattern, (shape, passes) in zip(PATTERNS, compiled(lines), strict=True):
        for value in ({"f": text} for text in TEXTS):
            is_valid = not validator.collect_violations(shape.native(value))
            assert passes(value) == is_valid, (pattern, value)


def python_calls(function, *arguments):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize(
    ("kind", "rules", "good", "bad"),
    [
        ("int32", "int32: {gt: 0, lte: 5, not_in: [3]}", 5, 3),
        ("float", "float: {lte: 0.1, finite: true}", 0.1, 0.2),
        ("string", "string: {min_len: 2, max_len: 2, prefix: 'é', suffix: 'b'}", "éb", "éa"),
        ("string", "string: {in: ['a', 'b']}", "a", "c"),
        ("bool", "bool: {const: true}", True, False),
        ("Colour", "enum: {defined_only: true}, required: true", "ROUGE", "NONE"),
        ("optional string", "required: true", "", None),
        ("google.protobuf.Int64Value", "int64: {gte: 1}", 1, 0),
        ("repeated int32", "repeated: {unique: true, items: {int32: {gt: 0}}}", [1, 2], [1, 1]),
        ("map<string, int32>", "map: {min_pairs: 1, keys: {string: {len: 1}}}", {"a": 1}, {}),
    ],
)
def test_a_value_that_meets_common_rules_costs_two_calls(kind, rules, good, bad):
    proto = f"{TYPES} message M {{ {kind} f = 1 [(buf.validate.field) = {{{rules}}}]; }}"
    policy = policy_from("initial: s\nstates: {s: }\nactions: {a: {params: t.M}}", proto)
    check, shape, validation = (
        policy.types.rules.check,
        policy.actions["a"].params,
        Validation("params"),
    )
    assert python_calls(check, shape, {"f": good}, validation) == ["check", "passes"]
    assert validation.findings == []
    check(shape, {"f": bad}, validation)
    assert [finding.field for finding in validation.findings] == ["f"]


def test_a_pattern_builds_no_message(monkeypatch):
    policy, validation = example("ordering"), Validation("params")
    monkeypatch.delattr(MessageShape, "native")
    params = {"product_id": "100200", "quantity": 2}
    policy.types.rules.check(policy.actions["create_order"].params, params, validation)
    assert validation.findings == []
