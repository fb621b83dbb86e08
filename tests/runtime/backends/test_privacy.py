"""Addresses, tokens and marked fields stay where they belong."""

import json
import ssl
from urllib.parse import quote

import grpc
import pytest

from statelatch_sidecar.runtime.backends.endpoints import ResolvedBackend
from tests.runtime.backends.bank import (
    PROTO,
    TOKEN,
    execution,
    hosting,
    outcome,
    policy_for,
    yaml_for,
)
from tests.runtime.backends.fakes import GrpcFake, HttpFake, Reply, only_http
from tests.runtime.retention.calls import traces
from tests.server.calls import event, opening, records
from tests.support.certificates import issuer_in
from tests.support.policies import policy_from, write_policy
from tests.support.sidecars import spawned

UNTYPED = """
backends: {bank: {address: $BANK}}
entities: {account: {type: t.Account}}
initial: open
states: {open: {actions: [text]}}
actions:
  text: {backend: bank, call: POST /text, params: t.Pay, reads: [account.phone]}
"""


async def test_an_echoed_address_or_token_reaches_nobody(backend, data, caplog):
    echo = f"{backend.address} {backend.authority} {TOKEN} {quote(TOKEN, safe='')}"
    escaped = json.dumps({"note": echo}).replace("/", r"\/").replace("=", r"\u003d").encode()
    backend.will(
        Reply({"note": echo}),
        Reply(echo.encode(), backend.refusal),
        Reply(escaped),
        Reply(b"\xff" + echo.encode()),
    )
    async with hosting(backend, data) as host:
        responses = [await host.look() for _ in range(4)]
        bodies = "".join(r.body_json for r in await records(host.sidecar, reveal=True))
    assert "[redacted]" in responses[0].result_text and "[redacted]" in responses[1].error
    for text in (str(responses), bodies):
        assert "[redacted]" in text and "t0p" not in text and backend.authority not in text
    texts = ("secret+token", "secret%2Btoken", backend.authority, "[redacted]")
    assert await traces(host.sidecar, "", *texts) == {"[redacted]"}
    assert "t0p" not in caplog.text


async def test_a_short_secret_is_masked_in_an_error(backend, data):
    backend.will(Reply(b"4821 is no key for order 148210", backend.refusal))
    async with hosting(backend, data, token="4821") as host:
        assert (await host.look()).error.endswith("[redacted] is no key for order 148210")


async def test_a_host_named_by_a_plain_word_garbles_no_result():
    environment = {"BANK": "http://inventory", "TOKEN": TOKEN}
    backend = ResolvedBackend(policy_for("http").backends["bank"], environment)
    assert backend.scrub('{"inventory": 3}') == '{"inventory": 3}'
    assert backend.scrub("see http://inventory/a") == "see [redacted]/a"
    await backend.transport.close()


async def test_a_marked_field_of_a_result_is_masked(host, backend):
    backend.will(Reply({"brand": "visa", "number": "4111", "again": "4111"}))
    response = await host.look("show")
    assert json.loads(response.result_text) == {"brand": "visa", "number": "[redacted]"}
    assert b"visa" in response.result.value and b"4111" not in response.result.value


@only_http
@pytest.mark.parametrize("change", [(", result: t.Card", ""), ("show", "display")])
async def test_a_result_is_masked_by_the_policy_that_granted_it(backend, data, change):
    backend.will(Reply({"brand": "visa", "number": "4111"}))
    async with hosting(backend, data) as host:
        first = await host.look("show", request_id="r")
    later = policy_from(yaml_for("http").replace(*change), PROTO)
    async with hosting(backend, data, later) as host:
        repeat = await host.look("show", request_id="r")
    assert repeat.result_text == first.result_text and "4111" not in str(repeat)


@only_http
async def test_an_undeclared_field_with_a_secrets_name_is_masked(host, backend):
    refusal = Reply(b'{"phone": "555-0100"}', backend.refusal)
    backend.will(Reply({"paid": 5, "payer": {"phone": "555-0100"}}), refusal)
    found, refused = await host.look(), await host.look()
    assert json.loads(found.result_text) == {"paid": 5, "payer": {"phone": "[redacted]"}}
    assert refused.error.endswith('{"phone": "[redacted]"}')


async def test_a_secret_that_a_backend_reads_does_not_come_back(host, backend):
    await host.agent.SendEvent(event("introduced"))
    backend.will(Reply({"paid": 5, "to": "555-0100"}), Reply(b"bad 555-0100", backend.refusal))
    sent, refused = await host.execute("text"), await host.execute("text")
    assert backend.calls[0].body["account"] == {"phone": "555-0100"}
    assert json.loads(sent.result_text)["paid"] == 5 and outcome(refused) == "failed"
    assert "555-0100" not in f"{sent} {refused}"


@only_http
async def test_an_untyped_result_is_withheld_if_a_secret_was_read(backend, data):
    async with hosting(backend, data, policy_from(UNTYPED, PROTO)) as host:
        assert (await host.execute("text")).result_text == "[redacted]"


@only_http
async def test_no_redirect_is_followed_and_no_cookie_kept(host, backend):
    with HttpFake().running() as elsewhere:
        backend.will(
            Reply(status=307, headers={"location": elsewhere.address, "set-cookie": "a=b"})
        )
        await host.look()
    assert not elsewhere.calls
    assert "cookie" not in backend.calls[1].headers


def certified(folder, trusted):
    """A backend's certificate, and roots that hold its authority or another of the same name."""
    issue = issuer_in(folder)
    authority = issue("authority")
    return issue("127.0.0.1", authority), (authority if trusted else issue("authority")).certificate


@pytest.mark.parametrize("trusted", [True, False])
def test_tls_reaches_only_a_grpc_backend_that_is_trusted(tmp_path, data, trusted):
    own, roots = certified(tmp_path, trusted)
    tls = grpc.ssl_server_credentials([(own.key.read_bytes(), own.certificate.read_bytes())])
    path = write_policy(tmp_path / "policy", yaml_for("grpc"), PROTO)
    service = policy_for("grpc").backends["bank"].service
    with GrpcFake().running(service, tls) as backend:
        env = {"BANK": f"tls://{backend.address}", "TOKEN": TOKEN}
        with spawned(path, data, env={**env, "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": roots}) as sidecar:
            sidecar.agent.OpenSession(opening())
            response = sidecar.agent.Execute(execution("pay" if trusted else "hasty_pay"))
    assert (outcome(response), len(backend.calls)) == (
        ("succeeded", 1) if trusted else ("failed", 0)
    )
    assert backend.authority not in sidecar.log.read_text()


@pytest.mark.parametrize(("trusted", "expected"), [(True, "succeeded"), (False, "failed")])
async def test_https_reaches_only_a_trusted_backend(tmp_path, data, monkeypatch, trusted, expected):
    own, roots = certified(tmp_path, trusted)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*own)
    monkeypatch.setenv("SSL_CERT_FILE", str(roots))
    with HttpFake().running(tls) as backend:
        async with hosting(backend, data) as host:
            assert outcome(await host.execute()) == expected
    assert len(backend.calls) == trusted
