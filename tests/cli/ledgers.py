"""Ledgers for the audit commands to read, written by a real sidecar."""

import itertools
import json

from statelatch.v1 import agent_service_pb2 as pb

CODE, PHONE = "493817", "+1-202-555-0143"
DESK = {"product_id": "100200", "name": "Standing desk", "price_cents": 42000}
LAMP = {"product_id": "100300", "name": "Desk lamp", "price_cents": 3500}


class Host:
    """One session. `propose`, `run` and `event` return the decision's id."""

    def __init__(self, sidecar, session_id, subject="customer-7"):
        self.agent, self.session_id = sidecar.agent, session_id
        self._numbers = itertools.count(1)
        self.agent.OpenSession(pb.OpenSessionRequest(session_id=session_id, subject=subject))

    def propose(self, action=None, params=None, **more):
        call = action and pb.Call(action=action, params_json=json.dumps(params or {}))
        request = pb.ProposeRequest(**self._ids(), call=call, **more)
        return self.agent.Propose(request).decision.decision_id

    def report(self, decision_id, **report):
        self.agent.Report(pb.ReportRequest(decision_id=decision_id, **report))

    def run(self, action, params=None, result="ok"):
        decision_id = self.propose(action, params)
        self.report(decision_id, result_text=json.dumps(result))
        return decision_id

    def event(self, event, **data):
        request = pb.SendEventRequest(**self._ids(), event=event, data_json=json.dumps(data))
        return self.agent.SendEvent(request).decision.decision_id

    def session(self):
        return self.agent.GetSession(pb.GetSessionRequest(session_id=self.session_id)).session

    def _ids(self):
        return {"session_id": self.session_id, "request_id": f"call-{next(self._numbers)}"}


def shop(sidecar):
    """Three sessions of examples/ordering. The result names their notable decisions."""
    ids = {}
    first = Host(sidecar, "chat-1")
    first.propose("create_order", {"product_id": "100200", "quantity": 2})
    first.run("verify_user", {"code": CODE}, {"verified": True})
    first.run("search_docs", {"query": "desk"}, {"products": [DESK, LAMP]})
    first.run("search_docs", {"query": "sale"}, {"products": [{**DESK, "price_cents": 39900}]})
    order = {"order_id": "A-1001", "total_cents": 79800}
    ids["drafted"] = first.run("create_order", {"product_id": "100200", "quantity": 2}, order)
    ids["denied"] = first.propose("confirm_order", {"order_id": "A-1001"})
    ids["confirmed"] = first.event("customer_confirmed")
    ids["placed"] = first.propose("confirm_order", {"order_id": "A-1001"})
    first.report(ids["placed"], unknown="the order service timed out")

    second = Host(sidecar, "chat-2")
    second.event("phone_verified", phone_number=PHONE)
    second.run("verify_user", {"code": CODE}, {"verified": True})
    second.run("search_docs", {"query": "desk"}, {"products": [DESK]})
    ids["review"] = second.propose("create_order", {"product_id": "100200", "quantity": 20})

    third = Host(sidecar, "chat-3", "customer-9")
    ids["prose"] = third.propose(model_output="Sure, I have placed your order!")
    return ids
