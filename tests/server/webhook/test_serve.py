"""The webhook as the flags and variables of `statelatch serve` set it up."""

import argparse

import pytest

from statelatch.v1.decision_pb2 import VERDICT_REVIEW
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.operating import serve_options
from tests.runtime.backends.fakes import Reply
from tests.server.calls import event, opening, proposal
from tests.server.webhook.receiving import PROTO, SECRET, YAML
from tests.support.policies import write_policy
from tests.support.sidecars import spawned, statelatch


async def test_serve_delivers_across_a_kill(receiver, tmp_path, data):
    policy, secret = write_policy(tmp_path / "policy", YAML, PROTO), tmp_path / "secret"
    secret.write_text(f"{SECRET}\n")
    receiver.will(Reply(hangs=True))
    flags = ("--alert-webhook", receiver.address, "--alert-secret-file", secret)
    with spawned(policy, data, *flags) as sidecar:
        sidecar.agent.OpenSession(opening())
        sidecar.agent.SendEvent(event("said", {"text": "one"}))
        await receiver.messages(1)
        sidecar.process.kill()
    env = {"STATELATCH_ALERT_WEBHOOK": receiver.address, "STATELATCH_ALERT_SECRET": SECRET}
    with spawned(policy, data, env=env):
        assert await receiver.messages(2) == ["one", "one"]


@pytest.mark.parametrize("content", [b"\n", b"\xff" * 32])
def test_serve_refuses_a_webhook_without_a_usable_secret(receiver, tmp_path, data, content):
    policy, secret = write_policy(tmp_path / "policy", YAML, PROTO), tmp_path / "secret"
    secret.write_bytes(content)
    flags = ("--alert-webhook", receiver.address, "--alert-secret-file", secret)
    ended = statelatch("serve", policy, "--data", data, "--listen", "127.0.0.1:0", *flags)
    assert ended.returncode == 2 and "secret" in ended.stderr


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *(("--alert-topics", text) for text in ("", "alerts,review")),
        *(("--console-url", f"{start}console.example") for start in ("", "ftp://", "https://a|b")),
        ("--console-url", "https://hooks.example/hidden"),
    ],
)
def test_serve_names_a_bad_setting(flag, value, monkeypatch):
    monkeypatch.setenv("STATELATCH_ALERT_SECRET", SECRET)
    serve_options.add_groups(parser := argparse.ArgumentParser())
    with pytest.raises(Stop, match=f"{flag}: expected") as caught:
        serve_options.webhook(
            parser.parse_args(["--alert-webhook", "http://127.0.0.1", flag, value])
        )
    assert "hidden" not in str(caught.value)


async def test_serve_sends_only_the_topics_and_details_asked_for(receiver, tmp_path, data):
    env = {"STATELATCH_ALERT_WEBHOOK": receiver.address, "STATELATCH_ALERT_SECRET": SECRET}
    flags = "--alert-topics alerts --alert-details off --console-url http://127.0.0.1:7435/"
    policy = write_policy(tmp_path / "policy", YAML, PROTO)
    with spawned(policy, data, *flags.split(), env=env) as sidecar:
        sidecar.agent.OpenSession(opening())
        asked = sidecar.agent.Propose(proposal("refund", {"amount": 200})).decision
        assert asked.verdict == VERDICT_REVIEW
        sidecar.agent.SendEvent(event("stopped", {"text": "private"}))
        sidecar.agent.OpenSession(opening("s2"))
        sidecar.agent.SendEvent(event("said", {"text": "private"}, "s2"))
        assert await receiver.messages(1) == ["An alert was raised on `said`."]
    assert receiver.alerts()[0]["url"] == "http://127.0.0.1:7435/alerts"
    assert b"private" not in receiver.calls[0].body
