"""Which changes of a policy its stored facts can follow."""

import pytest

from statelatch_sidecar.policy.compatibility import breaking_changes, lost_counts
from tests.support.policies import policy_from

HEAD = "initial: s\nstates: {s: }\n"
PROTO = """
    import "google/protobuf/struct.proto";
    message A { google.protobuf.Struct f = 1; map<string, google.protobuf.Value> g = 2; }
    message B { google.protobuf.ListValue f = 1; }
    message P { string id = 1; }
"""


def test_a_field_of_untyped_json_changes_only_with_its_type():
    yaml = HEAD + "actions: {}\nentities: {e: {type: t.%s}}"
    old, same, other = (policy_from(text, PROTO) for text in (yaml % "A", yaml % "A ", yaml % "B"))
    assert breaking_changes(old, same) == {}
    assert list(breaking_changes(old, other)) == [("e", "f")]


@pytest.mark.parametrize(
    ("action", "rest", "reader"),
    [
        ("guards: [{name: g, require: paid}]", "", "the rule `g`"),
        ("guards: [{name: g, origin: {name: string(paid)}}]", "", "the rule `g`"),
        ("postconditions: [{name: p, require: paid}]", "", "the rule `p`"),
        ("", "counters: {c: {at_most: 'paid ? 0 : 1'}}", "the rule `c`"),
        ("params: t.P, choices: {id: '[string(paid)]'}", "", "the choice of `id`"),
        ("on_success: [{when: paid, goto: s}]", "", "the step `a.on_success[0]`"),
        ("", "events: {e: {steps: [{when: paid, goto: s}]}}", "the step `e.steps[0]`"),
    ],
)
def test_a_count_that_decides_anything_is_not_lost(action, rest, reader):
    yaml = HEAD + "let: {paid: session.successes.pay > 0}\n"
    yaml += f"actions: {{pay: , a: {{{action}}}}}\n{rest}"
    old, new = policy_from(yaml, PROTO), policy_from(yaml.replace("pay", "charge"), PROTO)
    assert lost_counts(old, new) == {"pay": f"`pay` has been used, and {reader} counts it"}
