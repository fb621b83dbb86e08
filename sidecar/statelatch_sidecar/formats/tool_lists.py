"""A list of tools, as OpenAI (Chat or Responses), Anthropic or MCP writes it."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from statelatch_sidecar.formats.namespaces import qualified_name
from statelatch_sidecar.formats.strict_json import JsonError, JsonSyntaxError, parse_json, plain

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_RESULT_KEYS = ("output_schema", "outputSchema")
_TOOL_KEYS = {
    *("type", "name", "title", "description", "strict", "annotations", *_SCHEMA_KEYS),
    *("allowed_callers", "async", "defer_loading", *_RESULT_KEYS),
}


class ToolListError(ValueError):
    """Data that is no tool list. The message says why."""


@dataclass(frozen=True)
class Tool:
    """One tool of a list."""

    # Qualified by its namespace when another tool of the list has the same name.
    name: str
    description: str
    # The JSON Schema of its params. None when only its vendor knows them.
    schema: dict[str, Any] | None
    read_only: bool
    # The namespace that `name` leaves out, if any.
    namespace: str = ""
    # The JSON Schema of its result, if it has one.
    result_schema: dict[str, Any] | None = None
    # As in MCP, a tool is taken for each of these unless its annotations say otherwise.
    destructive: bool = True
    open_world: bool = True


@dataclass(frozen=True)
class ToolList:
    """The tools of a list, and what the list holds or lacks besides."""

    tools: list[Tool]
    # The types of the nameless tools that a vendor provides, such as `web_search`.
    built_in: list[str]
    # It is one page of an MCP listing.
    partial: bool


def read_tool_list(data: bytes) -> ToolList:
    """Read a bare list, `{"tools": […]}`, or a JSON-RPC response that holds that."""
    document = _parse(data)
    if isinstance(document, dict):
        document = document.get("result", document)
    entries = document.get("tools") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise ToolListError('expected a list of tools, bare or under "tools"')
    found: list[tuple[str, Tool]] = []
    built_in = []
    for number, namespace, entry in _flattened(entries):
        if not isinstance(entry, dict):
            raise ToolListError(f"tool {number} is not an object")
        kind = entry.get("type") or "function"
        if kind not in ("function", "custom") and not entry.keys() & {"name", "function"}:
            built_in.append(str(kind))
            continue
        tool = _tool(entry.get("function") or entry.get("custom") or entry, kind, number)
        found.append((number, replace(tool, namespace=namespace)))
    if not found:
        raise ToolListError("the list has no tool with a name")
    partial = isinstance(document, dict) and bool(document.get("nextCursor"))
    return ToolList(_with_distinct_names(found), built_in, partial)


def _flattened(entries: list[Any]) -> Iterator[tuple[str, str, Any]]:
    """Each tool's number, namespace and entry. The third tool of the second entry is `2.3`."""
    for number, entry in enumerate(entries, 1):
        match entry:
            case {"type": "namespace", "name": str(namespace), "tools": list(members)} if namespace:
                for position, member in enumerate(members, 1):
                    yield f"{number}.{position}", namespace, member
            case {"type": "namespace"}:
                raise ToolListError(f'the namespace at tool {number} needs "name" and "tools"')
            case _:
                yield str(number), "", entry


def _with_distinct_names(found: list[tuple[str, Tool]]) -> list[Tool]:
    uses = Counter(tool.name.rpartition(".")[2] for _, tool in found)
    qualified = {qualified_name(tool.namespace, tool.name) for _, tool in found}
    tools: dict[str, Tool] = {}
    for number, listed in found:
        name = qualified_name(listed.namespace, listed.name)
        if name in tools:
            raise ToolListError(f"tool {number} repeats the name `{name}`")
        is_ambiguous = uses[listed.name.rpartition(".")[2]] > 1 or listed.name in qualified
        tools[name] = replace(listed, name=name, namespace="") if is_ambiguous else listed
    return list(tools.values())


def _parse(data: bytes) -> Any:
    try:
        text = data.decode(json.detect_encoding(data))
        return plain(parse_json(text, replace_unsafe=True))
    except UnicodeDecodeError as error:
        raise ToolListError(f"byte {error.start} is not valid text; save it as UTF-8") from None
    except JsonSyntaxError as error:
        raise ToolListError(f"{error}; expected one JSON value, without comments") from None
    except JsonError as error:
        raise ToolListError(str(error)) from None


def _tool(entry: Any, kind: object, number: str) -> Tool:
    name = entry.get("name") if isinstance(entry, dict) else None
    if not isinstance(name, str) or not name.strip():
        raise ToolListError(f'tool {number} has no "name"')
    description, hints = entry.get("description") or "", entry.get("annotations")
    if not isinstance(description, str):
        raise ToolListError(f'the "description" of `{name}` is not a string')
    schema = next((entry[key] for key in _SCHEMA_KEYS if entry.get(key) is not None), None)
    if not isinstance(schema, dict | None):
        raise ToolListError(f"the schema of `{name}` is not an object")
    # Under a key that is not known here, the tool may have a schema after all.
    if schema is None and kind == "function" and entry.keys() <= _TOOL_KEYS:
        schema = {"type": "object", "additionalProperties": False}
    hints = hints if isinstance(hints, dict) else {}
    read_only = hints.get("readOnlyHint") is True
    result = next((entry[key] for key in _RESULT_KEYS if isinstance(entry.get(key), dict)), None)
    return Tool(
        name,
        description.strip(),
        schema,
        read_only,
        result_schema=result,
        destructive=not read_only and hints.get("destructiveHint") is not False,
        open_world=hints.get("openWorldHint") is not False,
    )
