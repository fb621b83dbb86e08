"""What a fleet does to the world outside: calls to backends, and alerts."""

import asyncio

import pytest

from statelatch_sidecar.ledger.postgres import bookmarks
from statelatch_sidecar.server.webhook import sender as webhook
from tests.runtime.backends.bank import TOKEN, execution, outcome, policy_for
from tests.runtime.backends.fakes import HttpFake, Reply
from tests.server.calls import assert_intact, opening, propose, records, until
from tests.server.webhook import receiving as alerts
from tests.support.policies import policy_from
from tests.support.postgres import sql, writing_to
from tests.support.proxy import proxied
from tests.support.waiting import becomes


@pytest.fixture
def backend():
    with HttpFake().running() as running:
        yield running


@pytest.fixture
def banker(join, backend):
    environment = {"BANK": backend.address, "TOKEN": TOKEN}
    return lambda url=None: join(policy_for("http"), url, environment=environment)


async def test_a_repeat_elsewhere_waits_for_the_one_call_which_a_start_leaves_alone(
    banker, backend
):
    first, request = await banker(), execution()
    await first.agent.OpenSession(opening())
    backend.will(Reply({"paid": 5}, hangs=True))
    calls = [first.agent.Execute(request)]
    await until(lambda: backend.calls)
    second = await banker()
    calls.append(second.agent.Execute(request))
    await until(lambda: second.runtime.notifier._waiters)
    backend.release.set()
    own, repeat = await asyncio.gather(*calls)
    assert (outcome(own), outcome(repeat), len(backend.calls)) == ("succeeded", "succeeded", 1)
    assert repeat.decision.duplicate and repeat.result_text == own.result_text


async def test_a_call_whose_sidecar_is_lost_ends_as_unknown(banker, backend, postgres, database):
    with proxied(postgres.port) as proxy:
        lost = await banker(database.replace(str(postgres.port), str(proxy.port)))
        other, request = await banker(), execution()
        await lost.agent.OpenSession(opening())
        backend.will(Reply({"paid": 5}, hangs=True))
        own = lost.agent.Execute(request)
        await until(lambda: backend.calls)
        proxy.freeze()
        repeat = other.agent.Execute(request)
        await until(lambda: other.runtime.notifier._waiters)
        other.clock.advance(3600)
        assert (outcome(await repeat), len(backend.calls)) == ("unknown", 1)

        proxy.thaw()
        backend.release.set()
        assert outcome(await own) == "succeeded"
        await lost.stop()
    await assert_intact(other)


async def test_failures_on_three_sidecars_open_one_circuit_with_one_probe(banker, backend):
    fleet = [await banker() for _ in range(3)]

    async def look_on_each():
        calls = (s.agent.Execute(execution("cached", {"key": "k"}, s.data.name)) for s in fleet)
        return [asyncio.ensure_future(call) for call in calls]

    for sidecar in fleet:
        await sidecar.agent.OpenSession(opening(sidecar.data.name, sidecar.data.name))
    backend.will(*[Reply(status=500)] * 3, Reply(hangs=True))
    await asyncio.gather(*await look_on_each())
    for sidecar in fleet:
        refused = await sidecar.agent.Execute(execution(session_id=sidecar.data.name))
        assert outcome(refused) == "BACKEND_UNAVAILABLE"

    fleet[0].clock.advance(61)
    looks = await look_on_each()
    await until(lambda: sum(look.done() for look in looks) == 2)
    backend.release.set()
    await asyncio.gather(*looks)
    assert len(backend.calls) == 4
    assert len(await records(fleet[1], kinds=["RECORD_KIND_CIRCUIT"])) == 3
    await assert_intact(fleet[2])


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(webhook, "_RETRY_S", 0.02)
    monkeypatch.setattr(webhook, "_RENEW_S", 0.02)
    with alerts.Receiver().running() as running:
        yield running


@pytest.fixture
def sender(join, receiver):
    hook = webhook.Webhook(receiver.address, alerts.SECRET)
    return lambda url=None: join(policy_from(alerts.YAML, alerts.PROTO), url, webhook=hook)


def bookmark(database, column):
    return asyncio.to_thread(sql, database, f"SELECT {column} FROM statelatch.bookmarks")


async def test_one_sidecar_sends_every_chains_alerts_however_slowly(sender, receiver, database):
    fleet = [await sender() for _ in range(3)]
    receiver.will(Reply(hangs=True))
    for chain, sidecar in zip((3, 2, 1), fleet, strict=True):
        with writing_to(database, chain):
            await alerts.say(sidecar, f"in {chain}")
    await receiver.messages(1)
    [(held_until,)] = await bookmark(database, "held_until")
    await becomes(lambda: bookmark(database, f"held_until > '{held_until}'"), [(True,)])
    receiver.release.set()
    assert await receiver.messages(3) == ["in 3", "in 2", "in 1"]


@pytest.mark.parametrize("how", ["stops", "falls silent"])
async def test_another_takes_over_where_the_sender_was(sender, receiver, postgres, database, how):
    with proxied(postgres.port) as proxy:
        first = await sender(database.replace(str(postgres.port), str(proxy.port)))
        second = await sender()
        receiver.will(Reply(), Reply(hangs=True))
        await alerts.say(second, "one", "two", "three")
        await receiver.messages(2)
        if how == "stops":
            await first.stop()
        else:
            proxy.freeze()
            earlier = f"held_until - interval '{bookmarks.HELD_S}s'"
            while len(receiver.calls) < 3:
                sql(database, f"UPDATE statelatch.bookmarks SET held_until = {earlier}")
                await asyncio.sleep(0.05)
        assert await receiver.messages(4) == ["one", "two", "two", "three"]
        proxy.thaw()
        await first.stop()


async def test_a_fleet_reminds_once_of_a_review_whose_sender_has_gone(sender, receiver):
    first = await sender()
    await alerts.say(first, "sending")
    await receiver.messages(1)
    second, third = await sender(), await sender()
    await propose(second, "refund", {"amount": 200})
    await alerts.say(second, "announced")
    await receiver.messages(3)
    await first.stop()
    second.clock.advance(46 * 60)
    await until(lambda: "review.expiring" in receiver.types())
    await alerts.say(third, "last")
    await until(lambda: receiver.alerts()[-1]["message"] == "last")
    assert [t for t in receiver.types() if t != "alert"] == ["review.opened", "review.expiring"]
