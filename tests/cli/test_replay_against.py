import json
import shutil

import pytest

from statelatch import Client
from tests.cli.ledgers import CODE
from tests.cli.running import statelatch
from tests.cli.test_replay import conversation
from tests.support.policies import EXAMPLES, ORDERING, write_policy
from tests.support.sidecars import spawned

NOW = "--now=2024-05-15T15:00:00-05:00"
LIMITED = """
constants: {most: 5}
initial: open
states: {open: {actions: [pay]}}
actions:
  pay:
    params: t.Pay
    guards: [{name: small, require: params.cents <= most}]
"""
PAY = "message Pay { int64 cents = 1; string note = 2; string pin = 3 [debug_redact = true]; }"


def lines(run):
    return [json.loads(line) for line in run.stdout.splitlines()]


def edited(example, folder, old, new):
    path = shutil.copytree(EXAMPLES / example, folder / example) / "policy.yaml"
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")
    return path


def test_loosening_an_airline_guard_lists_exactly_the_calls_that_it_frees(conversations, tmp_path):
    old, file = EXAMPLES / "airline", conversations / "airline" / "edition1.jsonl"
    new = edited("airline", tmp_path, 'booked_cabin != "basic_economy"', 'booked_cabin != ""')
    calls = lines(statelatch("replay", old, file, NOW, "--json"))
    freed = [
        (c["conversation"], c["call_index"]) for c in calls if c["rules"] == ["not_basic_economy"]
    ]

    run = statelatch("replay", new, file, NOW, "--json", "--against", old)
    *changes, totals = lines(run)
    assert freed and [(c["session_id"], c["position"]) for c in changes] == freed
    assert {(c["before"]["verdict"], c["after"]["verdict"]) for c in changes} == {("deny", "allow")}
    assert totals["denied"]["before"] - totals["denied"]["after"] == len(freed)
    assert run.returncode == 1


@pytest.fixture
def compare(tmp_path):
    policy, log = write_policy(tmp_path, LIMITED, PAY), tmp_path / "log.jsonl"
    params = {"cents": 7, "note": "<script>\x1b[2J", "pin": CODE}
    log.write_text(conversation("<img src=x>", ("pay", params, "ok")), encoding="utf-8")
    return lambda *options: statelatch("replay", policy, "--against", policy, log, *options)


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        (["--set=most=9"], []),
        (["--set=most=9", "--set-old=most=1"], [("deny", "allow")]),
        (["--set=most=9", "--set-new=most=1"], [("allow", "deny")]),
    ],
)
def test_set_applies_to_both_policies_unless_one_has_its_own(compare, options, changed):
    run = compare("--json", *options)
    assert [(c["before"]["verdict"], c["after"]["verdict"]) for c in lines(run)[:-1]] == changed
    assert run.returncode == len(changed)


def test_params_are_masked_and_stay_text_in_the_terminal_and_the_report(compare, tmp_path):
    text = compare("--set-new=most=9", "--html", tmp_path / "report.html").stdout
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "cents" in text and "\x1b" not in text
    assert "&lt;script&gt;" in page and "<script" not in page and "<img" not in page
    assert CODE not in text + page + compare("--set-new=most=9", "--json").stdout


def test_a_running_sidecars_ledger_is_compared_with_what_it_recorded(ordering, tmp_path):
    data, ids = ordering.data, ordering.ids
    guard = "<= limit_cents\n        else: "
    stricter = edited("ordering", tmp_path, f"{guard}review", f"{guard}deny")
    same = statelatch("replay", ORDERING, "--data", data, "--json")
    changed = statelatch("replay", stricter, "--data", data, "--json")
    assert (same.returncode, [line["calls"] for line in lines(same)]) == (0, [11])
    change, totals = lines(changed)
    assert (change["decision_id"], change["after"]["verdict"]) == (ids["review"], "deny")
    assert totals["reviews"] == {"before": 1, "after": 0}

    back = statelatch("replay", ORDERING, "--data", data, "--against", stricter, "--json")
    assert (lines(back)[0]["before"], lines(back)[0]["after"]) == (
        change["after"],
        change["before"],
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ([], "--data"),
        (["--data", "nowhere"], "no ledger"),
        (["--data", "nowhere", NOW], "--now"),
        (["log.jsonl", "--attribute", "a=caf\udce9"], "UTF-8"),
        (["log.jsonl", "--now", "9999-12-31T23:59:59-05:00"], "--now"),
        (["log.jsonl", "--html", "report.html"], "--against"),
        (["log.jsonl", "--set-old", "a=1"], "--against"),
    ],
)
def test_a_wrong_call_names_its_cause(options, named):
    run = statelatch("replay", ORDERING, *options)
    assert run.returncode == 2 and named in run.stderr


def test_an_unreachable_database_does_not_pass_for_a_change(tmp_path):
    run = statelatch("replay", ORDERING, "--store", f"postgresql:///ledger?host={tmp_path}")
    assert run.returncode == 2 and "verify" not in run.stderr


def test_a_move_after_the_last_call_is_a_change(tmp_path):
    old = write_policy(tmp_path / "old", LIMITED, PAY)
    ending = (
        LIMITED.replace("[pay]}", "[pay]}, over: ")
        + "events: {user_message: {steps: [{goto: over}]}}"
    )
    (tmp_path / "log.jsonl").write_text(conversation("c"))
    new = write_policy(tmp_path / "new", ending, PAY)
    change, _ = lines(statelatch("replay", new, tmp_path / "log.jsonl", "--against", old, "--json"))
    assert (change["kind"], change["after"]["transitions"]) == ("end", [["open", "over"]])


def test_a_policy_that_turns_a_session_away_still_keeps_its_secrets(tmp_path):
    old = write_policy(tmp_path / "old", LIMITED, PAY.replace(" [debug_redact = true]", ""))
    with spawned(old, tmp_path / "data") as sidecar, Client(sidecar.address) as client:
        client.open_session("s").propose("pay", {"cents": 1, "note": "", "pin": CODE})
    shared = "entities: {e: {type: t.Pay, shared_by: session.attributes.org}}"
    new = write_policy(tmp_path / "new", LIMITED + shared, PAY)
    run = statelatch("replay", new, "--data", tmp_path / "data", "--json")
    assert "SESSION_NOT_FOUND" in run.stdout and CODE not in run.stdout
