"""Two policies in one fleet, as in a rolling update."""

import pytest

from statelatch_sidecar.domain.errors import PolicyRefused
from tests.runtime.fleet.watching import health_turns, is_serving, verdict
from tests.server.calls import (
    PROTO,
    YAML,
    assert_intact,
    entity,
    failure,
    opening,
    proposal,
    propose,
    records,
    report,
    session,
    shop,
)
from tests.support.policies import policy_from

SUPERSEDED = ("UNAVAILABLE", "POLICY_SUPERSEDED")
DONE = "  done: {final: true}"


def changed(*replacements):
    yaml, proto = YAML, PROTO
    for old, new in replacements:
        assert old in yaml + proto
        yaml, proto = yaml.replace(old, new), proto.replace(old, new)
    return policy_from(yaml, proto)


def with_a_state():
    return changed((DONE, f"{DONE}\n  later: {{actions: [look]}}"), ("goto: done", "goto: later"))


CLASHES = {
    "a renamed state": [
        ("initial: open", "initial: ready"),
        ("  open: {", "  ready: {renamed_from: open, "),
    ],
    "a renamed action": [("pay, ask", "pay, beg"), ("  ask:\n", "  beg:\n    renamed_from: ask\n")],
    "a removed state": [
        (DONE, "  over: {final: true}\nremoved_states: {done: over}"),
        ("goto: done", "goto: over"),
    ],
    "a field's type": [("int64 paid = 2", "string paid = 2"), ("result.paid + bonus", "\"'yes'\"")],
    "an entity's sharing": [("{type: t.Notes}", "{type: t.Notes, shared_by: session.subject}")],
}


async def test_each_decides_by_its_own_rules_and_a_grant_settles_by_its_issuers(join):
    tighter = changed(
        ("limit: 100, bonus: 0", "limit: 10, bonus: 7"),
        ("int64 spent = 1;", "int64 spent = 1; int64 added = 2;"),
        ("entities:", "entities:\n  more: {type: t.Notes}"),
        ("ask, finish]", "ask, finish, wave]"),
        (
            "  ask:\n",
            "  wave: {on_success: [{set: {more.paid: '1', account.added: '2'}}]}\n  ask:\n",
        ),
    )
    old, new = await join(), await join(tighter)
    await old.agent.OpenSession(opening())
    assert verdict(await propose(new, "pay", {"amount": 50})) == "GUARD_FAILED"
    await old.agent.Report(report(await propose(new, "pay", {"amount": 5}), {"paid": 5}))
    assert (await entity(old, "notes"))["paid"] == 12
    await old.agent.Report(report(await propose(new, "wave")))
    await new.agent.Report(report(await propose(old, "pay", {"amount": 50}), {"paid": 50}))
    assert (await entity(new, "notes"))["paid"] == 50
    assert await entity(new, "account") == {"spent": 55, "added": 2}

    decisions = await records(old, kinds=["RECORD_KIND_DECISION"])
    versions = {(record.instance, record.policy_version) for record in decisions}
    assert versions == {("a", shop().version), ("b", tighter.version)}
    await assert_intact(old)


async def test_only_a_session_in_an_added_state_is_refused_and_it_bars_a_rollback(join):
    old, new = await join(), await join(with_a_state())
    for session_id in ("s1", "s2"):
        await old.agent.OpenSession(opening(session_id))
    await old.agent.Report(report(await propose(new, "finish")))
    assert (await session(old)).state == "later"
    assert await failure(old.agent.Propose(proposal())) == SUPERSEDED
    assert verdict(await propose(new)) == verdict(await propose(old, session_id="s2")) == "ALLOW"
    assert await is_serving(old)
    with pytest.raises(PolicyRefused, match="`later`"):
        await join()
    await assert_intact(old)


async def test_an_added_state_is_known_to_a_sidecar_that_starts_after_a_rollback(join):
    new, _, late = await join(with_a_state()), await join(), await join()
    await new.agent.OpenSession(opening())
    await new.agent.Report(report(await propose(new, "finish")))
    assert await failure(late.agent.Propose(proposal())) == SUPERSEDED


@pytest.mark.parametrize("clash", CLASHES)
async def test_a_sidecar_that_could_misread_sessions_decides_nothing(join, clash):
    old = await join()
    new = await join(changed(*CLASHES[clash]))
    assert await failure(old.agent.OpenSession(opening())) == SUPERSEDED
    await new.agent.OpenSession(opening())
    granted = await propose(new)
    assert await failure(old.agent.Report(report(granted))) == SUPERSEDED
    await health_turns(old, serving=False)
    assert (await session(old)).session_id == "s1"

    await old.runtime.adopt(new.runtime.policy, "admin")
    await old.agent.Report(report(granted))
    await health_turns(old, serving=True)
    await assert_intact(old)


async def test_an_old_sidecar_that_restarts_stops_the_new_until_one_of_them_reloads(join):
    renamed = changed(*CLASHES["a renamed action"])
    new, other, old = await join(renamed), await join(renamed), await join()
    await old.agent.OpenSession(opening())
    assert await failure(other.agent.Propose(proposal())) == SUPERSEDED
    await health_turns(other, serving=False)
    await new.runtime.adopt(renamed, "admin")
    assert await failure(old.agent.Propose(proposal())) == SUPERSEDED
    await health_turns(other, serving=True)
    assert verdict(await propose(other)) == "ALLOW"
