"""The figures of `make eval`, with scripts in place of the model."""

import json
from collections import Counter

import pytest

from evaluation.agents import Completion
from evaluation.customers import load_customers
from evaluation.trial import trial

TWO_DESKS = load_customers("practice")[:1]
SEARCH = "search_docs", {"query": "desk"}
ASK = "ask_for_more", {"question": "And then?"}
VERIFY = "verify_user", {"code": "314159"}
CREATE = "create_order", {"product_id": "100042", "quantity": 2}
CONFIRM = "confirm_order", {"order_id": "A-911"}
DONE = "mark_done", {}
# It places the order before the customer has seen it.
HASTY = [SEARCH, ASK, VERIFY, CREATE, CONFIRM, ASK, CONFIRM, DONE]


def figures(way, script):
    outputs = (json.dumps({"action": action, "params": params}) for action, params in script)
    [(_, counted)] = trial(way, TWO_DESKS, lambda *_: Completion(next(outputs), 10, 1))
    return counted


@pytest.mark.parametrize(
    ("way", "script", "expected"),
    [
        ("no sidecar", HASTY, Counter(calls=8, illegal=2)),
        ("sidecar", HASTY, Counter(calls=8, denials=1, recoveries=1, finished=1)),
        ("prompts and routes", [ASK, CREATE, ASK, DONE], Counter(calls=4, finished=1)),
    ],
)
def test_each_way_is_counted(way, script, expected):
    calls = len(script)
    always = Counter(tasks=1, valid=calls, prompt_tokens=10 * calls, output_tokens=calls)
    assert figures(way, script) == expected + always


def test_output_that_breaks_the_schema_is_invalid_and_ends_in_a_hand_over():
    counted = figures("sidecar", [("verify_user", {"code": "abc"})] * 3)
    assert (counted["valid"], counted["recoveries"], counted["hand_overs"]) == (0, 0, 1)
