"""`Result.message` goes to the model, so it never holds a result's secret."""

import json

import pytest

from statelatch import NoEffect, ReportError, ToolCall
from tests.client.bank import RENT, Card, Receipt, raising

NUMBER = "4111111111111111"
CARD = {"brand": "visa", "number": NUMBER}
MASKED = {"brand": "visa", "number": "[redacted]"}


@pytest.mark.parametrize(
    "value", [CARD, json.dumps(CARD), Card(**CARD)], ids=["dict", "text", "message"]
)
def test_the_message_is_masked_and_the_value_is_not(session, value):
    result = session.run("card", {}, lambda _: value)
    assert (json.loads(result.message), result.value) == (MASKED, value)
    assert NUMBER not in repr(result)


@pytest.mark.parametrize("tool", [lambda _: f"Card {NUMBER}", raising(NoEffect(NUMBER))])
def test_output_that_no_type_describes_is_withheld(session, tool):
    message = session.run("card", {}, tool).message
    assert ("is withheld" in message, NUMBER in message) == (True, False)


@pytest.mark.parametrize(
    ("other_text", "is_left_out"),
    [
        ("No number. " * 90_000, False),
        (json.dumps(CARD), True),
        ("x" * 5 * 2**20, True),
    ],
    ids=["harmless", "secret", "too long to screen"],
)
@pytest.mark.parametrize("method", ["report", "report_error", "report_tool_error"])
def test_other_text_is_left_out_if_it_may_hold_a_secret(session, method, other_text, is_left_out):
    decision_id = session.propose("note", {}).decision_id
    reply = getattr(session, method)(decision_id, "Noted.", other_text=other_text)
    assert reply.HasField("masked_text") == is_left_out
    assert reply.masked_text.startswith("Noted.\nThe rest of the output is withheld") == is_left_out


def test_a_secret_past_the_end_of_the_longest_report_is_not_shown(session):
    text = " " * 3 * 2**20 + json.dumps(CARD)
    assert NUMBER not in session.run("note", {}, lambda _: text).message


def test_a_late_packed_result_is_withheld(session):
    decision_id = session.propose("pay", RENT).decision_id
    session.report(decision_id, Receipt(cents=1))
    reply = session.report(decision_id, Receipt(cents=2))
    assert reply.conflict and "is withheld" in reply.masked_text


def test_an_undelivered_result_stays_out_of_the_errors_text():
    error = ReportError("`card` ran", "id", CARD)
    assert (str(error), repr(error)) == ("`card` ran", "ReportError('`card` ran')")


def test_the_loop_hands_the_model_the_masked_result(session):
    def model(_prompt, exchanges):
        return exchanges[0].messages[0] if exchanges else [ToolCall("card")]

    assert json.loads(session.turn("My card?", model, {"card": lambda _: CARD}).text) == MASKED
