from tests.cli.running import statelatch
from tests.support.policies import ORDERING, write_policy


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
    scenarios = statelatch("check", "policy.test.yaml")
    assert (scenarios.returncode, "is a file of scenarios" in scenarios.stderr) == (2, True)
    assert "none.yaml: No such file" in missing.stderr
    assert "did you mean `credit_limit_cents`?" in unknown.stderr


def test_a_warning_has_a_place_and_fails_only_a_strict_check(tmp_path):
    policy = """
        initial: open
        states: {open: {actions: [pay, wipe]}}
        entities: {account: {type: t.Account}}
        actions:
          wipe:
          pay:
            params: t.Pay
            guards: [{name: thawed, require: "!account.frozen && params.amount < 9.0"}]
        """
    proto = "message Pay { double amount = 1; }\nmessage Account { bool frozen = 1; }"
    write_policy(tmp_path, policy, proto)
    run = statelatch("check", "policy.yaml", cwd=tmp_path)
    assert (run.returncode, "ok" in run.stdout) == (0, True)
    assert [(line.split(": ")[0], line.split()[-1]) for line in run.stderr.splitlines()] == [
        ("policy.yaml:5:3", "[no-rule]"),
        ("policy.yaml:8:21", "[unwritten-field]"),
        ("t.proto:4:15", "[money-in-double]"),
        ("t.proto:4:15", "[no-lower-bound]"),
    ]
    strict = statelatch("check", "policy.yaml", "--strict", "--ignore", "no-rule", cwd=tmp_path)
    assert (strict.returncode, strict.stderr.splitlines()[-1]) == (1, "policy.yaml: 3 warnings")
    assert statelatch("check", ORDERING, "--strict").returncode == 0
