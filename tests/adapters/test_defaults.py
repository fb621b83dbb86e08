"""No value that a tool supplies by itself runs unchecked."""

import dataclasses
import json

import pydantic
import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from pydantic import AliasChoices, BaseModel, Field, SecretStr

from statelatch import Client, guarded
from statelatch.v1.record_pb2 import RECORD_KIND_DECISION
from tests.adapters.drivers.langgraph import HELLO, ran, script
from tests.adapters.kinds import everywhere
from tests.adapters.shop import UNLOCK

in_python = pytest.mark.parametrize("kind", ["middleware", "agents", "pydantic"])


class Payment(BaseModel):
    payee: str = "nobody"
    cents: int = Field(default_factory=lambda: 5000)
    tags: list[str] = Field(default_factory=list)
    memo: str = Field(default_factory=lambda: "unknown to the policy")


def ordering(orders):
    def order(payments: list[Payment] | None, day: str = "today") -> str:
        """Order."""
        orders.extend((each.payee, each.cents, each.model_fields_set) for each in payments)
        return "ordered"

    return order


def order_of(**payment):
    return "order", {"payments": [payment]}


@everywhere
def test_a_default_is_checked_and_never_runs_unchecked(start, shop, sidecar):
    def pay(cents: int, payee: str = "stranger", memo: str = "unknown to the policy") -> dict:
        """Pay."""
        shop.paid.append((payee, memo))
        return {"cents": cents}

    host = start([*shop.functions()[:-1], pay])
    review = host.say("pay", [UNLOCK], [("pay", {"cents": 1})]).review
    sidecar.approve(review)
    host.resume([("pay", {"cents": 2, "payee": None})], "done")
    assert shop.paid == [("stranger", "unknown to the policy")]


@in_python
def test_a_nested_default_is_checked_and_a_factorys_never_runs(start, sidecar, session_id):
    orders = []
    calls = [order_of(cents=1), order_of(payee="ann"), order_of(payee="ann", cents=1)]
    denied, refused, done = start([ordering(orders)]).say("order", calls, "done").results
    proposed = json.loads(sidecar.commands(session_id, RECORD_KIND_DECISION)[0]["params_json"])
    assert proposed == {"payments": [{"cents": 1, "payee": "nobody"}], "day": "today"}
    assert "somebody" in denied
    assert refused == "`order` did not run: its tool needs a value for `payments[0].cents`."
    assert (done, orders) == ("ordered", [("ann", 1, {"payee", "cents"})])


@in_python
def test_a_secret_default_and_an_alias_are_not_mistaken(start):
    class Letter(BaseModel):
        sender: str = Field(alias="from")
        key: SecretStr = SecretStr("the host's")

    def note(letter: Letter, copies: int = Field(default_factory=lambda: 2)) -> str:
        """Keep a note."""
        return "noted"

    plain, keyed = {"from": "ann"}, {"from": "ann", "key": "mine"}
    calls = [{"letter": plain, "copies": 1}, {"letter": keyed}, {"letter": keyed, "copies": 1}]
    results = start([note]).say("note", [("note", each) for each in calls], "done").results
    assert [text.split()[-1] for text in results] == ["`letter.key`.", "`copies`.", "noted"]


@in_python
def test_a_renamed_or_derived_field_is_no_default(start):
    class Letter(BaseModel):
        sender: str = Field(validation_alias=AliasChoices("from", "by"))

    @pydantic.dataclasses.dataclass
    class Stamp:
        kind: str = Field(alias="class")
        cents: int = Field(alias="price", default_factory=lambda: 85)

    @dataclasses.dataclass
    class Sheets:
        count: int
        pages: int = dataclasses.field(init=False)

        def __post_init__(self):
            self.pages = 2 * self.count

    def note(letter: Letter, stamp: Stamp, sheets: Sheets) -> str:
        """Keep a note."""
        return "noted"

    given = {"letter": {"from": "ann"}, "sheets": {"count": 1}}
    stamps = [{"class": "first", "price": 1}, {"class": "first", "cents": 85}]
    calls = [("note", given | {"stamp": stamp}) for stamp in stamps]
    results = start([note]).say("note", calls, "done").results
    assert [text.split()[-1] for text in results] == ["noted", "`stamp.price`."]


@pytest.mark.parametrize("kind", ["pydantic"])
def test_a_factory_is_found_behind_an_alias_and_in_an_only_parameter(start):
    def note(text: str, from_: str = Field(alias="from", default_factory=lambda: "me")) -> str:
        return "noted"

    class Order(BaseModel):
        payments: list[Payment]

    def order(payments: Order) -> str:
        return "ordered"

    calls = [("note", {"text": "a"}), ("note", {"text": "a", "from": "ann"})]
    calls += [order_of(payee="ann"), order_of(payee="ann", cents=1)]
    results = start([note, order]).say("go", calls, "done").results
    expected = ["`from`.", "noted", "`payments[0].cents`.", "ordered"]
    assert [text.split()[-1] for text in results] == expected


def test_a_tool_that_has_only_a_schema_is_given_its_defaults(latch, config):
    size = {"type": "object", "properties": {"unit": {"default": "cm"}}}
    properties = {"width": {"anyOf": [size]}, "depth": {"$ref": "#/properties/width/anyOf/0"}}
    schema = {"type": "object", "properties": properties}
    note = StructuredTool(name="note", args_schema=schema, func=lambda **given: given)
    model = script([("note", {"depth": {}, "unlisted": 1})], "done")
    [result] = ran(create_agent(model, [note], middleware=[latch]).invoke(HELLO, config)).results
    assert json.loads(result) == {"depth": {"unit": "cm"}, "unlisted": 1}


@pytest.mark.parametrize("kind", ["agents"])
def test_text_that_parsing_would_change_is_proposed_as_it_is(start, sidecar, session_id):
    texts = [
        '{"payments": [], "payments": []}',
        '{"payments": [{"cents": 1.00000000000000000001}]}',
    ]
    orders = []
    start([ordering(orders)]).say("order", [("order", text) for text in texts], "done")
    proposed = [each["params_json"] for each in sidecar.commands(session_id, RECORD_KIND_DECISION)]
    assert (proposed, orders) == (texts, [])


@pytest.mark.parametrize("kind", ["pydantic"])
def test_shadow_mode_leaves_a_tool_its_defaults(start, sidecar):
    orders = []
    with sidecar.in_shadow_mode():
        start([ordering(orders)]).say("order", [order_of()], "done")
    assert orders == [("nobody", 5000, set())]


def test_a_nested_null_does_not_become_a_guarded_functions_default(sidecar, session_id):
    orders = []
    with Client(sidecar.address) as client:
        order = guarded(client.open_session(session_id))(ordering(orders))
        payment = Payment.model_construct(payee=None, cents=1)
        said = order([payment])
    assert (said.split()[-1], orders) == ("`payments[0].payee`.", [])
