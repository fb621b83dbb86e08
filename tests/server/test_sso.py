"""Single sign-on at the sidecar: which ID tokens it takes, and for whom."""

import asyncio
import base64
import socket
import time
import uuid

import grpc
import pytest
from joserfc.jwk import OctKey, RSAKey

from statelatch.v1.caller_service_pb2 import GetCallerRequest
from statelatch.v1.caller_service_pb2_grpc import CallerServiceStub
from statelatch.v1.review_service_pb2 import ResolveReviewRequest
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.oidc import id_tokens
from statelatch_sidecar.server.access import rotation, sso
from statelatch_sidecar.server.access.authentication import SsoSettings
from statelatch_sidecar.server.access.roster import digest, parse_roster
from statelatch_sidecar.server.sidecar import Security
from tests.server.calls import (
    BAD_TOKEN,
    NO_ROLE,
    bearer,
    failure,
    opening,
    proposal,
    propose,
    watching,
)
from tests.support.oidc import CLIENT_ID, CLIENT_SECRET, ROSTER, provider_in, signing_key
from tests.support.policies import ORDERING, policy_from
from tests.support.sidecars import Clock, served, statelatch

POLICY = """
    initial: open
    states: {open: {actions: [look, pay]}}
    actions:
      look: {}
      pay:
        guards:
          - {name: two, require: "false", else: review, approvers: {group: finance, count: 2}}
"""
PROVIDER_DOWN = ("UNAVAILABLE", "PROVIDER_UNAVAILABLE")


def entry(name, role, more=""):
    """Its token is its name."""
    return f"- {{name: {name}, roles: [{role}], sha256: '{digest(name)}', {more}}}\n"


TOKENS = (
    entry("desk-2", "reviewer", "groups: [finance], sso_name: Finance-2@corp.invalid")
    + entry("finance-2-laptop", "auditor")
    + entry("shared@corp.invalid", "reviewer", "sso_name: none")
    + entry("it-script", "agent", "sso_name: it-1@corp.invalid")
)


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with provider_in(tmp_path_factory.mktemp("provider")) as running:
        yield running


@pytest.fixture
def roster(tmp_path, monkeypatch):
    monkeypatch.setattr(rotation, "POLL_S", 0.01)
    monkeypatch.setattr(sso, "FETCH_PAUSE_S", 0.01)
    (path := tmp_path / "roster.yaml").write_text(ROSTER + TOKENS)
    return path


@pytest.fixture
def start(data, roster, provider):
    def serve(issuer=provider.issuer, **claims):
        security = Security(roster, sso=SsoSettings(issuer, CLIENT_ID, **claims))
        clock = Clock(int(time.time() * SECOND_US))
        # The test's tokens are made later, and this clock stands still.
        clock.advance(300)
        return served(policy_from(POLICY), data, clock, security=security)

    return serve


@pytest.fixture
async def sidecar(start):
    async with start() as running:
        await running.agent.OpenSession(opening())
        yield running


def asking(sidecar, token):
    return CallerServiceStub(sidecar.channel).GetCaller(GetCallerRequest(), metadata=bearer(token))


async def who(sidecar, token):
    caller = await asking(sidecar, token)
    return caller.name, caller.roles, caller.groups


async def refusal(sidecar, token, expected=BAD_TOKEN):
    call = asking(sidecar, token)
    assert await failure(call) == expected
    return await call.details()


def approve(sidecar, decision_id, token):
    request = ResolveReviewRequest(
        request_id=uuid.uuid4().hex, decision_id=decision_id, approve=True
    )
    return sidecar.review.ResolveReview(request, metadata=bearer(token))


async def test_a_person_has_what_the_roster_gives_their_groups(sidecar, provider):
    token = provider.id_token
    assert await who(sidecar, token()) == ("finance-1@corp.invalid", ["reviewer"], ["finance"])
    assert (await who(sidecar, token("support-1")))[1:] == (["reviewer"], [])
    assert (await who(sidecar, token("it-1")))[1] == ["admin", "auditor", "reviewer"]
    assert (await who(sidecar, token(groups="Support")))[1:] == (["reviewer"], [])
    name, *_ = await who(sidecar, token(email="Finance-1@CORP.invalid"))
    assert name == "finance-1@corp.invalid"
    as_agent = sidecar.agent.Propose(proposal(), metadata=bearer(token("it-1")))
    assert await failure(as_agent) == NO_ROLE


async def test_a_token_with_hundreds_of_groups_fits(sidecar, provider):
    token = provider.id_token(groups=["Finance", *(f"{n:036}" for n in range(270))])
    assert id_tokens.LONGEST_TOKEN - 500 < len(token) <= id_tokens.LONGEST_TOKEN
    for _ in range(20):
        assert (await who(sidecar, token))[2] == ["finance"]


