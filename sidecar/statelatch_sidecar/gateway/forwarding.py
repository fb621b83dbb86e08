"""A host's requests about resources and prompts, and the server that each goes to."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import anyio
from mcp import types
from mcp.shared.exceptions import MCPError

from statelatch_sidecar.gateway.gate import Gate
from statelatch_sidecar.gateway.messages import MAX_PAGES, Payload, invalid, refusal
from statelatch_sidecar.gateway.upstream import Upstream, UpstreamUnavailable, describe

log = logging.getLogger("statelatch.gateway")

# A host that kept a result would skip the decision, and the labels, when it used it again.
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
# All that a server gets of a host's params.
_PARAMS = ("cursor", "uri", "name", "arguments", "ref", "argument", "context")


class _Listing(NamedTuple):
    capability: str
    # The member of the result that has the items, and the member that names an item.
    items: str
    key: str


_LISTINGS = {
    "resources/list": _Listing("resources", "resources", "uri"),
    "resources/templates/list": _Listing("resources", "resourceTemplates", "uriTemplate"),
    "prompts/list": _Listing("prompts", "prompts", "name"),
}


async def forward(gate: Gate, method: str, params: Payload) -> Payload:
    """Return the result of one of `METHODS`. Raises what `Gate.look_up` does."""
    own = {key: params[key] for key in _PARAMS if key in params}
    return await METHODS[method](gate, method, own) | {"resultType": "complete"} | _UNCACHED


async def subscribe(gate: Gate, uri: str) -> Callable[[], Awaitable[None]]:
    """Publish a resource's updates to the session, and return the function that stops that."""
    if not gate.permits("resources/read"):
        raise refusal("the policy does not permit `mcp_read_resource`")
    upstream = await _resource_server(gate, uri)
    await upstream.ensure_connected()
    await upstream.subscriptions.subscribe(uri, gate.session.changes)
    return partial(upstream.subscriptions.unsubscribe, uri, gate.session.changes)


async def _list(gate: Gate, method: str, params: Payload) -> Payload:
    listing = _LISTINGS[method]
    servers = _servers(gate, listing.capability)
    # A host lists by itself, so a closed list is no fault of the model's, and is not proposed.
    if not gate.permits(method):
        return {listing.items: []}

    async def merged() -> Payload:
        items = await _catalog(gate, method, fresh=True)
        return {listing.items: [item | {listing.key: key} for key, (_, item) in items.items()]}

    is_single = len(servers) == 1 and servers[0].has_listed
    single = partial(_request, gate, servers[0], method, params)
    return await gate.look_up(method, {}, single if is_single else merged)


async def _read(gate: Gate, method: str, params: Payload) -> Payload:
    if method == "resources/read":
        upstream = await _resource_server(gate, params["uri"])
        own = {"uri": params["uri"]}
    else:
        upstream, name = await _prompt_server(gate, params["name"])
        own = {"name": name, "arguments": params.get("arguments") or {}}
    fetch = partial(_request, gate, upstream, method, own)
    return await gate.look_up(method, {"server": upstream.name} | own, fetch)


async def _complete(gate: Gate, method: str, params: Payload) -> Payload:
    """Complete an argument. That is for the user, key by key, so it is not recorded."""
    ref = params["ref"]
    nothing: Payload = {"completion": {"values": []}}
    _servers(gate, "completions")  # Raises if no server has any.
    subject = "prompts/get" if ref["type"] == "ref/prompt" else "resources/read"
    assert gate.offer
    if not gate.permits(subject) or gate.offer.has_secrets:
        return nothing
    if ref["type"] == "ref/prompt":
        upstream, name = await _prompt_server(gate, ref["name"])
        params = params | {"ref": ref | {"name": name}}
    else:
        upstream = await _resource_server(gate, ref["uri"])
    has_any = upstream.relay.has("completions")
    return await _request(gate, upstream, method, params) if has_any else nothing


METHODS = {
    **dict.fromkeys(_LISTINGS, _list),
    "resources/read": _read,
    "prompts/get": _read,
    "completion/complete": _complete,
}


async def _request(gate: Gate, upstream: Upstream, method: str, params: Payload) -> Payload:
    await upstream.prepare(gate)
    return await upstream.request(method, params, gate)


def _servers(gate: Gate, capability: str) -> list[Upstream]:
    servers = [each for each in gate.session.registry.upstreams if each.relay.has(capability)]
    if not servers:
        raise MCPError(types.METHOD_NOT_FOUND, f"Method not found: no server has {capability}")
    return servers


async def _catalog(gate: Gate, method: str, *, fresh: bool) -> dict[str, tuple[Upstream, Payload]]:
    """Return the items of every server, by the name that the host knows each by.

    The first server keeps a URI that two have. Of two prompts, the second is `SERVER.NAME`.
    """
    listing = _LISTINGS[method]
    servers = _servers(gate, listing.capability)
    async with anyio.create_task_group() as tasks:
        for upstream in servers:
            # One that has yet to join must not keep the others waiting.
            if upstream.has_listed and (fresh or method not in upstream.subscriptions.listings):
                tasks.start_soon(_refresh, gate, upstream, method)
    catalog: dict[str, tuple[Upstream, Payload]] = {}
    for upstream in servers:
        for item in upstream.subscriptions.listings.get(method, ()):
            key = item[listing.key]
            if key in catalog and listing.capability == "prompts":
                key = f"{upstream.name}.{key}"
            catalog.setdefault(key, (upstream, item))
    return catalog


async def _refresh(gate: Gate, upstream: Upstream, method: str) -> None:
    """Read every page of a server's list. If that fails, its last list stands."""
    items: list[Payload] = []
    params: Payload = {}
    try:
        for _ in range(MAX_PAGES):
            page = await _request(gate, upstream, method, params)
            items += page[_LISTINGS[method].items]
            if not page.get("nextCursor"):
                break
            params = {"cursor": page["nextCursor"]}
    except (MCPError, UpstreamUnavailable, ValueError) as error:
        if not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND):
            log.warning("`%s` failed on `%s`: %s", method, upstream.name, describe(error))
            return
    upstream.subscriptions.listings[method] = items


async def _prompt_server(gate: Gate, name: str) -> tuple[Upstream, str]:
    """Return the server that has a prompt, and its own name for it."""
    if len(servers := _servers(gate, "prompts")) == 1:
        return servers[0], name
    for fresh in (False, True):
        with suppress(KeyError):
            upstream, prompt = (await _catalog(gate, "prompts/list", fresh=fresh))[name]
            return upstream, prompt["name"]
    raise invalid(f"no server has the prompt `{name}`")


async def _resource_server(gate: Gate, uri: str) -> Upstream:
    """Return the server that lists a URI, else has its template, else alone has its scheme.

    No other server is tried, since a URI can tell a server what another holds.
    """
    if len(servers := _servers(gate, "resources")) == 1:
        return servers[0]
    for fresh in (False, True):
        resources = await _catalog(gate, "resources/list", fresh=fresh)
        known = await _catalog(gate, "resources/templates/list", fresh=fresh) | resources
        if uri in known:
            return known[uri][0]
        stems = {key: key.partition("{")[0] for key in known if key not in resources}
        if fitting := [key for key, stem in stems.items() if uri.startswith(stem)]:
            return known[max(fitting, key=lambda key: len(stems[key]))][0]
    scheme = uri.partition(":")[0]
    owners = {upstream for key, (upstream, _) in known.items() if key.startswith(f"{scheme}:")}
    if len(owners) != 1:
        raise invalid(f"no one server lists the resource `{uri}`, or a template for it")
    return owners.pop()
