"""What was checked is what runs: params are strict, and never repaired."""

import json
from decimal import Decimal

import pytest

from statelatch_sidecar.domain.commands import Packed
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.server import replies
from tests.engine.policies import inline
from tests.support.script import Script, rules

ACTIONS = """
    every: {lookup: true, params: t.Every}
    item: {lookup: true, params: t.Item}
    range: {lookup: true, params: t.Range}
    loose: {lookup: true, params: t.Item, unknown_fields: drop}
    nothing: {lookup: true}
    untyped:
      lookup: true
      params: json
      guards: [{name: few, require: "params.?n.orValue(0) < 10"}]
"""
ITEM = {"id": "naïve 订单", "price": 120}


@pytest.fixture
def s():
    return Script(inline(ACTIONS))


def cuts(text):
    whole = text.encode()
    return [whole[:end].decode(errors="ignore") for end in range(len(whole))]


def test_params_cut_at_any_byte_are_denied(s):
    text = json.dumps(ITEM, ensure_ascii=False)
    assert s.propose("item", text).verdict == "allow"
    assert {s.propose("item", cut).reason for cut in cuts(text)} == {"MALFORMED_OUTPUT"}


def test_params_that_are_all_optional_are_denied_when_cut_too(s):
    assert {s.propose("every", cut).verdict for cut in cuts('{"i64": 120}')} == {"deny"}


@pytest.mark.parametrize("fence", ["{}", "```json\n{}\n```"])
@pytest.mark.parametrize(
    "call",
    [
        {"action": "item", "params": ITEM, "confidence": 0.9},
        {"type": "function", "function": {"name": "item", "arguments": json.dumps(ITEM)}},
        {"type": "function_call", "name": "item", "arguments": json.dumps(ITEM)},
        {"type": "tool_use", "id": "t1", "name": "item", "input": ITEM},
        {"functionCall": {"name": "item", "args": ITEM}},
        {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "item", "arguments": ITEM}},
    ],
)
def test_model_output_cut_at_any_byte_is_denied(s, call, fence):
    text = fence.format(json.dumps(call, ensure_ascii=False))
    assert s.propose(model_output=text).params == ITEM
    assert {s.propose(model_output=cut).verdict for cut in cuts(text)} == {"deny"}


@pytest.mark.parametrize(
    "text",
    [
        '{"i64":9007199254740993,"i32":0,"yes_no":false,"text":"","f64":0,"list":[]}',
        '{"i32":-2147483648,"i64":-9223372036854775808,"u32":4294967295}',
        '{"u64":18446744073709551615,"boxed":0}',
        '{"f32":0.1,"f64":1e300,"blob":"AAE=","colour":"RED"}',
        '{"time":"2024-05-15T15:00:00.5-05:00","span":"-1.5s"}',
        '{"inner":{"item":{"id":"","price":0}},"email":""}',
        '{"by_name":{"":{"id":"a","price":1}},"by_number":{"-7":"x"}}',
        '{"by_truth":{"false":"2024-05-15T15:00:00Z"},"by_size":{"18446744073709551615":0}}',
    ],
)
def test_params_reach_the_grant_unchanged(s, text):
    as_output = f'{{"action":"every","params":{text}}}'
    for decision in (s.propose("every", text), s.propose(model_output=as_output)):
        assert decision.verdict == "allow", decision.message
        assert json_text(decision.params) == text


def test_a_whole_number_with_a_point_is_an_integer_to_its_last_digit(s):
    decision = s.propose("every", '{"i32": 2.0, "i64": 9007199254740993.0, "u32": 1e3}')
    assert json_text(decision.params) == '{"i32":2,"i64":9007199254740993,"u32":1000}'


def test_null_means_absent(s):
    assert s.propose("every", {"i64": None, "email": None, "phone": "1"}).params == {"phone": "1"}
    assert rules(s.propose("item", {"id": "a", "price": None})) == ["params.required"]


