"""A result in YAML is typed, refused and masked as one in JSON is."""

import json

import pytest

from statelatch_sidecar.prompting.outputs import masked_output
from tests.engine.policies import inline
from tests.support.script import Script

PROTO = """
    message Book { string holder = 1; }
    message Login { string password = 1 [debug_redact = true]; }
    message Card { string holder = 1; string number = 2 [debug_redact = true]; }
"""
ACTIONS = """
    card:
      lookup: true
      result: t.Card
      result_format: yaml
      on_success: [{set: {book.holder: result.holder}}]
    login: {params: t.Login, result: json, result_format: yaml}
"""


def shown(name, params, text):
    """The session after a call, and what its model may see of the result."""
    policy = inline(ACTIONS, proto=PROTO)
    s = Script(policy)
    s.propose(name, params)
    s.report(text)
    return s, masked_output(policy, s.decision_state(), text, late=False)


@pytest.mark.parametrize("text", ["holder: Ann\nnumber: '41'", "{'holder': 'Ann', 'number': '41'}"])
def test_a_result_is_typed_and_masked(text):
    s, seen = shown("card", {}, text)
    assert s.entity("book") == {"holder": "Ann"}
    assert json.loads(seen) == {"holder": "Ann", "number": "[redacted]"}


@pytest.mark.parametrize("text", ["holder: Ann\nholder: Bo", "holder: Ann\nerror: x", "Ann"])
def test_a_bad_result_writes_nothing_and_is_withheld(text):
    s, seen = shown("card", {}, text)
    assert (s.entity("book")["holder"], "withheld" in seen) == ("", True)


@pytest.mark.parametrize(
    ("password", "text"),
    [
        ("open sesame", "said: open\n  sesame"),
        ("it's me", "said: 'it''s me'"),
        ("hunter2", "Welcome back hunter2: you are in"),
        ("hunter2", "ok: true # hunter2"),
        ("123456", "Your PIN: 123456"),
    ],
)
def test_an_echo_of_a_secret_param_is_masked_however_it_is_written(password, text):
    _, seen = shown("login", {"password": password}, text)
    assert ("[redacted]" in seen, password[-2:] in seen) == (True, False)
