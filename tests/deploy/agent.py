"""What stands for the agent: one refund, whose tool runs until the standard input ends."""

import sys

from statelatch import Client


def refund(grant):
    print("granted", grant.decision_id, flush=True)
    sys.stdin.read()
    return "refunded"


session_id, amount_cents = sys.argv[1:]
with Client(timeout_s=60) as client:
    session = client.open_session(session_id, subject="customer-1")
    result = session.run("refund", {"amount_cents": int(amount_cents)}, refund)
    print(result.outcome or result.decision.reason)
