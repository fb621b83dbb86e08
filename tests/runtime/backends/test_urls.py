"""Params in a URL, sent to a real ASGI server, which decodes a path before it routes."""

import asyncio
import contextlib
import socket

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from statelatch_sidecar.policy.urls import known_routes
from statelatch_sidecar.runtime.backends.http_transport import HttpTransport
from statelatch_sidecar.runtime.backends.transport import BackendRequest, Unsendable
from tests.runtime.backends.bank import hosting, outcome
from tests.support.policies import policy_from

PROTO = """
message Order { string id = 1; }
message File { string name = 1; string ext = 2; }
"""
YAML = """
backends: {shop: {address: $BANK}}
initial: open
states: {open: {actions: [update, cancel, purge, file, find]}}
limits: {strikes: 100, corrections: 100}
actions:
  update: {backend: shop, call: "POST /orders/{id}", params: t.Order}
  cancel: {backend: shop, call: "POST /orders/{id}:cancel", params: t.Order}
  purge: {backend: shop, call: POST /orders/purge}
  file: {backend: shop, call: "GET /files/{name}.{ext}", params: t.File}
  find: {backend: shop, call: GET /orders, params: json}
"""
ROUTES = {
    "refund": "/orders/{id}/refund",
    "void": "/orders/{id}:void",
    "cancel": "/orders/{id}:cancel",
    "purge": "/orders/purge",
    "update": "/orders/{id}",
    "file": "/files/{name}.{ext}",
    "find": "/orders",
}
STRAY_IDS = ["A1/refund", "A1\\refund", "A1%2Frefund", "A1%u002frefund", "%2e%2e", "A1;a=b", "A1\n"]
STRAY_IDS += ["", " ", ".", "..", "A1:void", "A1:cancel", "purge", "PURGE"]
UNFIT = [
    *(("update", {"id": value}, "id") for value in STRAY_IDS),
    ("cancel", {"id": "A1/refund"}, "id"),
    ("file", {"name": "a", "ext": "b.c"}, "name"),
    ("file", {"name": "a.b", "ext": "c"}, "name"),
    ("find", {"ids": []}, "ids"),
    ("find", {"ids": [1, None]}, "ids"),
    ("find", {"ids": [[1]]}, "ids"),
    ("find", {"where": {"user_id": 7}}, "where"),
]


class Shop:
    def __init__(self):
        self.calls = []

    def route(self, name, path):
        async def answer(request):
            query = request.query_params.multi_items()
            self.calls.append((name, request.path_params or query))
            return JSONResponse({})

        return Route(path, answer, methods=["GET", "POST"])

    @contextlib.asynccontextmanager
    async def running(self):
        app = Starlette(routes=[self.route(*each) for each in ROUTES.items()])
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield self
            finally:
                server.should_exit = True
                await serving


@pytest.fixture
async def shop():
    async with Shop().running() as running:
        yield running


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
async def test_a_param_that_would_stray_is_denied_by_name(shop, data, mode):
    async with hosting(shop, data, policy_from(f"mode: {mode}\n{YAML}", PROTO)) as host:
        for action, params, name in UNFIT:
            response = await host.execute(action, params)
            assert outcome(response) == "INVALID_PARAMS", params
            assert f"`{name}` is sent in a URL" in str(response.decision.findings), params
    assert not shop.calls


async def test_the_transport_refuses_such_a_param_too(shop):
    policy = policy_from(YAML, PROTO)
    absent = [("update", {}, "id"), ("update", {"id": None}, "id")]
    more = [("find", {"owner": None}, "owner"), ("update", {"id": "x" * 70_000}, "too long")]
    transport = HttpTransport(shop.address)
    for action, params, told in UNFIT + absent + more:
        binding = policy.actions[action].binding
        request = BackendRequest(binding.endpoint, params, {}, {}, known_routes(policy, binding))
        with pytest.raises(Unsendable, match=told):
            await transport.send(request, timeout_s=60)
    await transport.close()
    assert not shop.calls


async def test_any_other_value_reaches_its_own_route_unchanged(shop, data):
    ids = ["#W1", "a?b=c", "100%", "订单 é", "{id}", "a.b", "a+b@example.com", "12:30", "purged"]
    calls = [(action, {"id": value}) for action in ("update", "cancel") for value in ids]
    calls.append(("file", {"name": "a-b", "ext": "txt"}))
    async with hosting(shop, data, policy_from(YAML, PROTO)) as host:
        for call in calls:
            assert outcome(await host.execute(*call)) == "succeeded", call
        await host.execute("find", {"ids": ["a/b", "&c=%2F", ""], "open": False})
    query = [("ids", "a/b"), ("ids", "&c=%2F"), ("ids", ""), ("open", "false")]
    assert shop.calls == [*calls, ("find", query)]
