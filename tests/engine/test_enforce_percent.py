"""Enforcing for a stable share of subjects."""

import pytest

from statelatch_sidecar.policy.problems import PolicyError
from tests.support.policies import policy_from
from tests.support.script import Script

POLICY = """
initial: s
states: {s: {actions: [a]}}
actions:
  a:
    guards: [{name: never, require: "false", strike: true GUARD}]
    ACTION
POLICY
"""
SUBJECTS = [f"user-{number}" for number in range(400)]


def with_mode(place, percent):
    mode = ["mode: shadow", f"enforce_percent: {percent}"]
    texts = {
        "GUARD": ", ".join(["", *mode]),
        "ACTION": "\n    ".join(mode),
        "POLICY": "\n".join(mode),
    }
    yaml = POLICY
    for name, text in texts.items():
        yaml = yaml.replace(name, text if name == place else "")
    return policy_from(yaml)


def enforced(policy, session_id="s1"):
    found = set()
    for subject in SUBJECTS:
        script = Script(policy, subject, session_id=session_id)
        decision = script.propose("a")
        denied = decision.verdict == "deny"
        assert (decision.shadow is None, len(script.session.strikes)) == (denied, denied)
        found |= {subject} if denied else set()
    return found


@pytest.mark.parametrize("place", ["POLICY", "ACTION", "GUARD"])
def test_raising_the_percentage_only_adds_subjects(place):
    none, few, many, everyone = (enforced(with_mode(place, n)) for n in (0, 10, 50, 100))
    assert set() == none < few < many < everyone == set(SUBJECTS)
    assert 20 < len(few) < 60 and 170 < len(many) < 230


def test_a_subject_is_treated_alike_in_every_session_and_under_every_version():
    assert enforced(with_mode("POLICY", 30), "one") == enforced(with_mode("GUARD", 30), "two")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("enforce_percent: 5", "goes with `mode: shadow`"),
        ("mode: shadow\nenforce_percent: 101", "0 to 100"),
    ],
)
def test_a_percentage_that_would_do_nothing_fails_at_load(line, message):
    with pytest.raises(PolicyError, match=message):
        policy_from(f"initial: s\nstates: {{s: }}\nactions: {{}}\n{line}")
