"""What the scenarios' inline policies share: types, the ordering example's opening, strikes."""

import textwrap

from tests.support.policies import example, policy_from
from tests.support.script import Script

PROTO = """
    import "google/protobuf/duration.proto";
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";

    message Book {
      int64 n = 1;
      string note = 2;
      bool flag = 3;
      double money = 4;
      map<string, int64> counts = 5;
      map<string, Item> items = 6;
      repeated string log = 7;
      int64 small = 8 [(buf.validate.field).int64.lte = 10];
      Item item = 9;
      oneof plan { uint64 prepaid = 10; string contract = 11; }
      map<uint64, uint64> sizes = 12;
    }
    message Item {
      string id = 1;
      int64 price = 2 [(buf.validate.field).int64.gte = 0];
    }
    message Range {
      option (buf.validate.message).cel = {
        id: "ordered", message: "low is above high", expression: "this.low <= this.high"
      };
      int64 low = 1;
      int64 high = 2;
    }
    message Args {
      optional int64 n = 1;
      optional string id = 2;
      optional double money = 3;
      repeated Item items = 4;
    }

    enum Colour { COLOUR_UNSPECIFIED = 0; RED = 1; }
    message Every {
      optional int32 i32 = 1;
      optional int64 i64 = 2;
      optional uint32 u32 = 3;
      optional uint64 u64 = 4;
      optional float f32 = 5;
      optional double f64 = 6;
      optional bool yes_no = 7;
      optional string text = 8;
      optional bytes blob = 9;
      optional Colour colour = 10;
      optional google.protobuf.Timestamp time = 11;
      optional google.protobuf.Duration span = 12;
      optional google.protobuf.UInt64Value boxed = 13;
      optional Item item = 14;
      optional Every inner = 15;
      repeated int64 list = 16;
      map<string, Item> by_name = 17;
      map<int32, string> by_number = 18;
      map<bool, google.protobuf.Timestamp> by_truth = 19;
      map<uint64, uint64> by_size = 20;
      oneof contact { string email = 21; string phone = 22; }
    }
"""

WIDGET = {"product_id": "100200", "name": "Widget", "price_cents": 100_000}
_STRIKING = """
    pay: {params: t.Args, guards: [{name: small, require: params.n < 10}]}
    ship: {params: t.Args, guards: [{name: small, require: params.n < 10}]}
    look: {lookup: true}
"""


def inline(actions, rest="", proto=PROTO):
    """A policy with the entity `book`, whose one state permits each of the actions."""
    actions = textwrap.dedent(actions).strip("\n")
    names = [line.split(":")[0] for line in actions.splitlines() if not line.startswith(" ")]
    rest = textwrap.dedent(rest)
    defaults = {
        "entities:": " {book: {type: t.Book}}",
        "states:": f" {{open: {{actions: [{', '.join(names)}]}}, other: {{}}}}",
        "initial:": " open",
        "limits:": " {corrections: 1000000, strikes: 1000000}",
    }
    missing = "".join(f"\n{key}{value}" for key, value in defaults.items() if key not in rest)
    return policy_from(f"actions:\n{textwrap.indent(actions, '  ')}\n{rest}{missing}", proto)


def shopper(s=None):
    """A verified customer of the ordering example, who has seen the widget."""
    s = s or Script(example("ordering"))
    s.do("verify_user", {"code": "123456"}, {"verified": True})
    s.do("search_docs", {"query": "widget"}, {"products": [WIDGET]})
    return s


def drafted(s=None, quantity=5):
    """A shopper with the order `o1`, not yet confirmed."""
    s = shopper(s)
    order = {"order_id": "o1", "total_cents": quantity * WIDGET["price_cents"]}
    s.do("create_order", {"product_id": "100200", "quantity": quantity}, order)
    return s


def confirming(s=None):
    """A shopper with an open grant to place `o1`."""
    s = drafted(s)
    s.event("customer_confirmed")
    assert s.propose("confirm_order", {"order_id": "o1"}).verdict == "allow"
    return s


def credit(s):
    return s.entity("customer")["credit_used_cents"]


def limited(limits):
    """A session under these limits, in which `strike` breaks a guard."""
    return Script(inline(_STRIKING, f"limits: {limits}"))


def strike(s, times=1, action="pay", **options):
    return [s.propose(action, {"n": 10}, **options) for _ in range(times)][-1]
