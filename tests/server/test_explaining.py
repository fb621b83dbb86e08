"""`ExplainRecord` gives every value in a failed rule, as it was then."""

import json

import grpc
import pytest

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1 import review_service_pb2 as review
from statelatch.v1.record_pb2 import RECORD_KIND_OUTCOME
from statelatch_sidecar.ledger import past_state
from tests.runtime.retention.calls import round_after
from tests.server.calls import event, failure, opening, propose, records, report
from tests.support.policies import policy_from
from tests.support.postgres import writing_to
from tests.support.sidecars import served

PROTO = """
enum Tier { BASIC = 0; GOLD = 1; }
message Item { int64 cents = 1; string code = 2 [debug_redact = true]; }
message Shop { map<string, Item> items = 1; int64 spent = 2; }
message Account { Tier tier = 1; string pin = 2 [debug_redact = true]; int64 visits = 3; }
message Call {
  optional int64 amount = 1;
  optional string id = 2;
  repeated string ids = 3;
  optional string pin = 4 [debug_redact = true];
}
message Stock { string id = 1; Item item = 2; }
message Pin { string pin = 1 [debug_redact = true]; }
message Paid { int64 cents = 1; }
"""
YAML = """
constants: {limit: 100, limits: {eu: 5, us: 7}}
entities:
  account: {type: t.Account}
  shop: {type: t.Shop, shared_by: "'all'"}
initial: open
states:
  open: {actions: [check, pay, count, pick]}
limits: {corrections: 1000, strikes: 1000}
functions:
  cheap(id): shop.items[id].cents < limit
counters:
  daily: {actions: [count], key: session.subject, window: 1h, sum: params.amount, at_most: limit,
          message: Enough.}
actions:
  check:
    params: t.Call
    let: {total: "price * params.amount", price: "shop.items[params.id].cents"}
    guards: [{name: rule, RULE}]
  count: {params: t.Call}
  pick:
    params: t.Call
    choices: {id: shop.items}
    guards: [{name: low, require: cheap(params.id)}]
  pay:
    params: t.Call
    result: t.Paid
    let: {left: limit - shop.spent}
    guards: [{name: within, require: shop.spent + params.amount <= limit, else: review}]
    reserve: {shop.spent: params.amount}
    postconditions: [{name: as_asked, require: result.cents <= left}]
events:
  stock: {data: t.Stock, steps: [{set: {"shop.items[data.id]": data.item}}]}
  visit: {data: t.Pin, steps: [{set: {account.pin: data.pin, account.visits: account.visits + 1}}]}
"""
MASK = "[redacted]"
CALL = {"amount": 3, "id": "lamp", "ids": ["cup", "lamp", "sofa"], "pin": "0000"}


def policy(rule='require: "true"', **settings):
    return policy_from(YAML.replace("RULE", rule), PROTO, **settings)


async def stock(sidecar, **prices):
    for name, cents in prices.items():
        data = {"id": name, "item": {"cents": cents, "code": f"code-{name}"}}
        await sidecar.agent.SendEvent(event("stock", data))


async def prepare(sidecar):
    await sidecar.agent.OpenSession(opening(attributes={"region": "eu"}))
    await sidecar.agent.SendEvent(event("visit", {"pin": "4321"}))
    await sidecar.agent.SendEvent(event("user_message", {"text": "My PIN is 4321"}))
    await stock(sidecar, cup=5, lamp=150, sofa=900)


async def explained(sidecar, decision, index=0, **options):
    """By rule, each name with its value or its problem."""
    number = (await records(sidecar, decision_id=decision.decision_id))[index].number
    request = pb.ExplainRecordRequest(number=number, **options)
    found = await sidecar.audit.ExplainRecord(request, metadata=sidecar.admin)
    return {
        rule.rule: [(v.name, v.problem or json.loads(v.value_json)) for v in rule.values]
        for rule in found.rules
    }


