"""Backends that refuse, hang, flap and talk nonsense, and sidecars that die in mid-call."""

import asyncio
import gzip
import signal
import sqlite3
import tracemalloc

import pytest

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.runtime.backends import executor
from statelatch_sidecar.runtime.backends.http_transport import HttpTransport
from tests.ledger.files import blamed
from tests.runtime.backends.bank import PROTO, TOKEN, execution, hosting, is_held, outcome, yaml_for
from tests.runtime.backends.fakes import Reply, dead_address, only_grpc, only_http
from tests.server.calls import Writer, failure, opening, until
from tests.support.policies import write_policy
from tests.support.sidecars import spawned


@pytest.mark.parametrize(
    ("backend", "status", "expected"),
    [
        *(("http", status, "failed") for status in (400, 401, 404, 429)),
        *(("http", status, "unknown") for status in (303, 500, 503)),
        *(("grpc", status, "failed") for status in ("FAILED_PRECONDITION", "UNIMPLEMENTED")),
        *(("grpc", status, "unknown") for status in ("UNAVAILABLE", "ALREADY_EXISTS", "UNKNOWN")),
    ],
    indirect=["backend"],
)
async def test_a_status_gives_its_outcome_and_no_second_call(host, backend, status, expected):
    backend.will(Reply(status=status))
    response = await host.execute(request_id="r")
    assert outcome(response) == outcome(await host.execute(request_id="r")) == expected
    assert str(status) in response.error and len(backend.calls) == 1
    in_doubt = expected == "unknown"
    assert is_held(response) == in_doubt
    assert (await host.account()).get("spent", 0) == (5 if in_doubt else 0)


async def test_a_hang_is_an_unknown_outcome(host, backend):
    backend.will(Reply(hangs=True))
    response = await host.execute("hasty_pay")
    assert (outcome(response), is_held(response), len(backend.calls)) == ("unknown", True, 1)


@only_http
@pytest.mark.parametrize("reply", [Reply(cuts=True), Reply(headers={"content-length": 99})])
async def test_a_connection_cut_after_the_effect_is_an_unknown_outcome(host, backend, reply):
    backend.will(reply)
    assert (outcome(await host.execute()), len(backend.calls)) == ("unknown", 1)


@only_grpc
async def test_a_backend_that_stops_in_mid_call_is_an_unknown_outcome(host, backend):
    backend.will(Reply(hangs=True))
    running = host.agent.Execute(execution())
    await until(lambda: backend.calls)
    backend.server.stop(0)
    assert (outcome(await running), len(backend.calls)) == ("unknown", 1)


@only_grpc
async def test_a_reply_too_large_to_receive_is_an_unknown_outcome(host, backend):
    backend.will(Reply({"note": "x" * 5 * MIB}))
    assert (outcome(await host.execute()), len(backend.calls)) == ("unknown", 1)


async def test_a_backend_that_cannot_be_reached_is_a_certain_failure(backend, data):
    with dead_address(backend.kind) as address:
        async with hosting(backend, data, address=address) as host:
            response = await host.execute("hasty_pay")
    assert (outcome(response), is_held(response)) == ("failed", False)
    assert "127.0.0.1" not in response.error


@only_http
async def test_a_call_that_never_left_is_tried_again(backend, data, monkeypatch):
    send = HttpTransport.send
    with dead_address("http") as address:
        dead = HttpTransport(address)
        detours = [dead]

        async def send_once_astray(self, *arguments):
            return await send(detours.pop() if detours else self, *arguments)

        monkeypatch.setattr(HttpTransport, "send", send_once_astray)
        async with hosting(backend, data) as host:
            assert (outcome(await host.execute()), len(backend.calls)) == ("succeeded", 1)
        await dead.close()
    assert not detours


async def test_a_lookup_is_retried_under_one_key(host, backend):
    backend.will(Reply(status=backend.breakdown), Reply(status=backend.decline))
    assert (outcome(await host.look()), len(backend.calls)) == ("succeeded", 3)
    assert len({call.headers["idempotency-key"] for call in backend.calls}) == 1


async def test_a_lookup_ends_with_its_attempts_and_holds_nothing(host, backend):
    backend.usual = Reply(status=backend.breakdown)
    response = await host.look()
    assert (outcome(response), is_held(response), len(backend.calls)) == ("unknown", False, 3)


async def test_a_refusal_is_not_retried(host, backend):
    backend.will(Reply(b"no such key", backend.refusal))
    response = await host.look()
    assert (outcome(response), len(backend.calls)) == ("failed", 1)
    assert "no such key" in response.error


async def test_an_idempotent_action_is_retried_after_a_hang(host, backend):
    backend.will(Reply(hangs=True))
    assert (outcome(await host.execute("set_limit")), len(backend.calls)) == ("succeeded", 2)


async def test_a_refusal_does_not_clear_the_doubt_about_an_earlier_attempt(host, backend):
    backend.will(Reply(status=backend.breakdown), Reply(status=backend.refusal))
    assert outcome(await host.execute("set_limit")) == "unknown"


