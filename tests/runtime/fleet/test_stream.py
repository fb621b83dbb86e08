"""Reading a ledger whose sessions move from chain to chain."""

import asyncio
import itertools
import json
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from statelatch import Subscriber
from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.ledger import pages
from tests.server.calls import (
    PROTO,
    YAML,
    note,
    opening,
    paused_commit,
    propose,
    records,
    report,
    shop,
    take,
    watching,
)
from tests.support.policies import write_policy
from tests.support.postgres import sql, writing_to
from tests.support.script import START_US
from tests.support.sidecars import served


async def zigzag(fleet, url):
    """Records 2 to 10 go to the chains 3, 2, 1, 3, 2, 1 and so on, and to each sidecar in turn."""
    a, b = fleet
    chains = itertools.cycle((3, 2, 1))

    async def next_chain(call, *arguments):
        with writing_to(url, next(chains)):
            return await call(*arguments)

    await next_chain(a.agent.OpenSession, opening())
    await next_chain(b.agent.OpenSession, opening("s2"))
    paid = await next_chain(propose, a, "pay", {"amount": 60})
    await next_chain(b.agent.Report, report(paid, {"paid": 60}))
    await next_chain(a.agent.SendEvent, note("key", "first"))
    await next_chain(b.agent.SendEvent, note("key", "second"))
    await next_chain(propose, a, "pay", {"amount": 30}, "s2")
    await next_chain(propose, b, "pay", {"amount": 30})
    await next_chain(propose, b, "unheard_of")


def numbers(found):
    return [record.number for record in found]


async def test_records_come_in_order_and_a_cursor_works_on_any_sidecar(join, database):
    fleet = [await join(), await join()]
    stream = fleet[0].audit.WatchRecords(watching(), metadata=fleet[0].admin)
    await zigzag(fleet, database)
    streamed, cursor = await take(stream, 10)
    assert numbers(streamed) == list(range(1, 11))
    assert [record.chain for record in streamed] == [1, *[3, 2, 1] * 3]

    request, paged = ListRecordsRequest(page_size=2), []
    for sidecar in (fleet * 3)[:5]:
        page = await sidecar.audit.ListRecords(request, metadata=sidecar.admin)
        paged, request.page_token = paged + list(page.records), page.next_page_token
    assert numbers(paged) == numbers(streamed) and not request.page_token
    shared = await records(fleet[1], page_size=1, session_id="s2", include_shared=True)
    assert numbers(shared) == [3, 4, 8]

    await fleet[0].agent.OpenSession(opening("s3"))
    resumed = fleet[1].audit.WatchRecords(watching(cursor), metadata=fleet[1].admin)
    assert numbers((await take(resumed, 1))[0]) == [11]


async def test_a_record_that_commits_after_a_higher_number_is_not_passed_over(join):
    slow, quick = await join(), await join()
    stream = quick.audit.WatchRecords(watching(), metadata=quick.admin)
    with paused_commit(slow) as reached:
        opened = slow.agent.OpenSession(opening())
        await reached.wait()
        await quick.agent.OpenSession(opening("s2", "u2"))
        assert numbers((await take(stream, 2))[0]) == [1, 3]
    await opened
    assert numbers((await take(stream, 1))[0]) == [2]


async def test_tips_from_a_standby_that_then_caught_up_move_no_cursor_back(join, monkeypatch):
    sidecar = await join()
    reader = sidecar.runtime.store.reader
    earlier = await reader.tips()
    await sidecar.agent.OpenSession(opening())
    reached = await reader.tips()
    monkeypatch.setattr(reader, "tips", lambda: asyncio.sleep(0, earlier))
    assert (await pages.read_page(reader, reached, pages.Filter())).end == reached


async def test_the_subscriber_checks_each_chain_and_resumes_elsewhere(join, database, tmp_path):
    def read(sidecar, last_session):
        with Subscriber(tmp_path / "place", sidecar.address, token=sidecar.token) as subscriber:
            found = []
            for record in subscriber:
                found.append(record.number)
                if record.session_id == last_session:
                    subscriber.close()
            return found

    fleet = [await join(), await join()]
    await zigzag(fleet, database)
    for sidecar, expected in zip(fleet, (list(range(1, 12)), [12]), strict=True):
        with writing_to(database, 2):
            await sidecar.agent.OpenSession(opening(sidecar.data.name))
        assert await asyncio.to_thread(read, sidecar, sidecar.data.name) == expected


