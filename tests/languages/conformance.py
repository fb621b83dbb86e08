"""Plays the scenario that scenario.py describes, with nothing but `statelatch-client`."""

import os
import sys

import grpc
from ordering_pb2 import Order, Product, Purchase, SearchDocs, SearchResult

from statelatch import Client
from statelatch.v1 import record_pb2
from statelatch.v1.audit_service_pb2 import WatchRecordsRequest
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch.v1.review_service_pb2 import ResolveReviewRequest
from statelatch.v1.review_service_pb2_grpc import ReviewServiceStub

session_id, token = sys.argv[1:]
admin = [("authorization", f"Bearer {token}")]
channel = grpc.insecure_channel(os.environ["STATELATCH_SIDECAR"], [("grpc.enable_http_proxy", 0)])


def say(step, result):
    decision = result.decision
    age = "duplicate" if decision.duplicate else "new"
    outcome = (result.outcome or "unspecified").upper()
    print(step, decision.verdict.upper(), decision.reason or "UNSPECIFIED", age, outcome)
    for finding in decision.findings:
        print("  finding", finding.rule)
    if decision.verdict == "deny":
        print("  message", decision.findings[0].message)


def search(grant):
    query = grant.unpack(SearchDocs).query
    print("ran search_docs", query)
    return SearchResult(products=[Product(product_id="1", name=query, price_cents=2**63 - 1)])


def pay(grant):
    order = grant.unpack(Order)
    print("ran pay", order.order_id, order.total_cents)
    return order


def watch(cursor, until):
    request = WatchRecordsRequest(cursor=cursor, filter={"session_id": session_id})
    stream = AuditServiceStub(channel).WatchRecords(request, metadata=admin)
    for response in stream:
        for record in response.records:
            kind = record_pb2.RecordKind.Name(record.kind).removeprefix("RECORD_KIND_")
            print("record", record.sequence, kind)
            if kind == until:
                stream.cancel()
                return response.cursor
    raise AssertionError("the stream ended")


with channel, Client() as client:
    session = client.open_session(session_id)
    query = SearchDocs(query="书桌 café 🪑")
    say("allow", session.run("search_docs", query, search, request_id="search"))
    cursor = watch("", "OUTCOME")
    say("duplicate", session.run("search_docs", query, search, request_id="search"))
    say("deny", session.run("pay", '{"order_id": "заказ-1", "total_cents": 1}', pay))

    review = session.run("pay", Order(order_id="订单-1", total_cents=2**53 + 1), pay)
    say("review", review)
    decision_id = review.decision.decision_id
    answer = ResolveReviewRequest(request_id="approve", decision_id=decision_id, approve=True)
    ReviewServiceStub(channel).ResolveReview(answer, metadata=admin)
    say("claim", client.resume(decision_id, pay))

    purchase = Purchase()
    session.get(packed=True).entities["purchase"].value.Unpack(purchase)
    product = purchase.products_seen["1"]
    print("purchase", purchase.total_cents, product.name, product.price_cents)
    session.close()
    watch(cursor, "SESSION_CLOSED")
