"""TLS and mutual TLS, with authorities that the tests make."""

import shutil

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from statelatch import AsyncClient, Client, SidecarError, Subscriber
from statelatch.v1.agent_service_pb2_grpc import AgentServiceStub
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.server.access import rotation
from statelatch_sidecar.server.sidecar import Security
from tests.cli.running import statelatch
from tests.server.calls import opening, shop, until
from tests.support.certificates import issuer_in
from tests.support.policies import ORDERING
from tests.support.sidecars import served, spawned


@pytest.fixture
def issue(tmp_path):
    return issuer_in(tmp_path)


@pytest.fixture
def present(monkeypatch):
    """Sets whom the clients trust, and what they show."""

    def present(authority, own=None):
        monkeypatch.setenv("STATELATCH_CA_FILE", str(authority.certificate) if authority else "")
        monkeypatch.setenv("STATELATCH_CLIENT_CERT_FILE", str(own.certificate) if own else "")
        monkeypatch.setenv("STATELATCH_CLIENT_KEY_FILE", str(own.key) if own else "")

    return present


def by_name(sidecar):
    return sidecar.address.replace("127.0.0.1", "localhost")


async def refusal(sidecar, timeout_s=0.3):
    async with AsyncClient(by_name(sidecar), timeout_s=timeout_s) as client:
        try:
            await client.open_session("s1", subject="u1")
        except SidecarError as error:
            return error.reason


async def test_a_client_must_speak_tls_and_trust_the_certificate(data, issue, present):
    authority = issue("authority")
    async with served(
        shop(), data, security=Security(tls=issue("localhost", authority))
    ) as sidecar:
        assert await refusal(sidecar) == "UNREACHABLE"
        present(issue("authority"))
        assert await refusal(sidecar) == "UNREACHABLE"
        present(authority)
        assert await refusal(sidecar, 10) is None


async def test_mutual_tls_admits_only_the_authoritys_clients_and_names_them(
    data, issue, present, tmp_path
):
    authority = issue("authority")
    (roster := tmp_path / "roster.yaml").write_text(
        "- {name: a, roles: [agent], certificate: shop}"
    )
    tls = [*issue("localhost", authority), authority.certificate]
    async with served(shop(), data, security=Security(roster, tls, local_agent=False)) as sidecar:
        for own in (None, issue("shop", issue("authority"))):
            present(authority, own)
            assert await refusal(sidecar) == "UNREACHABLE"
        present(authority, issue("unlisted", authority))
        assert await refusal(sidecar, 10) == "BAD_TOKEN"
        present(authority, issue("shop", authority))
        assert await refusal(sidecar, 10) is None


async def test_a_certificate_that_nobody_checked_names_nobody(data, issue, present, tmp_path):
    authority = issue("authority")
    (roster := tmp_path / "roster.yaml").write_text(
        "- {name: a, roles: [agent], certificate: shop}"
    )
    security = Security(roster, issue("localhost", authority), local_agent=False)
    async with served(shop(), data, security=security) as sidecar:
        present(authority, issue("shop"))
        assert await refusal(sidecar, 10) == "BAD_TOKEN"


async def test_a_renewed_certificate_is_served_with_no_restart(
    data, issue, present, monkeypatch, caplog
):
    monkeypatch.setattr(rotation, "POLL_S", 0.01)
    caplog.set_level("INFO", "statelatch")
    files, authority = issue("localhost", issue("old")), issue("new")
    async with served(shop(), data, security=Security(tls=files)) as sidecar:
        present(authority)
        assert await refusal(sidecar) == "UNREACHABLE"
        for renewed, path in zip(issue("localhost", authority), files, strict=True):
            shutil.copy(renewed, path)
        await until(lambda: "again" in caplog.text)
        assert await refusal(sidecar, 10) is None


async def test_the_health_address_is_plain_and_serves_nothing_else(data, issue):
    security = Security(tls=issue("localhost"), health_address="127.0.0.1:0")
    async with (
        served(shop(), data, security=security) as sidecar,
        grpc.aio.insecure_channel(sidecar.health_address) as channel,
    ):
        health = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
        with pytest.raises(grpc.aio.AioRpcError, match="UNIMPLEMENTED"):
            await AgentServiceStub(channel).OpenSession(opening())


async def test_wrong_files_stop_the_start_and_say_which(data, issue):
    (certificate, key), other = issue("localhost"), issue("other")
    for files, words in [
        ([certificate, other.key], "not that of the first certificate"),
        ([key, key], "the certificate is not in PEM form"),
        ([certificate, certificate], "the key is not a PEM private key"),
        ([certificate, key, key], "the clients' authority is not"),
        ([certificate, data / "absent"], "absent: No such file"),
    ]:
        with pytest.raises(StartError, match=words):
            async with served(shop(), data, security=Security(tls=files)):
                pass


def test_the_command_the_client_and_the_subscriber_use_mutual_tls(data, issue, present, tmp_path):
    authority, roster, socket = issue("authority"), tmp_path / "roster.yaml", tmp_path / "s"
    roster.write_text("- {name: ops, roles: [agent, reviewer, auditor], certificate: desk}")
    certificate, key = issue("localhost", authority)
    flags = ["--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", authority.certificate]
    with spawned(
        ORDERING, data, *flags, "--roster", roster, "--listen", f"unix:{socket}"
    ) as sidecar:
        present(authority, issue("desk", authority))
        for name, address in {"far": by_name(sidecar), "near": f"unix:{socket}"}.items():
            with Client(address) as client:
                client.open_session(name, subject="u1")
        with Subscriber(None, by_name(sidecar)) as subscriber:
            actors = [record.actor for _, record in zip(range(3), subscriber, strict=False)]
        assert actors == ["sidecar", "ops", "local"]
        assert statelatch("reviews", "--sidecar", by_name(sidecar)).returncode == 0
        present(issue("another"), issue("desk", authority))
        assert "no TLS connection" in statelatch("reviews", "--sidecar", by_name(sidecar)).stderr
