"""What only the blocking client, or only the asyncio one, has to get right."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from statelatch import AsyncClient, AsyncSession, Client, ReportError, Session, SidecarError
from tests.client.bank import RENT, Teller


async def pay_later(grant):
    return {"cents": grant.params["cents"]}


@pytest.fixture
def client(sidecar):
    with Client(sidecar.address) as client:
        yield client


@pytest.mark.parametrize("pair", [(Client, AsyncClient), (Session, AsyncSession)])
def test_both_flavours_have_the_same_methods(pair):
    blocking, awaited = ({name for name in dir(kind) if name[0] != "_"} for kind in pair)
    assert blocking == awaited


def test_the_blocking_client_refuses_an_async_tool_before_proposing(session):
    before = session.get()
    with pytest.raises(TypeError, match="AsyncClient"):
        session.run("pay", RENT, pay_later)
    assert session.get() == before


def test_a_coroutine_returned_to_the_blocking_client_is_no_success(client, session):
    with pytest.raises(TypeError, match="AsyncClient"):
        session.run("note", {}, lambda grant: pay_later(grant))
    assert client.get_decision(session.get().hold.decision_id).outcome == "unknown"


def test_a_result_survives_a_client_that_was_closed_meanwhile(client, session):
    with pytest.raises(ReportError) as raised:
        session.run("pay", RENT, Teller(meanwhile=client.close))
    assert raised.value.value == {"cents": 500}


def test_threads_that_race_with_one_request_id_run_the_tool_once(session):
    teller = Teller()
    with ThreadPoolExecutor(8) as threads:
        runs = threads.map(lambda _: session.run("pay", RENT, teller, request_id="r"), range(8))
    assert sum(result.ran for result in runs) == len(teller.grants) == 1


async def test_the_asyncio_client_takes_a_plain_function_too(sidecar, session_id):
    async with AsyncClient(sidecar.address) as client:
        session = await client.open_session(session_id)
        assert (await session.run("pay", RENT, Teller())).outcome == "succeeded"


@pytest.mark.parametrize("persistent", [False, True], ids=["once", "again and again"])
async def test_a_cancelled_tool_is_reported_as_unknown(sidecar, client, session_id, persistent):
    started = asyncio.Future()

    async def hang(grant):
        started.set_result(grant.decision_id)
        await asyncio.Future()

    async with AsyncClient(sidecar.address) as awaited:
        session = await awaited.open_session(session_id)
        run = asyncio.create_task(session.run("pay", RENT, hang))
        decision_id = await started
        while run.cancel() and persistent:
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await run
    assert client.get_decision(decision_id).outcome == "unknown"


async def test_a_result_is_reported_although_its_caller_is_cancelled(sidecar, session_id, account):
    async with AsyncClient(sidecar.address) as client:
        session = await client.open_session(session_id)
        run = asyncio.create_task(session.run("pay", RENT, Teller(lambda: run.cancel())))
        with pytest.raises(asyncio.CancelledError):
            await run
    assert account()["paid_cents"] == 500


def test_the_asyncio_client_outlives_its_event_loops(sidecar, session_id, account):
    client = AsyncClient(sidecar.address)
    session = asyncio.run(client.open_session(session_id))
    for _ in range(3):
        assert asyncio.run(session.run("pay", RENT, pay_later)).outcome == "succeeded"
    assert len(client._transport._connections) == 1
    asyncio.run(client.close())
    with pytest.raises(SidecarError, match="the client is closed"):
        asyncio.run(session.get())
    assert account()["paid_cents"] == 1500


def test_event_loops_on_several_threads_share_an_asyncio_client(sidecar, session_id):
    client = AsyncClient(sidecar.address)

    async def pay(number):
        session = await client.open_session(f"{session_id}-{number}")
        return (await session.run("pay", RENT, pay_later)).outcome

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(asyncio.run, map(pay, range(8)))) == ["succeeded"] * 8
