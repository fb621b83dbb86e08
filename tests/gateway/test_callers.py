"""No caller shares a server's process or session with another, or leaves a trace on disk."""

import asyncio
import json
import sqlite3
import stat
from contextlib import closing

import httpx2
import pytest

from tests.gateway.harness import (
    BANK,
    ERAS,
    TLS,
    answer,
    bank_on_http,
    decision_of,
    is_running,
    over_http,
    said,
)
from tests.server.calls import until

TOKENS = {"ann-the-caller": "a" * 16, "bob": "b" * 16, "cy": "c" * 16}


@pytest.fixture(scope="module")
def bank(folder):
    """It speaks only the handshake's protocol, so that it has sessions."""
    with bank_on_http(folder / "calls.jsonl", legacy=True) as url:
        yield url


@pytest.fixture
def options(sidecar, tmp_path):
    (tmp_path / "callers.json").write_text(json.dumps(TOKENS))
    return ["--sidecar", sidecar.address, "--callers", tmp_path / "callers.json"]


def headers(caller, session="chat"):
    return {"Statelatch-Session": session, "Authorization": f"Bearer {TOKENS[caller]}"}


async def notes(gateway, sent, *added, era="2026-07-28"):
    async with gateway.agent(era, sent) as agent:
        return said(await agent.call("look", do="note", add=added))


def has_session(bank, call):
    """Whether the bank still has the MCP session in which a call came."""
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    reply = httpx2.post(bank, json=ping, headers={"mcp-session-id": call["session"]}, verify=TLS)
    return {200: True, 404: False}[reply.status_code]


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_caller_reads_only_its_own_notes(transport, options, bank, log):
    server = ["--url", bank] if transport == "http" else ["--", *BANK, log]
    async with over_http(*options, *server) as gateway:
        assert await notes(gateway, headers("ann-the-caller"), "secret") == "secret"
        for era in ERAS:
            assert await notes(gateway, headers("bob"), era=era) == ""
        assert await notes(gateway, headers("ann-the-caller", "later")) == "secret"
    if transport == "stdio":
        assert not any(is_running(call["pid"]) for call in log.calls)


async def test_without_a_subject_each_session_is_a_caller(sidecar, bank, log):
    async with over_http("--sidecar", sidecar.address, "--url", bank) as gateway:
        assert await notes(gateway, {"Statelatch-Session": "one"}, "secret") == "secret"
        assert await notes(gateway, {}, era="legacy") == ""
        # No host can take up the session of a handshake again, so the bank's ends with it.
        await until(lambda: not has_session(bank, log.calls[-1]))
        assert await notes(gateway, {"Statelatch-Session": "one"}) == "secret"


async def test_callers_are_bounded_and_an_idle_ones_server_ends(options, tmp_path, log):
    limits, go = ["--max-callers", "1", "--caller-idle", "0"], tmp_path / "go"
    async with over_http(*options, *limits, "--", *BANK, log) as gateway:
        async with gateway.agent("2026-07-28", headers("bob")) as bob:
            running = asyncio.create_task(bob.call("act", do="wait", **{"for": str(go)}))
            call = await log.next_call(0)
            assert "limit of callers (1)" in await notes(gateway, headers("cy"))
            go.touch()
            assert said(await running) == "done"
        await until(lambda: not is_running(call["pid"]))
        assert await notes(gateway, headers("cy"), "mine") == "mine"


async def test_at_the_limit_the_longest_idle_callers_session_ends(options, bank, log):
    async with over_http(*options, "--max-callers", "2", "--url", bank) as gateway:
        for caller in ("bob", "cy", "bob", "ann-the-caller"):
            await notes(gateway, headers(caller), caller)
        assert [has_session(bank, call) for call in log.calls] == [True, False, True, True]
        assert await notes(gateway, headers("bob")) == "bob bob"
        assert await notes(gateway, headers("cy")) == ""


async def test_the_reviews_file_is_private_and_names_nobody_even_after_an_upgrade(
    options, sidecar, tmp_path, bank
):
    path, caller = tmp_path / "gateway.db", headers("ann-the-caller", "rent")
    options += ["--data", tmp_path, "--url", bank]
    async with over_http(*options) as gateway, gateway.agent("2026-07-28", caller) as agent:
        await agent.call("login")
        review = await agent.call("pay", cents=500)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert b"ann-the-caller" not in path.read_bytes()

    # The same review, as the first release kept it.
    with closing(sqlite3.connect(path)) as database:
        [request] = database.execute("SELECT request_id, turn_id, execute FROM requests")
    path.unlink()
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA secure_delete = OFF")
        database.execute(
            "CREATE TABLE reviews (session_id, action, request_id, turn_id,"
            " execute, PRIMARY KEY (session_id, action, request_id))"
        )
        insert = "INSERT INTO reviews VALUES ('ann-the-caller/rent', ?, ?, ?, ?)"
        database.executemany(insert, [(f"other{n}", *request) for n in range(300)])
        database.execute("DELETE FROM reviews")
        database.execute(insert, ("pay", *request))
    for suffix in ("", "-journal", "-wal", "-shm"):
        file = tmp_path / f"gateway.db{suffix}"
        file.touch()
        file.chmod(0o644)

    async with over_http(*options) as gateway:
        for file in tmp_path.glob("gateway.db*"):
            assert stat.S_IMODE(file.stat().st_mode) == 0o600
            assert b"ann-the-caller" not in file.read_bytes()
        async with gateway.agent("2026-07-28", caller) as agent:
            assert decision_of(await agent.call("pay", cents=500)) == decision_of(review)
            answer(sidecar, review, approve=True)
            assert said(await agent.call("pay", cents=500)) == "done"
