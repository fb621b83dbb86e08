import asyncio
import contextlib
import os
import uuid

import pytest

from statelatch import Client
from statelatch.v1.record_pb2 import RECORD_KIND_OUTCOME
from tests.adapters import shop as shops
from tests.client.backend import http_backend
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

# Before either framework reads them, so that no trace is sent anywhere.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("STATELATCH_TOKEN_FILE", raising=False)


@pytest.fixture(scope="module")
def backend():
    with http_backend() as backend:
        yield backend


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return write_policy(tmp_path_factory.mktemp("shop"), shops.YAML, shops.PROTO)


@pytest.fixture(scope="module")
def sidecar(policy, backend):
    with spawned(policy, policy.with_name("data"), env=backend.env) as served:
        yield served


@pytest.fixture
def session_id():
    return uuid.uuid4().hex


@pytest.fixture
def shop():
    return shops.Shop()


@pytest.fixture
def start(kind, sidecar, session_id, shop):
    """Makes a host of the test's `kind`."""
    from tests.adapters.hosts import AgentsHost, GraphHost

    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())

        def start(functions=None, address=sidecar.address, **options):
            make = AgentsHost if "agents" in kind else GraphHost
            host = make(kind, runner, address, session_id, functions or shop.functions(), **options)
            return stack.enter_context(contextlib.closing(host))

        yield start


@pytest.fixture
def host(start):
    return start()


@pytest.fixture
def outcomes(sidecar, session_id):
    return lambda: [r.outcome for r in shops.records(sidecar, session_id, RECORD_KIND_OUTCOME)]


@pytest.fixture
def latch(sidecar):
    from statelatch.langgraph import StatelatchMiddleware

    with Client(sidecar.address) as client:
        yield StatelatchMiddleware(client)


@pytest.fixture
def config(session_id):
    return {"configurable": {"thread_id": session_id}}


@pytest.fixture
def tools(shop):
    from tests.adapters.hosts import langchain_tools

    return langchain_tools(shop.functions())
