"""The one scenario that every language plays against a real sidecar, under policy.yaml.

A player gets a session id and the admin token as arguments, and prints what it sees:

1. It searches for non-ASCII text, and reports a price of 2**63 - 1.
2. It watches the session's records up to that outcome, keeps the cursor, and leaves the stream.
3. It repeats the search under the same request id, and must not run the tool.
4. It proposes, as JSON, to pay for another's order, and is denied.
5. It proposes to pay 2**53 + 1 cents. That needs a review, unless the amount was rounded.
6. It approves the review, claims the grant, and reports.
7. It reads the entity as a typed message, closes the session, and resumes the stream.
"""

import json
import uuid

from statelatch.v1.agent_service_pb2 import GetSessionRequest
from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from tests.languages.tools import run

# Each `{}` is the sequence of the session's next record.
TRANSCRIPT = """\
ran search_docs 书桌 café 🪑
allow ALLOW UNSPECIFIED new SUCCEEDED
record {} SESSION_OPENED
record {} DECISION
record {} OUTCOME
duplicate ALLOW UNSPECIFIED duplicate SUCCEEDED
deny DENY GUARD_FAILED new UNSPECIFIED
  finding own_order
  message заказ-1 is not this customer's order.
review REVIEW GUARD_FAILED new UNSPECIFIED
  finding within_limit
ran pay 订单-1 9007199254740993
claim ALLOW UNSPECIFIED new SUCCEEDED
  finding within_limit
purchase 9007199254740993 书桌 café 🪑 9223372036854775807
record {} DECISION
record {} DECISION
record {} REVIEW
record {} CLAIM
record {} OUTCOME
record {} SESSION_CLOSED
"""


def check_player(sidecar, *command, env=None):
    session_id = uuid.uuid4().hex
    env = {"STATELATCH_SIDECAR": sidecar.address, **(env or {})}
    printed = run(*command, session_id, sidecar.token, env=env)

    # The player's word is compared with what the sidecar itself has stored.
    wanted = ListRecordsRequest(filter={"session_id": session_id})
    records = sidecar.audit.ListRecords(wanted, metadata=sidecar.admin).records
    expected = TRANSCRIPT.format(*(record.sequence for record in records))
    assert printed == expected, f"printed:\n{printed}\nexpected:\n{expected}"
    session = sidecar.agent.GetSession(GetSessionRequest(session_id=session_id)).session
    purchase = json.loads(session.entities["purchase"].value_json)
    assert purchase["total_cents"] == 2**53 + 1
    product = {"product_id": "1", "name": "书桌 café 🪑", "price_cents": 2**63 - 1}
    assert purchase["products_seen"] == {"1": product}
