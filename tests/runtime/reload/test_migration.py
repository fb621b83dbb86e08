"""Live sessions move with the policy, or the policy is refused."""

import asyncio
import json

import grpc
import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.admin_service_pb2 import GetPolicyRequest, ReloadPolicyRequest
from statelatch.v1.decision_pb2 import VERDICT_REVIEW
from statelatch.v1.record_pb2 import RECORD_KIND_ALERT, RECORD_KIND_MIGRATION
from statelatch.v1.review_service_pb2 import ResolveReviewRequest
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.problems import PolicyError
from tests.cli.running import told
from tests.ledger.files import blamed
from tests.runtime.reload.flows import FIVE, PROTO, THREE, Host
from tests.server.calls import assert_intact, records, until
from tests.support.policies import write_policy
from tests.support.sidecars import served, statelatch


@pytest.fixture
async def sidecar(tmp_path):
    policy = load_policy(write_policy(tmp_path, THREE, PROTO))
    async with served(policy, tmp_path / "data") as running:
        yield running


async def reload(sidecar, yaml, proto=PROTO):
    write_policy(sidecar.data.parent, yaml, proto)
    return await sidecar.administer.ReloadPolicy(ReloadPolicyRequest(), metadata=sidecar.admin)


async def refusal(sidecar, yaml, proto=PROTO):
    before = sidecar.runtime.policy.version
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await reload(sidecar, yaml, proto)
    assert caught.value.trailing_metadata()["statelatch-reason"] == "POLICY_REFUSED"
    assert sidecar.runtime.policy.version == before
    return (await records(sidecar, kinds=[RECORD_KIND_ALERT]))[-1].message


async def test_a_flow_grows_under_load_with_a_grant_and_a_review_open(sidecar):
    granted = await Host(sidecar, "granted").open("start")
    grant = await granted.propose("pay")
    reviewed = await Host(sidecar, "reviewed").open("start")
    review = await reviewed.propose("pay", cents=500)
    assert review.verdict == VERDICT_REVIEW
    finished, grown = [], asyncio.Event()

    async def customers(lane):
        while not grown.is_set() or len(finished) < 60:
            host = await Host(sidecar, f"{lane}-{len(finished)}").open()
            finished.append(await host.finish())

    load = asyncio.gather(*map(customers, range(12)))
    await until(lambda: len(finished) >= 12)
    reloaded = await reload(sidecar, FIVE)
    grown.set()
    await load

    await granted.report(grant)
    assert (await granted.session()).state == "packing"
    approval = ResolveReviewRequest(request_id="r", decision_id=review.decision_id, approve=True)
    await sidecar.review.ResolveReview(approval, metadata=sidecar.admin)
    claimed = await sidecar.agent.ClaimGrant(pb.ClaimGrantRequest(decision_id=review.decision_id))
    assert claimed.decision.grant.action == "charge"
    await reviewed.report(claimed.decision)
    finished += [await granted.finish(), await reviewed.finish()]

    assert {session.state for session in finished} == {"done"}
    for session in finished:
        job, account = (json.loads(session.entities[n].value_json) for n in ("job", "account"))
        assert account["spent_cents"] == job["paid_cents"] > 0
    assert len(await records(sidecar, kinds=[RECORD_KIND_MIGRATION])) == reloaded.moved_count >= 2
    await assert_intact(sidecar)


async def test_a_move_is_a_record_with_both_states(sidecar):
    await Host(sidecar, "s").open("start", "pay")
    await Host(sidecar, "untouched").open()
    await reload(sidecar, FIVE)
    [move] = await records(sidecar, kinds=[RECORD_KIND_MIGRATION])
    assert (move.session_id, move.state_before, move.state_after) == ("s", "paid", "packing")
    assert move.actor == "admin" and "`pay` becomes `charge`" in move.message
    assert not (await reload(sidecar, FIVE)).changed
    assert (await reload(sidecar, FIVE + "\n# Again.")).moved_count == 0


async def test_a_policy_that_strands_sessions_is_refused_with_their_count(sidecar):
    hosts = [await Host(sidecar, name).open("start", "pay") for name in "ab"]
    message = await refusal(sidecar, FIVE.replace("removed_states: {paid: packing}", ""))
    assert "2 sessions: in the state `paid`" in message
    assert (await hosts[0].finish()).state == "done"
    await assert_intact(sidecar)


async def test_a_policy_without_the_state_that_an_open_grant_leads_to_is_refused(sidecar):
    await (await Host(sidecar, "s").open("start")).propose("pay")
    await reload(sidecar, FIVE)
    message = await refusal(sidecar, FIVE.replace("removed_states: {paid: packing}", ""))
    assert "1 session: an unsettled `pay` leads to the state `paid`" in message


async def test_a_finished_session_strands_nothing_and_stays_finished(sidecar):
    host = await Host(sidecar, "s").open("start", "pay", "finish")
    await reload(sidecar, THREE.replace("done", "over"))
    assert (await host.session()).finished


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("int64 paid_cents", "double paid_cents", "job.paid_cents is retyped from int to double"),
        ("int64 paid_cents", "int32 paid_cents", "job.paid_cents is retyped"),
        ("int32 count", "uint32 count", "job.detail.count is retyped"),
        ("spent_cents", "used_cents", "1 shared entity: account.spent_cents is stored"),
        ("{type: t.Job}", "{type: t.Job, shared_by: session.subject}", "was the session's own"),
        ("job", "task", "the entity `job` is renamed to `task`"),
    ],
)
async def test_a_change_that_would_misread_stored_facts_is_refused(sidecar, before, after, message):
    await Host(sidecar, "s").open("start", "pay")
    assert message in await refusal(
        sidecar, THREE.replace(before, after), PROTO.replace(before, after)
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("string note", "bool note"),
        ("int32 count", "int64 count"),
        ("note = 2;", "note = 2; bool b = 9;"),
    ],
)
async def test_a_change_that_no_stored_fact_contradicts_is_taken(sidecar, before, after):
    host = await Host(sidecar, "s").open("start", "pay")
    assert (await reload(sidecar, THREE, PROTO.replace(before, after))).changed
    assert (await host.finish()).state == "done"


