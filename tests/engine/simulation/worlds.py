"""Two policies, each with what a model might say under it, and its rules again in plain Python.

The rules here are the oracle, so they use nothing of the engine or of the loaded policy.
"""

from dataclasses import dataclass, field

from tests.support.policies import example, policy_from


@dataclass
class Facts:
    """What a session should hold. `shared` is one object for all of a subject's sessions."""

    state: str
    shared: dict
    # By the name of each field that is not known, the move at which it became so.
    shared_unknown: dict
    own: dict = field(default_factory=dict)
    unknown: dict = field(default_factory=dict)
    labelled: bool = False


class Ordering:
    entities = ("purchase", "customer")
    initial = "intent_collecting"
    states = {
        "intent_collecting": ["verify_user", "search_docs"],
        "user_verified": ["create_order", "send_notice", "search_docs"],
        "order_confirming": ["confirm_order", "abort_order", "send_notice", "search_docs"],
        "executing": ["send_notice", "mark_done", "search_docs"],
        "done": [],
        "aborted": [],
    }
    lookups = {"search_docs"}
    timeouts_s = {"confirm_order": 30}
    by_subject = False
    credit, credit_limit = "credit_used_cents", 700_000
    exits, agent_limit = ["done", "aborted"], None
    # The actions whose own steps may hold the session.
    holding = {"verify_user"}
    # Those whose success changes the state by steps that cannot fail.
    moving = {"confirm_order", "abort_order", "mark_done"}
    # Those whose steps may lead to a state that does not permit them.
    closing = {"verify_user", "create_order", *moving}
    writable = [("customer", "tier", ["", "vip", "standard"])] * 3
    writable += [("customer", "address", ["", "here", "there"])]
    hosts_fields = set()
    # The fields that the steps of each action and event write.
    writes = {
        "search_docs": ["products_seen"],
        "create_order": ["order_id", "total_cents"],
        "customer_confirmed": ["customer_confirmed"],
        "phone_verified": ["phone_number"],
    }
    shared_fields, relative, dropping = {"phone_number"}, set(), set()

    def __init__(self):
        self.policy = example(
            "ordering", credit_limit_cents=str(self.credit_limit), signing_limit_cents=str(10**12)
        )

    def params(self, rng, action):
        order = {"order_id": rng.choice(["o1"] * 7 + ["o2"])}
        product = rng.choice(["100001"] * 4 + ["100002"])
        return {
            "search_docs": {"query": "小部件"},
            "verify_user": {"code": "123456"},
            "create_order": {"product_id": product, "quantity": rng.randint(1, 5)},
            "confirm_order": order,
            "abort_order": order if rng.random() < 0.3 else {"order_id": "o2"},
            "send_notice": {"text": "Hello"},
            "mark_done": {},
        }[action]

    def result(self, rng, action, params):
        price = rng.choice([110_000] * 9 + [90_000])
        return {
            "search_docs": {"products": [{"product_id": "100001", "price_cents": price}]},
            "verify_user": {"verified": rng.random() < 0.9},
            "create_order": {"order_id": "o1", "total_cents": params.get("quantity", 0) * price},
        }.get(action)

    def event(self, rng):
        phone = ("phone_verified", {"phone_number": str(rng.randrange(3))})
        return rng.choice([("customer_confirmed", {})] * 4 + [phone])

    def verdict(self, facts, action, params, confidence):
        own = facts.own
        doubted = confidence < 0.6 and action.endswith("_order")
        if action == "create_order":
            if "products_seen" in facts.unknown:
                return "unknown"
            if params["product_id"] not in own.get("products_seen", {}):
                return "deny"
            limit = 2_000_000 if facts.shared.get("tier") == "vip" else 500_000
            doubted |= self.amount(facts, action, params) > limit
        if action in ("confirm_order", "abort_order") and params["order_id"] != own["order_id"]:
            return "deny"
        if action == "confirm_order":
            total = facts.shared.get(self.credit, 0) + own["total_cents"]
            if total > self.credit_limit:
                return "deny"
            if "customer_confirmed" in facts.unknown:
                return "unknown"
            if not own.get("customer_confirmed"):
                return "deny"
        return "review" if doubted else "allow"

    def rests_on(self, facts, action, params):
        if action == "create_order":
            return facts.own["products_seen"][params["product_id"]], facts.shared.get("tier", "")
        return facts.own["total_cents"] if action == "confirm_order" else None

    def amount(self, facts, action, params):
        if action == "create_order":
            product = facts.own["products_seen"][params["product_id"]]
            return product["price_cents"] * params["quantity"]
        return facts.own.get("total_cents", 0)

    def reserve(self, facts, action, params, amount):
        if action == "confirm_order":
            add(facts.shared, self.credit, amount)

    def succeed(self, facts, action, params, amount, result):
        """Apply a result. False when the session must be held for it."""
        if action == "search_docs":
            seen = {p["product_id"]: {**p, "name": ""} for p in result["products"]}
            facts.own.setdefault("products_seen", {}).update(seen)
        elif action == "create_order":
            if result["total_cents"] != amount:
                return False
            facts.own.update(result)
        elif action == "verify_user" and not result["verified"]:
            return False
        facts.state = {
            "verify_user": "user_verified",
            "create_order": "order_confirming",
            "confirm_order": "executing",
            "abort_order": "aborted",
            "mark_done": "done",
        }.get(action, facts.state)
        return True

    def hear(self, facts, event, data, may_move):
        """Apply an event. False when it must be refused."""
        if event == "phone_verified":
            facts.shared.update(data)
        elif facts.state == "order_confirming":
            facts.own["customer_confirmed"] = True
        else:
            return False
        return True


