"""Alerts on their way to a real HTTP server."""

import asyncio
import base64
import json
import re
import socket
import subprocess
import threading

import pytest
import standardwebhooks

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger import bookmarks
from statelatch_sidecar.server.webhook.sender import Webhook
from tests.runtime.backends.fakes import Reply
from tests.server.calls import propose, until
from tests.server.webhook.receiving import PROTO, SECRET, YAML, Receiver, say
from tests.support import ROOT
from tests.support.policies import policy_from
from tests.support.sidecars import served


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