WRONG = {
    "i32": ['"2"', "2.5", "true", "2147483648", "[1]", "1e-999999999", "1.0000000000000000001"],
    "i64": ["9223372036854775808", "1e19", '"2_0"', "1" + "0" * 400],
    "u32": ["-1", "4294967296"],
    "u64": ["-1", "18446744073709551616"],
    "f32": ["1e39", '"1.5"'],
    "f64": ['"NaN"', "true", "9007199254740993", "1" + "0" * 400],
    "yes_no": ['"true"', "1", "0"],
    "text": ["1", "false", '["a"]', "{}"],
    "blob": ['"not base64"', '"é"', "1"],
    "colour": ['"red"', '"BLUE"', "1", "[]"],
    "time": ['"2024-05-15"', '"2024-05-15T15:00:00"', '"2024-02-30T00:00:00Z"', "1715803200"],
    "span": ['"90"', "90", '"1h"'],
    "boxed": ['{"value": 1}', "-1"],
    "item": ["[]", '"{}"', '{"id": "a"}', '{"id": "a", "price": -1}'],
    "inner": ['{"inner": {"extra": 1}}'],
    "list": ["1", '"[1]"', "[null]", '[1, "2"]', "[[1]]", "{}"],
    "by_name": ["[]", '{"a": 1}', '{"a": {"id": "a", "price": -1}}'],
    "by_number": ['{"x": ""}', '{"01": ""}', '{"1.0": ""}', '{"true": ""}', '{"2147483648": ""}'],
    "by_truth": ['{"1": "2024-05-15T15:00:00Z"}', '{"true": "0001-01-01T00:00:00+14:00"}'],
}


@pytest.mark.parametrize("field", WRONG)
def test_a_wrong_value_is_denied_with_its_field_and_what_was_expected(s, field):
    for value in WRONG[field]:
        decision = s.propose("every", f'{{"{field}": {value}}}')
        assert decision.reason == "INVALID_PARAMS", value
        [finding] = decision.findings
        assert finding.field.startswith(field) and finding.expected
        assert finding.message in decision.message


@pytest.mark.parametrize(
    "text",
    [
        '{"i64": 1, "i64": 1}',
        '{"i64": 1, "i\\u00364": 2}',
        '{"by_number": {"1": "a", "1": "b"}}',
        '{"text": "admin\\u0000x"}',
        '{"text": "admin\0x"}',
        '{"by_name": {"\\u0000": null}}',
        '{"text": "\\ud800"}',
        '{"f64": NaN}',
        '{"f64": -Infinity}',
        '{"f64": 1e999999999}',
        '{"i64": 1e999999999}',
        pytest.param('{"i64": ' + "9" * 5000 + "}", id="5000 digits"),
        pytest.param('{"inner":' * 40 + "{}" + "}" * 40, id="deep"),
        pytest.param('{"list":' + "[" * 100_000, id="deeper than the stack"),
        "{} {}",
        "[]",
        "null",
        '"{}"',
    ],
)
@pytest.mark.parametrize("action", ["every", "untyped"])
def test_json_that_readers_disagree_on_is_denied(s, action, text):
    assert s.propose(action, text).reason in ("INVALID_PARAMS", "MALFORMED_OUTPUT")
    assert s.decision_state().grant is None


def test_every_wrong_field_is_named_at_once(s):
    decision = s.propose("item", {"ID": "a", "price": "1"})
    assert {(finding.rule, finding.field) for finding in decision.findings} == {
        ("params.unknown", "ID"),
        ("params.required", "id"),
        ("params.type", "price"),
    }


def test_only_the_declared_spelling_of_a_name_is_known(s):
    decision = s.propose("every", {"yesNo": True})
    assert rules(decision) == ["params.unknown"]
    assert "`yes_no`" in decision.message


def test_a_oneof_takes_one_member(s):
    assert rules(s.propose("every", {"email": "", "phone": ""})) == ["params.oneof"]


def test_a_rule_may_span_fields(s):
    assert rules(s.propose("range", {"low": 2, "high": 1})) == ["ordered"]


