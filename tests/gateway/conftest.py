import pytest

from tests.gateway.harness import Log, bank_on_http, bank_policy
from tests.support.ports import kept_port
from tests.support.sidecars import spawned


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gateway")


@pytest.fixture(scope="module", autouse=True)
def state_home(folder):
    """Keeps the gateways' open reviews out of the home folder of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder / "state"))
        yield folder / "state"


@pytest.fixture(scope="module")
def sidecar(folder):
    with spawned(bank_policy(folder), folder / "data") as served:
        yield served


@pytest.fixture
def log(folder):
    return Log(folder / "calls.jsonl")


@pytest.fixture(scope="module")
def bank(folder):
    """The URL of a server for the tests that leave it as they found it."""
    with bank_on_http(folder / "calls.jsonl") as url:
        yield url


@pytest.fixture
def port():
    with kept_port() as number:
        yield number
