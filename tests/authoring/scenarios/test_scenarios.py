"""`statelatch test`, as a policy's author calls it."""

import re
import textwrap
from xml.etree import ElementTree

import pytest

from statelatch_sidecar.cli.main import main
from tests.support import ROOT
from tests.support.policies import EXAMPLES, write_policy

PROTO = """
message Notes { int64 paid = 1; map<string, string> texts = 2; }
message Pay { int64 amount = 1; repeated int64 tips = 2; }
message Receipt { int64 paid = 1; }
"""
POLICY = """
constants: {limit: 100}
entities: {notes: {type: t.Notes}}
initial: open
states:
  open: {actions: [pay, finish]}
  done: {final: true}
exits: [done]
limits: {strikes: 1, agent: {trips: 1, window: 1h}}
guards:
  - {name: calm, require: size(proposal.risk) == 0}
actions:
  pay:
    params: t.Pay
    result: t.Receipt
    guards:
      - {name: small, when: params.amount > 0, require: params.amount <= limit}
      - {name: tips, for_each: {tip: params.tips}, require: 10 / tip > 1}
    on_success:
      - set: {notes.paid: result.paid}
  finish:
    on_success: [{goto: done}]
"""
PAY = "propose: pay, params: {amount: 1}"
OVERPAY = "propose: pay, params: {amount: 101}"


@pytest.fixture
def check(tmp_path, capsys):
    """Run one scenario, whose first step is on line 4. Gives the exit status and the output."""

    def run(*steps, options=(), policy=POLICY, proto=PROTO, name="one", more=""):
        lines = ["scenarios:", f"  - name: {name}", "    steps:"]
        lines += [f"      - {{{step}}}" for step in steps]
        (tmp_path / "a.test.yaml").write_text("\n".join([*lines, more]), encoding="utf-8")
        status = main(["test", str(write_policy(tmp_path, policy, proto)), *map(str, options)])
        return status, capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "policy", sorted(EXAMPLES.glob("**/policy.yaml")), ids=lambda p: p.parent.name
)
def test_every_example_is_fully_covered(policy, capsys):
    assert main(["test", str(policy), "--require-coverage"]) == 0, capsys.readouterr().out


def test_a_file_may_follow_an_option(check, tmp_path):
    options = ["--set", "limit=101", tmp_path / "a.test.yaml"]
    assert check(OVERPAY, options=options)[0] == 0


def test_the_manuals_scenario_passes(tmp_path):
    manual = (ROOT / "docs/guides/testing.md").read_text()
    (tmp_path / "a.yaml").write_text(re.search("```yaml\n(.*?)```", manual, re.S)[1])
    assert main(["test", str(EXAMPLES / "ordering"), str(tmp_path / "a.yaml")]) == 0


@pytest.mark.parametrize(
    ("expect", "contrast"),
    [
        ("verdict: deny", "expected deny, got allow"),
        ("reason: BUSY", "expected BUSY, got none"),
        ("shadow: deny", "expected deny, got none"),
        ("rules: [small]", 'expected ["small"], got []'),
        ("message: sorry", '"sorry", got ""'),
        ("outcome: failed", "expected failed, got succeeded"),
        ("state: done", "expected done, got open"),
        ("held: true", "expected true, got false"),
        ("refused: NO_GRANT", "expected NO_GRANT, got none"),
        ("fields: {notes.paid: 2}", "expected 2, got 1"),
        ("fields: {'notes.texts[a.b]': x}", 'expected "x", got null'),
    ],
)
def test_a_failure_shows_its_place_and_both_values(check, expect, contrast):
    status, output = check("user: hi", f"{PAY}, result: {{paid: 1}}, expect: {{{expect}}}")
    assert status == 1 and "a.test.yaml:5: " in output and contrast in output


