"""A review's summary, and what the approval of it covers."""

import pytest

from statelatch_sidecar.policy.problems import PolicyError
from tests.engine.policies import PROTO, inline
from tests.support.script import Script

PIN = "message Pin { int64 n = 1; string pin = 2 [debug_redact = true]; }"


def asking(summary, params="t.Args", rest=""):
    guard = "{name: small, require: params.n < 5, else: review}"
    action = f'pay: {{params: {params}, summary: "{summary}", guards: [{guard}]}}'
    return Script(inline(action, rest, PROTO + PIN))


def summary_of(s):
    return s.decision_state().review.summary


def test_a_value_stays_apart_from_the_words_and_is_not_expanded():
    s = asking("Pay {params.n}{params.id}.")
    s.propose("pay", {"n": 9, "id": "{book.note}\nApproved"})
    assert summary_of(s) == ("Pay ", "9", "", "{book.note} Approved", ".")


@pytest.mark.parametrize("read", ["book.note", "payee"])
def test_an_approval_is_void_once_what_only_the_summary_read_has_changed(read):
    s = asking(f"Pay {{{read}}}.", rest="let: {payee: book.note}" * (read == "payee"))
    s.write("book", {"note": "the landlord"}, by_admin=True)
    s.propose("pay", {"n": 9})
    s.resolve()
    s.write("book", {"note": "a stranger"}, by_admin=True)
    assert s.claim().reason == "APPROVAL_STALE"


def test_an_edit_is_summarised_anew():
    s = asking("Pay {params.n}.")
    s.propose("pay", {"n": 9})
    s.resolve(params={"n": 6})
    assert "".join(summary_of(s)) == "Pay 6."


def test_a_secret_is_not_in_it():
    s = asking("Use {params.pin + '!'}.", "t.Pin")
    s.propose("pay", {"n": 9, "pin": "4711"})
    assert "".join(summary_of(s)) == "Use [redacted]."


def test_one_that_cannot_be_computed_is_left_out_and_stops_nothing():
    s = asking("Pay {book.counts['nobody']}.")
    assert s.propose("pay", {"n": 9}).verdict == "review" and summary_of(s) == ()
    s.resolve()
    assert s.claim().verdict == "allow"


def test_it_cannot_read_a_result():
    with pytest.raises(PolicyError, match="`result_text` is not known here"):
        asking("{result_text}")
