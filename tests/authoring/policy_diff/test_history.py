"""A ledger's commands under another policy, on the bare engine."""

import functools
import re
from collections import Counter
from itertools import starmap

import pytest
from msgspec.structs import replace

from statelatch_sidecar.authoring.policy_diff.history import History
from statelatch_sidecar.authoring.policy_diff.rerun import Rerun
from statelatch_sidecar.domain.commands import RemoveLabels
from statelatch_sidecar.policy.loader import load_stored_policy
from tests.engine.simulation.driver import Driver
from tests.engine.simulation.worlds import WORLDS
from tests.support.policies import policy_from
from tests.support.script import Script

PROTO = "message Pay { int64 cents = 1; } message Purse { int64 held = 1; int64 paid = 2; }"
YAML = """
constants: {most: 100, ask: 1000, budget: 10000}
entities:
  purse: {type: t.Purse, shared_by: session.subject}
initial: open
exits: [gone]
states:
  open: {actions: [pay, leave]}
  gone: {final: true}
limits: {strikes: 2}
actions:
  pay:
    params: t.Pay
    guards:
      - {name: most, require: params.cents <= most}
      - {name: ask, require: params.cents <= ask, else: review}
      - {name: budget, require: purse.held + params.cents <= budget}
    reserve: {purse.held: params.cents}
    on_success:
      - set: {purse.paid: purse.paid + params.cents}
  leave:
    on_success:
      - goto: gone
        when: purse.paid > 0 && most >= 100
"""


def policy(**settings):
    return policy_from(YAML, PROTO, **{name: str(value) for name, value in settings.items()})


def by_command(records):
    groups = []
    for record in records:
        if record.body.command:
            groups.append([])
        groups[-1].append(record)
    return groups


def changes(records, new, old=None):
    pairs = starmap(History(old, new).pair, enumerate(by_command(records)))
    return [pair for pair in pairs if pair.differences]


def verdicts(pairs):
    return [(pair.before.verdict, pair.after.verdict) for pair in pairs]


def state_after(records, new):
    rerun = Rerun(new)
    for group in by_command(records):
        rerun.run(group)
    return rerun.state


@functools.cache
def simulated(name):
    world = WORLDS[name]()
    moves = Driver(world, 0).moves(3000)
    return world.policy, [r for move in moves if move.reply for r in move.reply.records]


@pytest.mark.parametrize("name", WORLDS)
def test_a_policy_changes_nothing_in_its_own_rich_ledger(name):
    own, records = simulated(name)
    kinds = Counter(record.header.kind for record in records)
    assert all(kinds[kind] for kind in ("claim", "event", "hold", "release", "review", "write"))
    assert changes(records, own) == []


@pytest.mark.parametrize("name", WORLDS)
def test_another_policy_leaves_nothing_open_that_the_ledger_does_not(name):
    own, records = simulated(name)
    yaml = own.text.yaml.replace("<=", ">").replace("else: review", "else: deny")
    yaml = re.sub(r"(?m)^ +approvers: .*\n", "", yaml)
    other = load_stored_policy(replace(own.text, yaml=yaml))
    assert len(changes(records, other)) > 10
    state = state_after(records, other)
    real = {r.header.session_id: r.body.status for r in records if r.body.status}
    for session_id, status in real.items():
        ours = state.session(session_id).status
        assert {p.decision_id for p in ours.pending} <= {p.decision_id for p in status.pending}
        assert status.holds or not ours.holds


def test_a_freed_call_leaves_no_grant_or_reservation():
    script = Script(policy())
    script.propose("pay", {"cents": 500})
    script.do("pay", {"cents": 100})
    script.wait(86400)
    looser = policy(most=500, budget=500)
    assert verdicts(changes(script.records, looser)) == [("deny", "allow")]
    assert state_after(script.records, looser).shared("purse", "u1").fields["held"] == 100


def test_a_call_that_ran_counts_against_other_sessions_though_now_denied():
    first = Script(policy())
    first.do("pay", {"cents": 100})
    second = first.another("s2")
    second.do("pay", {"cents": 10})
    found = changes(first.records + second.records, policy(most=50, budget=105))
    assert [(pair.session_id, pair.after.rules) for pair in found] == [
        ("s1", ["most"]),
        ("s2", ["budget"]),
    ]


