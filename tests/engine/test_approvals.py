"""A person's answer to a review, and what an approval covers."""

import pytest

from statelatch_sidecar.domain.commands import Claim, GetReview, Resume, SetFields, Withdraw
from tests.engine.policies import PROTO, WIDGET, inline, shopper
from tests.support.script import Script, refused, rules

ACTIONS = """
    pay:
      params: t.Args
      let: {price: "book.counts[?params.id].orValue(0) * rate"}
      guards:
        - {name: cheap, require: price < book.n, else: review, alert: true}
        - {name: trusted, require: "account.note != 'doubtful'", else: review, alert: true}
        - {name: solvent, require: "!book.flag"}
      reserve: {account.n: account.small}
    look: {lookup: true, params: t.Args, on_success: [{set: {"book.counts[params.id]": params.n}}]}
"""
REST = """
    constants: {rate: 2, unused: 1}
    limits: {strikes: 2, agent: {trips: 1, window: 1h}}
    entities:
      book: {type: t.Book, writers: {n: [host], flag: [host], log: [host]}}
      account: {type: t.Book, shared_by: session.subject}
    events:
      count: {data: t.Args, steps: [{set: {"book.counts[data.id]": data.n}}]}
      raise: {data: t.Args, steps: [{set: {account.small: data.n}}]}
      leave: {steps: [{goto: other}]}
"""


@pytest.fixture
def s():
    s = Script(inline(ACTIONS, REST))
    s.event("count", {"id": "a", "n": 5})
    assert s.propose("pay", {"id": "a"}, decision_id="asked").verdict == "review"
    return s


def reload(old, new):
    def change(s):
        s.engine.policy = inline(*(text.replace(old, new) for text in (ACTIONS, REST, PROTO)))

    return change


def correct_by_key(subject):
    command = SetFields("", "by-key", "account", '{"small": 1}', shared_key=subject, by_admin=True)
    return lambda s: s.run(command)


def spend_elsewhere(s):
    other = s.another("s2")
    other.write("book", {"n": 1})
    other.do("pay", {"id": "a"})


VOIDING = {
    "SetFields": lambda s: s.write("book", {"n": 1}),
    "a write that satisfies the guard": lambda s: s.write("book", {"n": 100}),
    "CorrectEntity": lambda s: s.write("book", {"counts": {"a": 6}}, by_admin=True),
    "CorrectEntity by key": correct_by_key("u1"),
    "an event": lambda s: s.event("count", {"id": "a", "n": 6}),
    "a lookup": lambda s: s.do("look", {"id": "a", "n": 6}),
    "a deleted entry": lambda s: s.write("book", {"counts": None}, by_admin=True),
    "another session": lambda s: s.another("s2").event("raise", {"n": 1}),
    "another review guard": lambda s: s.write("account", {"note": "doubtful"}, by_admin=True),
    "a constant": reload("rate: 2", "rate: 3"),
    "a let": reload("* rate", "* rate * 10"),
    "the guard": reload("price < book.n", "price + 1 < book.n"),
}
HARMLESS = {
    "nothing": lambda s: None,
    "SetFields": lambda s: s.write("book", {"log": ["x"]}),
    "CorrectEntity of another key": lambda s: s.write(
        "book", {"counts": {"a": 5, "b": 1}}, by_admin=True
    ),
    "another subject": correct_by_key("u2"),
    "an event on another key": lambda s: s.event("count", {"id": "b", "n": 6}),
    "the same value again": lambda s: s.do("look", {"id": "a", "n": 5}),
    "a guard that still passes": lambda s: s.write("account", {"note": "good"}, by_admin=True),
    "another session": spend_elsewhere,
    "a user's message": lambda s: s.event("user_message", {"text": "Well?"}),
    "another constant": reload("unused: 1", "unused: 2"),
}


