import pytest

from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.verifying import derivation
from statelatch_sidecar.policy.loader import load_stored_policy
from tests.runtime.retention.calls import begin, firm
from tests.server.calls import assert_intact
from tests.support.sidecars import served

_POLICIES = {}


@pytest.fixture(autouse=True)
def policies_compiled_once(monkeypatch):
    """Compiling the stored policies is most of what verifying a small ledger costs."""

    def load(text):
        if encode(text) not in _POLICIES:
            _POLICIES[encode(text)] = load_stored_policy(text)
        return _POLICIES[encode(text)]

    monkeypatch.setattr(derivation, "load_stored_policy", load)


@pytest.fixture
async def unchecked(tmp_path, store_url):
    """With the session `s1` of `u1` open, in record 2."""
    async with served(firm(), tmp_path / "data", store_url=store_url) as running:
        await begin(running)
        yield running


@pytest.fixture
async def sidecar(unchecked):
    """Its ledger must verify at the end."""
    yield unchecked
    await assert_intact(unchecked)
