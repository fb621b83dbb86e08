"""Forms that are built from a type, and what they read back."""

import json

import pytest

from statelatch_sidecar.console.sidecar_client import RequestRefused
from statelatch_sidecar.console.typed_forms import ABSENT, build, json_of, parsed, secret_names
from statelatch_sidecar.server.review.form_schemas import params_schema_json, result_schema_json
from tests.engine.policies import PROTO, inline

POLICY = inline(
    "every: {params: t.Every, result: list<t.Item>}\n"
    "loose: {params: json, result: json}\n"
    "pay: {params: t.Pay, result: t.Pay}",
    "display: {price: {label: Price, currency: USD, decimals: 2}}",
    PROTO + "message Pay { int64 price = 1; string pin = 2 [debug_redact = true]; bool ok = 3; }",
)
EVERY = """{"i64":9223372036854775807,"f64":0.1,"yes_no":false,"text":"a\\r\\nb","colour":"RED",
"time":"2024-05-15T20:00:00Z","item":{"id":"","price":1},"inner":{"i32":1},"list":[1,2],
"by_name":{"a/b c":{"id":"x","price":5}},"email":null}"""


def form_for(action, shown=None):
    if shown is None:
        return build("v", "Result", result_schema_json(POLICY, action), ABSENT)
    return build("v", "Params", params_schema_json(POLICY, action), parsed(shown))


def sent(form, typed=()):
    """What is read back from a browser in which only these controls were touched."""
    shown = {each.name: each.text for each in form.walk()}
    return json.loads(json_of(form.read(shown | dict(typed))))


@pytest.mark.parametrize("action", ["every", "loose"])
def test_what_is_not_touched_stays_exactly_as_it_was(action):
    form = form_for(action, EVERY)
    assert not form.is_changed({each.name: each.text for each in form.walk()})
    assert sent(form, {"v/item/id": "b"}) == json.loads(EVERY) | {"item": {"id": "b", "price": 1}}


@pytest.mark.parametrize(
    ("typed", "cents"),
    [
        ("19.99", 1999),
        ("0.29", 29),
        ("250", 25000),
        ("-1.10", -110),
        ("92233720368547758.07", 2**63 - 1),
    ],
)
def test_money_is_read_to_the_cent(typed, cents):
    form = form_for("pay", '{"price": 5, "pin": "[redacted]", "ok": true}')
    assert form.parts[0].text == "0.05"
    assert sent(form, {"v/price": typed}) == {"price": cents, "pin": "[redacted]", "ok": True}


@pytest.mark.parametrize("typed", ["1.005", "1,250", "1e3", "NaN", "ten", ""])
def test_an_amount_is_never_guessed_or_rounded(typed):
    with pytest.raises(RequestRefused, match="Price"):
        sent(form_for("pay"), {"v/price": typed, "v/ok": "Yes"})


def test_a_result_takes_no_answer_for_granted():
    with pytest.raises(RequestRefused, match="“Ok” is needed"):
        sent(form_for("pay"), {"v/price": "1"})


def test_rows_are_added_and_removed_and_an_emptied_optional_is_left_out():
    typed = {"remove:v/list/0": "on", "v/list/3": "7", "v/f64": "", "v/colour": ""}
    edited = sent(form_for("every", EVERY), typed)
    assert edited["list"] == [2, 7] and not {"f64", "colour"} & edited.keys()
    assert sent(form_for("every")) == []
    assert sent(form_for("every"), {"v/1/id": "a", "v/1/price": "2"}) == [{"id": "a", "price": 200}]


def test_a_secret_is_replaced_only_by_what_is_typed():
    form = form_for("pay", '{"price": 5, "pin": "[redacted]", "ok": true}')
    assert secret_names(form) == secret_names(form_for("pay")) == "v/pin"
    assert sent(form, {"v/pin": "4321"})["pin"] == "4321"


def test_an_untyped_result_is_json():
    assert sent(form_for("loose"), {"v": '{"a": [1]}'}) == {"a": [1]}
    for wrong in ("{", "1e99999999999999999999", "[1e-999999999]"):
        with pytest.raises(RequestRefused, match="must be JSON"):
            sent(form_for("loose"), {"v": wrong})
