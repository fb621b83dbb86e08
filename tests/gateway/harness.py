"""The official client, a real gateway, and a real server behind it."""

import asyncio
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import httpx2
import uvicorn
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from statelatch import AsyncClient
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import review_service_pb2
from statelatch.v1.decision_pb2 import Outcome
from statelatch_sidecar.cli.gateway import _started
from statelatch_sidecar.cli.main import _parse, main
from statelatch_sidecar.gateway.app import open_gateway
from statelatch_sidecar.gateway.callers import Callers
from statelatch_sidecar.gateway.pool import PoolLimits
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.runtime.clock import system_clock
from tests.gateway.bank import Bank
from tests.server.calls import until
from tests.support.policies import write_policy
from tests.support.ports import kept_port
from tests.support.sidecars import STATELATCH, served

BANK = [sys.executable, str(Path(__file__).with_name("bank.py"))]
# Without it, each HTTP client would load every certificate authority again.
TLS = httpx2.create_ssl_context()
ERAS = ["legacy", "2026-07-28"]
POLICY = """
initial: out
states:
  out: {actions: [login]}
  in: {actions: [pay]}
anytime: [look, act, slow]
failed_when: result_text.startsWith("Error")
events:
  badge: {steps: [{goto: in}]}
# So something is at stake in `slow`, as in `login`, and nothing in `act`.
counters: {slow: {actions: [slow], at_most: 1000}}
actions:
  login: {params: json, on_success: [{goto: in}]}
  look: {params: json, lookup: true}
  act: {params: json}
  slow: {params: json}
  pay:
    params: t.Pay
    unknown_fields: drop
    guards:
      - {name: not_13, require: params.cents != 13, message: That is unlucky.}
      - {name: small, require: params.cents <= 100, else: review, message: That is a lot.}
"""
PROTO = (
    "message Pay { int64 cents = 1 [(buf.validate.field).int64.gt = 0]; optional string note = 2; }"
)


def bank_policy(folder):
    return write_policy(folder, POLICY, PROTO)


class Log:
    """What reaches the bank from now on."""

    def __init__(self, path):
        self.path = path
        path.touch()
        self._earlier = len(path.read_text().splitlines())

    def __fspath__(self):
        return str(self.path)

    @property
    def calls(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()[self._earlier :]]

    async def next_call(self, after):
        await until(lambda: len(self.calls) > after)
        return self.calls[after]


class Agent:
    def __init__(self, client, changed, session_id):
        self.client, self.session_id, self._changed = client, session_id, changed

    async def names(self):
        return sorted(tool.name for tool in (await self.client.list_tools()).tools)

    async def call(self, tool, /, **arguments):
        return await self.client.call_tool(tool, arguments)

    @contextlib.asynccontextmanager
    async def told_of_a_change(self):
        """Ends once the gateway announces what the block has changed."""
        if self.client.protocol_version in ERAS:
            async with self.client.listen(tools_list_changed=True) as changes:
                yield
                await asyncio.wait_for(anext(changes), 60)
        else:
            self._changed.clear()
            yield
            await asyncio.wait_for(self._changed.wait(), 60)


