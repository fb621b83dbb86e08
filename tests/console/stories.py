"""An office whose reviews ask for several people, and the calls that answer them."""

import contextlib
import json
import sqlite3
import uuid

from statelatch.v1.agent_service_pb2 import AnswerUserReviewRequest
from statelatch.v1.review_service_pb2 import ResolveReviewRequest
from tests.console import harness
from tests.server.calls import bearer

POLICY = (
    harness.POLICY.replace(
        "            else: review\n",
        "            else: review\n            approvers: {count: 2}\n",
    )
    .replace("case.refunded_cents + params.cents <=", "total_cents <=")
    .replace(
        "        result: t.Paid\n",
        "        result: t.Paid\n        let: {total_cents: case.refunded_cents + params.cents}\n",
    )
    .replace(
        "        params: t.Address\n",
        "        params: t.Address\n"
        "        guards: [{name: agreed, require: 'false', else: review, approvers: user}]\n",
    )
    + """
    events:
      moved:
        data: t.Address
        steps: [{set: {account.address: data.address}}]
"""
)


def answer(office, name, decision_id, *, approve=True, params=None, **more):
    request = ResolveReviewRequest(
        request_id=uuid.uuid4().hex,
        decision_id=decision_id,
        approve=approve,
        params_json=params and json.dumps(params),
        **more,
    )
    office.sidecar.review.ResolveReview(request, metadata=bearer(name))


def user_answers(office, session, *, approve):
    decision_id = session.propose("change_address", {"address": "1 New Road"}).decision_id
    request = AnswerUserReviewRequest(request_id="r", decision_id=decision_id, approve=approve)
    office.sidecar.agent.AnswerUserReview(request)
    return decision_id


def edited_review(office, session):
    """One person approves, and then another lowers the amount. Gives the decision's id."""
    asked = harness.ask(session)
    answer(office, "desk-1", asked)
    answer(office, "desk-2", asked, params={"cents": 7000}, comment="Less the postage.")
    return asked


@contextlib.contextmanager
def damaged(office, number):
    """Spoil one record's body, and put it right afterwards."""
    with contextlib.closing(sqlite3.connect(office.sidecar.data / "ledger.db")) as database:
        [[body]] = database.execute("SELECT body FROM records WHERE sequence = ?", [number])

        def put(stored):
            with database:
                database.execute("UPDATE records SET body = ? WHERE sequence = ?", [stored, number])

        put(b"junk")
        try:
            yield
        finally:
            put(body)
