"""A session's user messages go when the bodies that brought them do."""

from statelatch.v1.decision_pb2 import VERDICT_ALLOW, VERDICT_DENY
from statelatch_sidecar.ledger.loading import load
from tests.runtime.retention.calls import round_after, traces
from tests.server.calls import assert_intact, event, opening, propose, report
from tests.support.policies import policy_from
from tests.support.sidecars import Clock, served

POLICY = """
initial: open
states: {open: {actions: [go]}}
actions:
  go: {guards: [{name: confirmed, require: '"yes-please" in session.user_messages'}]}
"""


def say(sidecar, text):
    return sidecar.agent.SendEvent(event("user_message", {"text": text}))


async def messages(sidecar):
    [session] = (await load(sidecar.runtime.store.reader, [("session", "s1")])).values()
    return list(session.user_messages)


async def test_each_message_goes_with_its_own_body(tmp_path, store_url):
    async with served(policy_from(POLICY), tmp_path / "data", store_url=store_url) as sidecar:
        await sidecar.agent.OpenSession(opening())
        await say(sidecar, "yes-please")
        await round_after(sidecar, 20)
        await say(sidecar, "second-message")
        granted = await propose(sidecar, "go")
        assert granted.verdict == VERDICT_ALLOW
        await sidecar.agent.Report(report(granted))

        await round_after(sidecar, 11)
        assert await messages(sidecar) == ["second-message"]
        assert (await propose(sidecar, "go")).verdict == VERDICT_DENY
        found = await assert_intact(sidecar)
        assert (found.derived_count, found.skipped_count) == (3, 1)

        await round_after(sidecar, 20)
        assert await messages(sidecar) == []
        await assert_intact(sidecar)
        await sidecar.runtime.store.wipe(sidecar.runtime.transactions.lock)
        assert not await traces(sidecar, store_url, "second-message", in_archives=False)


async def test_ten_later_messages_all_stay(tmp_path):
    async with served(policy_from(POLICY), tmp_path / "data") as sidecar:
        await sidecar.agent.OpenSession(opening())
        await say(sidecar, "old")
        await round_after(sidecar, 20)
        for number in range(11):
            await say(sidecar, str(number))
        await round_after(sidecar, 11)
        assert await messages(sidecar) == list(map(str, range(1, 11)))
        await assert_intact(sidecar)


async def test_another_sidecar_does_not_bring_a_message_back_from_memory(tmp_path, database):
    clock, policy = Clock(), policy_from(POLICY)
    async with (
        served(policy, tmp_path / "one", clock, store_url=database) as one,
        served(policy, tmp_path / "two", clock, store_url=database) as two,
    ):
        await one.agent.OpenSession(opening())
        await say(one, "old")
        await round_after(two, 31)
        await say(one, "new")
        assert await messages(two) == ["new"]
        await assert_intact(one)
