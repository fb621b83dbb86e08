"""On generated schemas and calls, an imported policy grants what was sent or denies it."""

import json

import pytest
from jsonschema import Draft202012Validator

from statelatch_sidecar.domain.values import masked
from tests.authoring.scaffold.generator import SECRET, Generator, same_json
from tests.authoring.scaffold.imports import imported
from tests.support.script import Script


@pytest.mark.parametrize("seed", range(2))
def test_a_call_is_granted_as_it_was_sent_or_denied(seed):
    generators = {f"t{number}": Generator(f"{seed}.{number}") for number in range(60)}
    tools = {name: generator.tool() for name, generator in generators.items()}
    listed = [{"name": name, "inputSchema": schema} for name, (schema, _) in tools.items()]
    policy, _ = imported(listed, enforce=True)
    verdicts = set()
    for name, (schema, draw) in tools.items():
        for _ in range(5):
            call = draw()
            Draft202012Validator(schema).validate(call)
            decision = Script(policy).propose(name, call)
            assert decision.verdict == "allow", (schema, call, decision.message)
            assert same_json(decision.params, call), schema
            assert SECRET not in json.dumps(masked(decision.params, decision.secrets)), schema

            call = generators[name].disturbed(call)
            decision = Script(policy).propose(name, call)
            assert decision.verdict == "deny" or same_json(decision.params, call), schema
            verdicts.add(decision.verdict)
    assert verdicts == {"allow", "deny"}
