"""Waiting for a person, in both flavours."""

import subprocess
import sys

import pytest

from statelatch import Client, SidecarError
from tests.client.approvals import answer
from tests.client.bank import RENT, RISKY, Teller
from tests.client.faults import lose

RESUME = """
import sys, statelatch
with statelatch.Client(sys.argv[1]) as client:
    print("waiting", flush=True)
    print(client.resume(sys.argv[2], lambda grant: {"cents": 500}, wait_s=60).ran)
"""


def test_one_call_waits_for_the_approval_and_runs_the_tool(session, sidecar, meanwhile, account):
    meanwhile(answer, sidecar, session.session_id)
    teller = Teller()
    result = session.run("pay", RENT, teller, wait_s=60, **RISKY)
    assert (result.outcome, [grant.params for grant in teller.grants]) == ("succeeded", [RENT])
    assert account()["paid_cents"] == 500


def test_a_rejection_ends_the_wait(session, sidecar, meanwhile):
    meanwhile(answer, sidecar, session.session_id, approve=False)
    result = session.run("pay", RENT, Teller(), wait_s=60, **RISKY)
    assert (result.ran, result.decision.reason) == (False, "REVIEW_REJECTED")


def test_a_wait_that_runs_out_is_resumed_from_the_decision_id(connect, session, sidecar):
    teller = Teller()
    waited = session.run("pay", RENT, teller, wait_s=0.05, **RISKY).decision
    assert (waited.verdict, teller.grants) == ("review", [])
    answer(sidecar, session.session_id)
    first, second = (connect(sidecar.address).resume(waited.decision_id, teller) for _ in range(2))
    assert (first.ran, second.ran, second.outcome) == (True, False, "succeeded")
    assert (len(teller.grants), first.decision.session_id) == (1, session.session_id)


def test_a_repeated_proposal_claims_its_approval(session, sidecar):
    session.propose("pay", RENT, request_id="r", **RISKY)
    answer(sidecar, session.session_id)
    first, second = (session.propose("pay", RENT, request_id="r", **RISKY) for _ in range(2))
    assert (first.grant.params, second.grant) == (RENT, None)


def test_of_two_waiting_processes_one_runs_the_tool(sidecar, session_id, account):
    with Client(sidecar.address) as client:
        review = client.open_session(session_id).propose("pay", RENT, **RISKY)
    command = [sys.executable, "-c", RESUME, sidecar.address, review.decision_id]
    waiters = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [waiter.stdout.readline() for waiter in waiters] == ["waiting\n"] * 2
    answer(sidecar, session_id)
    assert sorted(waiter.communicate()[0] for waiter in waiters) == ["False\n", "True\n"]
    assert account()["paid_cents"] == 500


def test_a_lost_claim_is_recovered(connect, relay, sidecar, session_id, meanwhile):
    relay.spoil("ClaimGrant", [lose])
    session, teller = connect(relay.address).open_session(session_id), Teller()
    meanwhile(answer, sidecar, session_id)
    assert session.run("pay", RENT, teller, wait_s=60, **RISKY).outcome == "succeeded"
    first, second = relay.requests("ClaimGrant")
    assert (first.request_id, len(teller.grants)) == (second.request_id, 1)


def test_a_retried_proposal_leaves_anothers_claim_alone(connect, relay, sidecar, session_id):
    def claim_elsewhere(reply, context):
        answer(sidecar, session_id)
        [sent] = relay.requests("Propose")
        with Client(sidecar.address) as other:
            session = other.open_session(session_id)
            assert session.propose("pay", RENT, request_id=sent.request_id, **RISKY).grant
        lose(reply, context)

    relay.spoil("Propose", [claim_elsewhere])
    result = connect(relay.address).open_session(session_id).run("pay", RENT, Teller(), **RISKY)
    assert (result.decision.verdict, result.ran) == ("allow", False)


def test_a_withdrawn_review_cannot_run(client, session, sidecar):
    review = session.propose("pay", RENT, **RISKY)
    answer(sidecar, session.session_id)
    assert client.withdraw(review.decision_id).reason == "REVIEW_WITHDRAWN"
    assert not client.resume(review.decision_id, Teller(), wait_s=60).ran


def test_a_plain_grant_cannot_be_resumed(client, session):
    with pytest.raises(SidecarError) as raised:
        client.resume(session.propose("pay", RENT).decision_id, Teller())
    assert raised.value.reason == "NOT_UNDER_REVIEW"


@pytest.mark.parametrize("wait_s", [-1, float("nan"), float("inf")])
def test_a_bad_wait_is_refused_before_proposing(session, wait_s):
    with pytest.raises(ValueError, match="wait_s"):
        session.run("pay", RENT, Teller(), wait_s=wait_s)
    assert not session.get().open_decision_ids