WALLET_PROTO = """
    message Visit {
      map<string, int64> payees = 1; string owner = 2; int64 paid = 3; int64 tip = 4;
    }
    message Wallet {
      int64 spent = 1; map<string, int64> spent_on = 2; string label = 3; int64 given = 4;
    }
    message Gift { int64 cents = 1; optional string card = 2; }
    message Payee { string id = 1; int64 cap = 2; }
    message Pay { string payee = 1; int64 cents = 2; bool urgent = 3; int64 reference = 4; }
    message Name { string name = 1; }
"""
WALLET = """
    entities:
      visit: {type: t.Visit, writers: {owner: [sign_in, once], tip: [host, admin]}}
      wallet: {type: t.Wallet, shared_by: session.subject}
    initial: out
    anytime: [list_payees]
    states:
      out: {actions: [sign_in]}
      inside: {actions: [pay, give, leave]}
      left: {final: true}
    exits: [out, left]
    limits:
      scope: subject
      corrections: 3
      strikes: 4
      review_timeout: 2m
      agent: {trips: 2, window: 1h}
    labels: {listed: The model has seen the payees.}
    counters:
      often: {actions: [pay], key: session.subject, window: 1m, at_most: 2}
    failed_when: result_text.startsWith('Error')
    guards:
      - {name: sure, require: proposal.confidence >= 0.6, else: review, strike: true}
    actions:
      list_payees:
        lookup: true
        labels: [listed]
        timeout: 10s
        result: list<t.Payee>
        on_success:
          - for_each: {payee: result}
            when: payee.cap > 0
            set: {"visit.payees[payee.id]": payee.cap}
          - for_each: {payee: result}
            when: payee.cap == 0
            delete: visit.payees[payee.id]
      sign_in:
        params: t.Name
        on_success: [{goto: inside}, {set: {visit.owner: params.name}}]
      pay:
        params: t.Pay
        timeout: 1m
        let: {room: "visit.payees[params.payee] + visit.tip - params.cents"}
        choices: {payee: {values: visit.payees, from: [list_payees]}}
        guards:
          - {name: credit, require: wallet.spent + params.cents <= 100}
          - {name: cap, require: room >= 0, else: review}
          - {name: calm, require: "!params.urgent", else: warn}
          - {name: trial, require: 10 / params.cents > 1, mode: shadow}
          - {name: sane, require: params.cents < 1000, else: hold}
        reserve: {wallet.spent: params.cents, "wallet.spent_on[params.payee]": params.cents}
        on_success: [{set: {visit.paid: visit.paid + params.cents}}]
      give:
        params: t.Gift
        unknown_fields: drop
        guards: [{name: generous, require: wallet.given + params.cents <= 60}]
        on_success: [{set: {wallet.given: wallet.given + params.cents}}]
      leave:
        guards: [{name: unlisted, require: "!session.labels.listed", else: review}]
        on_success: [{goto: left}]
    events:
      sign_out: {steps: [{delete: visit.paid, goto: out}]}
"""


