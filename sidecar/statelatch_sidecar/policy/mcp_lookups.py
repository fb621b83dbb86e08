"""The lookups that stand for the parts of MCP other than tools."""

from collections.abc import Collection
from typing import NamedTuple


class McpLookup(NamedTuple):
    """An action, and the requests that the gateway judges as it."""

    action: str
    methods: tuple[str, ...]
    # What a server declares if it takes these requests, or else what a host declares.
    capability: str
    description: str
    sent_by_server: bool = False


LOOKUPS = (
    McpLookup(
        "mcp_list_resources",
        ("resources/list", "resources/templates/list"),
        "resources",
        "The host lists the servers' resources.",
    ),
    McpLookup(
        "mcp_read_resource",
        ("resources/read",),
        "resources",
        "The host reads a resource. Params: server, uri.",
    ),
    McpLookup(
        "mcp_list_prompts", ("prompts/list",), "prompts", "The host lists the servers' prompts."
    ),
    McpLookup(
        "mcp_get_prompt",
        ("prompts/get",),
        "prompts",
        "The host gets a prompt. Params: server, name, arguments.",
    ),
    McpLookup(
        "mcp_sample",
        ("sampling/createMessage",),
        "sampling",
        "A server asks the host's model. Params: server, maxTokens, includeContext.",
        sent_by_server=True,
    ),
    McpLookup(
        "mcp_elicit",
        ("elicitation/create",),
        "elicitation",
        "A server asks the user. Params: server, mode, url.",
        sent_by_server=True,
    ),
    McpLookup(
        "mcp_list_roots",
        ("roots/list",),
        "roots",
        "A server asks for the host's folders, which it may then use. Params: server.",
        sent_by_server=True,
    ),
)
LOOKUP_OF = {method: lookup for lookup in LOOKUPS for method in lookup.methods}
ACTIONS = frozenset(lookup.action for lookup in LOOKUPS)
# The actions whose result is MCP's own JSON, and no tool's.
LISTINGS = frozenset(each.action for each in LOOKUPS if each.methods[0].endswith("/list"))


def lookups_for(capabilities: Collection[str]) -> list[McpLookup]:
    """Return the lookups of servers with these capabilities. None declares what it will ask."""
    return [each for each in LOOKUPS if each.sent_by_server or each.capability in capabilities]
