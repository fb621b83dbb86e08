import gc

import pytest

from tests.support import ROOT
from tests.support.lacking import lacking
from tests.support.ports import kept_port
from tests.support.postgres import running

# The pace that the `statelatch` command sets.
gc.set_threshold(50_000)


def pytest_collection_finish():
    """Spare the garbage collector the modules and tests, which last for the whole run."""
    gc.freeze()


@pytest.fixture(scope="session")
def conversations():
    """The recorded conversations, which are kept beside the checkout and not in it."""
    folder = ROOT.parent / "shared" / "conversations"
    if not folder.is_dir():
        lacking("the recorded conversations are not in ../shared/conversations")
    return folder


@pytest.fixture
def kept_address():
    """For a sidecar that stops, and must find its port free when it starts again."""
    with kept_port() as port:
        yield f"127.0.0.1:{port}"


@pytest.fixture(scope="session")
def postgres():
    """Tests share it, so one that stops or configures a server starts its own."""
    with running() as server:
        yield server


@pytest.fixture
def database(postgres):
    """The URL of an empty database."""
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    """A test that uses this runs on both stores."""
    return request.getfixturevalue("database") if request.param == "postgres" else ""
