"""A policy's pins: what each MCP server said of itself and its tools when a person accepted it."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from statelatch_sidecar.domain.formatting import visible
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.formats.tool_lists import ToolList, read_tool_list

# A tool as MCP lists it, whole.
Definition = dict[str, Any]


class Listing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that a server puts before a model when it lists its tools."""

    instructions: str = ""
    # By the name under which the gateway lists each. Its `name` is the server's own.
    tools: dict[str, Definition] = {}

    def by_own_name(self) -> dict[str, Definition]:
        return {tool["name"]: tool for tool in self.tools.values()}


class Pins(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The content of a policy's `pins` file."""

    servers: dict[str, Listing]

    def server_for(self, name: str, *, is_named: bool) -> str:
        """Return a running server's name in the pins. One that has none is the only one there."""
        return name if is_named or len(self.servers) != 1 else next(iter(self.servers))

    def tools(self) -> dict[str, Definition]:
        """Return every server's tools, by their listed names."""
        return {name: tool for each in self.servers.values() for name, tool in each.tools.items()}

    def tool_list(self) -> ToolList:
        """Return the tools under their listed names. Raises `ToolListError`."""
        listed = [definition | {"name": name} for name, definition in self.tools().items()]
        return read_tool_list(json.dumps(listed).encode())

    def text(self) -> str:
        """Return the file's text. A character that a reader could not see is escaped."""
        text = json.dumps(msgspec.to_builtins(self), indent=2, ensure_ascii=False)
        return "\n".join(map(visible, text.split("\n"))) + "\n"


class Difference(NamedTuple):
    """One value that is not as it was pinned. `msgspec.UNSET` stands for none."""

    # The server's own name for the tool, or None for the server's instructions.
    tool: str | None
    # The keys that lead to the value. Empty for a tool that is new or gone.
    path: tuple[str, ...]
    pinned: Json
    listed: Json


def read_pins(text: str) -> Pins:
    """Parse a `pins` file. Raises `ValueError`."""
    pins: Pins = _decode(text, Pins)
    owners: dict[str, str] = {}
    for server, listing in pins.servers.items():
        _check(listing)
        for name in listing.tools:
            if owners.setdefault(name, server) != server:
                raise ValueError(f"`{owners[name]}` and `{server}` both have a tool {name!r}")
    return pins


def read_listing(text: str) -> Listing:
    """Parse one server's entry. Raises `ValueError`."""
    return _check(_decode(text, Listing))


def differences(pinned: Listing, listed: Listing) -> Iterator[Difference]:
    """Yield each value that differs, at any depth. The order of keys and of tools is no matter."""
    if pinned.instructions != listed.instructions:
        yield Difference(None, (), pinned.instructions, listed.instructions)
    for path, old, new in _unequal((), pinned.by_own_name(), listed.by_own_name()):
        yield Difference(path[0], path[1:], old, new)


def _unequal(
    path: tuple[str, ...], old: Json, new: Json
) -> Iterator[tuple[tuple[str, ...], Json, Json]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            unset = msgspec.UNSET
            yield from _unequal((*path, key), old.get(key, unset), new.get(key, unset))
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield path, old, new


def _decode(text: str, kind: type[Any]) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _check(listing: Listing) -> Listing:
    for name, tool in listing.tools.items():
        if not (isinstance(tool.get("name"), str) and isinstance(tool.get("inputSchema"), dict)):
            raise ValueError(f"the tool {name!r} needs a `name` and an `inputSchema`")
    if len(listing.by_own_name()) < len(listing.tools):
        raise ValueError("two tools of one server have the same `name`")
    return listing
