import json

import pytest

from statelatch_sidecar.authoring.model_check import properties
from statelatch_sidecar.authoring.model_check.properties import prove
from statelatch_sidecar.authoring.model_check.structure import flaws
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.policy.loader import load_policy
from tests.support.policies import EXAMPLES, ORDERING, policy_from, write_policy
from tests.support.script import Script

LOOP = ("- goto: done", "- goto: order_confirming")
IDENTITY = "orders_need_identity"


@pytest.mark.parametrize(
    "path", sorted(EXAMPLES.glob("**/policy.yaml")), ids=lambda p: p.parent.name
)
def test_every_example_is_proven(path, capsys):
    assert main(["prove", str(path)]) == 0, capsys.readouterr().out


@pytest.fixture
def ordering(tmp_path):
    def edited(*replacements, more=""):
        text = ORDERING.read_text()
        for before, after in replacements:
            assert before in text
            text = text.replace(before, after, 1)
        (tmp_path / "policy.yaml").write_text(text + more)
        (tmp_path / "ordering.proto").write_text(ORDERING.with_name("ordering.proto").read_text())
        return tmp_path / "policy.yaml"

    return edited


def unproven(path):
    """By name, the proofs of the properties that are broken or undecided."""
    policy = load_policy(path)
    verdicts = (prove(policy, claim) for claim in policy.properties)
    return {verdict.claim.name: verdict for verdict in verdicts if verdict.conclusion != "holds"}


def story(verdict):
    return [move.text for move in verdict.path]


def test_a_shortcut_past_verification(ordering):
    [verdict] = unproven(ordering(("[verify_user]}", "[verify_user, create_order]}"))).values()
    assert story(verdict) == ["`create_order` is granted"]
    assert verdict.doubts == ["the rule `product_seen`"]


def test_a_second_route_to_the_verified_state(ordering):
    route = ("events:\n", "events:\n  logged_in: {steps: [{goto: user_verified}]}\n")
    verdict = unproven(ordering(route))[IDENTITY]
    assert story(verdict) == ["the event `logged_in` arrives", "`create_order` is granted"]


def test_a_loop_that_pays_twice(ordering, capsys):
    assert main(["prove", str(ordering(LOOP)), "--json"]) == 1
    proofs = json.loads(capsys.readouterr().out)["properties"]
    [placed_once] = (proof for proof in proofs if not proof["holds"])
    assert [step["text"] for step in placed_once["path"]][-4:] == [
        "`confirm_order` succeeds",
        "`mark_done` is granted",
        "`mark_done` succeeds",
        "`confirm_order` is granted",
    ]


@pytest.mark.parametrize(
    ("line", "addition", "name", "move"),
    [
        ("exits: [", "user_verified, ", IDENTITY, "a person releases"),
        ("  create_order:\n", "    mode: shadow\n", IDENTITY, "shadow mode"),
        ("  verify_user:\n", "    on_failure: [{goto: user_verified}]\n", IDENTITY, "fails"),
        ("  confirm_order:\n", "    result: ordering.v1.Order\n", "placed_once", "no step applies"),
    ],
)
def test_exits_shadow_mode_failures_and_bad_results_count(ordering, line, addition, name, move):
    assert any(move in text for text in story(unproven(ordering((line, line + addition)))[name]))


def test_a_guard_on_a_fact_that_only_an_event_writes_is_decided(ordering):
    claim = "  - {name: asked, action: confirm_order, only_after: customer_confirmed}\n"
    assert unproven(ordering(more=claim)) == {}
    for weakening in (
        ("[customer_confirmed]", "[customer_confirmed, host]"),
        ("        message: The customer has not", "        else: review\n        message: Not"),
    ):
        assert list(unproven(ordering(weakening, more=claim))) == ["asked"]


def test_a_guard_on_successes_closes_the_loop(ordering):
    guard = "      - {name: first, require: session.successes.confirm_order == 0}\n"
    last = "      - name: within_credit"
    assert unproven(ordering(LOOP, (last, guard + last))) == {}