LAMP = [('shop.items["lamp"].cents', 150), ("params.id", "lamp")]
RULES = {
    "require: total <= limit": [
        *[("total", 450), ("price", 150), *LAMP, ("params.amount", 3), ("limit", 100)]
    ],
    # What a run of the rule never reaches is given too.
    "require: account.visits > 1 && account.tier == t.Tier.GOLD": [
        *[("account.visits", 1), ("account.tier", "BASIC")]
    ],
    'require: "params.amount > limits[session.attributes.region]"': [
        *[("params.amount", 3), ('limits["eu"]', 5), ("session.attributes.region", "eu")]
    ],
    "require: has(proposal.confidence) && proposal.confidence > 0.5": [
        ("proposal.confidence", None)
    ],
    "require: session.successes.count > 0 || session.state != 'open'": [
        *[("session.successes.count", 0), ("session.state", "open")]
    ],
    """require: "'bed' in shop.items" """: [('shop.items["bed"]', None)],
    """require: "shop.items['bed'].cents > 0" """: [
        ('shop.items["bed"].cents', "key not found in map")
    ],
    'require: "params.ids.all(id, cheap(id))"': [
        ("params.ids", CALL["ids"]),
        ("limit", 100),
        ('shop.items["cup"]', {"cents": 5, "code": MASK}),
        ('shop.items["lamp"]', {"cents": 150, "code": MASK}),
    ],
    'for_each: {id: params.ids}, require: "shop.items[id].cents < limit"': [
        *[('shop.items["lamp"].cents', 150), ("id", "lamp")],
        *[('shop.items["sofa"].cents', 900), ("id", "sofa")],
        *[("limit", 100), ("params.ids", CALL["ids"])],
    ],
    "origin: {exact: params.id}": [("params.id", "lamp")],
    "require: params.pin == account.pin": [("params.pin", MASK), ("account.pin", MASK)],
    'require: "account.pin in shop.items"': [("shop.items[…]", MASK), ("account.pin", MASK)],
    'require: "session.user_messages.exists(m, m in shop.items)"': [
        *[("session.user_messages", MASK), ("shop.items[…]", None)]
    ],
    'for_each: {said: session.user_messages}, require: "said in shop.items"': [
        *[("shop.items[…]", MASK), ("said", MASK), ("session.user_messages", MASK)]
    ],
}


@pytest.mark.parametrize("rule", RULES)
async def test_each_value_is_as_it_was_and_secrets_are_masked(data, rule):
    async with served(policy(rule), data) as sidecar:
        await prepare(sidecar)
        decision = await propose(sidecar, "check", CALL)
        await stock(sidecar, cup=6, lamp=1, bed=2)
        await sidecar.agent.SendEvent(event("visit", {"pin": "0000"}))
        await sidecar.agent.Report(report(await propose(sidecar, "count", {"amount": 1})))
        assert await explained(sidecar, decision) == {"rule": RULES[rule]}


async def test_a_constant_is_that_of_the_records_own_policy_and_an_admin_can_reveal(data):
    rule = "require: params.amount > limit || params.pin == account.pin"
    async with served(policy(rule), data) as sidecar:
        await prepare(sidecar)
        decision = await propose(sidecar, "check", CALL)
    async with served(policy(rule, limit="1"), data) as sidecar:
        values = dict((await explained(sidecar, decision, reveal=True))["rule"])
    assert (values["limit"], values["account.pin"]) == (100, "4321")


@pytest.fixture
async def shop(data, store_url):
    async with served(policy(), data, store_url=store_url) as sidecar:
        await prepare(sidecar)
        yield sidecar


async def test_a_counter_gives_what_its_window_held_then(shop):
    for amount in (50, 40):
        await shop.agent.Report(report(await propose(shop, "count", {"amount": amount})))
        shop.clock.advance(2000)
    denied = await propose(shop, "count", {"amount": 61})
    for amount in (1, 2):
        await shop.agent.Report(report(await propose(shop, "count", {"amount": amount})))
        shop.clock.advance(4000)
    assert (await explained(shop, denied))["daily"] == [
        *[("the limit", 100), ("already used", 40), ("this call adds", 61)],
        *[("limit", 100), ("params.amount", 61), ("session.subject", "u1")],
    ]