async def test_a_token_with_a_wrong_claim_is_refused_with_the_cause(sidecar, provider):
    now_s = sidecar.clock() // SECOND_US
    for claims, cause in [
        ({"iss": "https://elsewhere.invalid"}, "another issuer"),
        ({"iss": None}, "lacks the claim `iss`"),
        ({"aud": "another"}, "for another client"),
        ({"aud": None}, "lacks the claim `aud`"),
        ({"aud": [CLIENT_ID, "another"], "azp": "another"}, "given to another client"),
        ({"exp": now_s - id_tokens.LEEWAY_S}, "has expired"),
        ({"exp": None}, "lacks the claim `exp`"),
        ({"exp": "never"}, "wrong `exp`"),
        ({"nbf": now_s + 60}, "not valid yet"),
        ({"iat": now_s + 60}, "in the future"),
        ({"email_verified": False}, "is verified"),
        ({"email_verified": "false"}, "is verified"),
        ({"email_verified": None}, "is verified"),
        ({"email": None}, "no `email`"),
        ({"email": ["finance-1@corp.invalid"]}, "no `email`"),
        *(({"email": name}, "the sidecar's own") for name in ("admin", "Local", "SIDECAR")),
        ({"email": "аdmin"}, "not ASCII"),
        ({"email": "admin "}, "ends with a space"),
        ({"email": "a\nb"}, "on one line"),
        ({"email": ""}, "1 to 128"),
        ({"email": "Shared@corp.invalid"}, "the roster has another"),
        ({"email": "desk-2"}, "the roster has another"),
        ({"groups": None}, "no `groups`"),
        ({"groups": {"Finance": False}}, "no `groups`"),
        ({"groups": []}, "no group of `finance-1@corp.invalid` has a role"),
        ({"groups": ["finance", "reviewer", "admin", ["Finance"]]}, "has a role"),
    ]:
        assert cause in await refusal(sidecar, provider.id_token(**claims)), claims


async def test_only_the_providers_own_signature_counts(sidecar, provider):
    header, payload, signature = provider.id_token("visitor").split(".")
    wanted = provider.id_token("it-1").split(".")[1]
    same_id = RSAKey.import_key(signing_key("second").as_pem(private=True), {"kid": "first"})

    def encoded(text):
        return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")

    for token in (
        f"{header}.{wanted}.{signature}",
        f"{header}.{wanted}.",
        encoded('{"alg": "none"}') + f".{wanted}.",
        provider.id_token(key=signing_key("second")),
        provider.id_token(key=same_id),
        provider.id_token(key=OctKey.import_key(CLIENT_SECRET)),
        *(f"{encoded(odd)}.{payload}.{signature}" for odd in ("[]", "1", '{"alg": []}', "[" * 380)),
        "..",
        "a.b.c",
    ):
        assert "signed with" in await refusal(sidecar, token)


