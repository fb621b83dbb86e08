"""Builds a gateway from its parts, and starts and stops them in order."""

import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

import anyio

from statelatch import AsyncClient, SidecarError
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.gateway.callers import Callers
from statelatch_sidecar.gateway.config import ServerConfig
from statelatch_sidecar.gateway.discovery import open_registry
from statelatch_sidecar.gateway.gate import Services
from statelatch_sidecar.gateway.pool import PoolLimits, UpstreamPool
from statelatch_sidecar.gateway.reports import Reports
from statelatch_sidecar.gateway.results import NoEffectRule
from statelatch_sidecar.gateway.review_store import ReviewStore
from statelatch_sidecar.gateway.server import GatewayServer
from statelatch_sidecar.gateway.sessions import GatewaySessions, SessionIdentity
from statelatch_sidecar.gateway.tool_registry import ToolRegistry

log = logging.getLogger("statelatch.gateway")


@asynccontextmanager
async def open_gateway(
    client: AsyncClient,
    servers: Mapping[str, ServerConfig],
    callers: Callers,
    *,
    attributes: Mapping[str, str],
    rules: Sequence[NoEffectRule],
    data: Path | None,
    limits: PoolLimits,
    narrow: bool = False,
) -> AsyncIterator[GatewayServer]:
    """Yield an MCP server that is ready for a transport. Raises `StartError`."""
    with closing(ReviewStore(data)) as reviews:
        async with open_registry(servers) as registry, AsyncExitStack() as running:
            rules = [_with_tool_name(rule, registry) for rule in rules]
            if callers.are_several:
                # These connections only showed that the servers answer. Each caller gets its own.
                await registry.disconnect()
            pool = UpstreamPool(registry, limits if callers.are_several else None)
            sessions = GatewaySessions(client, pool, attributes, narrow=narrow)
            # The tasks end first, so that a session is closed with every outcome known.
            running.push_async_callback(sessions.close_transient)
            tasks = await running.enter_async_context(anyio.create_task_group())
            if callers.session_id and not callers.tokens:
                identity = SessionIdentity(callers.session_id, callers.subject, callers.transient)
                await _open_early(sessions, identity)
            tasks.start_soon(sessions.poll_changes)
            tasks.start_soon(pool.close_idle)
            services = Services(pool, reviews, Reports(tasks))
            yield GatewayServer(callers, sessions, services, rules, tasks)
            tasks.cancel_scope.cancel()


def _with_tool_name(rule: NoEffectRule, registry: ToolRegistry) -> NoEffectRule:
    """Return the rule under its tool's own name. An operator may have written the action's."""
    if rule.tool == "*":
        return rule
    if (tool := registry.tool_named(rule.tool)) is None:
        raise StartError(f"--no-effect names `{rule.tool}`, which is not one tool of a server")
    return rule._replace(tool=tool)


async def _open_early(sessions: GatewaySessions, identity: SessionIdentity) -> None:
    """Open the only session now, so that the operator hears of a wrong subject, not the model."""
    log.info("session %s", identity.session_id)
    try:
        await sessions.get(identity).remote()
    except SidecarError as error:
        if error.reason != "UNREACHABLE":
            raise StartError(str(error)) from None
        log.warning("%s; nothing is forwarded until it does", error)
