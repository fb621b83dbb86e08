import pytest

from tests.server.calls import PROTO, YAML
from tests.support.policies import write_policy


@pytest.fixture(scope="session")
def policy(tmp_path_factory):
    return write_policy(tmp_path_factory.mktemp("policy"), YAML, PROTO)