class Wallet:
    entities = ("visit", "wallet")
    initial = "out"
    states = {
        "out": ["sign_in", "list_payees"],
        "inside": ["pay"] * 12 + ["give"] * 10 + ["list_payees"] * 3 + ["leave"],
        "left": [],
    }
    lookups = {"list_payees"}
    timeouts_s = {"list_payees": 10, "pay": 60}
    by_subject = True
    credit, credit_limit = "spent", 100
    exits, agent_limit = ["out", "left"], (2, 3600)
    holding = set()
    moving = {"leave"}
    closing = {"sign_in", "leave"}
    writable = [("visit", "tip", [0, 1, 5])] * 2 + [("wallet", "label", ["", "a", "b"])]
    writable += [("wallet", "given", [0])]
    hosts_fields = {"tip"}
    writes = {
        "list_payees": ["payees"],
        "sign_in": ["owner"],
        "pay": ["paid"],
        "give": ["given"],
        "sign_out": ["paid"],
    }
    shared_fields = {"given"}
    # The actions whose steps add to what they write, and those that drop unknown fields.
    relative, dropping = {"pay", "give"}, {"give"}

    def __init__(self):
        self.policy = policy_from(WALLET, WALLET_PROTO)

    def params(self, rng, action):
        pay = {
            "payee": rng.choice("aaabbbc"),
            "cents": rng.choice([0, 5, 20, 35, 50] * 8 + [-5, 1000]),
            "urgent": rng.random() < 0.2,
            "reference": 9007199254740993,
        }
        others = {"sign_in": {"name": rng.choice("xxxxy")}, "give": {"cents": rng.choice([5, 40])}}
        return pay if action == "pay" else others.get(action, {})

    def result(self, rng, action, params):
        payees = [{"id": name, "cap": rng.choice([0, 30, 60, 60, 60])} for name in "ab"]
        return payees if action == "list_payees" else None

    def event(self, rng):
        return rng.choice([("sign_out", {})] + [("user_message", {"text": "Hello"})] * 2)

    def verdict(self, facts, action, params, confidence):
        doubted = confidence < 0.6 or (action == "leave" and facts.labelled)
        if action == "give" and "given" in facts.shared_unknown:
            return "unknown"
        if action == "give" and facts.shared.get("given", 0) + params["cents"] > 60:
            return "deny"
        if action == "pay" and "payees" in facts.unknown:
            return "unknown"
        if action == "pay":
            cap, cents = facts.own.get("payees", {}).get(params["payee"]), params["cents"]
            if cap is None or not 0 <= cents <= self.credit_limit - facts.shared.get("spent", 0):
                return "deny"
            doubted |= cents > cap + facts.own.get("tip", 0)
        return "review" if doubted else "allow"

    def rests_on(self, facts, action, params):
        if action != "pay":
            return action == "leave" and facts.labelled
        return facts.own["payees"].get(params["payee"]), facts.own.get("tip", 0)

    def amount(self, facts, action, params):
        return params.get("cents", 0)

    def reserve(self, facts, action, params, amount):
        if action == "pay":
            add(facts.shared, "spent", amount)
            add(facts.shared.setdefault("spent_on", {}), params["payee"], amount)

    def succeed(self, facts, action, params, amount, result):
        own = facts.own
        if action == "list_payees":
            own["payees"] = {payee["id"]: payee["cap"] for payee in result if payee["cap"]}
        elif action == "pay":
            add(own, "paid", 0 if "paid" in facts.unknown else amount)
        elif action == "give":
            add(facts.shared, "given", 0 if "given" in facts.shared_unknown else amount)
            assert facts.shared["given"] <= 60, "a limit holds however it is kept"
        elif action == "leave":
            facts.state = "left"
        elif own.setdefault("owner", params["name"]) == params["name"]:
            facts.state = "inside"
        else:
            return False
        return True

    def hear(self, facts, event, data, may_move):
        if event == "sign_out":
            if facts.state != "out" and not may_move:
                return False
            facts.state, facts.own["paid"] = "out", 0
        return True


def add(numbers, name, amount):
    numbers[name] = numbers.get(name, 0) + amount


WORLDS = {"ordering": Ordering, "wallet": Wallet}