@pytest.mark.parametrize(
    "steps",
    [
        [OVERPAY],
        [f"{OVERPAY}, expect: {{state: open}}"],
        [f"{PAY}, result: not JSON"],
        ["close: main", "user: hi"],
        ["write: notes, fields: {paid: 1}"],
        [PAY, "approve: last"],
        [PAY, "report: other, error: x"],
        [f"{PAY}, error: x", "report: last, result: {}"],
        ["release: oldest"],
        [f"{PAY}, session: other"],
        ["at: '2020-01-01T00:00:00Z'"],
    ],
)
def test_nothing_goes_wrong_silently(check, steps):
    status, output = check(*steps)
    assert status == 1 and f"a.test.yaml:{3 + len(steps)}: " in output


@pytest.mark.parametrize(
    ("report", "masked_text"),
    [
        ("result: {paid: 1, pin: '4711'}", '{"paid":1,"pin":"[redacted]"}'),
        (
            "error: wrong pin 4711",
            "`pay` failed. Its error is withheld, because it may hold a secret.",
        ),
    ],
)
def test_what_the_model_reads_of_a_secret_can_be_expected(check, report, masked_text):
    step = f"{PAY}, {report}, expect: {{masked_text: '{masked_text}'}}"
    unmarked = PROTO.replace("Receipt {", "Receipt { string pin = 2;")
    assert check(step, proto=unmarked.replace("pin = 2", "pin = 2 [debug_redact = true]"))[0] == 0
    status, output = check(step, proto=unmarked)
    assert status == 1 and "got none" in output


def test_a_denial_in_shadow_mode_must_be_expected_too(check):
    shadowed = f"{POLICY}mode: shadow"
    assert check(OVERPAY, policy=shadowed)[0] == 1
    assert check(f"{OVERPAY}, expect: {{shadow: deny}}", policy=shadowed)[0] == 0


@pytest.mark.parametrize(
    ("step", "suggestion"),
    [
        ("propse: pay", "propose"),
        (f"{PAY}, expcet: {{}}", "expect"),
        (f"{PAY}, expect: {{verdcit: allow}}", "verdict"),
        ("propose: finsh, expect: {verdict: deny}", "finish"),
        ("propose: finsh, expect: {shadow: deny}", "finish"),
        ("propose: pay, params: {amont: 101}, expect: {verdict: deny}", "amount"),
        (f"{PAY}, result: {{piad: 1}}", "paid"),
        ("event: user_mesage", "user_message"),
        ("expect: {fields: {notes.piad: null}}", "paid"),
        ("expect: {fields: {note.paid: 0}}", "notes"),
        ("expect: {state: opne}", "open"),
        ("given: {notes: {piad: 1}}", "paid"),
    ],
)
def test_an_unknown_name_is_an_error_with_a_suggestion(check, step, suggestion):
    status, output = check(step)
    assert status == 1 and re.search(rf"a\.test\.yaml:4:\d+: .*`{suggestion}`", output)


def test_having_no_scenario_is_not_success(tmp_path):
    policy = str(write_policy(tmp_path, POLICY, PROTO))
    assert main(["test", policy]) == 2
    for text in ("", "scenarios: []", "scenarios: [{name: empty, steps: []}]"):
        (tmp_path / "a.test.yaml").write_text(text)
        assert main(["test", policy]) == 1


def test_a_scenarios_own_constant_outranks_the_command_line(check):
    assert check(OVERPAY, options=["--set", "limit=101"])[0] == 0
    assert check(OVERPAY, options=["--set", "limit=101"], more="set: {limit: 5}")[0] == 1
    assert "`limit`" in check(PAY, more="set: {limt: 5}")[1]


def test_a_paused_agent_can_be_resumed(check):
    paused = f"{PAY}, expect: {{reason: AGENT_PAUSED}}"
    tripped = f"{OVERPAY}, expect: {{verdict: deny, held: true}}"
    assert check(tripped, "release: breaker", paused, "resume: agent", PAY)[0] == 0


def gaps(output):
    return textwrap.dedent(output.partition("Not covered\n")[2].partition("\n\n")[0]).splitlines()


