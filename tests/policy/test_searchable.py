import pytest

from statelatch_sidecar.policy.problems import PolicyError
from tests.support.policies import policy_from

PROTO = """
message Pay { string order_id = 1; double amount = 2; Card card = 3; }
message Card { string number = 1 [debug_redact = true]; }
message Invoice { string number = 1; }
message Unused { string code = 1; }
"""
YAML = """
searchable: {marked}
initial: open
states: {{open: {{actions: [pay]}}}}
actions: {{pay: {{params: t.Pay, result: t.Invoice}}}}
"""


@pytest.mark.parametrize(
    ("marked", "problem"),
    [
        ("[number]", "`t.Card.number` is `debug_redact`, and a secret cannot be searchable"),
        ("[order]", "has a field `order`; did you mean `order_id`?"),
        ("[Unused.code]", "no param, result, event or entity has a field `Unused.code`"),
        ("[amount]", "`t.Pay.amount` is double, and only text and whole numbers"),
        ("[card]", "`t.Pay.card` is t.Card, and only text and whole numbers"),
        ("{order_id: true}", "expected a list"),
    ],
)
def test_a_field_that_cannot_be_searchable_is_refused(marked, problem):
    with pytest.raises(PolicyError) as raised:
        policy_from(YAML.format(marked=marked), PROTO)
    assert problem in str(raised.value.problems[0])


def test_an_owner_tells_a_field_from_a_secret_of_the_same_name():
    policy = policy_from(YAML.format(marked="[Invoice.number]"), PROTO)
    action, value = policy.actions["pay"], {"number": "7", "card": {"number": "8"}}
    assert [*policy.searchable.values("result", action.result, value, ())] == [
        ("result.number", "7")
    ]
    assert [*policy.searchable.values("params", action.params, value, ())] == []
