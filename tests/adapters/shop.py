"""The policy that the adapters' tests run under, and the tools of its host."""

import json
import time

from statelatch import NoEffect, current_grant
from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch.v1.record_pb2 import RECORD_KIND_EVENT, RecordFilter

YAML = """
backends: {post: {address: $URL}}
entities:
  till: {type: t.Till}
initial: locked
anytime: [find, note]
states:
  locked: {actions: [unlock]}
  open: {actions: [pay, pick, receipt, send, tip, leave]}
  gone: {final: true}
actions:
  find:
    lookup: true
    result: list<t.Item>
    on_success:
      - for_each: {item: result}
        set: {"till.seen[item.id]": item}
  note: {params: json}
  unlock: {on_success: [{goto: open}]}
  leave: {on_success: [{goto: gone}]}
  pick: {params: t.Item, choices: {id: till.seen}}
  pay:
    params: t.Pay
    result: t.Receipt
    unknown_fields: drop
    guards:
      - {name: known, require: "params.payee != 'nobody'", message: Nobody is no payee.}
      - {name: honest, require: "params.payee != 'thief'", else: hold}
      - {name: small, require: params.cents <= 1000, else: review}
  tip: {params: t.Tip}
  receipt:
    needs: [{name: paid, require: session.successes.pay > 0, from: [pay]}]
  send:
    params: t.Pay
    backend: post
    call: POST /send
    guards: [{name: small, require: params.cents <= 1000, else: review}]
"""
PROTO = """
message Item { string id = 1; }
message Till { map<string, Item> seen = 1; }
message Pay { string payee = 1; int64 cents = 2; }
message Tip { int64 cents = 1; optional string payee = 2; }
message Receipt { int64 cents = 1; }
"""
UNLOCK, FIND = ("unlock", {}), ("find", {})


def pay(cents, payee="ann", **more):
    return "pay", {"payee": payee, "cents": cents, **more}


class Shop:
    """Plain functions, as a host has them before it adopts the sidecar."""

    def __init__(self):
        self.paid, self.keys, self.meanwhile = [], [], lambda: None

    def functions(self):
        def find() -> list:
            """List the items."""
            return [{"id": "desk"}, {"id": "lamp"}]

        def note(text: str) -> str:
            """Keep a note."""
            return "noted"

        def unlock() -> str:
            """Open the till."""
            # A call that did not wait for this one would overtake it.
            time.sleep(0.05)
            return "unlocked"

        def leave() -> str:
            """Finish."""
            return "left"

        def pick(id: str) -> str:
            """Choose an item."""
            return "picked"

        def receipt() -> str:
            """Print a receipt."""
            return "printed"

        def pay(payee: str, cents: int, memo: str = "") -> dict:
            """Pay someone.

            Args:
                payee: Who gets the money.
                cents: How much.
                memo: Why.
            """
            if payee == "closed":
                raise NoEffect("The account is closed.")
            self.paid.append(memo or cents)
            self.keys.append(current_grant().decision_id)
            self.meanwhile()
            if payee == "flaky":
                raise ConnectionError("the line dropped")
            return {"cents": "many" if payee == "garbled" else cents}

        return [find, note, unlock, leave, pick, receipt, pay]


def records(sidecar, session_id, *kinds):
    wanted = ListRecordsRequest(filter=RecordFilter(session_id=session_id, kinds=kinds))
    return list(sidecar.audit.ListRecords(wanted, metadata=sidecar.admin).records)


def user_messages(sidecar, session_id):
    told = commands(sidecar, session_id, RECORD_KIND_EVENT)
    return [json.loads(each["data_json"])["text"] for each in told]


def commands(sidecar, session_id, *kinds):
    return [json.loads(r.body_json)["command"] for r in records(sidecar, session_id, *kinds)]
