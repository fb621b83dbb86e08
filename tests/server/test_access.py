import contextlib
import stat

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from statelatch.v1 import admin_service_pb2 as admin
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import audit_service_pb2 as audit
from statelatch.v1 import review_service_pb2 as review
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.server.access import authentication
from tests.server.calls import (
    BAD_TOKEN,
    NO_ROLE,
    batch,
    failure,
    opening,
    proposal,
    propose,
    records,
    shop,
)
from tests.server.people import ask, claim, waiting
from tests.support.sidecars import served


def every_rpc(sidecar, module, metadata=()):
    """A call of each RPC in a service's contract, with an empty request."""
    [service] = module.DESCRIPTOR.services_by_name.values()
    for rpc in service.methods:
        yield sidecar.channel.unary_unary(f"/{service.full_name}/{rpc.name}")(
            b"", metadata=metadata
        )


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:socket"])
async def test_a_local_caller_with_no_token_is_an_agent_and_no_more(data, monkeypatch, listen):
    monkeypatch.chdir(data.parent)
    async with served(shop(), data, listen=listen) as sidecar:
        await sidecar.agent.OpenSession(opening())
        assert (await propose(sidecar)).HasField("grant")
        for module in (audit, review, admin):
            for call in every_rpc(sidecar, module):
                assert await failure(call) == NO_ROLE


async def test_an_agent_cannot_approve_by_any_call(office):
    asked = await ask(office)
    for module in (pb, audit, review, admin):
        [service] = module.DESCRIPTOR.services_by_name.values()
        # These two end the review, after which nothing could approve it.
        for rpc in (rpc for rpc in service.methods if rpc.name not in ("Withdraw", "CloseSession")):
            wishes = {"decision_id": asked, "session_id": "s1", "request_id": "r", "approve": True}
            fitting = {name: wishes[name] for name in wishes.keys() & rpc.input_type.fields_by_name}
            request = GetMessageClass(rpc.input_type)(**fitting).SerializeToString()
            with contextlib.suppress(grpc.aio.AioRpcError):
                await office.channel.unary_unary(f"/{service.full_name}/{rpc.name}")(request)
    assert await waiting(office) == {asked}
    assert not (await claim(office, asked)).HasField("grant")


async def test_a_records_actor_comes_from_the_token(sidecar):
    await sidecar.agent.Propose(proposal(), metadata=sidecar.admin)
    assert [record.actor for record in await records(sidecar)] == ["sidecar", "local", "admin"]


@pytest.mark.parametrize("form", ["Bearer wrong", "Bearer ", "Bearer {}0", "Basic {}", "{}"])
async def test_a_bad_token_is_refused_even_from_loopback(sidecar, form):
    metadata = (("authorization", form.format(sidecar.token)),)
    for module in (pb, audit, review, admin):
        for call in every_rpc(sidecar, module, metadata):
            assert await failure(call) == BAD_TOKEN


async def test_reveal_needs_the_admin_role_in_a_batch_too(sidecar):
    request = pb.GetSessionRequest(session_id="s1", reveal=True)
    assert await failure(sidecar.agent.GetSession(request)) == NO_ROLE
    assert (await sidecar.agent.Batch(batch(request))).results[0].error.reason == "ROLE_REQUIRED"
    assert (await sidecar.agent.GetSession(request, metadata=sidecar.admin)).HasField("session")


def test_only_loopback_and_unix_sockets_are_local():
    local = ["ipv4:127.0.0.1:5", "ipv4:127.9.9.9:5", "ipv6:%5B::1%5D:5", "ipv6:[::1]:5", "unix:"]
    remote = ["ipv4:192.0.2.1:5", "ipv6:%5B2001:db8::1%5D:5", "ipv6:%5Bfe80::1%252%5D:5", "vsock:3"]
    assert all(map(authentication.is_local, local))
    assert not any(map(authentication.is_local, [*remote, ""]))


async def test_a_peer_that_is_not_local_needs_a_token(sidecar, monkeypatch):
    monkeypatch.setattr(authentication, "is_local", lambda _peer: False)
    for call in every_rpc(sidecar, pb):
        assert await failure(call) == BAD_TOKEN
    reply = await sidecar.agent.Propose(proposal(), metadata=sidecar.admin)
    assert reply.decision.HasField("grant")


async def test_the_token_and_the_ledger_are_private_and_the_token_lasts(data):
    async with served(shop(), data) as first:
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in data.iterdir()}
    assert modes["admin.token"] == 0o600 and set(modes.values()) == {0o600}
    async with served(shop(), data) as second:
        assert second.token == first.token


async def test_an_empty_token_file_stops_the_start(data):
    data.mkdir()
    (data / "admin.token").write_text("\n")
    with pytest.raises(StartError, match=r"admin\.token"):
        async with served(shop(), data):
            pass


async def test_health_answers_for_the_sidecar_and_each_service(sidecar):
    health = health_pb2_grpc.HealthStub(sidecar.channel)
    for name in ("", "statelatch.v1.AgentService", "statelatch.v1.AuditService"):
        response = await health.Check(health_pb2.HealthCheckRequest(service=name))
        assert response.status == response.SERVING
    with pytest.raises(grpc.aio.AioRpcError, match="NOT_FOUND"):
        await health.Check(health_pb2.HealthCheckRequest(service="absent"))


async def test_reflection_describes_the_services(sidecar):
    name, ask = "statelatch.v1.AgentService", reflection_pb2.ServerReflectionRequest
    stub = reflection_pb2_grpc.ServerReflectionStub(sidecar.channel)
    questions = iter([ask(list_services=""), ask(file_containing_symbol=name)])
    listed, described = [answer async for answer in stub.ServerReflectionInfo(questions)]
    assert name in [service.name for service in listed.list_services_response.service]
    assert b"ProposeRequest" in b"".join(described.file_descriptor_response.file_descriptor_proto)
