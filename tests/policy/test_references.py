"""The values that an expression names."""

import pytest

from statelatch_sidecar.policy.expressions.references import references_of
from tests.support.policies import EXAMPLES, example


@pytest.mark.parametrize("name", sorted(p.parent.name for p in EXAMPLES.glob("*/policy.yaml")))
def test_every_name_in_the_examples_rules_and_lets_is_found(name):
    policy = example(name)
    for action in policy.actions.values():
        rules = action.needs + action.guards + action.postconditions
        conditions = [condition for rule in rules for condition in rule.conditions]
        for expression in (*conditions, *(let for c in conditions for let in c.lets.values())):
            found = references_of(expression, policy.types)
            named = {each.variable.name for each in found.references}
            named |= {path.partition(".")[0] for path in found.looked_into}
            assert named == expression.variables.keys(), expression.text
