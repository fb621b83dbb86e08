"""A policy whose reviews ask the user, and the people who answer them."""

import contextlib
import json
from uuid import uuid4

from statelatch import Client
from statelatch.v1.admin_service_pb2 import ResumeAgentRequest
from statelatch.v1.review_service_pb2 import (
    GetReviewRequest,
    ListReviewsRequest,
    ResolveReviewRequest,
)
from tests.support.waiting import eventually

YAML = """
backends: {post: {address: $URL}}
limits: {strikes: 3, agent: {trips: 1, window: 1h}}
initial: open
states:
  open: {actions: [pay, send]}
actions:
  pay:
    summary: Pay {params.payee} now.
    params: t.Pay
    guards: GUARDS
  send:
    description: Send money.
    params: t.Pay
    backend: post
    call: POST /send
    guards: GUARDS
""".replace(
    "GUARDS",
    """
      - {name: positive, require: params.cents > 0, message: Pay more than nothing.}
      - name: small
        require: params.cents <= 100
        else: review
        approvers: user
        message: That is a lot.
      - {name: modest, require: params.cents <= 1000, else: review}
      - {name: known, require: "params.payee != 'stranger'", else: review}""",
)
PROTO = """
message Pay { string payee = 1; int64 cents = 2; optional string pin = 3 [debug_redact = true]; }
"""
FOR_USER = {"payee": "ann", "cents": 500}
FOR_BOTH = {"payee": "ann", "cents": 5000}
FOR_REVIEWER = {"payee": "stranger", "cents": 50}


class User:
    """Gives these answers in turn. One that is a function is called with the review."""

    def __init__(self, *answers):
        self.answers, self.reviews = list(answers), []

    def __call__(self, review):
        self.reviews.append(review)
        answer = self.answers.pop(0)
        return answer(review) if callable(answer) else answer

    @property
    def saw(self):
        return [(review.version, review.params["cents"]) for review in self.reviews]


def answer(sidecar, session_id, *, approve=True):
    """Answer the session's review as soon as it has one, and return the review's id."""
    wanted = ListReviewsRequest(session_id=session_id)
    [review] = eventually(
        lambda: sidecar.review.ListReviews(wanted, metadata=sidecar.admin).reviews
    )
    request = ResolveReviewRequest(
        request_id=uuid4().hex, decision_id=review.decision_id, approve=approve
    )
    sidecar.review.ResolveReview(request, metadata=sidecar.admin)
    return review.decision_id


def approve(sidecar, decision_id, **changes):
    """Approve as a reviewer, with these changes to the params. Return the edit's note."""
    read = GetReviewRequest(decision_id=decision_id)
    review = sidecar.review.GetReview(read, metadata=sidecar.admin).review
    request = ResolveReviewRequest(
        request_id=uuid4().hex,
        decision_id=decision_id,
        approve=True,
        version=review.version,
        params_json=json.dumps(json.loads(review.params_json) | changes) if changes else None,
    )
    note = sidecar.review.ResolveReview(request, metadata=sidecar.admin).decision.edit_note
    assert note or not changes
    return note


@contextlib.contextmanager
def paused(sidecar, event=None):
    """Pause the agent, by tripping the breaker of another session. `event` lets that one pay."""
    with Client(sidecar.address) as client:
        session = client.open_session(uuid4().hex)
        if event:
            session.send_event(event)
        for _ in range(3):
            session.propose("pay", {"payee": "ann", "cents": 0})
    try:
        yield
    finally:
        request = ResumeAgentRequest(request_id=uuid4().hex)
        sidecar.administer.ResumeAgent(request, metadata=sidecar.admin)
