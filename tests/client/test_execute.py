"""Actions that the sidecar runs, in both flavours."""

import time

import pytest

from statelatch import SidecarError
from tests.client.approvals import answer
from tests.client.bank import RISKY, set_timeout
from tests.client.faults import lose
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

YAML = """
backends: {b: {address: $URL, circuit: {failures: 100}}}
initial: open
states:
  open: {actions: [send, look]}
actions:
  send:
    params: json
    backend: b
    call: POST /send
    guards:
      - {name: safe, require: "proposal.risk.all(k, proposal.risk[k] < 0.5)", else: review}
  look: {params: json, lookup: true, backend: b, call: POST /look, attempts: 1, fallback: 1h}
"""


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return write_policy(tmp_path_factory.mktemp("bound"), YAML)


@pytest.fixture(scope="module")
def sidecar(policy, backend):
    with spawned(policy, policy.parent / "data", env=backend.env) as sidecar:
        yield sidecar


def test_an_action_may_outlast_the_clients_timeout(connect, sidecar, session_id):
    client = connect(sidecar.address)
    session = client.open_session(session_id)
    set_timeout(client, 1)
    done = session.execute("send", {"sleep_s": 1.2})
    assert (done.outcome, done.text, done.message, done.stale) == (
        "succeeded",
        "sent",
        "sent",
        False,
    )


def test_raw_output_is_run_or_denied(session):
    assert session.execute_output('{"action": "send", "params": {}}').text == "sent"
    denied = session.execute_output("It is sent!")
    assert (denied.decision.reason, denied.outcome, denied.text) == ("FREE_TEXT", None, None)
    assert denied.message == denied.decision.message


@pytest.mark.parametrize(("status", "outcome"), [(400, "failed"), (500, "unknown")])
def test_the_model_is_told_of_a_failure(session, status, outcome):
    done = session.execute("send", {"status": status})
    assert (done.outcome, done.text, done.held) == (outcome, None, outcome == "unknown")
    assert str(status) in done.message


def test_the_model_is_told_that_a_result_is_stale(session, backend, monkeypatch):
    session.execute("look")
    monkeypatch.setattr(backend, "down", True)
    done = session.execute("look")
    assert (done.text, done.stale) == ("sent", True)
    assert "out of date" in done.message


def test_a_lost_reply_calls_the_backend_once(connect, relay, session_id, backend):
    relay.spoil("Execute", [lose])
    done = connect(relay.address).open_session(session_id).execute("send")
    assert (done.text, backend.keys.count(done.decision.decision_id)) == ("sent", 1)


def test_an_approved_action_runs_once_for_all_who_wait(
    client, session, sidecar, backend, meanwhile
):
    answering = meanwhile(answer, sidecar, session.session_id)
    assert session.execute("send", wait_s=60, **RISKY).text == "sent"
    assert client.resume_execution(answering.result()).text == "sent"
    assert backend.keys.count(answering.result()) == 1


def test_a_crash_in_mid_call_ends_as_unknown(connect, policy, backend, tmp_path, meanwhile):
    listen, calls = f"unix:{tmp_path}/s", len(backend.keys)

    def crash(sidecar):
        while len(backend.keys) == calls and sidecar.process.poll() is None:
            time.sleep(0.01)
        sidecar.process.kill()

    with spawned(policy, tmp_path / "data", listen=listen, env=backend.env) as first:
        client = connect(listen)
        session = client.open_session("s")
        set_timeout(client, 1)
        meanwhile(crash, first)
        with pytest.raises(SidecarError, match="request_id='r'") as raised:
            session.execute("send", {"sleep_s": 5}, request_id="r")
    assert raised.value.reason == "UNREACHABLE"
    with spawned(policy, tmp_path / "data", listen=listen, env=backend.env):
        again = connect(listen).open_session("s").execute("send", {"sleep_s": 5}, request_id="r")
    assert (again.outcome, again.held, len(backend.keys)) == ("unknown", True, calls + 1)
