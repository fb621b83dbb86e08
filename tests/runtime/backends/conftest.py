import pytest

from tests.runtime.backends.bank import hosting, policy_for
from tests.runtime.backends.fakes import GrpcFake, HttpFake


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture(params=["http", "grpc"])
def backend(request):
    service = policy_for(request.param).backends["bank"].service
    with GrpcFake().running(service) if service else HttpFake().running() as fake:
        yield fake


@pytest.fixture
async def host(backend, data):
    async with hosting(backend, data) as running:
        yield running
        backend.release.set()
