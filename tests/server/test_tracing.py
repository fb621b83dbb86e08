import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch_sidecar.domain.limits import KIB
from statelatch_sidecar.server.telemetry.providers import Providers
from tests.server.calls import (
    DEADLINE_S,
    batch,
    failure,
    opening,
    paused_commit,
    proposal,
    propose,
    records,
    shop,
    until,
    watching,
)
from tests.support.sidecars import served

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
async def traced(data):
    """A sidecar, and a function that gives the calls' spans which have ended."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    async with served(shop(), data, telemetry=Providers(provider)) as sidecar:
        await sidecar.agent.OpenSession(opening())
        exporter.clear()
        yield sidecar, lambda: [s for s in exporter.get_finished_spans() if s.name.startswith("/")]


async def status_of(spans):
    await until(spans)
    [span] = spans()
    number = span.attributes["rpc.grpc.status_code"]
    return next(code.name for code in grpc.StatusCode if code.value[0] == number)


async def test_a_span_joins_the_callers_trace(traced):
    sidecar, spans = traced
    await sidecar.agent.Propose(proposal(), metadata=[("traceparent", f"00-{TRACE}-{PARENT}-01")])
    [span] = spans()
    assert span.name == "/statelatch.v1.AgentService/Propose"
    assert (span.context.trace_id, span.parent.span_id) == (int(TRACE, 16), int(PARENT, 16))


async def test_a_denial_is_a_successful_call(traced):
    sidecar, spans = traced
    await propose(sidecar, "absent")
    assert await status_of(spans) == "OK"


async def test_a_failed_call_has_its_code(traced):
    sidecar, spans = traced
    await failure(sidecar.agent.Propose(proposal(session_id="absent")))
    assert await status_of(spans) == "NOT_FOUND"


async def test_a_failed_stream_has_its_code(traced):
    sidecar, spans = traced
    assert await sidecar.audit.WatchRecords(watching()).code() == grpc.StatusCode.PERMISSION_DENIED
    assert await status_of(spans) == "PERMISSION_DENIED"


async def test_a_failed_commit_is_an_error(traced):
    sidecar, spans = traced
    await sidecar.runtime.store.own.fetch("PRAGMA query_only = ON")
    await failure(sidecar.agent.Propose(proposal()))
    assert await status_of(spans) == "UNAVAILABLE" and not spans()[0].status.is_ok


async def test_a_call_that_its_caller_gave_up_is_no_success(traced):
    sidecar, spans = traced
    with paused_commit(sidecar) as reached:
        call = sidecar.agent.Propose(proposal())
        await reached.wait()
        call.cancel()
        assert await status_of(spans) == "CANCELLED"


async def test_a_call_past_its_deadline_is_no_success(traced):
    sidecar, spans = traced
    with paused_commit(sidecar):
        await sidecar.agent.Propose(proposal(), timeout=DEADLINE_S).code()
        # The caller's own cancellation races with the deadline on the sidecar's side.
        assert await status_of(spans) in ("DEADLINE_EXCEEDED", "CANCELLED")


async def test_a_stalled_subscriber_that_leaves_ends_its_span_quietly(traced, caplog):
    sidecar, spans = traced
    large = [proposal("absent", {"text": "x" * 128 * KIB}) for _ in range(20)]
    await sidecar.agent.Batch(batch(*large))
    async with grpc.aio.insecure_channel(sidecar.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        stream = AuditServiceStub(channel).WatchRecords(watching(), metadata=sidecar.admin)
        await stream.read()
        await records(sidecar)
        stream.cancel()

    def watches():
        return [span for span in spans() if span.name.endswith("WatchRecords")]

    assert await status_of(watches) == "CANCELLED" and not caplog.text


async def test_health_can_be_watched_and_is_not_traced(traced):
    sidecar, spans = traced
    health, request = health_pb2_grpc.HealthStub(sidecar.channel), health_pb2.HealthCheckRequest()
    stream = health.Watch(request)
    assert (await stream.read()).status == health_pb2.HealthCheckResponse.SERVING
    stream.cancel()
    await health.Check(request)
    assert not spans()
