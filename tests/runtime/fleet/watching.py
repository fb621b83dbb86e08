"""Looking at a fleet from outside, in few words."""

import asyncio

from grpc_health.v1 import health_pb2, health_pb2_grpc

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2
from tests.support.postgres import sql
from tests.support.waiting import becomes

STORE_FAILED = ("UNAVAILABLE", "STORE_FAILED")


def verdict(decision):
    """`ALLOW`, or the reason why not."""
    if decision.verdict == decision_pb2.VERDICT_ALLOW:
        return "ALLOW"
    return decision_pb2.Reason.Name(decision.reason).removeprefix("REASON_")


def get_decision(sidecar, decision):
    return sidecar.agent.GetDecision(pb.GetDecisionRequest(decision_id=decision.decision_id))


async def is_serving(sidecar, service=""):
    stub = health_pb2_grpc.HealthStub(sidecar.channel)
    answer = await stub.Check(health_pb2.HealthCheckRequest(service=service))
    return answer.status == answer.SERVING


async def health_turns(sidecar, *, serving):
    await becomes(lambda: is_serving(sidecar), serving)


async def someone_waits(url, event="advisory", count=1):
    query = """SELECT count(*) >= %s FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event = %s"""
    await becomes(lambda: asyncio.to_thread(sql, url, query, count, event), [(True,)])
