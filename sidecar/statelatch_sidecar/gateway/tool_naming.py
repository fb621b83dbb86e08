"""The name under which each server's tool is listed, and the action that it is judged as.

A name stays with the tool that had it first, and so does an action, even once that tool is gone. So
no tool ever inherits the rules of another.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple, TypeVar

from statelatch_sidecar.authoring.tool_names import plain_name, prefixed_name, qualified_name

log = logging.getLogger("statelatch.gateway")

T = TypeVar("T", bound=Hashable)

# The rank of a pinned tool, which is ahead of every other.
PINNED = -1
_NAMES_SHOWN = 3


class ToolId(NamedTuple):
    """A tool, by its server's name and the name that the server gives it."""

    server: str
    name: str


def assign_names(
    ranks: Mapping[ToolId, int],
    pinned: Mapping[ToolId, str],
    servers: Collection[str],
    policy: Collection[str],
) -> dict[ToolId, str]:
    """Return each tool's listed name. `ranks` says how early each appeared.

    A tool keeps its own name unless another has it as early. Then it is `SERVER__TOOL`.
    """
    wanted = {tool: pinned.get(tool) or _wanted_name(tool, servers, policy) for tool in ranks}
    owners = _sole_earliest(wanted, ranks)
    names = {tool: name for name, tool in owners.items()}
    renamed = []
    for tool in (tool for tool in ranks if tool not in names):
        if (name := prefixed_name(*tool)) in names.values():
            log.warning("%r of `%s` is left out, as %r is taken too", tool.name, tool.server, name)
        else:
            names[tool] = name
            renamed.append(repr(name))
    if renamed:
        more = f" and {len(renamed) - _NAMES_SHOWN} more" * (len(renamed) > _NAMES_SHOWN)
        shown = ", ".join(renamed[:_NAMES_SHOWN])
        log.warning("servers have tools of the same name, which are listed as %s%s", shown, more)
    return names


def assign_actions(ranks: Mapping[str, int], policy: Collection[str]) -> dict[str, str]:
    """Return each listed name's action: its qualified name if the policy has that, else its plain.

    Where several tools want one action, the earliest gets it. The others, and all of them in a tie,
    get a name that no action can have.
    """
    wanted = {
        name: qualified if (qualified := qualified_name(name)) in policy else plain_name(name)
        for name in ranks
    }
    owners = _sole_earliest(wanted, ranks)
    losers = [name for name, action in wanted.items() if owners.get(action) != name]
    for action in {wanted[name] for name in losers if wanted[name] in policy}:
        rivals = (name for name in ranks if wanted[name] == action)
        names = ", ".join(f"`{qualified_name(name)}` for {name!r}" for name in rivals)
        log.warning("the action `%s` fits several tools; name their actions %s", action, names)
    return wanted | {name: f"ambiguous:{qualified_name(name)}" for name in losers}


def _wanted_name(tool: ToolId, servers: Collection[str], policy: Collection[str]) -> str:
    """Return the name that a tool asks for. It must not depend on which other servers are up."""
    prefixed = prefixed_name(*tool)
    prefixes = tuple(plain_name(prefixed_name(each, "")) for each in servers if each != tool.server)
    has_action = plain_name(prefixed) in policy or qualified_name(prefixed) in policy
    return prefixed if has_action or plain_name(tool.name).startswith(prefixes) else tool.name


def _sole_earliest(wanted: Mapping[T, str], ranks: Mapping[T, int]) -> dict[str, T]:
    """Return who gets each name: the earliest of those who want it, and nobody in a tie."""
    claims: dict[str, list[T]] = defaultdict(list)
    for claimant in sorted(wanted, key=ranks.__getitem__):
        claims[wanted[claimant]].append(claimant)
    return {
        name: first
        for name, (first, *later) in claims.items()
        if not later or ranks[first] < ranks[later[0]]
    }
