"""Who may answer a review, and how many must."""

import pytest

from statelatch_sidecar.policy.problems import PolicyError
from tests.engine.policies import inline
from tests.support.script import Script, refused

ACTIONS = """
    pay:
      params: t.Args
      guards:
        - name: large
          require: params.n <= 100
          else: review
          approvers: {group: finance, count: 2}
        - {name: abroad, require: "params.id != 'abroad'", else: review, approvers: {group: legal}}
        - {name: odd, require: params.n % 2 == 0, else: review}
        - {name: new_payee, require: "params.id != 'new'", else: review, approvers: user}
"""
FINANCE, LEGAL = {"groups": ("finance",)}, {"groups": ("legal",)}
USER = {"by": "local", "by_user": True}


def asked(n, payee="home"):
    s = Script(inline(ACTIONS))
    assert s.propose("pay", {"n": n, "id": payee}).verdict == "review"
    return s


def test_a_count_needs_so_many_of_the_group():
    s = asked(200)
    s.resolve(by="first", **FINANCE)
    assert "still needs a reviewer of the group `finance`" in s.records[-1].body.message
    assert s.claim().verdict == "review"
    s.resolve(by="second", **FINANCE)
    assert s.claim().verdict == "allow"


@pytest.mark.parametrize("again", ["first", "FIRST"])
def test_a_person_counts_once(again):
    s = asked(200)
    s.resolve(by="first", **FINANCE)
    s.resolve(by=again, request_id="another", **FINANCE)
    assert s.reply.duplicate and not s.reply.records
    assert s.claim().verdict == "review"


def test_two_people_with_one_request_id_are_two():
    s = asked(200)
    s.resolve(by="first", request_id="1", **FINANCE)
    s.resolve(by="second", request_id="1", **FINANCE)
    assert s.claim().verdict == "allow"


@pytest.mark.parametrize("approve", [True, False])
@pytest.mark.parametrize("who", [{}, LEGAL, USER])
def test_an_outsider_can_neither_approve_nor_reject(who, approve):
    s = asked(200)
    with refused("NOT_AN_APPROVER", "asks 2 reviewers of the group `finance`"):
        s.resolve(approve, **who)
    assert s.decision_state().awaits_answer


@pytest.mark.parametrize("by", ["first", "second"])
def test_one_rejection_ends_it_and_the_model_is_told_not_to_repeat_the_call(by):
    s = asked(200)
    s.resolve(by="first", **FINANCE)
    decision = s.resolve(False, by=by, request_id="no", **FINANCE)
    assert decision.reason == "REVIEW_REJECTED" and "Do not repeat this call" in decision.message
    with refused("ALREADY_RESOLVED", f"`{by}` has already rejected"):
        s.resolve(by="third", **FINANCE)


def test_each_failed_guard_needs_its_own_approvers():
    s = asked(200, "abroad")
    for by in ("first", "second", "third"):
        s.resolve(by=by, **FINANCE)
    assert s.claim().verdict == "review"
    s.resolve(by="fourth", **LEGAL)
    assert s.claim().verdict == "allow"


def test_an_approval_counts_for_each_guard_that_asks_for_its_giver():
    s = asked(201, "abroad")
    s.resolve(by="first", groups=("finance", "legal"))
    assert [tally.missing for tally in s.decision_state().tallies] == [1, 0, 0]


def test_the_proposer_may_reject_but_not_approve():
    s = asked(1)
    with refused("NOT_AN_APPROVER", "`local` proposed the call"):
        s.resolve(by="local")
    with refused("NOT_AN_APPROVER", "proposed the call"):
        s.resolve(by="Local", params={"n": 2, "id": "home"})
    assert s.resolve(False, by="local").reason == "REVIEW_REJECTED"


def test_a_reviewer_cannot_approve_a_call_that_is_made_for_them():
    s = asked(1)
    with refused("NOT_AN_APPROVER", "or is its user"):
        s.resolve(by=s.session.identity.subject)


def test_only_the_user_answers_a_review_for_the_user():
    s = asked(2, "new")
    assert s.decision_state().awaits_user
    assert "The user must approve `pay`" in s.decision_state().decision.message
    with refused("NOT_AN_APPROVER", "asks the user"):
        s.resolve(**FINANCE)
    s.resolve(**USER)
    assert s.records[-1].header.source == "host"
    assert s.claim().verdict == "allow"


def test_the_user_does_not_stand_in_for_a_reviewer():
    s = asked(1, "new")
    s.resolve(**USER)
    s.resolve(by="another-host", by_user=True)
    assert not s.decision_state().awaits_user and s.claim().verdict == "review"
    s.resolve()
    assert s.claim().verdict == "allow"


def test_a_reload_that_asks_other_approvers_voids_the_approval():
    s = asked(2, "abroad")
    s.resolve(**LEGAL)
    s.engine.policy = inline(ACTIONS.replace("{group: legal}", "{group: legal, count: 2}"))
    assert s.claim().reason == "APPROVAL_STALE"


def test_a_counter_takes_approvers():
    rest = "counters: {few: {at_most: 0, else: review, approvers: {group: finance}}}"
    s = Script(inline("pay: {}", rest))
    s.propose("pay", {})
    with refused("NOT_AN_APPROVER"):
        s.resolve()
    s.resolve(**FINANCE)
    assert s.claim().verdict == "allow"


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("approvers: user", "`approvers` goes with `else: review`"),
        ("else: review, approvers: finance", "expected `user`, or reviewers"),
        ("else: review, approvers: [user]", "expected `user`, or reviewers"),
        ("else: review, approvers: null", "expected `user`, or reviewers"),
        ("else: review, approvers: {group: ''}", "a group's name"),
        ("else: review, approvers: {group: }", "a group's name"),
        ("else: review, approvers: {group: Finance}", "a group's name"),
        ("else: review, approvers: {groups: finance}", "did you mean `group`"),
        ("else: review, approvers: {count: 0}", "1 or more"),
    ],
)
def test_approvers_that_could_be_misread_are_a_load_error(keys, problem):
    with pytest.raises(PolicyError, match=problem):
        inline(f"pay: {{guards: [{{name: g, require: 'false', {keys}}}]}}")
