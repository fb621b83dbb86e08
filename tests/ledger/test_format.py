"""The format, as docs/reference/ledger.md describes it."""

import base64
import json
import re

import pytest

from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.values import canonical
from statelatch_sidecar.ledger.sqlite.reader import SqliteReader
from statelatch_sidecar.ledger.sqlite.schema import STEPS
from tests.ledger.files import sql
from tests.server.calls import entity, failure, note, propose, records, report, session, shop
from tests.support import ROOT
from tests.support.sidecars import served

MANUAL = (ROOT / "docs/reference/ledger.md").read_text(encoding="utf-8")


def documented(name):
    functions = {}
    for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(code, functions)
    return functions[name]


def members_listed_under(heading):
    section = MANUAL.partition(f"### {heading}\n")[2].partition("\n#")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return set(re.findall(r"`(\w+)`", "".join(cells)))


async def refusal(data):
    with pytest.raises(StartError) as raised:
        async with served(shop(), data):
            pass
    return str(raised.value)


async def test_the_manual_checks_the_chain_and_lists_every_member(data):
    async with served(shop(), data) as sidecar:
        found = await records(sidecar)
    assert documented("check_chain")(found) == found[-1].hash
    with pytest.raises(AssertionError):
        documented("check_chain")(found[:3] + found[4:])
    assert members_listed_under("Header") == {m for r in found for m in json.loads(r.header)} | {
        "instance"
    }
    in_bodies = {m for r in found for m in json.loads(r.body_json)}
    # The shop's policy has no labels.
    assert members_listed_under("Body") == in_bodies | {"labels"}


async def test_the_manual_computes_the_fingerprint(data):
    async with served(shop(), data) as sidecar:
        [pending] = (await session(sidecar, "s2")).open_decision_ids
        [decision] = await records(sidecar, decision_id=pending)
        await sidecar.agent.Report(report(decision, {"paid": 9007199254740993}))
        for key, text in [("b", "old"), ("键", '"😀"\n\x01\x7f/'), ("b", "new"), ("empty", "")]:
            await sidecar.agent.SendEvent(note(key, text, "s2"))
        await sidecar.agent.Report(report(await propose(sidecar, "finish", {}, "s2")))
        notes, shown = await entity(sidecar, "notes", "s2"), await session(sidecar, "s2")

    [opened] = sql(data, "SELECT plain(body) AS body FROM records WHERE session_id = 's2' LIMIT 1")
    salt = base64.b64decode(json.loads(opened["body"])["identity"]["salt"])
    cells = [["notes", "texts", key, text] for key, text in notes["texts"].items()]
    cells.append(["notes", "paid", None, notes["paid"]])
    assert len(cells) == 4
    assert documented("fingerprint")(salt, "done", cells) == shown.fingerprint


def test_doubles_keep_their_canonical_form():
    written = canonical([1.0, 0.1, 1e-5, 1.5e-6, 1e15, 1e16])
    assert written == b"[1.0,0.1,0.00001,1.5e-6,1000000000000000.0,1e16]"


async def test_commits_are_synced_to_a_write_ahead_log(data):
    async with served(shop(), data) as sidecar:
        query = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
        assert await sidecar.runtime.store.own.fetch(query) == [("wal", 2)]


@pytest.mark.parametrize(
    ("pragma", "why"),
    [
        (f"user_version = {len(STEPS) + 1}", f"format {len(STEPS) + 1}"),
        ("application_id = 7", "not a Statelatch ledger"),
    ],
)
async def test_a_newer_format_or_another_database_is_refused_untouched(data, pragma, why):
    sql(data, f"PRAGMA {pragma}")
    before = (data / "ledger.db").read_bytes()
    assert why in await refusal(data)
    with pytest.raises(StartError, match=why):
        await SqliteReader.open(data)
    assert (data / "ledger.db").read_bytes() == before


async def test_a_file_that_is_no_database_is_refused_untouched(data):
    (data / "ledger.db").write_text("notes\n" * 100)
    assert "not a database" in await refusal(data)
    assert (data / "ledger.db").read_text() == "notes\n" * 100


async def test_a_damaged_record_is_named_when_it_is_read(data):
    sql(data, "UPDATE records SET body = x'ff' WHERE sequence = 3")
    async with served(shop(), data) as sidecar:
        call = sidecar.audit.ListRecords(pb.ListRecordsRequest(), metadata=sidecar.admin)
        assert await failure(call) == ("DATA_LOSS", "LEDGER_DAMAGED")
        assert "record 3" in await call.details()
    sql(data, "UPDATE records SET body = x'ff' WHERE sequence = 1")
    assert "record 1" in await refusal(data)
