"""The people around a sidecar, and the accidents that happen to it."""

import asyncio
import json

from statelatch.v1 import admin_service_pb2 as admin_pb
from statelatch.v1 import audit_service_pb2 as audit_pb
from statelatch.v1 import review_service_pb2 as review_pb
from statelatch.v1.decision_pb2 import OUTCOME_FAILED, OUTCOME_SUCCEEDED
from statelatch.v1.session_pb2 import HOLD_CAUSE_UNKNOWN_OUTCOME
from tests.simulation.hosts import answer_to, result_text, subject
from tests.simulation.sidecar import policies


async def review(name, world, network):
    while world.busy:
        await world.pause(0.1)
        listed = await network.call(name, "list_reviews", review_pb.ListReviewsRequest(page_size=5))
        for waiting in listed.reviews if listed else ():
            # Now and then someone answers what does not wait for them.
            if not waiting.cannot_approve or world.chance(0.1):
                request = review_pb.ResolveReviewRequest(**answer_to(waiting, world))
                await network.call(name, "resolve_review", request)


async def release(name, world, network):
    while world.busy:
        await world.pause(0.3)
        listed = await network.call(name, "list_holds", review_pb.ListHoldsRequest(page_size=5))
        for held in listed.holds if listed else ():
            request = review_pb.ReleaseHoldRequest(
                request_id=world.new_id("h"),
                hold_id=held.hold.hold_id,
                state="left" if world.chance(0.1) else "",
            )
            if held.hold.cause == HOLD_CAUSE_UNKNOWN_OUTCOME:
                request.outcome = world.rng.choice([OUTCOME_SUCCEEDED, OUTCOME_FAILED])
            if request.outcome == OUTCOME_SUCCEEDED:
                request.result_text = result_text(world, held.action)
            await network.call(name, "release_hold", request)


async def correct(name, world, network):
    while world.busy:
        await world.pause(0.15)
        wallet = {"entity": "wallet", "shared_key": subject(world)}
        found = await network.call(name, "get_entity", admin_pb.GetEntityRequest(**wallet))
        field = world.rng.choice(["allowance"] * 3 + ["spent"])
        request = admin_pb.CorrectEntityRequest(
            **wallet,
            request_id=world.new_id("k"),
            fields_json=json.dumps({field: world.rng.randrange(10)}),
            expected_versions=dict(found.entity.field_versions),
            comment="As agreed.",
        )
        await network.call(name, "correct_entity", request)


async def audit(name, world, network):
    """Often enough that retention drops few bodies which were not derived again."""
    while world.busy:
        await asyncio.sleep(world.rng.uniform(1, 4))
        await verify(name, network)


async def verify(name, network):
    await network.call(name, "verify_ledger", audit_pb.VerifyLedgerRequest(decisions=True))


async def meddle(world, sidecar):
    loop, rng = asyncio.get_running_loop(), world.rng
    while world.busy:
        await world.pause(0.1)
        if world.strikes("clock forward", 0.02):
            world.clock_offset_s += rng.choice([0.5, 0.5, 3, 3600])
        if world.strikes("clock back", 0.02):
            world.clock_offset_s -= rng.choice([0.01, 0.5, 3, 10])
        if world.strikes("full disk", 0.01):
            sidecar.disk.full_until_s = loop.time() + rng.uniform(0, 0.6)
        if sidecar.is_up and world.strikes("reload", 0.15):
            sidecar.spawn(sidecar.reload(rng.choice(policies())))
        elif sidecar.is_up and world.strikes("crash at any moment", 0.015):
            sidecar.kill()
        elif sidecar.is_up and world.strikes("orderly stop", 0.015):
            sidecar.stop()
