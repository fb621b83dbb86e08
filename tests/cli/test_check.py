from tests.support.policies import ORDERING, write_policy
from tests.support.sidecars import statelatch


def test_a_sound_policy_is_described():
    run = statelatch("check", ORDERING)
    assert run.returncode == 0
    assert "6 states, 8 actions" in run.stdout


def test_each_problem_is_a_line_that_an_editor_can_follow(tmp_path):
    write_policy(tmp_path, "initial: strat\nstates: {start: {actions: [go]}}\nactions: {og: }")
    run = statelatch("check", "policy.yaml", cwd=tmp_path)
    assert run.returncode == 1
    places = [line.split(": ")[0] for line in run.stderr.splitlines()]
    assert places == ["policy.yaml:1:10", "policy.yaml:2:28"]


def test_a_wrong_call_is_not_a_finding(tmp_path):
    missing = statelatch("check", tmp_path / "none.yaml")
    unknown = statelatch("check", ORDERING, "--set", "credit_limit=1")
    assert (missing.returncode, unknown.returncode) == (2, 2)
    assert "none.yaml: No such file" in missing.stderr
    assert "did you mean `credit_limit_cents`?" in unknown.stderr