@pytest.mark.parametrize(("settings", "verdict"), [({}, "allow"), ({"most": 10}, "deny")])
def test_an_approved_call_applies_once_under_a_policy_that_asks_nobody(settings, verdict):
    script = Script(policy(ask=10))
    script.propose("pay", {"cents": 50})
    script.resolve()
    script.claim()
    script.report()
    new = policy(**settings)
    assert verdicts(changes(script.records, new)) == [("review", verdict)]
    purse = state_after(script.records, new).shared("purse", "u1").fields
    assert (purse["held"], purse["paid"]) == (50, 50)


@pytest.mark.parametrize("ask", [10, 1000])
def test_an_edited_call_applies_with_the_params_that_ran(ask):
    script = Script(policy(ask=11))
    script.propose("pay", {"cents": 50})
    script.resolve(params={"cents": 30})
    script.claim()
    script.report()
    purse = state_after(script.records, policy(ask=ask)).shared("purse", "u1").fields
    assert (purse["held"], purse["paid"]) == (30, 30)


def test_an_executed_actions_result_applies_with_or_without_its_backend():
    yaml = YAML.replace("  pay:", "  pay:\n    backend: bank\n    call: POST /pay")
    bound = policy_from(yaml + "backends: {bank: {address: $BANK}}", PROTO)
    script = Script(bound)
    script.propose("pay", {"cents": 50}, execute=True)
    script.report(result_text="ok", executed=True, healthy=True)
    assert changes(script.records, bound) == []
    assert [pair.after.reason for pair in changes(script.records, policy())] == ["NO_BACKEND"]
    assert state_after(script.records, policy()).shared("purse", "u1").fields["paid"] == 50


def test_a_new_hold_is_noted_and_the_session_goes_on():
    script = Script(policy())
    for cents in (90, 90):
        script.propose("pay", {"cents": cents})
        script.report(error="declined")
    script.do("pay", {"cents": 1})
    found = changes(script.records, policy(most=50))
    assert [pair.after.holds for pair in found] == [(), ("breaker",)]


def test_a_persons_exit_applies_though_the_hold_is_gone():
    script = Script(policy())
    script.propose("pay", {"cents": 500})
    script.propose("pay", {"cents": 500})
    script.release(state="gone")
    assert verdicts(changes(script.records, policy(most=500))) == [("deny", "allow")] * 2
    assert state_after(script.records, policy(most=500)).session("s1").status.state == "gone"


def test_a_lost_transition_is_a_change():
    script = Script(policy())
    script.do("pay", {"cents": 1})
    script.do("leave")
    [pair] = changes(script.records, policy(most=50))
    assert (pair.before.transitions, pair.after.transitions) == ((("open", "gone"),), ())


def test_renaming_an_action_and_a_state_changes_nothing():
    script = Script(policy())
    script.do("pay", {"cents": 1})
    script.do("leave")
    yaml = YAML.replace("[pay,", "[charge,").replace("  pay:", "  charge:\n    renamed_from: pay")
    yaml = yaml.replace("gone", "left").replace("final: true", "final: true, renamed_from: gone")
    assert changes(script.records, policy_from(yaml, PROTO)) == []


LABELLED = """
labels: {untrusted: Text that outsiders wrote., private: The user's own data.}
initial: s
states: {s: {actions: [read, post]}}
actions:
  read: {lookup: true, labels: [untrusted, private]}
  post: {guards: [{name: clean, require: "!session.labels.untrusted"}]}
"""


def test_a_removal_of_labels_applies_as_far_as_the_policy_has_them():
    s = Script(policy_from(LABELLED))
    s.do("read")
    s.run(RemoveLabels(s.id, "removal", ("private", "untrusted")))
    s.do("post")
    assert changes(s.records, policy_from(LABELLED.replace("private", "secret"))) == []
    renamed = policy_from(LABELLED.replace("untrusted", "foreign"))
    assert verdicts(changes(s.records, renamed)) == [("allow", "deny")]
