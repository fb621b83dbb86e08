"""Approving other params than the model proposed."""

import pytest

from statelatch_sidecar.domain import commands, limits
from statelatch_sidecar.domain.commands import Resolve
from statelatch_sidecar.ledger.masking import View
from tests.engine.policies import PROTO, inline
from tests.support.script import Script, refused

ACTIONS = """
    pay:
      params: t.Args
      guards:
        - {name: capped, require: params.n <= 1000, message: Too much.}
        - {name: banned, require: params.n != 13, else: hold}
        - name: large
          require: params.n <= 100 + book.small
          else: review
          approvers: {group: finance, count: 2}
        - name: abroad
          require: "params.id != 'abroad'"
          else: review
          approvers: {group: finance}
          alert: true
      reserve: {book.n: params.n}
      on_success: [{set: {book.note: string(params.n)}}]
"""
REST = "entities: {book: {type: t.Book, writers: {small: [host]}}}"
FINANCE = {"groups": ("finance",)}


@pytest.fixture
def s():
    s = Script(inline(ACTIONS, REST))
    assert s.propose("pay", {"n": 500, "id": "a"}).verdict == "review"
    return s


def edit(s, n, payee="a", by="first", **options):
    return s.resolve(by=by, params={"n": n, "id": payee}, **FINANCE | options)


def test_the_edited_params_are_granted_reserved_and_settled_and_the_model_is_told(s):
    edit(s, 300)
    s.resolve(by="second", version=2, **FINANCE)
    decision = s.claim()
    assert (decision.verdict, decision.params) == ("allow", {"n": 300, "id": "a"})
    assert decision.message.endswith("changed this call before approving it: `n` is 300, not 500.")
    s.report()
    assert (s.entity("book")["n"], s.entity("book")["note"]) == (300, "300")


def test_an_edit_voids_the_approvals_of_other_params(s):
    s.resolve(by="first", **FINANCE)
    edit(s, 300, by="second")
    assert s.claim().verdict == "review"
    s.resolve(by="first", request_id="again", version=2, **FINANCE)
    assert s.claim().verdict == "allow"


@pytest.mark.parametrize("approve", [True, False])
def test_an_answer_to_an_earlier_version_is_refused(s, approve):
    edit(s, 300)
    with refused("REVIEW_CHANGED", "now at version 2"):
        s.resolve(approve, by="second", **FINANCE)


def test_the_retry_of_an_edit_is_a_duplicate(s):
    edit(s, 300)
    edit(s, 300)
    assert s.reply.duplicate and s.decision_state().review.version == 2


def test_the_same_params_in_another_form_are_no_edit(s):
    s.resolve(by="first", **FINANCE)
    s.resolve(by="second", params='{ "id": "a", "n": 500 }', **FINANCE)
    assert s.claim().verdict == "allow" and not s.decision_state().review.edit_note


def test_an_edit_that_passes_the_guard_still_needs_its_approvers(s):
    edit(s, 50, "the editor's own")
    assert s.claim().verdict == "review"
    s.resolve(by="second", version=2, **FINANCE)
    assert s.claim().verdict == "allow"


def test_an_editor_has_not_approved_a_guard_that_the_edit_makes_fail(s):
    edit(s, 500, "abroad")
    assert [tally.missing for tally in s.decision_state().tallies] == [1, 1]
    s.resolve(by="first", request_id="seen", version=2, **FINANCE)
    assert [tally.missing for tally in s.decision_state().tallies] == [1, 0]
    s.resolve(by="second", version=2, **FINANCE)
    assert s.claim().verdict == "allow" and len(s.alerts) == 1


@pytest.mark.parametrize(
    ("params", "cause", "why"),
    [
        ({"n": 1001}, "CHANGE_REFUSED", "Too much"),
        ({"n": 13}, "CHANGE_REFUSED", "banned"),
        ({"n": "many"}, "CHANGE_REFUSED", "`n`"),
        ({"n": 1, "amount": 1}, "CHANGE_REFUSED", "amount"),
        ("[1]", "INVALID_REQUEST", "a JSON object"),
        ("", "INVALID_REQUEST", "params_json"),
        ('{"n": 1, "n": 2}', "INVALID_REQUEST", "params_json"),
    ],
)
@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_a_denied_edit_fails_and_changes_nothing(s, params, cause, why, mode):
    s.resolve(by="first", **FINANCE)
    s.engine.policy = inline(ACTIONS, f"{REST}\nmode: {mode}")
    with refused(cause, why):
        s.resolve(by="second", params=params, **FINANCE)
    assert not (s.holds or s.session.strikes)
    s.resolve(by="second", **FINANCE)
    assert s.claim().params["n"] == 500


def test_an_edit_does_not_approve_facts_that_its_editor_never_saw(s):
    s.write("book", {"small": 1})
    with refused("CHANGE_REFUSED", "`book.small` changed"):
        edit(s, 300)


def test_an_edit_does_not_put_off_the_deadline(s):
    s.wait(3599)
    edit(s, 300)
    s.wait(1)
    assert s.decision_state().decision.reason == "REVIEW_EXPIRED"


def test_the_note_compares_with_what_the_model_proposed_and_versions_have_a_limit(s):
    for version in range(1, limits.REVIEW_VERSIONS):
        edit(s, 200 + version, version=version)
    assert s.decision_state().review.edit_note.endswith("`n` is 219, not 500.")
    with refused("CHANGE_REFUSED", "at most 20 versions"):
        edit(s, 300, version=limits.REVIEW_VERSIONS)