@pytest.mark.parametrize("approved_first", [True, False])
@pytest.mark.parametrize("change", VOIDING)
def test_an_approval_is_void_after_a_change_to_what_it_rested_on(s, change, approved_first):
    steps = [lambda s: s.resolve(of="asked"), VOIDING[change]]
    for step in steps if approved_first else reversed(steps):
        step(s)
    assert (s.claim("asked").reason, s.decision_state("asked").grant) == ("APPROVAL_STALE", None)
    assert (s.session.status.pending, s.session.strikes) == ((), ())


@pytest.mark.parametrize("change", HARMLESS)
def test_an_approval_is_good_after_any_other_change(s, change):
    s.resolve()
    HARMLESS[change](s)
    decision = s.claim("asked")
    assert (decision.verdict, decision.params) == ("allow", {"id": "a"})
    assert s.report(of="asked").outcome == "succeeded"


def test_a_void_approval_stays_void_when_the_fact_changes_back(s):
    s.resolve()
    s.write("book", {"n": 1})
    assert "book.n" in s.claim().message
    s.write("book", {"n": 0})
    assert (s.claim().reason, s.reply.duplicate) == ("APPROVAL_STALE", True)


def test_an_approval_is_void_when_its_map_has_become_a_number():
    actions = "pay: {guards: [{name: g, require: %s, else: review}]}"
    s = Script(inline(actions % "\"'a' in book.n\"", proto="message Book {map<string,bool> n=1;}"))
    s.propose("pay")
    s.resolve()
    s.engine.policy = inline(actions % "book.n > 0", proto="message Book {int64 n=1;}")
    assert s.claim().reason == "APPROVAL_STALE"


def test_an_approval_does_not_override_a_guard_that_denies(s):
    s.resolve()
    s.write("book", {"flag": True})
    decision = s.claim()
    assert (decision.reason, s.decision_state().grant) == ("GUARD_FAILED", None)
    assert "solvent" in rules(decision) and s.session.strikes == ("pay",)


def test_a_pause_gives_no_grant_and_does_not_use_up_the_approval(s):
    s.resolve()
    other = s.another("s2", "u2")
    other.write("book", {"flag": True})
    other.propose("pay", {"id": "a"})
    other.propose("pay", {"id": "a"})
    assert s.claim().verdict == "review" and not s.reply.records
    obstacle = s.run(GetReview("asked")).obstacle
    assert (obstacle.reason, obstacle.approval_kept) == ("AGENT_PAUSED", True)
    s.run(Resume("resume"))
    assert s.run(GetReview("asked")).obstacle is None
    assert s.claim().verdict == "allow"


def test_a_changed_fact_is_an_obstacle_before_the_answer_and_after_it(s):
    s.event("count", {"id": "a", "n": 6})
    before = s.run(GetReview("asked"))
    assert not before.records and before.session.reviews
    assert (before.obstacle.reason, before.obstacle.approval_kept) == ("APPROVAL_STALE", False)
    assert "`book.counts` changed" in before.obstacle.message
    s.resolve()
    assert s.reply.obstacle == before.obstacle


def test_the_claim_reserves_and_not_the_review():
    s = Script(inline(ACTIONS, REST))
    s.event("raise", {"n": 7})
    s.propose("pay", {"id": "a"})
    s.resolve()
    assert s.entity("account")["n"] == 0
    s.claim()
    s.claim()
    assert s.entity("account")["n"] == 7
    s.report(error="declined")
    assert s.entity("account")["n"] == 0


def test_a_claim_before_the_answer_changes_nothing(s):
    assert (s.claim().verdict, s.reply.records, s.reply.duplicate) == ("review", (), False)


def test_a_rejection_tells_the_model_why_and_is_a_strike(s):
    decision = s.resolve(False, comment="Too dear.")
    assert decision.reason == s.claim().reason == "REVIEW_REJECTED"
    assert "Too dear." in decision.message
    s.propose("pay", {"id": "a"})
    assert s.resolve(False).held and s.holds == ["breaker"]


