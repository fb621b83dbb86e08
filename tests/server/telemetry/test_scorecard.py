import asyncio
import contextlib
import email
import email.policy
import json
import shutil
import ssl
from datetime import UTC, datetime

import pytest
from aiosmtpd.smtp import SMTP, AuthResult

from statelatch_sidecar.cli.main import main
from statelatch_sidecar.domain.health import Health, Sign
from statelatch_sidecar.domain.times import from_datetime
from tests.server.calls import opening, propose, shop
from tests.server.telemetry.traffic import SCORE, converse, running
from tests.support.certificates import issuer_in
from tests.support.sidecars import Clock, served

DAY = "2026-03-01"
MAIL = ("--mail-to", "ops@example.com", "--mail-from", "statelatch@example.com")


@pytest.fixture(scope="module")
def ledgers(tmp_path_factory):
    """In `bad-N`, N of the day's four proposals are violations. So is one of the next day."""

    async def write(bad):
        clock = Clock(from_datetime(datetime(2026, 3, 1, 23, 59, tzinfo=UTC)))
        async with served(shop(), folder / f"bad-{bad}", clock) as sidecar:
            await sidecar.agent.OpenSession(opening())
            for number in range(4):
                await propose(sidecar, "absent" if number < bad else "look")
            clock.advance(60)
            await propose(sidecar, "absent")

    folder = tmp_path_factory.mktemp("ledgers")
    for bad in range(4):
        asyncio.run(write(bad))
    return folder


@pytest.fixture
def scorecard(ledgers, capsys, monkeypatch):
    monkeypatch.chdir(ledgers)

    def run(*arguments):
        status = main(["scorecard", "--day", DAY, *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


@contextlib.asynccontextmanager
async def mail_server(*, implicit_tls=None, **options):
    """Gives its address, and the list of what it has accepted."""
    accepted = []

    class Handler:
        async def handle_DATA(self, _server, _session, envelope):
            message = email.message_from_bytes(envelope.content, policy=email.policy.default)
            accepted.append((envelope.rcpt_tos, message))
            return "250 OK"

    async with await asyncio.get_running_loop().create_server(
        lambda: SMTP(Handler(), hostname="localhost", **options), "127.0.0.1", 0, ssl=implicit_tls
    ) as server:
        yield f"localhost:{server.sockets[0].getsockname()[1]}", accepted


def test_the_formula():
    assert Health.of({}).score == 100
    assert Health.of({Sign.PROPOSAL: 1, Sign.FAILED_CHECK: 2}).score == 0
    assert Health.of({Sign.SUCCESS: 4, Sign.FAILED_POSTCONDITION: 1}) == (1, 1, 0.75)


def test_it_lists_the_three_lowest_of_the_day(scorecard):
    status, text = scorecard("bad-0", "bad-1", "bad-2", "bad-3")
    rows = [line.split()[:2] for line in text.splitlines()[3:]]
    assert (status, rows) == (0, [["bad-3", "25.0"], ["bad-2", "50.0"], ["bad-1", "75.0"]])
    assert "of 0 active instances" in scorecard("bad-3", "--day", "2026-02-28")[1]


def test_a_running_sidecar_is_scored_from_masked_records(scorecard, tmp_path):
    with running(tmp_path) as sidecar:
        converse(sidecar.agent)
        _, text = scorecard(sidecar.address, "--data", sidecar.data, "--day", "today", "--json")
    [instance] = json.loads(text)["instances"]
    assert (instance["instance"], instance["score"]) == (sidecar.address, pytest.approx(SCORE))


def test_an_instance_that_cannot_be_read_is_named_beside_the_rest(scorecard):
    status, text = scorecard("absent", "bad-1")
    assert status == 1 and "75.0" in text and "absent was not read" in text


@pytest.mark.parametrize(
    "name", ["订单\r\nBcc: other@example.com", "=?utf-8?q?a=0D=0ABcc:_other@example.com?="]
)
async def test_a_name_stays_text_in_the_mail(scorecard, tmp_path, monkeypatch, name):
    shutil.copytree("bad-1", tmp_path / name)
    monkeypatch.chdir(tmp_path)
    async with mail_server() as (address, accepted):
        plain = ("--smtp", address, "--smtp-security", "none")
        status, text = await asyncio.to_thread(scorecard, name, *MAIL, *plain)
    [(recipients, message)] = accepted
    assert (status, recipients, message["Bcc"]) == (0, ["ops@example.com"], None)
    assert "other@example.com" in message["Subject"] and message["Subject"].isprintable()
    assert message.get_content().splitlines() == text.splitlines()


@pytest.mark.parametrize("security", ["starttls", "tls"])
@pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")
async def test_it_logs_in_only_to_a_trusted_server(scorecard, tmp_path, monkeypatch, security):
    def authenticator(_server, _session, _envelope, _mechanism, given):
        return AuthResult(success=tuple(given) == (b"ops", b"open sesame"), handled=False)

    issue = issuer_in(tmp_path)
    authority = issue("authority")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*issue("localhost", authority))
    tls = {"implicit_tls" if security == "tls" else "tls_context": context}
    login = {"authenticator": authenticator, "auth_required": True, "auth_require_tls": False}
    (tmp_path / "password").write_text("open sesame\n")
    monkeypatch.setenv("STATELATCH_SMTP_PASSWORD", "wrong word")
    async with mail_server(**tls, **login) as (address, accepted):

        def send(*more):
            flags = ("--smtp", address, "--smtp-security", security, "--smtp-user", "ops")
            return asyncio.to_thread(scorecard, "bad-1", *MAIL, *flags, *more)

        right = ("--smtp-password-file", tmp_path / "password")
        status, text = await send(*right)
        assert status == 1 and "certificate verify failed" in text
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
        status, text = await send()
        assert status == 1 and "535" in text and "wrong word" not in text and not accepted
        assert (await send(*right))[0] == 0 and len(accepted) == 1


async def test_a_server_without_starttls_gets_nothing(scorecard):
    async with mail_server() as (address, accepted):
        status, text = await asyncio.to_thread(scorecard, "bad-1", *MAIL, "--smtp", address)
    assert status == 1 and "STARTTLS" in text and not accepted


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (("--smtp", "25"), "needs --smtp"),
        (("--mail-to", "a@example.com\nBcc: b@example.com"), "is not one mail address"),
        (("--smtp-user", "ops"), "STATELATCH_SMTP_PASSWORD"),
        (("--smtp-user", "ops", "--smtp-security", "none"), "never sent in plain text"),
        (("--smtp-security", "ssl"), "use starttls, tls or none"),
    ],
)
async def test_a_wrong_mail_setting_is_named(scorecard, flags, told):
    async with mail_server() as (address, accepted):
        status, text = await asyncio.to_thread(scorecard, *MAIL, "--smtp", address, *flags)
    assert status == 2 and told in text and not accepted
