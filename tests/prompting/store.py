"""A policy that uses all that steers a model."""

import json

from statelatch_sidecar.prompting.prompts import prompt_for
from statelatch_sidecar.prompting.tools import ToolFormat
from tests.support.policies import policy_from

PROTO = """
message Card { string brand = 1; string pin = 2 [debug_redact = true]; }
message Notes {
  repeated string orders = 1; string nickname = 2; string internal = 3; Card card = 4;
  repeated string codes = 5 [debug_redact = true];
}
message Account { string tier = 1; }
message Search {
  // What to look for.
  string query = 1;
}
message Order { string order_id = 1; }
message Orders { repeated string order_ids = 1 [(buf.validate.field).repeated.min_items = 1]; }
message Refund { int64 cents = 1; }
message Code { string code = 1; }
message Pay { Card card = 1; }
"""
YAML = """
entities:
  notes: {type: t.Notes}
  account: {type: t.Account, shared_by: session.subject}
initial: open
anytime: [search]
states:
  open: {actions: [track, cancel, refund, redeem, pay, move]}
  moved: {actions: [move]}
limits: {corrections: 2}
actions:
  search: {lookup: true, params: t.Search, description: Find a product., examples: [{query: tea}]}
  track:
    lookup: true
    params: t.Order
    choices: {order_id: {values: notes.orders, from: [noted]}}
    examples: [{order_id: A1}, {order_id: Z9}]
  cancel: {params: t.Orders, choices: {order_ids: notes.orders}}
  refund:
    params: t.Refund
    high_risk: true
    guards: [{name: small, require: params.cents < 100, else: review}]
  redeem: {params: t.Code, choices: {code: notes.codes}}
  pay: {params: t.Pay}
  move: {on_success: [{goto: moved}]}
events:
  noted:
    data: t.Notes
    steps:
      - set:
          notes.orders: data.orders
          notes.nickname: data.nickname
          notes.internal: data.internal
          notes.card: data.card
          notes.codes: data.codes
          account.tier: data.nickname
"""
FACTS = """
prompt:
  facts:
    nickname: notes.nickname
    tier: account.tier
    card: notes.card
    urgent: session.user_messages.exists(text, text.contains("now!"))
"""
ROUTES = r"""
routes:
  - {name: hours, match: "(?i)opening hours", reply: "Nine to five, {notes.nickname}."}
  - name: where
    match: 'where is (?P<id>\S+)'
    action: track
    params: {order_id: match.id}
  - {name: short, when: message == "?", action: search, params: {query: "'help'"}}
"""
NOTES = {
    "orders": ["A1", "B2"],
    "nickname": "Sam",
    "internal": "unshown",
    "card": {"brand": "visa", "pin": "hush-pin"},
    "codes": ["hush-code"],
}


def store(more=FACTS + ROUTES):
    return policy_from(YAML + more, PROTO)


def worded(template):
    return store(f"{FACTS}  template: {json.dumps(template)}\n")


def prompt(script, form=ToolFormat.OPENAI, **options):
    return prompt_for(script.session, form, **options)
