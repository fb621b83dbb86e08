"""The calls under `run`, and connecting, in both flavours."""

import tempfile

import grpc
import pytest

from statelatch import SidecarError
from statelatch.v1.decision_pb2 import OUTCOME_FAILED, OUTCOME_UNKNOWN
from tests.client.bank import RENT, Receipt, Teller
from tests.support.sidecars import spawned


def test_propose_and_report_by_hand(client, session):
    grant = session.propose("pay", RENT).grant
    assert client.get_decision(grant.decision_id).grant is None
    assert session.report_unknown(grant.decision_id, "timed out").outcome == OUTCOME_UNKNOWN
    assert session.propose("pay", RENT).held
    assert session.report_error(grant.decision_id, "refused").outcome == OUTCOME_FAILED
    assert client.get_decision(grant.decision_id).outcome == "failed"


def test_validate_only_gives_a_verdict_and_no_grant(session):
    decision = session.propose("pay", RENT, validate_only=True)
    assert (decision.verdict, decision.grant) == ("allow", None)
    assert session.propose_output("{", validate_only=True).verdict == "deny"


def test_a_decision_cannot_be_mistaken_for_true(session):
    with pytest.raises(TypeError, match="grant"):
        bool(session.propose("steal"))


def test_a_grant_keeps_its_params_out_of_logs(session):
    assert "landlord" not in repr(session.propose("pay", RENT))


def test_a_report_carries_no_entities_and_applies_once(session, account):
    result = session.run("pay", RENT, Teller())
    assert result.report.session.session_id and not result.report.session.entities
    assert session.report(result.decision.decision_id, result.value).duplicate
    assert account()["paid_cents"] == 500


def test_events_and_user_messages(session, account):
    assert session.send_event("deposit", {"cents": 1}, request_id="e1").verdict == "allow"
    assert session.send_event("deposit", {"cents": 1}, request_id="e1").duplicate
    assert session.send_event("deposit", Receipt(cents=10)).verdict == "allow"
    assert session.send_event("deposit").reason == "INVALID_DATA"
    assert session.user_message("是的").verdict == "allow"
    assert (account()["paid_cents"], account()["note"]) == (-11, "是的")


def test_a_session_is_opened_read_and_closed(client, session_id):
    session = client.open_session(session_id, subject="用户", attributes={"plan": "free"})
    seen = session.get(packed=True)
    assert (seen.subject, dict(seen.attributes)) == ("用户", {"plan": "free"})
    assert seen.entities["account"].value.TypeName() == "t.Account"
    session.close()
    assert session.propose("pay", RENT).reason == "SESSION_FINISHED"


def test_a_failed_call_names_its_reason(client, session):
    with pytest.raises(SidecarError, match=session.session_id) as raised:
        client.open_session(session.session_id, subject="another")
    assert raised.value.code is grpc.StatusCode.ALREADY_EXISTS
    assert raised.value.reason == "SESSION_EXISTS"


def test_a_closed_client_says_so(client, session):
    client.close()
    with pytest.raises(SidecarError, match="the client is closed"):
        session.get()


def test_a_token_gives_its_roles(connect, sidecar, session):
    def reveal(**options):
        client = connect(sidecar.address, **options)
        return client.open_session(session.session_id).get(reveal=True)

    assert reveal(token=sidecar.token).entities
    for options, reason in [({}, "ROLE_REQUIRED"), ({"token": "wrong"}, "BAD_TOKEN")]:
        with pytest.raises(SidecarError) as raised:
            reveal(**options)
        assert raised.value.reason == reason


def test_the_environment_names_the_sidecar_and_the_token(connect, sidecar, session_id, monkeypatch):
    monkeypatch.setenv("STATELATCH_SIDECAR", sidecar.address)
    monkeypatch.setenv("STATELATCH_TOKEN_FILE", str(sidecar.data / "admin.token"))
    assert connect().open_session(session_id).get(reveal=True).entities


@pytest.mark.parametrize("options", [{"token": "a\nb"}, {"token": ""}, {"timeout_s": 0}])
def test_bad_settings_are_refused_at_once(connect, sidecar, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        connect(sidecar.address, **options)


def test_a_unix_socket(connect, bank_policy, tmp_path):
    # A socket's path is limited to about 100 bytes, which pytest's folders can exceed.
    with (
        tempfile.TemporaryDirectory() as folder,
        spawned(bank_policy, tmp_path / "data", listen=f"unix:{folder}/s") as served,
    ):
        assert connect(served.address).open_session("s").run("pay", RENT, Teller()).ran
