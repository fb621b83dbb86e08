"""Alerts on their way to a real HTTP server."""

import argparse
import asyncio
import base64
import json
import re
import socket
import subprocess
import threading

import pytest
import standardwebhooks

from statelatch.v1.decision_pb2 import VERDICT_REVIEW
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.operating import serve_options
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger import bookmarks
from statelatch_sidecar.server.webhook.sender import Webhook
from tests.runtime.backends.fakes import Reply
from tests.server.calls import event, opening, proposal, propose, until
from tests.server.webhook.receiving import PROTO, SECRET, YAML, Receiver, say
from tests.support.policies import ROOT, policy_from, write_policy
from tests.support.sidecars import served, spawned, statelatch


def sending(receiver, data, url=None, secret=SECRET):
    webhook = receiver and Webhook(url or f"{receiver.address}/hook?key=hidden", secret)
    return served(policy_from(YAML, PROTO), data, webhook=webhook)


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


@pytest.mark.parametrize(
    "refusal", [*(Reply(status=status) for status in (400, 413, 500, 503)), Reply(cuts=True)]
)
async def test_a_refused_alert_blocks_no_other_and_is_not_lost(receiver, data, waits, refusal):
    def messages():
        return [alert["message"] for alert in receiver.alerts()]

    def deferred():
        return (data / "alerts.cursor").read_text().split()[1:]

    receiver.poisoned = refusal
    async with sending(receiver, data) as sidecar:
        await say(sidecar, "poison 1", "one", "poison 2", "two")
        await until(lambda: "two" in messages() and messages().count("poison 2") > 5)
        await until(lambda: messages().count("poison 1") > 6)
    assert [text for text in messages() if "poison" not in text] == ["one", "two"]
    assert len(deferred()) == 2

    receiver.poisoned, earlier = None, len(receiver.calls)
    async with sending(receiver, data):
        await until(lambda: not deferred())
    assert set(messages()[earlier:]) == {"poison 1", "poison 2"}


async def test_alerts_keep_their_order_while_nothing_listens(data, waits):
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        receiver, port = Receiver(), reserved.getsockname()[1]
        async with sending(receiver, data, f"http://127.0.0.1:{port}") as sidecar:
            await say(sidecar, "one", "two")
            await until(lambda: len(waits) > 12)
            with receiver.running(port=port):
                assert await receiver.messages(2) == ["one", "two"]


async def test_a_receivers_wait_is_taken_up_to_a_minute(receiver, data, waits):
    receiver.will(*(Reply(status=429, headers={"retry-after": wait}) for wait in ("37", "9999")))
    async with sending(receiver, data) as sidecar:
        await say(sidecar, "one")
        await receiver.messages(3)
    assert waits == [37, 60]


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
            broken.setattr("statelatch_sidecar.server.webhook.payload.encode", None)
            await say(sidecar, "one")
            await until(lambda: "TypeError" in caplog.text)
        assert await receiver.messages(1) == ["one"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"url": "ftp://hidden"},
        *({"secret": text} for text in ("hidden", "hidden" * 8, "a hidden phrase, and a long one")),
        *({"secret": f"whsec_{text}"} for text in ("hidden", "hidden!" * 8, "hiddené" * 8)),
    ],
)
async def test_a_bad_url_or_secret_stops_the_start_unquoted(receiver, data, wrong):
    with pytest.raises(StartError) as caught:
        async with sending(receiver, data, **wrong):
            pass
    assert "hidden" not in str(caught.value)


async def test_each_secret_that_is_advised_works_in_the_documented_receiver(receiver, data):
    plain, page = "a phrase, and a long one " * 3, (ROOT / "docs/guides/alerts.md").read_text()
    with pytest.raises(StartError) as caught:
        async with sending(receiver, data, secret=plain):
            pass
    script = "\n".join(re.findall(r'echo "whsec_.*\)"', f"{page}\n{caught.value}"))
    secrets = subprocess.check_output(f"SECRET='{plain}'\n{script}", shell=True, text=True).split()
    [code] = re.findall("```python\n(.*?)```", page, re.DOTALL)
    unpadded = "whsec_" + base64.b64encode(bytes(range(16))).decode().rstrip("=")
    for number, secret in enumerate([unpadded, *secrets]):
        async with sending(receiver, data / str(number), secret=secret) as sidecar:
            await say(sidecar, "one")
            await until(lambda: receiver.calls)
        call = receiver.calls.pop()
        exec(code, names := {"secret": secret, "body": call.body, "headers": call.headers})
        assert names["alert"]["data"]["message"] == "one"
    assert standardwebhooks.Webhook(plain.encode()).verify(call.body, call.headers)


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
        assert (
            sidecar.agent.Propose(proposal("refund", {"amount": 200})).decision.verdict
            == VERDICT_REVIEW
        )
        sidecar.agent.SendEvent(event("stopped", {"text": "private"}))
        sidecar.agent.OpenSession(opening("s2"))
        sidecar.agent.SendEvent(event("said", {"text": "private"}, "s2"))
        assert await receiver.messages(1) == ["An alert was raised on `said`."]
    assert receiver.alerts()[0]["url"] == "http://127.0.0.1:7435/alerts"
    assert b"private" not in receiver.calls[0].body
