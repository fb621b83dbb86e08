"""What the webhook is told of a hold."""

from tests.server.calls import opening, propose, report
from tests.server.people import list_holds, release
from tests.server.webhook.office import CONSOLE


async def test_a_hold_is_told_with_its_card_and_then_its_release(office):
    await office.hold("Look at this.")
    opened = await office.told("hold.opened")
    [held] = (await list_holds(office.sidecar)).holds
    hold_id = held.hold.hold_id
    assert (opened["hold_id"], opened["url"]) == (hold_id, f"{CONSOLE}/reviews/{hold_id}")
    assert opened["cause"] == "step" and opened["message"].endswith("Look at this.")

    await release(office.sidecar, hold_id, comment="A private remark.")
    ended = await office.told("hold.ended")
    assert (ended["hold_id"], ended["outcome"]) == (hold_id, "released")
    assert f"released by `{ended['actor']}`" in ended["message"]
    assert "private" not in ended["message"]

    await office.erase()
    assert await office.news() == []


async def test_a_late_report_ends_the_hold_of_an_unknown_outcome(office):
    await office.sidecar.agent.OpenSession(opening())
    decision = await propose(office.sidecar, "ship")
    await office.sidecar.agent.Report(report(decision, unknown="It timed out."))
    assert (await office.told("hold.opened"))["cause"] == "unknown_outcome"
    await office.sidecar.agent.Report(report(decision, "{}"))
    assert (await office.told("hold.ended"))["outcome"] == "reported"


async def test_an_erasure_ends_a_hold_but_not_that_of_an_earlier_session(office):
    await office.hold("Words to forget.")
    await office.told("hold.opened")
    await office.erase()
    ended = await office.told("hold.ended")
    assert (ended["outcome"], ended["session_id"], ended["url"]) == ("erased", "s1", "")
    assert "forget" not in ended["message"]

    await office.refund()
    await office.withdraw((await office.told("review.opened"))["decision_id"])
    await office.erase()
    assert await office.types() == ["review.ended"]
