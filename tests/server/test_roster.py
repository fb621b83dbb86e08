"""Named tokens: what each role may call, and what happens when the roster changes."""

import stat

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from statelatch import AsyncClient, SidecarError
from statelatch.v1 import admin_service_pb2 as admin
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import audit_service_pb2 as audit
from statelatch.v1 import review_service_pb2 as review
from statelatch.v1.caller_service_pb2 import GetCallerRequest
from statelatch.v1.caller_service_pb2_grpc import CallerServiceStub
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.server.access import authentication, rotation
from statelatch_sidecar.server.access.roster import Role, digest, parse_roster
from statelatch_sidecar.server.sidecar import Security
from tests.cli.running import statelatch
from tests.server.calls import (
    BAD_TOKEN,
    NO_ROLE,
    batch,
    bearer,
    failure,
    opening,
    propose,
    records,
    shop,
    until,
)
from tests.server.people import claim, resolve, waiter
from tests.support.policies import ORDERING
from tests.support.sidecars import served, spawned

SERVICES = {"agent": pb, "reviewer": review, "admin": admin, "auditor": audit}


def line(name, role, token=None):
    return f"- {{name: {name}, roles: [{role}], sha256: {digest(token or name)}}}\n"


@pytest.fixture
def roster(tmp_path, monkeypatch):
    monkeypatch.setattr(rotation, "POLL_S", 0.01)
    path = tmp_path / "roster.yaml"
    path.write_text("".join(line(f"an-{role}", role) for role in Role))
    return path


@pytest.fixture
async def sidecar(data, roster):
    async with served(shop(), data, security=Security(roster)) as running:
        await running.agent.OpenSession(opening())
        yield running


@pytest.fixture
def rewrite(roster, caplog):
    """Replaces the roster, and waits until the sidecar has read it."""
    caplog.set_level("INFO", "statelatch")

    async def rewrite(text):
        roster.write_text(text)
        await until(lambda: "again" in caplog.text)

    return rewrite


async def reason(sidecar, rpc, metadata):
    """Why an empty request is refused, if it is."""
    path = f"/{rpc.containing_service.full_name}/{rpc.name}"
    call = sidecar.channel.unary_stream(path)(b"", metadata=metadata)
    try:
        await call.read()
    except grpc.aio.AioRpcError as error:
        return error.trailing_metadata()["statelatch-reason"]
    finally:
        call.cancel()


@pytest.mark.parametrize("role", Role)
async def test_a_role_opens_every_rpc_of_its_own_service_and_no_other(sidecar, role):
    for needed, module in SERVICES.items():
        [service] = module.DESCRIPTOR.services_by_name.values()
        for rpc in service.methods:
            refusal = await reason(sidecar, rpc, bearer(f"an-{role}"))
            assert refusal != "BAD_TOKEN"
            assert (refusal == "ROLE_REQUIRED") == (role != needed), rpc.name


@pytest.mark.parametrize("role", Role)
@pytest.mark.parametrize("member", [field.name for field in pb.BatchCall.DESCRIPTOR.fields])
async def test_only_an_agent_reaches_a_member_of_a_batch(sidecar, role, member):
    call = sidecar.agent.Batch(pb.BatchRequest(calls=[{member: {}}]), metadata=bearer(f"an-{role}"))
    if role == "agent":
        assert (await call).results[0].error.reason == "INVALID_REQUEST"
    else:
        assert await failure(call) == NO_ROLE


async def test_nothing_is_revealed_to_a_role_but_admin(sidecar):
    asked = pb.GetSessionRequest(session_id="s1", reveal=True)
    member = (await sidecar.agent.Batch(batch(asked), metadata=bearer("an-agent"))).results[0]
    assert member.error.reason == "ROLE_REQUIRED"
    revealing = [
        (role, rpc)
        for role, module in SERVICES.items()
        for service in module.DESCRIPTOR.services_by_name.values()
        for rpc in service.methods
        if "reveal" in rpc.input_type.fields_by_name and role != "admin"
    ]
    assert {role for role, _ in revealing} == {"agent", "reviewer", "auditor"}
    for role, rpc in revealing:
        stub = {"agent": sidecar.agent, "reviewer": sidecar.review, "auditor": sidecar.audit}[role]
        request = getattr(SERVICES[role], rpc.input_type.name)(reveal=True)
        call = getattr(stub, rpc.name)(request, metadata=bearer(f"an-{role}"))
        assert (await failure(call))[1] == "ROLE_REQUIRED", rpc.name


async def test_the_ledger_names_the_caller(sidecar):
    await sidecar.agent.OpenSession(opening("s2"), metadata=bearer("an-agent"))
    assert (await records(sidecar))[-1].actor == "an-agent"


async def test_only_health_answers_a_stranger(sidecar, monkeypatch):
    monkeypatch.setattr(authentication, "is_local", lambda _peer: False)
    health = await health_pb2_grpc.HealthStub(sidecar.channel).Check(
        health_pb2.HealthCheckRequest()
    )
    assert health.status == health.SERVING
    reflect = reflection_pb2_grpc.ServerReflectionStub(sidecar.channel).ServerReflectionInfo
    question = [reflection_pb2.ServerReflectionRequest(list_services="")]
    with pytest.raises(grpc.aio.AioRpcError, match="UNAUTHENTICATED"):
        await reflect(iter(question)).read()
    answer = await reflect(iter(question), metadata=bearer("an-auditor")).read()
    assert answer.list_services_response.service