async def test_a_token_stops_working_when_it_expires(sidecar, provider):
    token = provider.id_token(exp=sidecar.clock() // SECOND_US + 60)
    await who(sidecar, token)
    sidecar.clock.advance(60 + id_tokens.LEEWAY_S)
    assert "expired" in await refusal(sidecar, token)


async def test_other_claims_can_name_a_person_and_their_groups(start, provider):
    async with start(name_claim="sub", groups_claim="teams") as sidecar:
        token = provider.id_token("unverified", sub="00uAb", teams=["Support"])
        assert await who(sidecar, token) == ("00uAb", ["reviewer"], [])
    async with start(name_claim="sub", groups_claim="email") as sidecar:
        assert "is verified" in await refusal(sidecar, provider.id_token("unverified"))


async def test_a_person_with_a_token_too_counts_once(sidecar, provider):
    asked = (await propose(sidecar, "pay")).decision_id
    assert not (await approve(sidecar, asked, "desk-2")).decision.approved
    assert not (await approve(sidecar, asked, provider.id_token("finance-2"))).decision.approved
    answered = await approve(sidecar, asked, provider.id_token("finance-1"))
    assert answered.decision.approved
    assert answered.review.approvers[0].approved_by == ["desk-2", "finance-1@corp.invalid"]


async def test_a_person_cannot_approve_what_their_own_agent_token_proposed(sidecar, provider):
    asked = await sidecar.agent.Propose(proposal("pay"), metadata=bearer("it-script"))
    answer = approve(sidecar, asked.decision.decision_id, provider.id_token("it-1"))
    assert await failure(answer) == ("PERMISSION_DENIED", "NOT_AN_APPROVER")


async def test_removing_a_mapping_takes_effect_on_tokens_already_given(sidecar, provider, roster):
    token = provider.id_token("it-1")
    stream = sidecar.audit.WatchRecords(watching(), metadata=bearer(token))
    await stream.read()
    roster.write_text("- {sso_group: Finance, roles: [reviewer]}\n")
    while (await who(sidecar, token))[1:] != (["reviewer"], []):
        await asyncio.sleep(0.01)
    await propose(sidecar)
    with pytest.raises(grpc.aio.AioRpcError, match="needs the `auditor` role"):
        while await stream.read():
            pass


async def test_a_new_key_is_taken_at_once_and_the_withdrawn_one_is_not(sidecar, provider):
    await who(sidecar, old := provider.id_token())
    with provider.stopped():
        provider.start("second")
        await asyncio.gather(*(who(sidecar, provider.id_token()) for _ in range(10)))
        assert "not signed with a key" in await refusal(sidecar, old)


async def test_known_keys_outlast_a_short_outage_and_no_more(sidecar, provider):
    await who(sidecar, token := provider.id_token())
    with provider.stopped():
        await who(sidecar, token)
        sidecar.clock.advance(sso.KEYS_TRUSTED_S)
        assert "cannot be reached" in await refusal(sidecar, token, PROVIDER_DOWN)
        assert (await who(sidecar, "desk-2"))[0] == "desk-2"
    await who(sidecar, token)


async def test_a_provider_that_hangs_holds_up_only_its_own_people(start, provider, monkeypatch):
    monkeypatch.setattr("statelatch_sidecar.oidc.provider.TIMEOUT_S", 3600)
    monkeypatch.setattr(sso, "WAITING_CALLS", 3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with start(f"http://127.0.0.1:{silent.getsockname()[1]}") as sidecar:
            calls = [refusal(sidecar, provider.id_token(), PROVIDER_DOWN) for _ in range(4)]
            [surplus], waiting = await asyncio.wait(
                map(asyncio.create_task, calls), return_when=asyncio.FIRST_COMPLETED
            )
            assert "3 calls are waiting" in surplus.result()
            await sidecar.agent.OpenSession(opening())
            assert (await propose(sidecar)).HasField("grant")
            assert (await who(sidecar, "desk-2"))[0] == "desk-2"
            assert all(call.cancel() for call in waiting)


async def test_a_wrong_issuer_is_explained(start, provider):
    for issuer, cause in [("/", "it calls itself"), ("/realm", "answered HTTP 404")]:
        async with start(provider.issuer + issuer) as sidecar:
            assert cause in await refusal(sidecar, provider.id_token(), PROVIDER_DOWN)


@pytest.mark.parametrize(
    "issuer", ["http://id.invalid", "id.invalid", "https://a:b@id.invalid", "https://id.invalid?a"]
)
async def test_an_issuer_without_tls_stops_the_start(start, issuer):
    with pytest.raises(StartError, match="--oidc-issuer: expected an https:// URL"):
        async with start(issuer):
            pass


async def test_a_sidecar_without_a_provider_takes_no_id_token(data, roster, provider):
    async with served(policy_from(POLICY), data, security=Security(roster)) as sidecar:
        assert "no --oidc-issuer" in await refusal(sidecar, provider.id_token())


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (entry("desk", "reviewer"), "`desk` could approve twice"),
        (entry("a", "agent", "sso_name: x") + entry("b", "agent", "sso_name: X"), "one `sso_name`"),
        ("- {sso_group: Bots, roles: [agent]}", "cannot have the `agent` role - at `$[3]`"),
        ("- {sso_group: A, roles: [auditor], groups: [a]}", "needs the `reviewer` role"),
        ("- {sso_group: A, roles: [owner]}", "at `$[3].roles[0]`"),
        ("- {sso_group: A, name: a, roles: [admin]}", "unknown field `name`"),
    ],
)
def test_a_wrong_roster_is_explained(lines, complaint):
    with pytest.raises(ValueError) as raised:
        parse_roster((ROSTER + lines).encode())
    assert complaint in str(raised.value)


def test_the_token_command_names_a_persons_account(tmp_path, capsys):
    out = str(tmp_path / "token")
    assert main(["token", "desk", "reviewer", "--sso-name", "A@corp.invalid", "--out", out]) == 0
    roster = parse_roster((ROSTER + capsys.readouterr().out).encode())
    assert roster.sso_names["a@corp.invalid"] == "desk"


def test_serve_needs_a_roster_for_single_sign_on(data, provider):
    stopped = statelatch("serve", ORDERING, "--data", data, *provider.flags)
    assert stopped.returncode == 2 and "--oidc-client-id and --roster" in stopped.stderr