def test_an_action_without_params_takes_none(s):
    assert [s.propose("nothing", text).params for text in (None, "", "{}")] == [{}, {}, {}]
    assert s.propose("nothing", {"n": 1}).reason == "INVALID_PARAMS"


def test_dropped_fields_do_not_reach_the_grant(s):
    assert s.propose("loose", {**ITEM, "admin": True}).params == ITEM
    assert s.propose("loose", {"id": "a", "prise": 1}).reason == "INVALID_PARAMS"


def test_a_long_list_of_dropped_fields_says_how_many_it_leaves_out(s):
    removed = s.propose("loose", ITEM | {f"k{n}": 1 for n in range(51)}).removed
    assert removed == (*(f"k{n}" for n in range(50)), "(and 1 more)")


def test_untyped_params_keep_their_nulls(s):
    sent = {"a": None, "b": {"c": None}}
    assert s.propose("untyped", sent).params == sent


@pytest.mark.parametrize("number", ["1.000000000000000001", "1e-400"])
def test_an_untyped_number_that_no_double_holds_is_denied_and_in_shadow_mode_runs_as_sent(number):
    output = f'{{"action": "send", "params": {{"amount": {number}}}}}'
    enforced, shadowed = (
        Script(inline(f"send: {{params: json, mode: {mode}}}")) for mode in ("enforce", "shadow")
    )
    assert enforced.propose(model_output=output).reason == "INVALID_PARAMS"
    assert shadowed.propose(model_output=output).verdict == "allow"
    granted = replies.decision(shadowed.reply).grant.params_json
    assert json.loads(granted, parse_float=Decimal) == {"amount": Decimal(number)}


def test_untyped_params_keep_their_values_and_meet_their_guards(s):
    text = '{"n":0,"big":9007199254740993,"more":[false,{"a":1.5}]}'
    assert json_text(s.propose("untyped", text).params) == text
    assert s.propose("untyped", {"n": 10}).reason == "GUARD_FAILED"
    assert s.propose("untyped", {"n": "1"}).reason == "GUARD_ERROR"


@pytest.mark.parametrize("number", [2**63, 2**64 - 1, 2**64, 2**64 + 1, 10**400])
def test_an_untyped_integer_past_64_bits_does_not_wrap_round(s, number):
    assert s.propose("untyped", {"n": number}).verdict == "deny"


def test_a_proposal_past_the_size_limit_is_denied(s):
    assert s.propose("nothing", oversize_bytes=300_000).reason == "MALFORMED_OUTPUT"


def test_packed_params_are_granted_with_their_zeros(s):
    assert s.propose("item", packed=s.pack("t.Item")).params == {"id": "", "price": 0}
    packed = s.pack("t.Every", i64=9007199254740993, yes_no=False)
    granted = s.propose("every", packed=packed).params
    assert (granted["i64"], granted["yes_no"]) == (9007199254740993, False)


def test_packed_params_are_checked_as_strictly(s):
    for packed in [
        s.pack("t.Item"),
        s.pack("t.Every", f64=float("nan")),
        s.pack("t.Every", text="a\0b"),
        s.pack("t.Every", colour=7),
        s.pack("t.Every", item={"price": -1}),
        s.pack("t.Every", time={"seconds": 2**62}),
        s.pack("t.Every", span={"seconds": 1, "nanos": -1}),
        Packed("t.Every", s.pack("t.Every", text="abc").data[:-1]),
        Packed("t.Every", b"\x42\x01\xff"),
    ]:
        assert s.propose("every", packed=packed).reason == "INVALID_PARAMS", packed
    assert s.propose("untyped", packed=s.pack("t.Item")).reason == "INVALID_PARAMS"


def test_a_packed_field_that_the_policy_lacks_is_denied_or_dropped_as_the_action_chooses(s):
    newer = Packed("t.Item", s.pack("t.Item", **ITEM).data + b"\x78\x01")
    assert s.propose("item", packed=newer).reason == "INVALID_PARAMS"
    assert s.propose("loose", packed=newer).params == ITEM
