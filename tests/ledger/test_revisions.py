import asyncio

import pytest

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.record import ENGINE_REVISION
from tests.cli.running import told
from tests.ledger.files import allow, blamed, forge, sql, verified
from tests.server.calls import failure, opening, proposal, propose, shop
from tests.support import postgres
from tests.support.sidecars import served

DENIAL = 3


@pytest.fixture
async def data(tmp_path):
    """A ledger of four records: the policy, a session, a denial and a grant."""
    async with served(shop(), tmp_path / "data") as sidecar:
        await sidecar.agent.OpenSession(opening())
        await propose(sidecar, "pay", {"amount": 101})
        await propose(sidecar, "pay", {"amount": 1})
    return tmp_path / "data"


def set_revision(data, revision, *sequences):
    for sequence in sequences:
        forge(data, sequence, lambda header, _: header.update(engine_revision=revision))


async def test_a_decision_of_an_earlier_revision_that_now_differs_is_reported_as_that(data):
    set_revision(data, 1, 1, 2, DENIAL)
    forge(data, DENIAL, allow)

    found = await verified(data, decisions=True)
    assert found.problems == []
    [(at, message)] = found.revised
    assert at.sequence == DENIAL
    assert message == (
        "engine revision 1 wrote it; its verdict was allow, and would now be deny GUARD_FAILED"
    )
    printed = await asyncio.to_thread(told, "verify", "--decisions", "--data", data)
    assert "1 command of an earlier engine revision" in printed


async def test_a_decision_of_an_earlier_revision_that_stands_is_not_reported(data):
    set_revision(data, 1, 1, 2, DENIAL)
    found = await verified(data, decisions=True)
    assert (found.problems, found.revised_count, found.derived_count) == ([], 0, 3)


async def test_the_hashes_and_effects_of_an_earlier_revision_are_still_verified(data):
    set_revision(data, 1, 1, 2, DENIAL, 4)
    forge(data, 4, lambda _, body: body["changes"][0].update(old=7))
    assert await blamed(data, decisions=True) == {4}
    sql(data, "UPDATE records SET salt = zeroblob(16) WHERE sequence = ?", DENIAL)
    assert DENIAL in await blamed(data)


async def test_a_forgery_cannot_pass_by_naming_an_earlier_revision(data):
    forge(data, DENIAL, allow)
    set_revision(data, 1, DENIAL)
    assert await blamed(data) == {DENIAL}


async def test_a_record_of_a_later_revision_is_not_passed(data):
    set_revision(data, ENGINE_REVISION + 1, 4)
    [(_, message)] = (await verified(data)).problems
    assert "upgrade first" in message


async def test_a_sidecar_refuses_a_file_that_a_later_revision_wrote(data):
    set_revision(data, ENGINE_REVISION + 1, 4)
    with pytest.raises(StartError, match=f"has engine revision {ENGINE_REVISION + 1}"):
        async with served(shop(), data):
            pass


async def test_a_fleet_names_its_revision_and_stops_a_sidecar_of_an_earlier_one(tmp_path, database):
    async with served(shop(), tmp_path, store_url=database) as sidecar:
        for _ in range(2):
            await sidecar.agent.OpenSession(opening())
            named = postgres.sql(database, "SELECT engine_revision FROM statelatch.format")
            assert named == [(ENGINE_REVISION,)]
            # As after a failover that lost the start of this sidecar.
            postgres.sql(database, "UPDATE statelatch.format SET engine_revision = 1")
        postgres.sql(
            database, f"UPDATE statelatch.format SET engine_revision = {ENGINE_REVISION + 1}"
        )
        call = sidecar.agent.Propose(proposal())
        assert await failure(call) == ("UNAVAILABLE", "STORE_FAILED")
        assert "a later release" in await call.details()
    with pytest.raises(StartError, match=f"has engine revision {ENGINE_REVISION + 1}"):
        async with served(shop(), tmp_path, store_url=database):
            pass
