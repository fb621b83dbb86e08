"""A real sidecar, a relay that can spoil its replies, and each flavour of the client."""

import asyncio
import contextlib
import inspect
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from statelatch import AsyncClient, AsyncSession, Client
from statelatch.v1 import agent_service_pb2 as pb
from tests.client import bank
from tests.client.backend import http_backend
from tests.support.policies import write_policy
from tests.support.sidecars import spawned


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    monkeypatch.delenv("STATELATCH_SIDECAR", raising=False)
    monkeypatch.delenv("STATELATCH_TOKEN_FILE", raising=False)


@pytest.fixture(scope="session")
def bank_policy(tmp_path_factory):
    return write_policy(tmp_path_factory.mktemp("policy"), bank.YAML, bank.PROTO)


@pytest.fixture(scope="package")
def sidecar(bank_policy, tmp_path_factory):
    with spawned(bank_policy, tmp_path_factory.mktemp("sidecar") / "data") as served:
        yield served


@pytest.fixture(scope="module")
def backend():
    with http_backend() as backend:
        yield backend


class Awaited:
    """An asyncio client or session behind blocking methods, so that one test serves both."""

    def __init__(self, inner, runner):
        self.inner, self.runner = inner, runner

    def __getattr__(self, name):
        member = getattr(self.inner, name)
        if not inspect.iscoroutinefunction(member):
            return member

        def call(*arguments, **options):
            arguments = [asynchronous(a) if callable(a) else a for a in arguments]
            value = self.runner.run(member(*arguments, **options))
            return Awaited(value, self.runner) if isinstance(value, AsyncSession) else value

        return call


def asynchronous(tool):
    async def call(*arguments):
        await asyncio.sleep(0)
        return tool(*arguments)

    return call


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())

        def connect(*arguments, **options):
            if request.param == "blocking":
                client = Client(*arguments, **options)
            else:
                client = Awaited(AsyncClient(*arguments, **options), runner)
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def meanwhile():
    """Starts a function on another thread, and gives its future."""
    with ThreadPoolExecutor(4) as threads:
        yield threads.submit


@pytest.fixture
def session_id():
    return uuid.uuid4().hex


@pytest.fixture
def client(connect, sidecar):
    return connect(sidecar.address)


@pytest.fixture
def session(client, session_id):
    return client.open_session(session_id)


@pytest.fixture
def account(sidecar, session_id):
    """Reads the session's entity, over a connection of its own."""
    with Client(sidecar.address) as client:
        yield lambda: json.loads(
            client.open_session(session_id).get().entities["account"].value_json
        )


class Relay(grpc.GenericRpcHandler):
    """Passes each call to the sidecar, then gives the reply to the method's next fault, if any."""

    def __init__(self, sidecar):
        self.sidecar, self.faults, self.calls = sidecar, {}, []

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def relay(request, context):
            self.calls.append((method, request))
            reply = getattr(self.sidecar.agent, method)(request)
            if fault := next(self.faults.get(method, iter(())), None):
                fault(reply, context)
            return reply.SerializeToString()

        parse = getattr(pb, f"{method}Request").FromString
        return grpc.unary_unary_rpc_method_handler(relay, parse)

    def spoil(self, method, faults):
        self.faults[method] = iter(faults)

    def requests(self, method):
        return [request for name, request in self.calls if name == method]


@pytest.fixture
def relay(sidecar):
    relay = Relay(sidecar)
    with ThreadPoolExecutor(16) as threads:
        server = grpc.server(threads, [relay])
        relay.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        yield relay
        server.stop(None).wait()