async def test_a_field_cannot_come_back_with_another_type(sidecar):
    await Host(sidecar, "s").open("start", "pay")
    without = THREE.replace(", set: {job.paid_cents: params.cents}", "")
    await reload(sidecar, without, PROTO.replace("int64 paid_cents = 1;", ""))
    again = PROTO.replace("int64 paid_cents = 1;", "string paid_cents = 7;")
    assert "stored with an earlier type" in await refusal(sidecar, without, again)


async def test_the_policy_in_effect_can_be_read(sidecar):
    reloaded = await reload(sidecar, FIVE)
    policy = await sidecar.administer.GetPolicy(GetPolicyRequest(), metadata=sidecar.admin)
    assert policy.version == reloaded.version and "billing" in policy.yaml
    assert list(policy.protos) == ["t.proto"]


async def test_a_start_refuses_to_strand_a_session_and_the_command_migrates_it(tmp_path):
    data, path = tmp_path / "data", write_policy(tmp_path, THREE, PROTO)
    async with served(load_policy(path), data) as sidecar:
        await Host(sidecar, "s").open("start", "pay")

    write_policy(tmp_path, FIVE.replace("removed_states: {paid: packing}", ""), PROTO)
    refusal = "1 session: in the state `paid`"
    run = statelatch("serve", "--listen", "127.0.0.1:0", path, "--data", data)
    assert run.returncode == 1 and refusal in run.stdout + run.stderr

    def migrate(*flags, status=0):
        return asyncio.to_thread(told, "migrate", path, "--data", data, *flags, status=status)

    for flags in (["--dry-run"], []):
        assert refusal in await migrate(*flags, status=1)

    write_policy(tmp_path, FIVE, PROTO)
    for flags in (["--dry-run"], []):
        plan = await migrate("--json", *flags)
        assert "1 session: the state `paid` becomes `packing`" in plan["moves"]
        assert plan["changed"] and plan["moved_count"] > 0
    assert "in effect already" in await migrate()
    assert not await blamed(data, decisions=True)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("renamed_from: started", "renamed_from: new", "still has the state `new`"),
        ("{paid: packing}", "{started: packing}", "already becomes"),
        ("{paid: packing}", "{paid: pakcing}", "did you mean `packing`"),
    ],
)
def test_a_move_that_makes_no_sense_fails_at_load(tmp_path, before, after, message):
    with pytest.raises(PolicyError, match=message):
        load_policy(write_policy(tmp_path, FIVE.replace(before, after), PROTO))


async def test_going_back_to_an_old_name_must_say_so(sidecar):
    await Host(sidecar, "s").open("start", "pay")
    renamed = THREE.replace("[pay]", "[charge]").replace("successes.pay", "successes.charge")
    await reload(sidecar, renamed.replace("  pay:\n", "  charge:\n    renamed_from: pay\n"))
    assert "give `pay` `renamed_from: charge`" in await refusal(sidecar, THREE)


async def test_a_rename_may_not_lose_a_count_that_a_rule_reads(sidecar):
    await Host(sidecar, "s").open("start", "pay")
    renamed = THREE.replace("[pay]", "[charge]").replace("successes.pay", "successes.charge")
    renamed = renamed.replace("  pay:\n", "  charge:\n")
    assert "the rule `once` counts it; give its successor" in await refusal(sidecar, renamed)
    await reload(sidecar, THREE.replace("session.successes.pay == 0", "'true'"))
    await reload(sidecar, renamed)


async def test_an_old_name_stays_while_a_grant_needs_it(sidecar):
    await (await Host(sidecar, "s").open("start")).propose("pay")
    await reload(sidecar, FIVE)
    assert "counts as `charge`" in await refusal(sidecar, FIVE.replace("renamed_from: pay", ""))


async def test_a_grants_steps_see_the_names_of_their_own_policy(sidecar):
    asks = "{when: 'session.state == \"started\" && session.successes.pay == 1', goto: paid,"
    await reload(sidecar, THREE.replace("{goto: paid,", asks))
    host = await Host(sidecar, "s").open("start")
    grant = await host.propose("pay")
    await reload(sidecar, FIVE)
    await host.report(grant)
    assert (await host.session()).state == "packing"


@pytest.mark.parametrize(
    ("sharing", "message"),
    [("", "shared in another way"), (", shared_by: session.attributes.org", "no value for")],
)
async def test_a_live_session_keeps_how_it_shares(sidecar, sharing, message):
    await Host(sidecar, "s").open()
    assert message in await refusal(sidecar, THREE.replace(", shared_by: session.subject", sharing))


async def test_a_finished_session_never_comes_back_to_life(sidecar):
    await Host(sidecar, "s").open("start", "pay", "finish")
    await reload(sidecar, THREE.replace("done", "over"))
    assert "finished in `done`" in await refusal(
        sidecar, THREE.replace("final: true", "actions: []")
    )