def test_raw_output_keeps_its_confidence_and_risk_assessment():
    guard = "{name: sure, require: proposal.confidence > 0.9, else: review}"
    s = Script(inline(f"pay: {{params: t.Args, high_risk: true, guards: [{guard}]}}"))
    output = '{"action": "pay", "params": {"n": 5}, "confidence": 0.4, "risk_assessment": "Loss."}'
    assert s.propose(model_output=output).verdict == "review"
    s.resolve(params={"n": 4})
    decision = s.claim()
    assert (decision.verdict, decision.params, decision.confidence) == ("allow", {"n": 4}, 0.4)


SECRETS = """
    message Card { string number = 1 [debug_redact = true]; int64 share = 2; }
    message Charge { int64 n = 1; string pin = 2 [debug_redact = true]; repeated Card cards = 3; }
"""
CARDS = [{"number": "4111", "share": 1}, {"number": "4222", "share": 2}]
MASKED = [{**card, "number": "[redacted]"} for card in CARDS]


@pytest.fixture
def charge():
    action = "pay: {params: t.Charge, guards: [{name: g, require: 'false', else: review}]}"
    s = Script(inline(action, proto=PROTO + SECRETS))
    s.propose("pay", {"n": 5, "pin": "s3cret", "cards": CARDS})
    return s


def test_a_secret_that_is_left_masked_keeps_its_value(charge):
    charge.resolve(params={"n": 4, "pin": "[redacted]", "cards": MASKED})
    assert charge.claim().params == {"n": 4, "pin": "s3cret", "cards": CARDS}


def test_a_mask_in_a_changed_list_is_refused(charge):
    with refused("INVALID_REQUEST", "in a list that it changes"):
        charge.resolve(params={"n": 5, "pin": "[redacted]", "cards": MASKED[1:]})


def test_an_edited_secret_is_shown_to_nobody(charge):
    charge.resolve(params={"n": 5, "pin": "0ther", "cards": CARDS[1:]})
    assert "`pin` has another value" in charge.claim().message
    shown = str([View().body(record.body) for record in charge.records])
    assert not any(secret in shown for secret in ("0ther", "s3cret", "4111", "4222"))


def test_an_edit_whose_only_change_would_be_dropped_does_not_approve_the_old_params():
    s = Script(inline(ACTIONS.replace("t.Args", "t.Args\n      unknown_fields: drop"), REST))
    s.propose("pay", {"n": 500, "id": "a"})
    with refused("CHANGE_REFUSED", "would not be given `amount`"):
        s.resolve(params={"n": 500, "id": "a", "amount": 50}, **FINANCE)
    assert not s.decision_state().answers


REFUND = """
    refund:
      params: t.Args
      guards: [{name: small, require: "book.counts[params.id] <= 100", else: review}]
"""


@pytest.fixture
def refund():
    s = Script(inline(REFUND, "entities: {book: {type: t.Book, writers: {counts: [host]}}}"))
    s.write("book", {"counts": {"a": 101, "b": 1_000_000}})
    s.propose("refund", {"id": "a", "n": 2})
    return s


def test_an_editor_has_not_approved_a_fact_that_the_edit_brings_in(refund):
    refund.resolve(params={"id": "b", "n": 2})
    assert refund.claim().verdict == "review"
    refund.resolve(request_id="seen", version=2)
    assert refund.claim().verdict == "allow"


def test_an_edit_on_the_same_facts_needs_no_second_look(refund):
    refund.resolve(params={"id": "a", "n": 1})
    assert refund.claim().verdict == "allow"


def test_an_editor_has_not_approved_a_guard_that_a_reload_has_rewritten(refund):
    refund.engine.policy = inline(REFUND.replace("<= 100", "<= 100 && params.n > 5"))
    refund.resolve(params={"id": "a", "n": 1})
    assert refund.claim().verdict == "review"
    refund.resolve(request_id="seen", version=2)
    assert refund.claim().verdict == "allow"


def test_a_shared_entity_without_a_key_is_an_obstacle_and_judges_no_edit(refund):
    entities = "{book: {type: t.Book}, org: {type: t.Book, shared_by: session.attributes.org}}"
    refund.engine.policy = inline(REFUND, f"entities: {entities}")
    assert "`org`" in refund.run(commands.GetReview(refund.last_id)).obstacle.message
    with refused("CHANGE_REFUSED", "no key for the shared entity `org`"):
        refund.resolve(params={"id": "a", "n": 1})


def test_an_end_user_gets_no_more_tries_at_a_guard_than_the_model():
    actions = ACTIONS.replace("{group: finance, count: 2}", "user")
    s = Script(inline(actions, f"{REST}\nlimits: {{strikes: 2}}"))
    s.propose("pay", {"n": 500, "id": "a"})
    for request_id, strikes in (("one", 1), ("one", 1), ("two", 2)):
        command = Resolve(s.last_id, True, request_id, params_json='{"n": 5000}', by_user=True)
        with refused("CHANGE_REFUSED", "Too much"):
            raise s.run(command).refusal
        assert len(s.session.strikes) == strikes and not s.decision_state().answers
    assert s.holds == ["breaker"] and s.decision_state().decision.reason == "REVIEW_CANCELLED"