def checklist(length):
    """Each step needs the one before it to have succeeded, and may be repeated."""
    actions = {"a0": {}} | {
        f"a{n}": {"guards": [{"name": "g", "require": f"session.successes.a{n - 1} > 0"}]}
        for n in range(1, length + 1)
    }
    sections = {
        "initial": "s",
        "states": {"s": {"actions": list(actions)}},
        "actions": actions,
        "properties": [{"name": "p", "action": f"a{length}", "only_after": "a0"}],
    }
    return "\n".join(f"{key}: {json.dumps(value)}" for key, value in sections.items())


@pytest.mark.parametrize("length", [5, 12])
def test_many_guards_on_successes_are_proven(length):
    policy = policy_from(checklist(length))
    assert prove(policy, policy.properties[0]).conclusion == "holds"


def test_a_search_that_gives_up_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(properties, "CONFIGURATION_LIMIT", 5)
    command = ["prove", str(write_policy(tmp_path, checklist(5)))]
    assert main(command) == 1
    text = capsys.readouterr().out
    assert text.startswith("UNDECIDED  p: ") and "The search gave up" in text
    assert "0 of 1 properties hold, 1 undecided;" in text and "broken" not in text.lower()
    assert main([*command, "--json"]) == 1
    [found] = json.loads(capsys.readouterr().out)["properties"]
    assert (found["holds"], found["conclusion"], found["gave_up"]) == (False, "undecided", True)


@pytest.mark.parametrize(
    ("guard", "conclusion"),
    [
        ("session.successes.stop == 0", "holds"),
        ("1 > session.successes['stop']", "holds"),
        ("!(session.successes.stop >= one)", "holds"),
        ("untouched", "holds"),
        ("session.successes.stop != 1", "broken"),
        ("session.successes.stop == 0 || session.successes.stop == 30", "broken"),
        ("session.successes.stop % 3 == 0", "broken"),
        ("session.successes.stop == 0 || session.successes.stop == 1 + 3", "broken"),
        ("session.successes.stop == 0 || [4].all(one, session.successes.stop == one)", "broken"),
        ("session.successes.stop == 0 || session.successes.stop > 5000", "undecided"),
        ("session.successes.stop % 50 == 0", "undecided"),
        ("proposal.confidence > 2.0", "undecided"),
    ],
)
def test_a_count_is_followed_as_far_as_a_guard_can_tell_it_apart(guard, conclusion):
    policy = policy_from(f"""
        constants: {{one: 1}}
        initial: s
        states: {{s: {{actions: [go, stop]}}}}
        actions:
          stop:
          go:
            let: {{untouched: session.successes.stop == 0}}
            guards: [{{name: g, require: "{guard}"}}]
        properties: [{{name: p, action: go, never_after: stop}}]
    """)
    assert prove(policy, policy.properties[0]).conclusion == conclusion


def awaiting(guard, more="", claim="only_after: check"):
    """`pay` has a guard whose facts come from the lookup `check`."""
    yaml = f"""
        entities: {{e: {{type: t.E}}}}
        initial: s
        states: {{s: {{actions: [check, pay, other]}}}}
        actions:
          check:
            lookup: true
            on_success:
              - {{when: result != "", set: {{e.frozen: "true"}}, delete: "e.blocked['b']"}}
          pay: {{params: t.P, guards: [{{name: g, from: [check], {guard}}}]}}
          other: {{{more}}}
        properties: [{{name: p, action: pay, {claim}}}]
    """
    proto = "message E { bool frozen = 1; bool calm = 2; map<string, bool> blocked = 3; }"
    return policy_from(yaml, proto + "message P { bool b = 1; }")