async def test_being_local_can_be_made_to_earn_nothing(data):
    async with served(shop(), data, security=Security(local_agent=False)) as sidecar:
        assert await failure(sidecar.agent.OpenSession(opening())) == BAD_TOKEN


async def test_a_removed_token_loses_its_calls_and_its_stream(sidecar, rewrite):
    stream = sidecar.audit.WatchRecords(audit.WatchRecordsRequest(), metadata=bearer("an-auditor"))
    assert (await stream.read()).records
    await rewrite("")
    await sidecar.agent.OpenSession(opening("s2"))
    with pytest.raises(grpc.aio.AioRpcError, match="UNAUTHENTICATED"):
        await stream.read()
    call = sidecar.agent.OpenSession(opening(), metadata=bearer("an-agent"))
    assert await failure(call) == BAD_TOKEN


async def test_a_token_that_is_removed_as_it_waits_gets_no_grant(sidecar, rewrite):
    decision_id = (await propose(sidecar, "ask")).decision_id
    waiting = await waiter(sidecar, decision_id, bearer("an-agent"))
    await rewrite(line("another", "agent"))
    await resolve(sidecar, decision_id)
    assert await failure(waiting) == BAD_TOKEN
    assert (await claim(sidecar, decision_id)).HasField("grant")


async def test_a_wait_outlasts_a_change_to_someone_else(sidecar, rewrite):
    decision_id = (await propose(sidecar, "ask")).decision_id
    waiting = await waiter(sidecar, decision_id, bearer("an-agent"))
    await rewrite(line("an-agent", "agent"))
    await resolve(sidecar, decision_id)
    assert (await waiting).decision.HasField("grant")


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("- {"), lambda path: path.unlink()])
async def test_a_spoilt_roster_is_logged_and_changes_nothing(sidecar, roster, caplog, spoil):
    spoil(roster)
    await until(lambda: f"cannot use {roster}" in caplog.text)
    assert (await sidecar.agent.OpenSession(opening(), metadata=bearer("an-agent"))).session.state


async def test_the_client_follows_a_rotation(sidecar, rewrite, tmp_path, monkeypatch):
    (token := tmp_path / "agent.token").write_text("an-agent")
    monkeypatch.setenv("STATELATCH_TOKEN_FILE", str(token))
    async with AsyncClient(sidecar.address) as client:
        await client.open_session("before", subject="u1")
        await rewrite(line("renewed", "agent"))
        with pytest.raises(SidecarError, match="not one of this sidecar's"):
            await client.open_session("between", subject="u1")
        token.write_text("renewed")
        await client.open_session("after", subject="u1")
    assert [record.actor for record in await records(sidecar)][-2:] == ["an-agent", "renewed"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_roster_reads_the_same_however_it_was_saved(encoding):
    text = line("审核台", "reviewer") + line("审核台", "reviewer", "the next one")
    assert parse_roster(text.replace("\n", "\r\n").encode(encoding)) == parse_roster(text.encode())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (line("Admin", "agent"), "the sidecar's own"),
        (line("desk", "approver"), r"'approver' - at `\$\[0\].roles"),
        (line("desk", ""), "length >= 1"),
        (line("one", "agent", "same") + line("two", "admin", "same"), "one credential"),
        ("- {name: desk, roles: [agent]}", "one of `sha256` and `certificate`"),
        ("- {name: desk, roles: [agent], token: hush}", "unknown field `token`"),
        ("- {name: desk, roles: [agent], sha256: hush}", "sha256"),
        ("- {name: desk, sha256: hush", "not YAML at line 1"),
        ("- {name: !!bool hush}", "not YAML"),
        ("- {name: !!int hush}", "not YAML"),
        ("- {[[hush]]: desk}", "not YAML"),
        (f"- {{name: desk, roles: [agent], {'hush' * 16}}}", "unknown field"),
        (f"- {{name: desk, roles: [admin], sha256: {digest('')}}}", "an empty token"),
    ],
)
async def test_a_wrong_roster_stops_the_start_and_quotes_no_secret(data, roster, text, words):
    roster.write_text(text)
    with pytest.raises(StartError, match=words) as raised:
        async with served(shop(), data, security=Security(roster)):
            pass
    assert "hush" not in str(raised.value)


def test_a_token_from_the_command_has_its_roles_and_is_never_overwritten(data, tmp_path):
    token, roster = tmp_path / "desk.token", tmp_path / "roster.yaml"
    roster.write_text(statelatch("token", "review desk", "reviewer", "--out", token).stdout)
    assert statelatch("token", "other", "admin", "--out", token).returncode == 2
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    assert token.read_text().strip() not in roster.read_text()
    with spawned(ORDERING, data, env={"STATELATCH_ROSTER": str(roster)}) as sidecar:
        as_engine = "--sidecar", sidecar.address, "--token-file", token
        assert statelatch("reviews", *as_engine).returncode == 0
        assert "`admin` role, which `review desk` lacks" in statelatch("reload", *as_engine).stderr


async def test_callers_learn_their_own_name_and_roles(sidecar):
    def ask(metadata):
        return CallerServiceStub(sidecar.channel).GetCaller(GetCallerRequest(), metadata=metadata)

    async def who(metadata):
        caller = await ask(metadata)
        return caller.name, list(caller.roles)

    assert await who(bearer("an-reviewer")) == ("an-reviewer", ["reviewer"])
    assert await who(sidecar.admin) == ("admin", ["admin", "agent", "auditor", "reviewer"])
    assert await who(()) == ("local", ["agent"])
    assert await failure(ask(bearer("unknown"))) == BAD_TOKEN
