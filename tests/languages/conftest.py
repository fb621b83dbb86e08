import pytest

from tests.languages.tools import POLICY
from tests.support.policies import ORDERING
from tests.support.sidecars import spawned


@pytest.fixture(scope="session")
def scenario_sidecar(tmp_path_factory):
    with spawned(POLICY, tmp_path_factory.mktemp("scenario") / "data") as served:
        yield served


@pytest.fixture(scope="session")
def ordering_sidecar(tmp_path_factory):
    """As the manual starts it, with its data in `statelatch-data`."""
    with spawned(ORDERING, tmp_path_factory.mktemp("ordering") / "statelatch-data") as served:
        yield served
