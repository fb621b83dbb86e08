"""Alerts on their way to a real HTTP server."""

import asyncio
import base64
import json
import threading

import pytest
import standardwebhooks

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger import bookmarks
from statelatch_sidecar.server.webhook import Webhook
from tests.runtime.backends.fakes import HttpFake, Reply
from tests.server.calls import event, opening, propose, until
from tests.support.policies import policy_from, write_policy
from tests.support.sidecars import served, spawned, statelatch

SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef01234567").decode()
PROTO = "message Pay { string pin = 1 [debug_redact = true]; } message Say { string text = 1; }"
YAML = """
initial: open
states: {open: {actions: [pay]}}
actions:
  pay:
    params: t.Pay
    guards:
      - {name: right_pin, require: "false", message: "{params.pin} is wrong.", alert: true}
events:
  said:
    data: t.Say
    steps:
      - alert: "{data.text}"
"""


class Receiver(HttpFake):
    def parse(self, data):
        return data

    def alerts(self):
        """Each as the specification's own library reads it, once it has checked the signature."""
        verify = standardwebhooks.Webhook(SECRET).verify
        return [verify(call.body, call.headers)["data"] for call in self.calls]

    async def messages(self, count):
        await until(lambda: len(self.calls) >= count)
        return [alert["message"] for alert in self.alerts()]


@pytest.fixture
def receiver():
    with Receiver().running() as running:
        yield running


def sending(receiver, data, url=None, secret=SECRET):
    webhook = receiver and Webhook(url or f"{receiver.address}/hook?key=hidden", secret)
    return served(policy_from(YAML, PROTO), data, webhook=webhook)


async def say(sidecar, *texts):
    await sidecar.agent.OpenSession(opening())
    for text in texts:
        await sidecar.agent.SendEvent(event("said", {"text": text}))


async def test_a_guards_alert_is_signed_and_masked(receiver, data):
    async with sending(receiver, data) as sidecar:
        await say(sidecar)
        decision = await propose(sidecar, "pay", {"pin": "271828"})
        [message] = await receiver.messages(1)
    [call], [alert] = receiver.calls, receiver.alerts()
    assert "right_pin" in message and "271828" not in message
    assert (alert["session_id"], alert["decision_id"]) == ("s1", decision.decision_id)
    assert (call.target, json.loads(call.body)["type"]) == ("/hook?key=hidden", "statelatch.alert")


async def test_an_alert_is_retried_under_one_id_and_later_ones_wait(receiver, data, caplog):
    moved = Reply(status=307, headers={"location": f"{receiver.address}/moved"})
    receiver.will(Reply(cuts=True), moved)
    async with sending(receiver, data) as sidecar:
        await say(sidecar, "one", "二", "three")
        assert await receiver.messages(5) == ["one", "one", "one", "二", "three"]
    assert len({call.headers["webhook-id"] for call in receiver.calls}) == 3
    assert "/moved" not in {call.target for call in receiver.calls}
    assert "HTTP 307" in caplog.text and "hidden" not in caplog.text


async def test_a_restart_sends_what_was_not_accepted(receiver, data):
    receiver.will(Reply(), Reply(hangs=True))
    async with sending(receiver, data) as sidecar:
        await say(sidecar, "one", "two", "three")
        await receiver.messages(2)
    async with sending(receiver, data):
        assert await receiver.messages(4) == ["one", "two", "two", "three"]


async def test_older_alerts_are_sent_only_when_the_cursor_is_emptied(receiver, data):
    async with sending(None, data) as sidecar:
        await say(sidecar, "old")
    async with sending(receiver, data) as sidecar:
        await say(sidecar, "new")
        assert await receiver.messages(1) == ["new"]
    (data / "alerts.cursor").write_text("nonsense")
    with pytest.raises(StartError, match=r"alerts\.cursor"):
        async with sending(receiver, data):
            pass
    (data / "alerts.cursor").write_text("")
    async with sending(receiver, data):
        assert await receiver.messages(3) == ["new", "old", "new"]


async def test_alerts_go_on_after_an_unexpected_fault(receiver, data, monkeypatch, caplog):
    async with sending(receiver, data) as sidecar:
        with monkeypatch.context() as broken:
            broken.setattr("statelatch_sidecar.server.webhook.encode", None)
            await say(sidecar, "one")
            await until(lambda: "TypeError" in caplog.text)
        assert await receiver.messages(1) == ["one"]


@pytest.mark.parametrize(
    "wrong", [{"url": "ftp://hidden"}, {"secret": "hidden"}, {"secret": "whsec_hidden!"}]
)
async def test_a_bad_url_or_secret_stops_the_start_unquoted(receiver, data, wrong):
    with pytest.raises(StartError) as caught:
        async with sending(receiver, data, **wrong):
            pass
    assert "hidden" not in str(caught.value)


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


async def test_a_release_waits_for_a_save_that_was_cancelled(tmp_path, monkeypatch):
    started, resume, write = threading.Event(), threading.Event(), bookmarks.write_whole
    monkeypatch.setattr(
        bookmarks, "write_whole", lambda *what: (started.set(), resume.wait(), write(*what))
    )
    bookmark = bookmarks.FileBookmark(tmp_path / "cursor")
    saving = asyncio.create_task(bookmark.save("last"))
    await until(started.is_set)
    saving.cancel()
    asyncio.get_running_loop().call_later(0.05, resume.set)
    try:
        await bookmark.release()
        assert await bookmark.take() == "last"
    finally:
        resume.set()
