"""A whole sidecar: its store, its runtime and its gRPC server, started and stopped in order."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import grpc

from statelatch.v1 import (
    admin_service_pb2,
    agent_service_pb2,
    audit_service_pb2,
    caller_service_pb2,
    review_service_pb2,
)
from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.errors import CallError, Cause, PolicyRefused, StartError
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.store import SharedStore, Store, StoreError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.backends.executor import Executor
from statelatch_sidecar.runtime.backups import Backups, BackupSchedule
from statelatch_sidecar.runtime.clock import Clock, system_clock
from statelatch_sidecar.runtime.faults import log
from statelatch_sidecar.runtime.reload import Reloader
from statelatch_sidecar.runtime.retention.eraser import Eraser
from statelatch_sidecar.runtime.retention.idle import IdleSessions
from statelatch_sidecar.runtime.retention.schedule import (
    RetentionSchedule,
    RetentionSettings,
)
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.access.authentication import Access, SsoSettings
from statelatch_sidecar.server.access.caller import CallerService
from statelatch_sidecar.server.access.roster import Role, parse_roster
from statelatch_sidecar.server.access.rotation import RotatingFiles
from statelatch_sidecar.server.admin import AdminService
from statelatch_sidecar.server.agent.hints import Hints
from statelatch_sidecar.server.agent.service import AgentService
from statelatch_sidecar.server.review.service import ReviewService
from statelatch_sidecar.server.session_list import ServedAuditService
from statelatch_sidecar.server.telemetry import tracing
from statelatch_sidecar.server.telemetry.observers import observe
from statelatch_sidecar.server.telemetry.providers import Providers
from statelatch_sidecar.server.transport import addresses, discovery
from statelatch_sidecar.server.transport.admission import Admission
from statelatch_sidecar.server.transport.handlers import add_service

if TYPE_CHECKING:
    from statelatch_sidecar.server.access.sso import SingleSignOn
    from statelatch_sidecar.server.webhook.sender import Webhook

_OPTIONS = (
    # Otherwise two sidecars would silently share one port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
    # An ID token lists groups. By default gRPC refuses some calls at random from 8 KiB on.
    ("grpc.max_metadata_size", 16 * limits.KIB),
    # A limit for each method. gRPC cancels any more calls, far faster than Python could.
    ("grpc.server.max_pending_requests", limits.UNREAD_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", limits.UNREAD_CALLS),
    ("grpc.server_max_unrequested_time_in_server", limits.UNREAD_S),
    # Otherwise each pending call may buffer megabytes before it is read.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)
# Every command is answered before this starts, so it only bounds the wait for a stalled stream.
_GRACE_S = 2


class Security(NamedTuple):
    """How the server identifies its callers and encrypts its connections."""

    roster: Path | None = None
    # The certificate, its key and, for mutual TLS, the clients' authority.
    tls: Sequence[Path] = ()
    local_agent: bool = True
    # Where to answer health alone, in plain text. Kubernetes' gRPC probes speak no TLS.
    health_address: str = ""
    sso: SsoSettings | None = None


class Sidecar(NamedTuple):
    """A sidecar that is serving, with the addresses that it has bound."""

    addresses: list[str]
    runtime: Runtime
    reloader: Reloader
    health_address: str


@asynccontextmanager
async def serving(
    policy: Policy,
    data: Path,
    listen: Sequence[str],
    *,
    clock: Clock = system_clock,
    telemetry: Providers | None = None,
    environment: Mapping[str, str] | None = None,
    webhook: "Webhook | None" = None,
    watch: bool = False,
    security: Security | None = None,
    backup_schedule: BackupSchedule | None = None,
    retention: RetentionSettings | None = None,
    idle_us: int | None = None,
    store_url: str = "",
    instance: str = "",
) -> AsyncIterator[Sidecar]:
    """Serve until the block ends, then drain. Raises `StartError`."""
    security, telemetry = security or Security(), telemetry or Providers()
    for address in (*listen, *filter(None, [security.health_address])):
        addresses.check_free(address)
    async with AsyncExitStack() as running:
        roster = _watched([security.roster], parse_roster, running) if security.roster else None
        credentials = _credentials(security.tls, running) if security.tls else None
        sso = _single_sign_on(security.sso, clock, running) if security.sso else None
        hints = Hints()
        running.callback(hints.stop)
        await hints.prepare(policy)
        location = Location(data, store_url)
        store = await location.open_store()
        running.push_async_callback(store.close)
        runtime = Runtime(store, policy, clock, instance)
        access = Access(data, roster, sso, local_agent=security.local_agent)

        server = grpc.aio.server(
            options=_OPTIONS, interceptors=tracing.interceptors(telemetry.traces)
        )
        executor = Executor(runtime, os.environ if environment is None else environment)
        reloader = Reloader(runtime, executor, hints.prepare)
        agent = AgentService(runtime, executor, hints)
        backups = Backups(runtime, data, backup_schedule) if backup_schedule else None
        eraser = Eraser(runtime, data, retention.archives if retention else None, backups)
        admin = AdminService(runtime, reloader, backups, eraser)
        audit = ServedAuditService(runtime)
        add = partial(add_service, server, access, Admission())
        names = [
            add(agent_service_pb2, agent, Role.AGENT),
            add(review_service_pb2, ReviewService(runtime), Role.REVIEWER),
            add(admin_service_pb2, admin, Role.ADMIN),
            add(audit_service_pb2, audit, Role.AUDITOR),
            add(caller_service_pb2, CallerService(), None),
        ]
        discovery.add_reflection(server, names, access)
        bound = [addresses.listen(server, address, credentials) for address in listen]
        servers, health_address = [server], security.health_address
        if health_address:
            servers.append(grpc.aio.server(options=_OPTIONS))
            health_address = addresses.listen(servers[-1], health_address)
        health = await discovery.add_health(servers, names)
        for each in servers:
            running.push_async_callback(each.stop, _GRACE_S)

        try:
            await _log_ledger(store)
            await runtime.start()
            running.push_async_callback(runtime.stop)
            await observe(runtime, telemetry, running)
            if webhook:
                running.push_async_callback(await webhook.start(runtime, location))
            running.push_async_callback(executor.stop)
            await executor.start()
        except (StoreError, CallError) as error:
            if isinstance(error, CallError) and error.cause is Cause.POLICY_REFUSED:
                raise PolicyRefused(
                    f"the policy does not fit the sessions in {store.name}:\n{error}\n"
                    "If those belong to another agent, give this one a ledger of its own, "
                    f"with another {'--store' if store.shared else '--data'}."
                ) from None
            raise StartError(f"cannot use the ledger in {store.name}: {error}") from None
        schedule = RetentionSchedule(runtime, retention) if retention else None
        idle_sessions = IdleSessions(runtime, idle_us) if idle_us else None
        for job in (eraser, backups, schedule, idle_sessions):
            if job:
                job.start()
                running.push_async_callback(job.stop)
        if store.shared:
            updating = discovery.update_health(
                health, names, lambda: runtime.transactions.unavailable_error
            )
            running.callback(asyncio.create_task(updating).cancel)
        if watch:
            reloader.start()
        running.push_async_callback(reloader.stop)
        for each in servers:
            await each.start()
        running.push_async_callback(health.enter_graceful_shutdown)
        yield Sidecar(bound, runtime, reloader, health_address)


async def _log_ledger(store: Store) -> None:
    """Log where the ledger is, and warn of what an operator may not have meant."""
    if await store.reader.tips():
        log.info("ledger in %s", store.name)
    else:
        log.warning("new ledger in %s: no earlier grant or limit is known", store.name)
    if store.shared and (risk := await cast(SharedStore, store).replication_risk()):
        log.warning("%s %s, so a failover can lose answered decisions", store.name, risk)


def _watched(
    paths: Sequence[Path], parse: Callable[..., Any], running: AsyncExitStack
) -> RotatingFiles[Any]:
    """Return some files' parsed content, which is kept up to date while the sidecar runs."""
    files = RotatingFiles(paths, parse)
    running.callback(asyncio.create_task(files.watch()).cancel)
    return files


def _single_sign_on(settings: SsoSettings, clock: Clock, running: AsyncExitStack) -> "SingleSignOn":
    from statelatch_sidecar.server.access.sso import SingleSignOn

    sso = SingleSignOn(settings, clock)
    running.push_async_callback(sso.close)
    return sso


def _credentials(paths: Sequence[Path], running: AsyncExitStack) -> grpc.ServerCredentials:
    from statelatch_sidecar.server.transport import tls

    return tls.credentials(_watched(paths, tls.configuration, running), mutual=len(paths) == 3)