@pytest.mark.parametrize(
    ("guard", "conclusion", "verdict"),
    [
        ("require: '!e.frozen'", "holds", "deny"),
        ("require: '!e.frozen', else: hold", "holds", "deny"),
        ("require: '!e.frozen', else: review", "holds", "deny"),
        ("require: e.frozen, else: review", "holds", "deny"),
        ("require: '!e.frozen', else: warn", "broken", "allow"),
        ("require: '!e.frozen', mode: shadow", "broken", "allow"),
        ("require: '!e.frozen || !e.calm'", "broken", "allow"),
        ("require: '!e.frozen || params.b'", "undecided", "allow"),
        ("require: '!e.frozen && params.b'", "undecided", "deny"),
        ("require: 'false', when: e.frozen", "holds", "deny"),
        ("require: '!e.frozen', when: e.calm", "broken", "allow"),
        ("require: '!has(e.blocked.a)'", "holds", "deny"),
        ("require: 'true', for_each: {id: e.blocked}", "holds", "deny"),
        ("require: '!e.frozen', for_each: {n: '[1].filter(n, n > 1)'}", "undecided", "allow"),
    ],
)
def test_a_guard_does_not_pass_before_the_lookup_that_it_names(guard, conclusion, verdict):
    policy = awaiting(guard)
    assert Script(policy).propose("pay", {"b": True}).verdict == verdict
    assert prove(policy, policy.properties[0]).conclusion == conclusion


@pytest.mark.parametrize("step", ["set: {e.frozen: 'false'}", "delete: e.frozen"])
def test_any_write_ends_the_wait_for_a_lookup(step):
    policy = awaiting("require: '!e.frozen'", f"on_success: [{{{step}}}]")
    proof, script = prove(policy, policy.properties[0]), Script(policy)
    assert (proof.conclusion, story(proof)[1]) == ("broken", "`other` succeeds")
    script.do("other")
    script.do("pay", {"b": True})


@pytest.mark.parametrize(
    ("require", "verdict"), [("!e.frozen", "allow"), ("!has(e.blocked.a)", "deny")]
)
def test_a_lookup_that_writes_nothing_ends_the_wait_for_its_cells(require, verdict):
    policy = awaiting(f"require: '{require}'", claim="never_after: check")
    script = Script(policy)
    script.do("check")
    assert script.propose("pay", {"b": True}).verdict == verdict
    assert prove(policy, policy.properties[0]).conclusion == "undecided"


def test_flaws_of_the_state_machine():
    policy = policy_from("""
        constants: {open: false}
        initial: a
        states:
          a: {actions: [finish, trap, shut]}
          loop: {actions: [trap]}
          island: {actions: [lost]}
          done: {final: true}
        actions:
          finish: {on_success: [{goto: done}]}
          trap: {on_success: [{goto: loop}]}
          shut: {guards: [{name: g, require: open}], on_success: [{goto: island}]}
          lost:
        exits: [done]
    """)
    assert flaws(policy) == [
        "The state `island` cannot be reached.",
        "The state `loop` is a dead end: no final state can be reached from it.",
        "The action `shut` is never allowed.",
        "The action `lost` is never allowed.",
    ]


def test_two_hundred_states_and_five_hundred_actions():
    states = {f"s{n}": {"actions": [f"a{m}" for m in range(n, 500, 199)]} for n in range(199)}
    actions = {
        f"a{m}": {
            "guards": [{"name": "g", "require": "proposal.confidence > 0.5"}],
            "on_success": [{"goto": f"s{m + 1 if m < 199 else m % 199 // 2 + 1}"}],
        }
        for m in range(500)
    }
    claims = [
        {"name": "holds", "action": "a198", "only_after": "a100"},
        {"name": "broken", "action": "a150", "at_most": 1},
    ]
    states["s199"] = {"final": True}
    sections = {"initial": "s0", "states": states, "actions": actions, "properties": claims}
    policy = policy_from("\n".join(f"{key}: {json.dumps(v)}" for key, v in sections.items()))
    holding, broken = (prove(policy, claim) for claim in policy.properties)
    assert holding.conclusion == "holds" and broken.path
    assert flaws(policy) == []


def test_a_partly_enforced_grant_can_move_a_session_from_anywhere():
    policy = policy_from("""
        initial: open
        states: {open: {actions: [ship, cancel]}, shipped: {final: true}, void: {final: true}}
        actions:
          ship: {mode: shadow, enforce_percent: 99, on_success: [{goto: shipped}]}
          cancel: {mode: shadow, on_success: [{goto: void}]}
        properties: [{name: p, state: shipped, never_after: void}]
    """)
    assert prove(policy, policy.properties[0]).path is not None
