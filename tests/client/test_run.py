"""Guarding a tool, in both flavours."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from statelatch import NoEffect, ReportError
from tests.client.bank import RENT, Pay, Receipt, Teller, raising

BIG = 9007199254740993


def test_an_allowed_tool_runs_once_and_its_result_is_applied(session, account):
    teller = Teller()
    result = session.run("pay", RENT, teller)
    assert (result.ran, result.outcome, result.held) == (True, "succeeded", False)
    assert result.value == json.loads(result.message) == {"cents": 500}
    assert [grant.decision_id for grant in teller.grants] == [result.decision.decision_id]
    assert account()["paid_cents"] == 500


def test_the_tool_gets_the_params_as_checked(session):
    teller = Teller()
    session.run("pay", {**RENT, "cents": 2.0}, teller)
    assert teller.grants[0].params == {"payee": "landlord", "cents": 2}
    assert type(teller.grants[0].params["cents"]) is int


def test_big_integers_zeros_and_any_script_survive(session, account):
    params = {"id": BIG, "zero": 0, "no": False, "text": "房租 ✓ 🏠"}
    result = session.run("note", params, lambda grant: grant.params)
    assert result.value == json.loads(account()["note"]) == params
    assert "房租 ✓ 🏠" in result.message


def test_typed_params_and_results(session, account):
    def tool(grant):
        assert grant.unpack(Pay) == Pay(payee="房东", cents=BIG)
        with pytest.raises(TypeError, match=r"t\.Receipt"):
            grant.unpack(Receipt)
        return Receipt(cents=BIG)

    assert str(BIG) in session.run("pay", Pay(payee="房东", cents=BIG), tool).message
    assert account()["paid_cents"] == BIG


def test_raw_model_output(session):
    teller = Teller()
    call = {"type": "tool_use", "id": "1", "name": "pay", "input": RENT}
    assert session.run_output("I shall pay now.", teller).decision.reason == "FREE_TEXT"
    assert session.run_output(json.dumps(call), teller).ran
    assert [(grant.action, grant.params) for grant in teller.grants] == [("pay", RENT)]


@pytest.mark.parametrize(
    ("params", "options", "verdict", "reason"),
    [
        ({**RENT, "payee": "nobody"}, {}, "deny", "GUARD_FAILED"),
        ({**RENT, "cents": float("nan")}, {}, "deny", "INVALID_PARAMS"),
        ({**RENT, "payee": "\ud800"}, {}, "deny", "INVALID_PARAMS"),
        ('{"payee": "landl', {}, "deny", "MALFORMED_OUTPUT"),
        (RENT, {"confidence": 0.0}, "deny", "GUARD_FAILED"),
        (RENT, {"expected_fingerprint": "old"}, "deny", "STALE_STATE"),
        (RENT, {"risk": {"fraud": 0.9}}, "review", "GUARD_FAILED"),
    ],
)
def test_a_denial_or_review_is_a_value_and_runs_nothing(session, params, options, verdict, reason):
    teller = Teller()
    result = session.run("pay", params, teller, **options)
    assert (result.decision.verdict, result.decision.reason) == (verdict, reason)
    assert result.message == result.decision.message != ""
    assert (result.ran, result.outcome, teller.grants) == (False, None, [])


def test_no_effect_is_reported_as_a_failure(session):
    result = session.run("pay", RENT, raising(NoEffect("余额不足")))
    assert (result.outcome, result.message, result.held) == ("failed", "余额不足", False)


@pytest.mark.parametrize("error", [TimeoutError(), ValueError("\ud800"), KeyboardInterrupt()])
def test_any_other_exception_is_unknown_and_raised_again(client, session, error):
    with pytest.raises(type(error)) as raised:
        session.run("pay", RENT, raising(error))
    assert raised.value is error
    assert client.get_decision(session.get().hold.decision_id).outcome == "unknown"


def test_a_result_with_no_json_form_is_kept_and_can_be_reported_later(client, session, account):
    receipt = object()
    with pytest.raises(ReportError, match="serialised") as raised:
        session.run("pay", RENT, lambda _: receipt)
    assert raised.value.value is receipt
    assert client.get_decision(raised.value.decision_id).outcome == "unknown"

    assert not session.report(raised.value.decision_id, {"cents": 500}).session.HasField("hold")
    assert account()["paid_cents"] == 500


def test_dataclasses_dates_and_decimals_have_a_json_form(session, account):
    @dataclass
    class Slip:
        day: date
        amount: Decimal

    session.run("note", {}, lambda _: Slip(date(2024, 5, 15), Decimal("0.10")))
    assert json.loads(account()["note"]) == {"day": "2024-05-15", "amount": "0.10"}


@pytest.mark.parametrize("value", [{"cents": "many"}, "€" * 2_000_000], ids=["wrong", "huge"])
def test_a_result_that_the_policy_refuses_still_ran_and_holds_the_session(session, value):
    result = session.run("pay", RENT, lambda _: value)
    assert (result.outcome, result.held, result.value) == ("succeeded", True, value)
    assert result.message.endswith(result.report.findings[0].message)


def test_a_repeated_request_does_not_run_again(session):
    teller = Teller()
    session.run("pay", RENT, teller, request_id="r1")
    again = session.run("pay", RENT, teller, request_id="r1")
    assert (again.ran, again.decision.duplicate, again.outcome) == (False, True, "succeeded")
    assert again.message
    assert len(teller.grants) == 1


def test_a_repeated_request_does_not_run_while_its_grant_is_open(session):
    teller = Teller()
    assert session.propose("pay", RENT, request_id="r1").grant
    again = session.run("pay", RENT, teller, request_id="r1")
    assert (again.decision.grant, again.outcome, teller.grants) == (None, None, [])


@pytest.mark.parametrize(
    ("params", "tool", "options"),
    [({"cents": object()}, Teller(), {}), (RENT, "pay", {}), (RENT, Teller(), {"session_id": "x"})],
)
def test_the_hosts_mistake_is_raised_before_any_grant(session, params, tool, options):
    with pytest.raises(TypeError):
        session.run("pay", params, tool, **options)
    assert not session.get().open_decision_ids


def test_nulls_and_large_integers_reach_the_tool_as_they_were_sent(session):
    params = {"assignee": None, "id": 2**70 + 1, "labels": [None, {"a": None}], "ratio": 0.1}
    assert session.run("note", params, lambda grant: grant.params).value == params
