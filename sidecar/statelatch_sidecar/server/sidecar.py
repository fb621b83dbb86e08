"""A whole sidecar: its store, its runtime and its gRPC server, started and stopped in order."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from statelatch.v1 import (
    admin_service_pb2,
    agent_service_pb2,
    audit_service_pb2,
    review_service_pb2,
)
from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.errors import CallError, Cause, PolicyRefused, StartError
from statelatch_sidecar.ledger.sqlite import SqliteStore
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.backends.executor import Executor
from statelatch_sidecar.runtime.group import Clock
from statelatch_sidecar.runtime.reload import Reloader
from statelatch_sidecar.runtime.runtime import Runtime, system_clock
from statelatch_sidecar.server import addresses, tracing
from statelatch_sidecar.server.access import Access, Role
from statelatch_sidecar.server.admin import AdminService
from statelatch_sidecar.server.agent import AgentService
from statelatch_sidecar.server.audit import AuditService
from statelatch_sidecar.server.handlers import add_service
from statelatch_sidecar.server.hints import Hints
from statelatch_sidecar.server.review import ReviewService

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

    from statelatch_sidecar.server.webhook import Webhook

_OPTIONS = (
    # Otherwise two sidecars would silently share one port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)
# Every command is answered before this starts, so it only bounds the wait for a stalled stream.
_GRACE_S = 2


class Sidecar(NamedTuple):
    addresses: list[str]
    runtime: Runtime
    reloader: Reloader


@asynccontextmanager
async def serving(
    policy: Policy,
    data: Path,
    listen: Sequence[str],
    *,
    clock: Clock = system_clock,
    traces: "TracerProvider | None" = None,
    environment: Mapping[str, str] | None = None,
    webhook: "Webhook | None" = None,
    watch: bool = False,
) -> AsyncIterator[Sidecar]:
    """Serve until the block ends, then drain. Raises `StartError`."""
    for address in listen:
        addresses.check_free(address)
    async with AsyncExitStack() as running:
        hints = Hints()
        running.callback(hints.stop)
        await hints.prepare(policy)
        store = await SqliteStore.open(data)
        running.push_async_callback(store.close)
        runtime, access = Runtime(store, policy, clock), Access(data)

        server = grpc.aio.server(options=_OPTIONS, interceptors=tracing.interceptors(traces))
        executor = Executor(runtime, os.environ if environment is None else environment)
        reloader = Reloader(runtime, executor, hints.prepare)
        agent = AgentService(runtime, executor, hints)
        names = [
            add_service(server, agent_service_pb2, agent, access, Role.AGENT),
            add_service(server, review_service_pb2, ReviewService(runtime), access, Role.REVIEWER),
            add_service(
                server, admin_service_pb2, AdminService(runtime, reloader), access, Role.ADMIN
            ),
            add_service(server, audit_service_pb2, AuditService(runtime), access, Role.AUDITOR),
        ]
        health_service = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
        for name in names:
            await health_service.set(name, health_pb2.HealthCheckResponse.SERVING)
        reflection.enable_server_reflection(
            [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )
        bound = [addresses.listen(server, address) for address in listen]
        running.push_async_callback(server.stop, _GRACE_S)

        try:
            await runtime.start()
            running.push_async_callback(runtime.stop)
            if webhook:
                running.push_async_callback(await webhook.start(runtime, data))
            running.push_async_callback(executor.stop)
            await executor.start()
        except (StoreError, CallError) as error:
            if isinstance(error, CallError) and error.cause is Cause.POLICY_REFUSED:
                raise PolicyRefused(
                    f"the policy does not fit the sessions in {data}:\n{error}"
                ) from None
            raise StartError(f"cannot use the ledger in {data}: {error}") from None
        reloader.start(watch=watch)
        running.push_async_callback(reloader.stop)
        await server.start()
        running.push_async_callback(health_service.enter_graceful_shutdown)
        yield Sidecar(bound, runtime, reloader)