@contextlib.asynccontextmanager
async def _agent(way, era, session_id):
    changed = asyncio.Event()

    async def hear(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    async with Client(way, mode=era, message_handler=hear) as client:
        yield Agent(client, changed, session_id)


def over_stdio(*arguments, era="auto", env=None, session_id=None):
    session_id = session_id or uuid4().hex
    words = [*STATELATCH[1:], "gateway", "--session", session_id, *map(os.fspath, arguments)]
    # The SDK passes on only a few variables of its own choice.
    inherited = ("PYTHONPATH", "XDG_STATE_HOME")
    env = {name: os.environ[name] for name in inherited if name in os.environ} | (env or {})
    way = StdioServerParameters(command=STATELATCH[0], args=words, env=env)
    return _agent(way, era, session_id)


def gateway_of(client, servers, callers, *, rules=(), narrow=False):
    """`open_gateway`, with no attributes, no data folder and the usual limits."""
    usual = {"attributes": {}, "data": None, "limits": PoolLimits()}
    return open_gateway(client, servers, callers, rules=rules, narrow=narrow, **usual)


@contextlib.asynccontextmanager
async def in_process(sidecar, servers, *, era="auto", timeout_s=60, **options):
    """The gateway without its command, whose start takes seconds."""
    callers = Callers(uuid4().hex, "")
    async with (
        AsyncClient(sidecar.address, timeout_s=timeout_s) as client,
        gateway_of(client, servers, callers, **options) as server,
        _agent(server, era, callers.session_id) as agent,
    ):
        yield agent


@dataclass
class Gateway:
    url: str
    process: subprocess.Popen | None = None

    @contextlib.asynccontextmanager
    async def agent(self, era="auto", headers=None):
        """Without `headers`, it names a new session."""
        headers = {"Statelatch-Session": uuid4().hex} if headers is None else headers
        async with httpx2.AsyncClient(headers=headers, timeout=60, verify=TLS) as http:
            way = streamable_http_client(self.url, http_client=http)
            async with _agent(way, era, headers.get("Statelatch-Session")) as agent:
                yield agent


@contextlib.asynccontextmanager
async def over_http(*arguments):
    """`statelatch gateway --http`, on the test's own event loop."""
    started, stop = asyncio.Event(), asyncio.Event()

    async def run(address):
        try:
            async with _started(_parse(["gateway", "--http", address, *words])) as serve_until:
                started.set()
                await serve_until(stop)
        finally:
            started.set()

    words = list(map(os.fspath, arguments))
    with kept_port() as port:
        # A fixture ends in another task than it began in, which anyio's scopes do not allow.
        running = asyncio.create_task(run(f"127.0.0.1:{port}"))
        try:
            await started.wait()
            yield Gateway(f"http://127.0.0.1:{port}/mcp")
        finally:
            stop.set()
            await running


@contextlib.contextmanager
def gateway_process(folder, *arguments):
    """`statelatch gateway --http`, as a process of its own."""
    output = folder / f"gateway-{uuid4().hex}.log"
    command = [*STATELATCH, "gateway", "--http", "127.0.0.1:0", *arguments]
    with output.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file)
    try:
        while not (ready := re.search(r"serving MCP on (\S+)\s", output.read_text())):
            assert process.poll() is None, output.read_text()
            time.sleep(0.02)
        yield Gateway(ready[1], process)
        process.terminate()
        assert process.wait(60) == 0
        assert "Traceback" not in output.read_text(), output.read_text()
    finally:
        process.kill()


@contextlib.contextmanager
def on_thread(server):
    """Serve an MCP server over HTTP, beside any event loop of the test's. Yields its URL."""
    config = uvicorn.Config(server.streamable_http_app(), log_config=None, ws="none")
    config.timeout_graceful_shutdown = 0
    http = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=http.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread.start()
        try:
            yield url
        finally:
            http.should_exit = True
            thread.join()


def bank_on_http(log, **options):
    return on_thread(Bank(log, **options))


@contextlib.contextmanager
def bank_process(log, port):
    """A bank on HTTP that can die."""
    with subprocess.Popen([*BANK, log, "--port", str(port)], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.kill()


def sidecar_for(policy):
    """A sidecar for a policy's file, on the test's own event loop."""
    return served(load_policy(policy), policy.with_name("data"), clock=system_clock)


async def statelatch(*arguments):
    return await asyncio.to_thread(main, list(map(str, arguments)))


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def block(text):
    return {"type": "text", "text": text}


def said(result):
    return " ".join(each.text for each in result.content)


def decision_of(result):
    assert result.is_error
    return result.meta["statelatch/decision"]


def outcome(sidecar, call):
    reply = sidecar.agent.GetDecision(pb.GetDecisionRequest(decision_id=call["key"]))
    return Outcome.Name(reply.decision.outcome).removeprefix("OUTCOME_").lower()


def session(sidecar, agent):
    return sidecar.agent.GetSession(pb.GetSessionRequest(session_id=agent.session_id)).session


def answer(sidecar, result, *, approve, comment=""):
    request = review_service_pb2.ResolveReviewRequest(
        request_id=uuid4().hex,
        decision_id=decision_of(result)["id"],
        approve=approve,
        comment=comment,
    )
    sidecar.review.ResolveReview(request, metadata=sidecar.admin)
