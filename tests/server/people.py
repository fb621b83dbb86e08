"""What people ask of a sidecar, in few words, and a policy that needs them."""

import json
import uuid

from statelatch.v1 import admin_service_pb2 as admin
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import review_service_pb2 as review
from tests.server.calls import opening, propose, until
from tests.support.policies import policy_from
from tests.support.script import as_text

SECRET = "s3cr3t-4711"
HOUR = {"seconds": 3600}
PROTO = """
message Customer {
  int64 used = 1;
  int64 limit = 2;
  string address = 3;
  string pin = 4 [debug_redact = true];
  map<string, int64> cards = 5 [debug_redact = true];
}
message Visit { string note = 1; string channel = 2; map<string, int64> prices = 3; }
message Pay { int64 amount = 1; }
message Receipt { string note = 1; }
message Unlock { string pin = 1 [debug_redact = true]; }
"""
YAML = """
constants: {credit: 100, rate: 1.0, unused: 0}
entities:
  visit:
    type: t.Visit
    writers: {channel: [host], prices: [host], note: [host, admin, pay, unlock]}
  customer:
    type: t.Customer
    shared_by: session.subject
    writers: {address: [host, admin], pin: [host, admin]}
initial: open
states:
  open: {actions: [pay, unlock, forbidden]}
  done: {final: true}
exits: [done]
limits: {strikes: 2, review_timeout: 1h, agent: {trips: 2, window: 1h}}
actions:
  pay:
    description: Charge the customer.
    params: t.Pay
    result: t.Receipt
    timeout: 10m
    let: {fee: "[double(visit.prices[?'fee'].orValue(0)) * rate]"}
    guards:
      - {name: within_credit, require: customer.used + params.amount <= credit}
      - {name: within_limit, require: params.amount <= customer.limit, else: review}
    reserve: {customer.used: params.amount}
    on_success: [{set: {visit.note: result.note}}]
  unlock:
    params: t.Unlock
    result: t.Receipt
    let: {known: customer.pin}
    guards:
      - {name: right_pin, require: params.pin == known, else: review}
      - {name: own_card, require: params.pin in customer.cards, else: review}
  forbidden:
    guards: [{name: never, require: "false", alert: true}]
"""


def bank(**settings):
    return policy_from(YAML, PROTO, **settings)


def _new(**fields):
    return {"request_id": uuid.uuid4().hex, **fields}


async def ask(sidecar, session_id="s1", amount=10, subject="u1"):
    """The id of a review, in a session that this opens."""
    await sidecar.agent.OpenSession(opening(session_id, subject))
    decision = await propose(sidecar, "pay", {"amount": amount}, session_id)
    assert not decision.HasField("grant") and decision.findings[0].rule == "within_limit"
    return decision.decision_id


def resolve(sidecar, decision_id, approve=True, **more):
    request = review.ResolveReviewRequest(**_new(decision_id=decision_id, approve=approve, **more))
    return sidecar.review.ResolveReview(request, metadata=sidecar.admin)


def claiming(decision_id, **more):
    return pb.ClaimGrantRequest(**_new(decision_id=decision_id, **more))


async def claim(sidecar, decision_id, **more):
    return (await sidecar.agent.ClaimGrant(claiming(decision_id, **more))).decision


async def waiter(sidecar, decision_id, metadata=(), **more):
    """A claim that the sidecar has begun to wait on."""
    call = sidecar.agent.ClaimGrant(claiming(decision_id, wait=HOUR, **more), metadata=metadata)
    await until(lambda: decision_id in sidecar.runtime.notifier._waiters)
    return call


def withdraw(sidecar, decision_id):
    return sidecar.agent.Withdraw(pb.WithdrawRequest(decision_id=decision_id))


def release(sidecar, hold_id, **more):
    request = review.ReleaseHoldRequest(**_new(hold_id=hold_id, **more))
    return sidecar.review.ReleaseHold(request, metadata=sidecar.admin)


def resume(sidecar, **more):
    request = admin.ResumeAgentRequest(**_new(**more))
    return sidecar.administer.ResumeAgent(request, metadata=sidecar.admin)


def list_reviews(sidecar, **request):
    return sidecar.review.ListReviews(review.ListReviewsRequest(**request), metadata=sidecar.admin)


def list_holds(sidecar, **request):
    return sidecar.review.ListHolds(review.ListHoldsRequest(**request), metadata=sidecar.admin)


async def waiting(sidecar):
    return {shown.decision_id for shown in (await list_reviews(sidecar)).reviews}


def setting(entity, fields, session_id="s1", **more):
    named = _new(session_id=session_id, entity=entity, fields_json=as_text(fields), **more)
    return pb.SetFieldsRequest(**named)


def correct(sidecar, entity, fields, comment="By phone.", **more):
    named = _new(entity=entity, fields_json=as_text(fields), comment=comment, **more)
    request = admin.CorrectEntityRequest(**named)
    return sidecar.administer.CorrectEntity(request, metadata=sidecar.admin)


def get_entity(sidecar, entity, **more):
    request = admin.GetEntityRequest(entity=entity, **more)
    return sidecar.administer.GetEntity(request, metadata=sidecar.admin)


async def customer(sidecar, key="u1", **more):
    response = await get_entity(sidecar, "customer", shared_key=key, **more)
    return json.loads(response.entity.value_json)
