"""The commands, on a ledger with dropped bodies, and with sessions that are gone or came back."""

import asyncio
import json
import signal
import subprocess
from types import SimpleNamespace

import pytest

from statelatch.v1.admin_service_pb2 import CreateBackupRequest
from statelatch.v1.agent_service_pb2 import OpenSessionRequest
from statelatch_sidecar.domain.times import to_datetime
from statelatch_sidecar.runtime.backups import BackupSchedule
from statelatch_sidecar.runtime.retention.schedule import DAY_US
from tests.cli.running import told
from tests.runtime.retention.calls import (
    PROTO,
    YAML,
    amend,
    archived,
    begin,
    close,
    erase,
    firm,
    pay,
    round_after,
)
from tests.server.calls import assert_intact, note, propose
from tests.server.people import SECRET
from tests.support.policies import write_policy
from tests.support.script import START_US
from tests.support.sidecars import STATELATCH, served, spawned
from tests.support.waiting import eventually


async def write(folder, store_url):
    ids, backups = {}, None if store_url else BackupSchedule(folder / "backups", 3650 * DAY_US, 9)
    options = {"store_url": store_url, "backup_schedule": backups}
    async with served(firm(budget="150"), folder / "data", **options) as sidecar:
        for name in ("old", "waiting", "expired"):
            await begin(sidecar, name, f"{name}-person")
        await amend(sidecar, "customer", "old-person", pin=SECRET)
        ids["dropped"] = (await pay(sidecar, 50, "old")).decision_id
        ids["kept"] = (await propose(sidecar, "ask", {}, "waiting")).decision_id
        await pay(sidecar, 10, "expired")
        await close(sidecar, "expired")
        await round_after(sidecar, 31, finished_days=1)

        ids["later"] = (await pay(sidecar, 20, "old")).decision_id
        for name in ("erased", "reopened"):
            await begin(sidecar, name, "erased-person")
            ids[name] = (await pay(sidecar, 30, name)).decision_id
        await close(sidecar, "reopened")
        await erase(sidecar, "erased-person")
        await begin(sidecar, "reopened", "new-person")
        await sidecar.agent.SendEvent(note("a", "text", "reopened"))
        # It is over the budget only with all that the other sessions have used.
        ids["denied"] = (await pay(sidecar, 11, "reopened")).decision_id
        count = (await assert_intact(sidecar)).record_count
        if backups:
            request = CreateBackupRequest(request_id="r")
            made = await sidecar.administer.CreateBackup(request, metadata=sidecar.admin)
            ids["backup"] = made.folder
    source = ("--store", store_url) if store_url else ("--data", folder / "data")
    policy = write_policy(folder / "policy", YAML, PROTO)
    return SimpleNamespace(**ids, source=source, count=count, policy=policy)


@pytest.fixture(scope="module")
def in_sqlite(tmp_path_factory):
    return asyncio.run(write(tmp_path_factory.mktemp("kept"), ""))


@pytest.fixture(scope="module")
def in_postgres(tmp_path_factory, postgres):
    return asyncio.run(write(tmp_path_factory.mktemp("kept"), postgres.new_database()))


