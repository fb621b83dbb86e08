# ruff: noqa: E402
import gc
import os

# The frameworks make many objects, when they are imported and in every run.
gc.set_threshold(50_000)
# Before any framework reads them, so that nothing is sent anywhere.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
os.environ.pop("STATELATCH_TOKEN_FILE", None)

import asyncio
import contextlib
import uuid

import pytest

from statelatch import AsyncClient, Client
from statelatch.langgraph import StatelatchMiddleware
from statelatch.v1.record_pb2 import RECORD_KIND_OUTCOME
from tests.adapters import vendors as mocks
from tests.adapters.drivers.langgraph import langchain_tools
from tests.adapters.kinds import HOSTS
from tests.adapters.relay import relayed
from tests.adapters.shop import FOLDER, Shop
from tests.adapters.sidecar import spawned
from tests.client.backend import http_backend


def pytest_collection_finish():
    # Otherwise each full collection of garbage would walk every framework's modules.
    gc.freeze()


@pytest.fixture(scope="session")
def backend():
    with http_backend() as backend:
        yield backend


@pytest.fixture(scope="session")
def sidecar(tmp_path_factory, backend):
    with spawned(FOLDER, tmp_path_factory.mktemp("sidecar"), backend.env) as served:
        yield served


@pytest.fixture(scope="module")
def vendors():
    with pytest.MonkeyPatch.context() as patch, mocks.served() as server:
        patch.setenv("no_proxy", "*")
        yield server


@pytest.fixture
def relay(sidecar):
    with relayed(sidecar.address) as relay:
        yield relay


@pytest.fixture
def session_id():
    return uuid.uuid4().hex


@pytest.fixture
async def session(sidecar, session_id):
    async with AsyncClient(sidecar.address) as client:
        yield await client.open_session(session_id)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def start(kind, sidecar, session_id, shop):
    """Makes a host of the test's `kind`."""
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())

        def start(functions=None, address=sidecar.address, **options):
            functions = functions or shop.functions()
            host = HOSTS[kind](kind, runner, address, session_id, functions, **options)
            return stack.enter_context(contextlib.closing(host))

        yield start


@pytest.fixture
def host(start):
    return start()


@pytest.fixture
def outcomes(sidecar, session_id):
    return lambda: [record.outcome for record in sidecar.records(session_id, RECORD_KIND_OUTCOME)]


@pytest.fixture
def latch(sidecar):
    with Client(sidecar.address) as client:
        yield StatelatchMiddleware(client)


@pytest.fixture
def config(session_id):
    return {"configurable": {"thread_id": session_id}}


@pytest.fixture
def tools(shop):
    return langchain_tools(shop.functions())
