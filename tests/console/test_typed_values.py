"""Each type of field takes what a person would type, and says so when it cannot."""

import json

import pytest

from statelatch_sidecar.console.sidecar_client import RequestRefused
from statelatch_sidecar.console.typed_values import as_json, as_text
from tests.support.policies import policy_from

PROTO = """
import "google/protobuf/duration.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
enum Tier { BASIC = 0; GOLD = 1; }
message All {
  int64 whole = 1; uint32 small = 2; double real = 3; bool flag = 4; Tier tier = 5; bytes raw = 6;
  google.protobuf.Timestamp time = 7; google.protobuf.Duration span = 8;
  google.protobuf.Int64Value wrapped = 9; repeated int64 many = 10; map<string, string> table = 11;
}
"""
YAML = """
entities: {all: {type: t.All}}
initial: open
states: {open: {actions: [look]}}
actions: {look: {lookup: true}}
"""
TIME = "2024-05-15T15:00:00Z"
# By field: what is typed, its value, something wrong, and what the refusal asks for.
CASES = {
    "whole": (" 9007199254740993\n", 9007199254740993, "1,200", "a whole number"),
    "small": ("007", 7, "-1", "a whole number from 0 to 4,294,967,295"),
    "real": (".5", 0.5, "NaN", "a number, such as"),
    "flag": ("True", True, "yes", "`true` or `false`"),
    "tier": ("GOLD", "GOLD", "SILVER", "one of `BASIC` or `GOLD`"),
    "raw": ("aGk=", "aGk=", "*", "bytes in base64"),
    "time": (TIME, TIME, "tomorrow", "a time with its zone"),
    "span": ("90s", "90s", "90", "a number of seconds"),
    "wrapped": ("3", 3, "3.5", "a whole number"),
    "many": ("[1, 2]", [1, 2], "[1,\n2", "a list in JSON.*line 2, column 2"),
    "table": ('{"a": "b"}', {"a": "b"}, "a: b", "an object in JSON"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_field_takes_its_own_kind_of_value(name):
    typed, value, wrong, asked = CASES[name]
    shape = policy_from(YAML, PROTO).entities["all"].shape.fields[name].shape
    assert json.loads(as_json(shape, typed)) == value
    assert json.loads(as_json(shape, as_text(shape, value))) == value
    with pytest.raises(RequestRefused, match=f"must be {asked}"):
        as_json(shape, wrong)
