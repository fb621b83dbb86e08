from statelatch.v1.record_pb2 import RECORD_KIND_SESSION_CLOSED
from statelatch_sidecar.runtime.retention import idle
from statelatch_sidecar.runtime.retention.schedule import DAY_US
from tests.runtime.retention.calls import DAY_S, begin, firm, pay
from tests.server.calls import propose, records, report
from tests.support.sidecars import served
from tests.support.waiting import becomes


async def closed(sidecar):
    found = await records(sidecar, kinds=[RECORD_KIND_SESSION_CLOSED])
    assert {record.actor for record in found} <= {"sidecar"}
    return sorted(record.session_id for record in found)


async def test_only_a_session_in_which_nothing_happens_or_waits_is_closed(sidecar, monkeypatch):
    monkeypatch.setattr(idle, "_PAGE_SESSIONS", 2)
    sessions = idle.IdleSessions(sidecar.runtime, DAY_US)

    async def closed_after(days):
        sidecar.clock.advance(days * DAY_S)
        await sessions.sweep()
        return await closed(sidecar)

    for name in ("active", "granted", "asked", "final"):
        await begin(sidecar, name, name)
    granted = await propose(sidecar, "pay", {"amount": 1}, "granted")
    await propose(sidecar, "ask", {}, "asked")
    await sidecar.agent.Report(report(await propose(sidecar, "finish", {}, "final")))
    assert await closed_after(0.75) == []
    await pay(sidecar, 1, "active")
    await begin(sidecar, "late", "late")
    assert await closed_after(0.25) == ["s1"]
    await sidecar.agent.Report(report(granted))
    assert await closed_after(0.75) == ["active", "late", "s1"]
    assert await closed_after(0.25) == ["active", "granted", "late", "s1"]


async def test_a_sidecar_sweeps_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(idle.IdleSessions, "poll_s", 0.002)
    async with served(firm(), tmp_path / "data", idle_us=DAY_US) as sidecar:
        await begin(sidecar)
        sidecar.clock.advance(DAY_S)
        await becomes(lambda: closed(sidecar), ["s1"])
