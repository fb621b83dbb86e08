"""Protobuf types, as they check input and name its secrets."""

import pytest

from statelatch_sidecar.policy.shapes import Validation
from tests.support.policies import policy_from
from tests.support.script import Script, rules

# Each of these messages holds all twelve, so no walk can try every path.
KNOT = "".join(
    f"message M{i} {{ {''.join(f'optional M{j} m{j} = {j + 1};' for j in range(12))} }}"
    for i in range(12)
)
PROTO = f"""
    import "google/protobuf/timestamp.proto";
    message P {{ optional int64 max_cents = 1; optional google.protobuf.Timestamp at = 2; }}
    message Chain {{ string pin = 1 [debug_redact = true]; Chain next = 2; M0 knot = 3; }}
    message Empty {{}}
    {KNOT}
"""
POLICY = """
    entities: {empty: {type: t.Empty}}
    initial: s
    states: {s: {actions: [keep, look, after]}}
    actions:
      keep: {params: t.P, unknown_fields: keep}
      chain: {params: t.Chain}
      look: {lookup: true, result: t.Empty, on_success: [{set: {empty: result}}]}
      after: {needs: [{name: looked, require: "true", from: [look]}]}
"""


@pytest.fixture
def policy():
    return policy_from(POLICY, PROTO)


@pytest.mark.parametrize("name", ["maxCents", "MAX_CENTS", "MaxCents", "max_centſ"])
def test_keep_passes_no_other_spelling_of_a_declared_param(policy, name):
    assert rules(Script(policy).propose("keep", {"max_cents": 1, name: 900})) == ["params.unknown"]
    assert Script(policy).propose("keep", {"max_cents": 1, "other": 900}).verdict == "allow"


def test_a_time_is_accepted_only_with_an_offset_that_can_be_stored(policy):
    shape, validation = policy.actions["keep"].params, Validation("params")
    members = shape.read({"at": "2024-05-15T23:59:00+23:59"}, "", validation)
    assert shape.stored(members) == {"at": "2024-05-15T00:00:00Z"} and not validation.findings
    shape.read({"at": "2024-05-15T23:59:00+24:00"}, "", validation)
    assert [finding.field for finding in validation.findings] == ["at"]


def test_messages_that_hold_each_other_have_few_secret_paths(policy):
    action = policy.actions["chain"]
    assert action.params.secrets == (("pin",), ("next",))
    assert action.params_fit_message


def test_a_lookup_may_write_an_entity_without_fields(policy):
    s = Script(policy)
    assert s.propose("after", validate_only=True).verdict == "allow"
    s.do("look", result={})
    s.do("after")