@pytest.fixture(scope="module")
def original(postgres, tmp_path_factory):
    url, folder = postgres.new_database(), tmp_path_factory.mktemp("fleet")

    async def write():
        async with (
            served(shop(), folder / "a", store_url=url, instance="a") as a,
            served(shop(), folder / "b", store_url=url, instance="b") as b,
        ):
            await zigzag([a, b], url)

    asyncio.run(write())
    return url


@pytest.fixture
def run(original, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, url=original):
        status = main([*command.split(), "--store", url])
        return status, capsys.readouterr().out

    return run


def test_the_commands_follow_a_session_across_chains(run, tmp_path):
    status, text = run("verify --decisions")
    assert status == 0 and "10 records checked, 9 commands derived again" in text
    assert '"second"' in run("show s1")[1] and '"first"' in run("show s1 --at 6")[1]
    difference = run("diff s1 --from 6 --to 8")[1]
    assert '"first" → "second"' in difference and "account.spent: 60 → 90" in difference
    assert "record 8" in (blamed := run("blame s1 account")[1]) and "in session s2" in blamed
    assert [json.loads(line)["number"] for line in run("export")[1].splitlines()] == [*range(1, 11)]

    write_policy(tmp_path, YAML, PROTO)
    assert run("replay policy.yaml")[0] == 0
    write_policy(tmp_path, YAML.replace("limit: 100", "limit: 70"), PROTO)
    status, text = run("replay policy.yaml --json")
    assert status == 1 and '"s2"' in text.splitlines()[0]


def test_the_scorecard_scores_each_instance(run):
    day = datetime.fromtimestamp(START_US / 1e6, UTC).date()
    lowest, other = json.loads(run(f"scorecard --json --day {day}")[1])["instances"]
    assert (lowest["instance"], other["instance"]) == ("b", "a")
    assert lowest["score"] < other["score"] == 100


def test_a_checkpoint_shows_a_chain_that_was_cut_with_no_other_trace(
    run, original, postgres, tmp_path
):
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "key.pem").write_bytes(private)
    (tmp_path / "public.pem").write_bytes(public)
    longer, check = (
        postgres.new_database(original),
        "verify --checkpoint saved --public-key public.pem",
    )

    async def write():
        async with served(shop(), tmp_path / "data", store_url=longer) as sidecar:
            with writing_to(longer, 3):
                await sidecar.agent.OpenSession(opening("s3"))

    assert run("checkpoint saved --private-key key.pem")[0] == 0
    asyncio.run(write())
    assert run(check, longer)[0] == run("checkpoint saved --private-key key.pem", longer)[0] == 0
    assert (run("verify")[0], run(check)[0], run(check, longer)[0]) == (0, 1, 0)


TAMPERINGS = {
    "UPDATE records SET body = body || ' ' WHERE number = 6": "digest",
    "UPDATE records SET header = header || ' ' WHERE number = 5": "hash",
    "UPDATE records SET decision_id = NULL WHERE number = 4": "its header",
    "UPDATE records SET body = NULL, salt = NULL WHERE number = 9": "no erasure",
    "UPDATE records SET number = 99 WHERE number = 6": "missing",
    "DELETE FROM records WHERE number = 5": "missing",
    "DELETE FROM records WHERE chain = 2; UPDATE chains SET sequence = 0 WHERE chain = 2": "record",
    "UPDATE chains SET sequence = 2 WHERE chain = 3": "outside chain 3",
    "UPDATE chains SET hash = sha256(hash) WHERE chain = 2": "ends elsewhere",
    "INSERT INTO records SELECT 40, 1, kind, NULL, NULL, header, hash FROM records LIMIT 1": "40",
    "UPDATE state SET value = '0' WHERE part LIKE '%spent%null]'": "account",
    "UPDATE state SET part_key = 'hidden' WHERE part LIKE '%spent%null]'": "another name",
    "UPDATE state SET due_us = NULL": "s2",
    "DELETE FROM shared_writes WHERE chain = 3": "the index",
}


@pytest.mark.parametrize(("statement", "complaint"), TAMPERINGS.items())
def test_verify_finds_tampering(run, original, postgres, statement, complaint):
    url = postgres.new_database(original)
    sql(url, f"SET search_path = statelatch; {statement}")
    status, text = run("verify", url)
    assert status == 1 and complaint in text and "cannot be read" not in text
