"""Lost replies, strange replies and a sidecar that goes away, in both flavours."""

import itertools
import socket

import pytest

from statelatch import NoEffect, ReportError, SidecarError
from statelatch.v1 import decision_pb2
from tests.client.bank import RENT, Teller, raising, set_timeout
from tests.client.faults import fail, lose, overload, shed


@pytest.fixture
def session(connect, relay, session_id):
    return connect(relay.address).open_session(session_id)


def test_lost_replies_are_asked_for_again_and_the_tool_runs_once(session, relay, account):
    relay.spoil("Propose", [lose, overload])
    relay.spoil("Report", [lose, shed])
    teller = Teller()
    result = session.run("pay", RENT, teller)
    first, second, third = relay.requests("Propose")
    assert first == second == third
    assert (result.outcome, result.decision.duplicate) == ("succeeded", False)
    assert (len(teller.grants), account()["paid_cents"]) == (1, 500)


def test_an_event_whose_reply_is_lost_applies_once(session, relay, account):
    relay.spoil("SendEvent", [lose])
    assert session.send_event("deposit", {"cents": 7}).verdict == "allow"
    assert account()["paid_cents"] == -7


def test_the_callers_own_request_id_never_runs_as_a_duplicate(session, relay):
    relay.spoil("Propose", [lose])
    teller = Teller()
    result = session.run("pay", RENT, teller, request_id="r1")
    assert (result.decision.duplicate, teller.grants) == (True, [])


@pytest.mark.parametrize(
    "change",
    [
        lambda reply: setattr(reply.decision, "verdict", 99),
        lambda reply: setattr(reply.decision, "verdict", decision_pb2.VERDICT_UNSPECIFIED),
        lambda reply: setattr(reply.decision, "verdict", decision_pb2.VERDICT_DENY),
        lambda reply: reply.decision.ClearField("grant"),
        lambda reply: reply.Clear(),
    ],
    ids=["new verdict", "no verdict", "denial with a grant", "allow without a grant", "empty"],
)
def test_only_an_allow_with_a_grant_runs(session, relay, change):
    relay.spoil("Propose", [lambda reply, _: change(reply)])
    teller = Teller()
    result = session.run("pay", RENT, teller)
    assert (result.decision.verdict, result.decision.grant, teller.grants) == ("deny", None, [])
    assert result.message


def test_a_decision_names_the_params_that_were_removed(session, relay):
    relay.spoil("Propose", [lambda reply, _: reply.decision.removed.append("items[0].price")])
    assert session.propose("pay", RENT).removed == ("items[0].price",)


def test_a_fault_that_will_not_pass_is_not_retried(session, relay):
    relay.spoil("Propose", [fail])
    teller = Teller()
    with pytest.raises(SidecarError):
        session.run("pay", RENT, teller)
    assert (len(relay.requests("Propose")), teller.grants) == (1, [])


def test_retries_end_at_the_deadline_and_run_nothing(connect, relay, session_id):
    client = connect(relay.address)
    session = client.open_session(session_id)
    set_timeout(client, 1)
    relay.spoil("Propose", itertools.repeat(lose))
    teller = Teller()
    with pytest.raises(SidecarError) as raised:
        session.run("pay", RENT, teller)
    assert (raised.value.reason, teller.grants) == ("UNREACHABLE", [])


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_an_unreachable_sidecar_is_named(connect, listening):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(SidecarError, match=address) as raised:
            connect(address, timeout_s=0.2).open_session("s")
    assert raised.value.reason == "UNREACHABLE"


def test_a_failed_report_hides_neither_the_tools_exception_nor_no_effect(session, relay):
    relay.spoil("Report", [fail, fail])
    with pytest.raises(ReportError) as raised:
        session.run("pay", RENT, raising(NoEffect("no funds")))
    assert isinstance(raised.value.value, NoEffect)
    with pytest.raises(ZeroDivisionError):
        session.run("pay", RENT, raising(ZeroDivisionError()))