@pytest.fixture(params=["in_sqlite", "in_postgres"])
def ledger(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def read(ledger):
    return lambda *arguments, **options: told(*arguments, *ledger.source, **options)


def test_show_gives_a_session_whose_opening_is_dropped(read):
    shown = read("show", "old")
    assert "customer.used = 70" in shown and "tenant.used = 140" in shown
    assert "subject      (dropped" in shown and "opened  (body dropped)" in shown
    assert SECRET not in shown and SECRET in read("show", "old", "--reveal")
    assert read("show", "old", "--json")["subject"] is None
    assert "are dropped" in read("show", "old", "--at", "3", status=2)


def test_show_tells_a_removed_session_from_a_new_one_with_its_id(read, ledger):
    assert "`erased` was erased in record" in read("show", "erased", status=2)
    assert "`expired` expired in record" in read("show", "expired", status=2)
    shown = read("show", "reopened", "--json")
    assert (shown["subject"], shown["closed"]) == ("new-person", False)
    earlier = read("show", ledger.denied, "--json")["earlier"]
    assert [record["kind"] for record in earlier] == ["session_opened", "event"]


def test_show_says_what_is_lost_of_a_decision(read, ledger):
    for gone in (ledger.dropped, ledger.erased, ledger.reopened):
        shown = read("show", gone)
        assert "allow" in shown and "was removed by" in shown and "pay succeeded" in shown
        assert read("show", gone, "--json")["reads"] is None
    shown = read("show", ledger.kept)
    assert "no longer known" in shown and "Its review is still open" in shown
    assert read("show", "waiting", "--json")["open_decision_ids"] == [ledger.kept]
    assert "customer.used = 50" in read("show", ledger.later)


def test_diff_and_blame_name_the_writers(read):
    assert "customer.used: 0 → 70" in read("diff", "old")
    assert "are dropped" in read("diff", "old", "--from", "3", status=2)
    assert "no session `erased`" in read("blame", "erased", status=2)
    blamed = {f["path"]: f for f in read("blame", "old", "--json")["fields"]}
    pin = blamed["customer.pin"]
    assert (pin["value"], pin["cause"]) == ("[redacted]", "CorrectEntity")
    assert pin["written_by"]["actor"] == "admin"
    assert "in session reopened" in read("blame", "old", "tenant")


def test_export_and_watch_mark_each_dropped_body(read, ledger):
    exported = read("export", "--reveal")
    lines = [json.loads(line) for line in exported.splitlines()]
    assert [line["number"] for line in lines] == list(range(1, ledger.count + 1))
    assert "erased-person" not in exported and SECRET not in exported
    assert len(read("export", "--kind", "erasure").splitlines()) == 3

    command = [*STATELATCH, "watch", *ledger.source]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as watching:
        marked = 0
        while ledger.denied not in (line := next(watching.stdout)):
            marked += "(body dropped)" in line
        watching.send_signal(signal.SIGTERM)
        watching.stdout.read()
    assert (watching.returncode, marked) == (0, sum(line["body_dropped"] for line in lines))


def test_a_scenario_needs_its_own_bodies_but_not_those_of_others(read):
    assert "dropped the first records" in read("scenario", "old", status=2)
    assert "was erased" in read("scenario", "erased", status=2)
    written = read("scenario", "reopened", "--reveal")
    assert "used: 140" in written and "within_budget" in written


def test_summaries_say_what_they_left_out(read):
    summary = read("shadow", "--json")
    assert (summary["calls"], summary["left_out"]) == (3, 4)
    assert "for lack of a body: 4 calls" in read("shadow")
    day = to_datetime(START_US).date()
    assert "for lack of a body: 4 records" in read("scorecard", "--day", day)


def test_replay_counts_what_the_sessions_that_it_leaves_out_have_used(read, ledger):
    same = read("replay", ledger.policy, "--set", "budget=150")
    assert "Nothing changes. Replayed 1 call in 1 session" in same
    assert "for lack of their bodies: 5 sessions" in same
    assert "1 change in 1 session" in read("replay", ledger.policy, "--set", "budget=151", status=1)


def test_a_backup_and_a_copy_keep_the_base(in_sqlite, database, tmp_path):
    restored = ("--data", tmp_path / "restored")
    printed = told("restore", in_sqlite.backup, *restored)
    last = json.loads(told("export", *in_sqlite.source).splitlines()[-1])
    assert f"{in_sqlite.count} records" in printed and last["time"][:19] in printed
    told("copy", *restored, "--store", database)
    verified = told("verify", "--decisions", *in_sqlite.source)
    assert told("verify", "--decisions", "--store", database) == verified

    async def go_on():
        async with served(firm(budget="150"), tmp_path / "fleet", store_url=database) as sidecar:
            assert (await erase(sidecar, "expired-person")).erased_entities == [
                "customer",
                "member",
            ]
            await round_after(sidecar, 70)
            await assert_intact(sidecar)

    asyncio.run(go_on())


def test_a_database_is_not_ignored_beside_a_folder_or_a_sidecar(in_sqlite, tmp_path):
    store = ("--store", "postgresql://127.0.0.1:1/none")
    for other in (in_sqlite.source, ("--sidecar", f"unix:{tmp_path}/none")):
        assert "leave out --sidecar and --data" in told("verify", *store, *other, status=2)


def test_a_real_sidecar_archives_lists_and_erases(in_sqlite, tmp_path):
    data, quickly = tmp_path / "data", ("--archive-every", "1s", "--keep-bodies", "1ms")
    with spawned(in_sqlite.policy, data, *quickly) as sidecar:
        there = ("--sidecar", sidecar.address, "--data", data)
        for number in range(51):
            names = {"session_id": f"s{number}", "subject": "ann" if number else "bob"}
            sidecar.agent.OpenSession(OpenSessionRequest(**names, attributes={"tenant": "acme"}))
        eventually(lambda: "(dropped" in told("show", "s50", *there))
        assert sum("identity" in line["body"] for line in archived(data / "archives")) == 51

        first = told("sessions", "--json", *there)
        assert len(first["sessions"]) == 50 and "\n\nThere are more" in told("sessions", *there)
        assert "bob" in told("sessions", "--page-token", first["next_page_token"], *there)
        printed = told("erase", "--session", "s1", "--comment", "request 6", *there)
        assert "Erased 1 session" in printed and "1 record in the archives" in printed
        printed = told("erase", "ann", "--comment", "request 7", *there)
        assert "Erased 49 sessions" in printed and "49 records in the archives" in printed
        assert "Nothing was erased" in told("erase", "Bob", "--comment", "request 8", *there)
        assert told("sessions", "--subject", "ann", *there) == "No sessions.\n"
        assert "intact" in told("verify", "--decisions", *there)