def test_a_rule_that_is_skipped_has_not_passed(check):
    step = "propose: pay, params: {amount: 0}"
    assert check(step)[0] == 0
    status, output = check(step, options=["--require-coverage"])
    assert status == 1
    assert gaps(output) == [
        "transition open -> done by finish: never taken",
        "guard calm of every action: never failed",
        "guard small of pay: never passed or failed",
        "guard tips of pay: never passed or failed",
    ]


def test_a_fact_that_is_too_old_fails_its_rule(tmp_path):
    policy = """
    initial: a
    states: {a: {actions: [search, book]}}
    entities: {seen: {type: t.Seen}}
    actions:
      search: {lookup: true, on_success: [{set: {seen.free: "true"}}]}
      book: {needs: [{name: fresh, require: seen.free, from: [search], within: 10m}]}
    """
    path = write_policy(tmp_path, policy, "message Seen { bool free = 1; }")
    (tmp_path / "a.test.yaml").write_text("""
    scenarios:
      - name: a search goes stale
        steps:
          - {propose: search, result: ok}
          - {propose: book, result: ok}
          - wait: 11m
          - {propose: book, expect: {verdict: deny}}
    """)
    assert main(["test", str(path), "--require-coverage"]) == 0


def test_an_error_fails_no_rule_and_an_exit_takes_no_transition(check):
    status, output = check(
        "propose: finish, unknown: x",
        "open: other",
        "session: other, propose: pay, params: {amount: 1, tips: [0]}, risk: {fraud: 1}, "
        "expect: {verdict: deny}",
        "release: oldest, outcome: failed, state: done",
    )
    assert status == 0
    assert [gap.partition(":")[0].split()[1] for gap in gaps(output)] == ["open", "small", "tips"]
    assert "tips of pay: never passed or failed" in output


def test_junit_and_the_terminal_take_any_text(check, tmp_path):
    report = tmp_path / "report.xml"
    odd = r'"<a> & ]]> \e[31m \uFFFF 订单"'
    options = ["--junit", report, "--require-coverage"]
    _, output = check(f"{PAY}, expect: {{message: {odd}}}", name=odd, options=options)
    case, coverage = ElementTree.parse(report).iter("testcase")
    assert case.get("name").startswith("<a> & ]]>") and "订单" in case.find("failure").text
    assert "never taken" in coverage.find("failure").text
    assert "\x1b" not in output


LABELLED = """
labels: {untrusted: Text that outsiders wrote.}
initial: s
states: {s: {actions: [read]}}
actions: {read: {lookup: true, labels: [untrusted]}}
"""


@pytest.mark.parametrize(
    ("step", "status", "told"),
    [
        ("unlabel: [untrusted], comment: Cleared, expect: {labels: []}", 0, "1 passed"),
        ("expect: {labels: []}", 1, 'labels: expected [], got ["untrusted"]'),
        ("expect: {labels: [untrustd]}", 1, "did you mean `untrusted`"),
        ("unlabel: [untrustd]", 1, "did you mean `untrusted`"),
        ("unlabel: []", 1, "name at least one label"),
    ],
)
def test_labels_are_expected_and_removed(check, step, status, told):
    read = "propose: read, result: Hi., expect: {labels: [untrusted]}"
    ended, output = check(read, step, policy=LABELLED)
    assert ended == status and told in output, output


def test_a_failure_in_a_set_up_names_where_that_is_used(check):
    status, said = check("use: big", more=f"setups: {{big: [{{{OVERPAY}}}]}}")
    assert status == 1 and ":4: that step is in the set-up used here" in said


def test_a_step_with_no_verb_is_one_problem(check):
    status, said = check("action: pay, params: {}, result: {}")
    assert (status, said.count("unknown key")) == (1, 1)


def test_a_result_may_be_pasted_as_its_tool_gave_it(check):
    assert check(f"{PAY}, result: {{paid: 1, clerk: C1}}")[0] == 0
    assert "send `paid` instead" in check(f"{PAY}, result: {{piad: 1}}")[1]
    assert "must be an object, not null" in check(f"{PAY}, result: null")[1]
