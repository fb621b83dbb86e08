import pytest

from tests.cli.ledgers import shop
from tests.support.policies import ORDERING
from tests.support.sidecars import spawned


@pytest.fixture(scope="session")
def ordering(tmp_path_factory):
    """A sidecar with the sessions of `shop`, for tests that only read. `ids` names decisions."""
    with spawned(ORDERING, tmp_path_factory.mktemp("shop") / "statelatch-data") as running:
        running.ids = shop(running)
        yield running
