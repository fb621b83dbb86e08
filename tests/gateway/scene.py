"""A sidecar, a gateway and showcase servers, all on the test's own event loop."""

import asyncio
import contextlib
import socket
from dataclasses import dataclass, field

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from statelatch import AsyncClient
from statelatch.v1.decision_pb2 import Outcome, Verdict
from statelatch_sidecar.gateway import http_transport
from statelatch_sidecar.gateway.callers import Callers
from statelatch_sidecar.gateway.config import ServerConfig
from statelatch_sidecar.gateway.messages import as_payload
from statelatch_sidecar.runtime.clock import system_clock
from tests.gateway.harness import ERAS, TLS, gateway_of
from tests.gateway.showcase import showcase
from tests.server.calls import records, session
from tests.support.policies import policy_from
from tests.support.sidecars import served

# The host's era, and the server's. Neither side of the gateway knows the other's.
ERA_PAIRS = [ERAS, ERAS[::-1]]
ROOTS = [{"uri": "file:///project"}]
SAMPLED = {"role": "assistant", "content": {"type": "text", "text": "Paris"}, "model": "any"}


@dataclass
class User:
    """A host that can answer every question, and notes what it is asked and told."""

    # Its answers to forms, in order.
    answers: list = field(default_factory=list)
    asked: list = field(default_factory=list)
    told: list = field(default_factory=list)

    def options(self):
        async def elicit(_, params):
            self.asked.append(params)
            return types.ElicitResult.model_validate(self.answers.pop(0))

        async def sample(_, params):
            self.asked.append(params)
            return types.CreateMessageResult.model_validate(SAMPLED)

        async def list_roots(_):
            return types.ListRootsResult(roots=ROOTS)

        async def hear(message):
            self.told.append(as_payload(message))

        return {
            "elicitation_callback": elicit,
            "sampling_callback": sample,
            "list_roots_callback": list_roots,
            "message_handler": hear,
        }

    def heard(self, method):
        return [each.get("params") for each in self.told if each["method"] == method]


@dataclass
class Scene:
    sidecar: object
    servers: list
    url: str

    @property
    def server(self):
        return self.servers[0]

    @contextlib.asynccontextmanager
    async def host(self, era, user=None, session_id="s", **options):
        headers = {"Statelatch-Session": session_id}
        async with httpx2.AsyncClient(headers=headers, timeout=60, verify=TLS) as http:
            transport = streamable_http_client(self.url, http_client=http)
            options |= user.options() if user else {}
            mode = "legacy" if era == "legacy" else "auto"
            async with Client(transport, mode=mode, **options) as client:
                yield client

    async def history(self):
        """Each verdict and outcome in the ledger, as in `pay allow` and `pay succeeded`."""
        words = (
            (
                each.action,
                Outcome.Name(each.outcome) if each.outcome else Verdict.Name(each.verdict),
            )
            for each in await records(self.sidecar)
            if each.outcome or each.verdict
        )
        return [f"{action} {word.partition('_')[2].lower()}" for action, word in words]

    async def session(self):
        return await session(self.sidecar, "s")


@contextlib.asynccontextmanager
async def scene(folder, policy, *eras, subject="", proto=""):
    """The servers are `one`, with the URIs `test://…`, and `two`, with `two://…`."""
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        policy = policy_from(policy, proto) if isinstance(policy, str) else policy
        sidecar = await enter(served(policy, folder / "data", system_clock))
        servers = [
            await enter(showcase(*each)) for each in zip(eras, ("test", "two"), strict=False)
        ]
        named = zip(("one", "two"), servers, strict=False)
        configs = {name: ServerConfig(url=server.url) for name, server in named}
        client, stop = await enter(AsyncClient(sidecar.address)), asyncio.Event()
        gateway = await enter(gateway_of(client, configs, Callers("", subject)))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        serving = asyncio.create_task(http_transport.serve(gateway, stop, listener, None, ()))
        try:
            yield Scene(sidecar, servers, f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        finally:
            stop.set()
            await serving


async def send(client, method, **params):
    """Send a request, and return its first answer unchecked. The SDK's client has no tasks."""
    data, options = {"method": method, "params": params}, {}
    client.session._stamp(data, options)
    if name := params.get("name") or params.get("taskId"):
        options["headers"]["mcp-name"] = name
    return await client.session._dispatcher.send_raw_request(method, data["params"], options)