@pytest.mark.parametrize(
    ("backend", "body"),
    [
        *(("http", body) for body in (b"", b'{"paid": ', b"[]", b'{"paid": true}', b"\xff\xfe")),
        pytest.param("http", b"[" * 100_000, id="http-deep"),
        ("grpc", b"\xff\xff"),
        ("grpc", b"\x12\x01\xff"),
        *((kind, {"paid": 5, "note": "x" * 2 * MIB}) for kind in ("http", "grpc")),
    ],
    indirect=["backend"],
)
async def test_nonsense_applies_no_step_and_holds_the_session(host, backend, body):
    backend.will(Reply(body))
    response = await host.execute()
    assert (outcome(response), is_held(response), len(backend.calls)) == ("succeeded", True, 1)
    assert response.findings and not response.HasField("result")
    assert (await host.account()).get("paid", 0) == 0


@only_http
@pytest.mark.parametrize(
    ("sent", "declared"), [("latin-1", "ISO-8859-1"), ("utf-8", "ISO-8859-1"), ("utf-8", "none")]
)
async def test_a_result_keeps_its_letters_in_any_charset(host, backend, sent, declared):
    text = '{"note": "Zoë"}'
    headers = {"content-type": f"application/json; charset={declared}"}
    backend.will(Reply(text.encode(sent), headers=headers))
    assert (await host.look()).result_text == text


@only_http
async def test_a_compressed_bomb_is_never_opened(host, backend):
    bomb = gzip.compress(gzip.compress(bytes(64 * MIB), 1))
    backend.will(Reply(bomb, headers={"content-encoding": "gzip, gzip"}))
    tracemalloc.start()
    try:
        response = await host.execute("tell")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 32 * MIB
    assert response.findings and is_held(response)


def fail_next_commit(host, *, lands):
    writer = Writer(host.sidecar)

    def commit():
        del writer.commit
        if lands:
            writer.commit()
        raise sqlite3.OperationalError("disk I/O error")

    writer.commit = commit


@only_http
@pytest.mark.parametrize(("lands", "then"), [(False, ("succeeded", 1)), (True, ("unknown", 0))])
async def test_nothing_is_sent_unless_the_start_is_known_to_be_stored(host, backend, lands, then):
    fail_next_commit(host, lands=lands)
    assert (await failure(host.agent.Execute(execution(request_id="r"))))[1] == "STORE_FAILED"
    assert not backend.calls
    assert (outcome(await host.execute(request_id="r")), len(backend.calls)) == then


@only_http
@pytest.mark.parametrize("lands", [False, True])
async def test_a_result_outlives_a_failed_commit_and_applies_once(host, backend, lands):
    backend.will(Reply({"paid": 5}, hangs=True))
    running = host.agent.Execute(execution())
    await until(lambda: backend.calls)
    fail_next_commit(host, lands=lands)
    backend.release.set()
    assert (outcome(await running), len(backend.calls)) == ("succeeded", 1)
    assert (await host.account())["paid"] == 5


async def test_a_call_that_outlasts_the_drain_is_unknown(backend, data, monkeypatch):
    monkeypatch.setattr(executor, "DRAIN_S", 0.05)
    backend.will(Reply(hangs=True))
    async with hosting(backend, data) as host:
        running = host.agent.Execute(execution(request_id="r"))
        await until(lambda: backend.calls)
        running.cancel()
    async with hosting(backend, data) as host:
        assert (outcome(await host.execute(request_id="r")), len(backend.calls)) == ("unknown", 1)


@pytest.mark.parametrize(
    ("backend", "stop", "expected"),
    [
        ("http", signal.SIGKILL, "unknown"),
        ("grpc", signal.SIGKILL, "unknown"),
        ("grpc", signal.SIGTERM, "succeeded"),
    ],
    indirect=["backend"],
)
async def test_a_signal_in_mid_call_never_gives_a_second_effect(backend, data, stop, expected):
    path = write_policy(data.with_name("policy"), yaml_for(backend.kind), PROTO)
    backend.will(Reply({"paid": 5}, hangs=True))
    with spawned(path, data, env={"BANK": backend.address, "TOKEN": TOKEN}) as first:
        first.agent.OpenSession(opening())
        running = first.agent.Execute.future(execution(request_id="r"))
        await until(lambda: backend.calls)
        first.process.send_signal(stop)
        await until(lambda: first.process.poll() or "stopping" in first.log.read_text())
        backend.release.set()
        assert (await asyncio.to_thread(running.exception) is None) == (stop == signal.SIGTERM)
        first.process.wait(30)
    async with hosting(backend, data) as host:
        response = await host.execute(request_id="r")
    assert (outcome(response), is_held(response)) == (expected, expected == "unknown")
    assert len(backend.calls) == 1
    assert not await blamed(data)
    log = first.log.read_text()
    assert TOKEN not in log and backend.authority not in log


@only_http
async def test_a_start_ends_every_call_that_a_kill_cut_off(backend, data, monkeypatch):
    path = write_policy(data.with_name("policy"), yaml_for(backend.kind), PROTO)
    names = ("a", "b", "c")
    backend.will(*(Reply({"paid": 5}, hangs=True) for _ in names))
    with spawned(path, data, env={"BANK": backend.address, "TOKEN": TOKEN}) as first:
        running = []
        for name in names:
            first.agent.OpenSession(opening(name, name))
            running.append(first.agent.Execute.future(execution(session_id=name)))
        await until(lambda: len(backend.calls) == len(names))
        first.process.kill()
        first.process.wait(30)
    backend.release.set()
    # So each needs a commit of its own.
    monkeypatch.setattr(limits, "COMMIT_BYTES", 0)
    async with hosting(backend, data) as host:
        assert (await host.kinds()).count("hold") == len(names)