@pytest.mark.parametrize("approve", [True, False])
def test_the_first_answer_stands_and_the_second_person_is_told_whose_it_was(s, approve):
    s.resolve(approve)
    s.resolve(approve)
    assert (s.reply.duplicate, s.reply.records) == (True, ())
    for second in (True, False):
        with refused("ALREADY_RESOLVED", "first") as raised:
            s.resolve(second, by="second")
        assert raised.value.metadata == {"actor": "first"}
    assert (s.claim().verdict == "allow") == approve


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (lambda s: s.wait(3600), "REVIEW_EXPIRED"),
        (lambda s: s.run(Withdraw("asked")), "REVIEW_WITHDRAWN"),
        (lambda s: s.event("leave"), "REVIEW_CANCELLED"),
        (lambda s: [s.propose("unknown") for _ in range(3)], "REVIEW_CANCELLED"),
        (Script.close, "REVIEW_CANCELLED"),
    ],
)
def test_a_review_that_has_ended_can_be_neither_approved_nor_claimed(s, end, reason, approved):
    if approved:
        s.resolve()
    end(s)
    with refused("ALREADY_RESOLVED"):
        s.resolve(of="asked", by="second")
    assert (s.claim("asked").reason, s.decision_state("asked").grant) == (reason, None)
    assert s.run(Withdraw("asked")).duplicate


def test_a_claimed_grant_cannot_be_withdrawn(s):
    s.resolve()
    s.claim()
    with refused("NOT_UNDER_REVIEW"):
        s.run(Withdraw("asked"))


def test_only_a_review_can_be_approved_claimed_or_withdrawn(s):
    assert s.propose("pay", {"id": "b"}).reason == "BUSY"
    for act in (s.resolve, s.claim, lambda: s.run(Withdraw(s.last_id))):
        with refused("NOT_UNDER_REVIEW"):
            act()


def test_the_sidecar_does_not_run_an_approval_that_is_the_hosts(s):
    s.resolve()
    with refused("NO_GRANT", "ClaimGrant"):
        s.run(Claim("asked", execute=True))


def test_a_guard_alerts_once_for_each_call_that_fails_it(s):
    s.resolve()
    s.claim()
    s.report()
    assert len(s.alerts) == 1
    s.propose("pay", {"id": "a"}, validate_only=True)
    s.propose("pay", {"id": "a"})
    s.resolve()
    s.write("account", {"note": "doubtful"}, by_admin=True)
    s.claim()
    assert ["trusted" in alert for alert in s.alerts] == [False, False, True]


def test_an_approval_outlasts_the_fingerprint_that_its_proposal_expected():
    s = shopper()
    order = {"product_id": "100200", "quantity": 6}
    s.propose(
        "create_order", order, decision_id="asked", expected_fingerprint=s.session.fingerprint
    )
    s.do("search_docs", {"query": "a"}, {"products": [{**WIDGET, "product_id": "300400"}]})
    s.resolve(of="asked")
    assert s.claim("asked").verdict == "allow"


SOFT = """
    pay:
      guards:
        - name: sure
          require: proposal.confidence >= floor[?book.note].orValue(floor.usual)
          else: review
        - name: safe
          require: proposal.risk.all(kind, proposal.risk[kind] < book.money)
          else: review
"""


@pytest.mark.parametrize(
    ("customer", "confidence", "fraud", "failed"),
    [
        ({"money": 0.5}, 0.9, 0.4, []),
        ({"money": 0.5}, 0.7, 0.4, ["sure"]),
        ({"money": 0.5}, 0.7, 0.6, ["sure", "safe"]),
        ({"money": 0.9, "note": "vip"}, 0.7, 0.6, []),
    ],
)
def test_the_thresholds_of_soft_guards_can_differ_by_customer(customer, confidence, fraud, failed):
    s = Script(inline(SOFT, "constants: {floor: {usual: 0.8, vip: 0.6}}"))
    s.write("book", customer, by_admin=True)
    decision = s.propose("pay", confidence=confidence, risk={"fraud": fraud})
    assert (decision.verdict, rules(decision)) == ("review" if failed else "allow", failed)
    if failed:
        s.resolve()
        assert s.claim().verdict == "allow"
