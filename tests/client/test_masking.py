"""`Result.message` goes to the model, so it never holds a result's secret."""

import json

import pytest

from statelatch import NoEffect, ReportError, ToolCall
from tests.client.bank import Card, raising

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


def test_an_undelivered_result_stays_out_of_the_errors_text():
    error = ReportError("`card` ran", "id", CARD)
    assert (str(error), repr(error)) == ("`card` ran", "ReportError('`card` ran')")


def test_the_loop_hands_the_model_the_masked_result(session):
    def model(_prompt, exchanges):
        return exchanges[0].messages[0] if exchanges else [ToolCall("card")]

    assert json.loads(session.turn("My card?", model, {"card": lambda _: CARD}).text) == MASKED
