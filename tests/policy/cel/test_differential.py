"""The compiler gives what cel-expr-python gives, on generated expressions."""

from collections import Counter
from random import Random

import pytest

from statelatch_sidecar.policy import cel
from tests.policy.cel import grammar
from tests.policy.cel.engines import (
    ENVIRONMENT,
    ERROR,
    ORDER,
    Table,
    compiled,
    evaluate,
    outcome,
    reference_order,
    reference_outcome,
    unfolded,
)

PARAMS = {
    "yes": True,
    "n": 2,
    "real": 2.0,
    "text": "a😀",
    "nothing": None,
    "deep": {"n": -5, "a": 1},
    "ints": [2, 0, 2],
    "texts": ["a", ""],
    "empty": [],
}
MEMBERS = {
    "id": "A1",
    "weight": 3,
    "rate": 0.25,
    "status": "PAID",
    "placed": "2024-03-10T07:00:00.120Z",
    "first": {"sku": "a", "cents": 250, "gift": False},
    "items": [{"sku": "a", "cents": 250, "gift": False}, {"sku": "é"}],
    "stock": {"b": 2, "a": 0, "é": -1},
    "names": {1: "a", 3: "订"},
}
INPUTS = {"params": PARAMS, "order": ORDER.of(MEMBERS), "i": 4, "s": "ab"}
REFERENCE_INPUTS = INPUTS | {
    "order": reference_order(MEMBERS | {"names": {"1": "a", "3": "订"}}),
}
LAZY_INPUTS = INPUTS | {
    "params": Table(PARAMS | {"deep": Table(PARAMS["deep"])}),
    "order": ORDER.of(Table(MEMBERS | {name: Table(MEMBERS[name]) for name in ("stock", "names")})),
}
# How to show a value that the reference cannot hand over whole.
SHOWN = {
    "timestamp": "string({})",
    "duration": "string({})",
    "item": "[{}].map(x, [dyn(x.sku), x.cents, has(x.gift)])",
    "maybe": "[?{}]",
}


def compare(kind, text):
    """Check one expression, and say how it ended."""
    text = SHOWN.get(kind, "{}").format(text)
    try:
        tree = cel.check(ENVIRONMENT, text)
    except RuntimeError:
        return "refused"
    expected = reference_outcome(text, **REFERENCE_INPUTS)
    assert outcome(compiled(tree), **INPUTS) == expected, text
    at_run_time = compiled(tree, unfolded(tree))
    assert outcome(at_run_time, **INPUTS) == expected, text
    assert outcome(at_run_time, **LAZY_INPUTS) == expected, text
    return "error" if expected == ERROR else "value"


@pytest.mark.parametrize("kind", grammar.BRANCHES)
def test_each_operator_and_function_agrees(kind):
    random = Random(kind)
    for form in grammar.forms(kind):
        endings = []
        while len(endings) < 8 or "value" not in endings:
            assert len(endings) < 200, f"{form} never has a value"
            endings.append(compare(kind, grammar.filled(random, form, depth=0)))


@pytest.mark.parametrize("seed", range(3))
def test_nested_expressions_agree(seed):
    random, endings = Random(seed), Counter()
    for kind in random.choices(["bool"] * 6 + list(grammar.BRANCHES), k=200):
        endings[compare(kind, grammar.expression(random, kind, depth=4))] += 1
    assert endings["value"] > 80 and endings["error"] > 40 and endings["refused"] < 10


def test_operands_of_any_type_give_a_value_or_an_error_that_quotes_none():
    random, errors = Random(0), set()
    values = [
        *("hunter2", "hunter2(", "%.2hunter2", "hunter2\ud800", "7" * 5000, b"hunter2\xff"),
        *(777, -777, 7777 << 64, cel.UInt(777), 777.5, float("nan"), float("inf"), True, None),
        *(["hunter2", 777], [777.5], [[]], {"hunter2": 777}, {777: 1}, Table({"hunter2": 777})),
        *(cel.Timestamp(777), cel.Duration(777), ORDER.of({"id": "hunter2"})),
        *(cel.OptionalValue(True, "hunter2"), cel.OptionalValue(False)),
    ]
    added = ["sum($a)", "extract($a, $b)", "parse_time($a, $b)", "format_time($a, $b, $c)"]
    added += ["parse_time($a, $b, 'UTC')", "$a.format($b)", "duration($a)"]
    for form in [form for kind in grammar.BRANCHES for form in grammar.forms(kind)] + added:
        function = compiled(cel.check(ENVIRONMENT, grammar.over_params(form)))
        for _ in range(150):
            try:
                function(**INPUTS | {"params": random.choices(values, k=4)})
            except cel.EvaluationError as error:
                errors.add(str(error))
    assert len(errors) > 500
    assert not [error for error in errors if "hunter2" in error or "777" in error]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        # The reference rounds the int to a double.
        ("9007199254740993 == dyn(9007199254740992.0)", False),
        ("9223372036854775807 < dyn(9223372036854775808.0)", True),
        # It takes this end for out of range.
        ("'ab'.substring(1, 2)", "b"),
        # Its sign for NaN depends on the processor.
        ("string(0.0 / 0.0)", "nan"),
        ("'%s'.format([timestamp('0001-01-01T00:00:00Z')])", "0001-01-01T00:00:00Z"),
    ],
)
def test_where_the_reference_is_inexact(text, expected):
    assert evaluate(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "double('0x10')",
        "timestamp(0).getHours('02:90')",
        "{true: 1, 1: 2}",
        "params[?null] == null",
    ],
)
def test_what_only_the_reference_takes(text):
    assert reference_outcome(text, **REFERENCE_INPUTS) != ERROR
    with pytest.raises(cel.EvaluationError):
        evaluate(text, **INPUTS)
