"""A whole gateway, started and stopped in order."""

import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path

import anyio

from statelatch import AsyncClient, SidecarError
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.gateway.callers import Callers
from statelatch_sidecar.gateway.calls import Calls
from statelatch_sidecar.gateway.front import Front
from statelatch_sidecar.gateway.results import NoEffectRule
from statelatch_sidecar.gateway.reviews import Reviews
from statelatch_sidecar.gateway.servers import Server
from statelatch_sidecar.gateway.sessions import Identity, Sessions
from statelatch_sidecar.gateway.toolbox import Toolbox, open_toolbox

log = logging.getLogger("statelatch.gateway")

# A model behind the gateway gets no prompt, and would take a tool that must wait not to exist.
_LIST_CHANGES = (
    "Only the tools that can be used now are listed. Others appear once the steps before them are "
    "done, such as looking something up. If the tool that you need is missing, take those first."
)


@asynccontextmanager
async def open_gateway(
    client: AsyncClient,
    servers: Mapping[str, Server],
    callers: Callers,
    *,
    attributes: Mapping[str, str],
    rules: Sequence[NoEffectRule],
    data: Path | None,
) -> AsyncIterator[Front]:
    """Raises `StartError`."""
    with closing(Reviews(data)) as reviews:
        async with open_toolbox(servers) as toolbox, anyio.create_task_group() as tasks:
            rules = [_as_its_server_names_it(rule, toolbox) for rule in rules]
            sessions = Sessions(client, toolbox, attributes)
            if callers.session_id and not callers.tokens:
                await _open_early(sessions, Identity(callers.session_id, callers.subject))
            tasks.start_soon(sessions.watch)
            told = (*(upstream.instructions for upstream in toolbox.upstreams), _LIST_CHANGES)
            calls = Calls(toolbox, reviews, rules, tasks)
            yield Front(callers, sessions, calls, "\n\n".join(filter(None, told)))
            tasks.cancel_scope.cancel()


def _as_its_server_names_it(rule: NoEffectRule, toolbox: Toolbox) -> NoEffectRule:
    """An operator may write the action's name, which can differ from its tool's."""
    if rule.tool == "*":
        return rule
    _, source = toolbox.find(rule.tool)
    if source is None:
        raise StartError(f"--no-effect names `{rule.tool}`, which no server has")
    return rule._replace(tool=source.tool.name)


async def _open_early(sessions: Sessions, identity: Identity) -> None:
    """A wrong subject is better told to the operator now than to the model later."""
    log.info("session %s", identity.session_id)
    try:
        await sessions.get(identity).remote()
    except SidecarError as error:
        if error.reason != "UNREACHABLE":
            raise StartError(str(error)) from None
        log.warning("%s; nothing is forwarded until it does", error)