async def test_a_choice_gives_the_keys_that_there_were(shop):
    denied = await propose(shop, "pick", {"id": "bed"})
    await stock(shop, bed=1)
    expected = [("keys of shop.items", ["cup", "lamp", "sofa"])]
    assert await explained(shop, denied) == {"choices.id": expected}


async def test_an_edit_and_a_refused_result_have_their_own_values(shop):
    asked = await propose(shop, "pay", {"amount": 500})
    edit = review.ResolveReviewRequest(
        request_id="r", decision_id=asked.decision_id, approve=True, params_json='{"amount":200}'
    )
    await shop.review.ResolveReview(edit, metadata=shop.admin)
    for index, amount in enumerate((500, 200)):
        values = [("shop.spent", 0), ("params.amount", amount), ("limit", 100)]
        assert await explained(shop, asked, index) == {"within": values}

    await shop.agent.OpenSession(opening("s2"))
    paid = await propose(shop, "pay", {"amount": 30}, "s2")
    await shop.agent.Report(report(paid, {"cents": 101}))
    assert (await records(shop, decision_id=paid.decision_id))[1].kind == RECORD_KIND_OUTCOME
    assert await explained(shop, paid) == {}
    assert dict((await explained(shop, paid, 1))["as_asked"])["left"] == 100


async def test_a_large_busy_entity_gives_a_true_value_or_none(data, store_url):
    async with served(policy("require: price < limit"), data, store_url=store_url) as sidecar:
        await prepare(sidecar)
        await stock(sidecar, **{f"{n:0100}": n for n in range(70)})
        denied = await propose(sidecar, "check", CALL)
        await stock(sidecar, cup=1, sofa=2, lamp=3, bed=4)
        prices = [
            dict((await explained(sidecar, denied, max_shared_writes=limit))["rule"])["price"]
            for limit in (0, 3, 2)
        ]
    assert prices == [150, 150, "it has had too many writes since to go back through"]


async def test_a_record_that_is_not_there_is_refused(shop):
    call = shop.audit.ExplainRecord(pb.ExplainRecordRequest(number=10**6), metadata=shop.admin)
    assert await failure(call) == ("NOT_FOUND", "RECORD_NOT_FOUND")


async def test_values_whose_writes_retention_has_dropped_are_still_given(data, store_url):
    rule = "require: price < account.visits || session.successes.count > 1"
    async with served(policy(rule), data, store_url=store_url) as sidecar:
        await prepare(sidecar)
        await sidecar.agent.Report(report(await propose(sidecar, "count", {"amount": 1})))
        early = await propose(sidecar, "check", CALL)
        await round_after(sidecar, 31)
        late = await propose(sidecar, "check", CALL)
        await stock(sidecar, lamp=1)
        values = [("price", 150), *LAMP, ("account.visits", 1), ("session.successes.count", 1)]
        assert await explained(sidecar, late) == {"rule": values}
        with pytest.raises(grpc.aio.AioRpcError, match="is dropped"):
            await explained(sidecar, early)


async def test_in_a_fleet_the_writes_of_every_chain_are_undone(data, database, monkeypatch):
    monkeypatch.setattr(past_state, "_FEW_WRITES", 0)
    async with served(policy("require: price < limit"), data, store_url=database) as sidecar:

        async def reprice(chain, cents):
            with writing_to(database, chain):
                await stock(sidecar, lamp=cents)

        await prepare(sidecar)
        await reprice(2, 200)
        sidecar.clock.advance(1000)
        await reprice(3, 300)
        denied = await propose(sidecar, "check", CALL)
        await reprice(2, 400)
        await reprice(1, 500)
        assert {record.chain for record in await records(sidecar)} == {1, 2, 3}
        assert dict((await explained(sidecar, denied))["rule"])["price"] == 300
