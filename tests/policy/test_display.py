"""Labels and units."""

import pytest

from statelatch_sidecar.policy.expressions.display import Unit
from statelatch_sidecar.policy.problems import PolicyError
from tests.engine.policies import inline
from tests.support.script import Script

CENTS = "{currency: USD, decimals: 2}"


@pytest.mark.parametrize(
    ("unit", "number", "text"),
    [
        (Unit("USD", True, 2), 25000, "$250.00"),
        (Unit("USD", True, 2), -5, "-$0.05"),
        (Unit("EUR", True, 2), 2**63 - 1, "€92,233,720,368,547,758.07"),
        (Unit("USD", True, 2), 0.5, "$0.005"),
        (Unit("USD", True, 0), 12.5, "$12.50"),
        (Unit("USD", True, 0), 1200.0, "$1,200"),
        (Unit("JPY", True, 0), 1200, "1,200 JPY"),
        (Unit("KWD", True, 3), 1200, "1.200 KWD"),
        (Unit("kg", False, 3), 1500, "1.500 kg"),
        (Unit("%", False, 0), 7, "7%"),
        (Unit("kg", False, 0), True, None),
        (Unit("kg", False, 0), "[redacted]", None),
        (Unit("kg", False, 0), float("nan"), None),
    ],
)
def test_a_number_is_written_with_every_digit(unit, number, text):
    assert unit.format(number) == text


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("params.n", "$1.50"),
        ("book.n", "0 kg"),
        ("double_n", "$3.00"),
        ("caps.vip", "$9.00"),
        ("caps['vip'] - params.n", "$7.50"),
        ("caps", "vip: $9.00"),
        ("params.n + book.n", "150"),
        ("params.n * 2", "300"),
    ],
)
def test_a_message_gives_a_unit_only_where_it_is_sure_of_one(expression, text):
    guard = f'{{name: g, require: "false", message: "{{{expression}}}"}}'
    policy = inline(
        f"pay: {{params: t.Args, let: {{double_n: params.n * 2}}, guards: [{guard}]}}",
        "constants: {caps: {vip: 900}}\n"
        f"display: {{n: {CENTS}, Book.n: {{unit: kg}}, pay.double_n: {CENTS}, caps: {CENTS}}}",
    )
    assert Script(policy).propose("pay", {"n": 150}).findings[0].message == text


def test_a_counter_tells_its_limit_in_the_unit_of_its_sum():
    rest = f"counters: {{day: {{sum: params.n, at_most: 100}}}}\ndisplay: {{n: {CENTS}}}"
    denied = Script(inline("pay: {params: t.Args}", rest)).propose("pay", {"n": 150})
    assert "is $1.00 in all, and $0.00 is used" in denied.message


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("prise: Price", "did you mean `price`"),
        ("Args.price: Price", "no field, let or constant"),
        ("price: {currency: USD}", "say what the number counts"),
        ("price: {currency: dollars, decimals: 2}", "three capitals"),
        ("price: {currency: USD, unit: kg, decimals: 2}", "not both"),
        ("price: {decimals: 2}", "goes with"),
        ("price: {unit: kg, decimals: 19}", "at most 18"),
        ("note: {unit: kg}", "only a number has a unit"),
    ],
)
def test_a_wrong_entry_fails_at_load(entry, problem):
    with pytest.raises(PolicyError, match=problem):
        inline("pay: {params: t.Args}", f"display: {{{entry}}}")
