"""The values that a scenario file holds, beyond those that a policy does."""

import json

from statelatch_sidecar.authoring.scenarios.model import Place
from statelatch_sidecar.domain import times
from statelatch_sidecar.policy.syntax.document import Node


def place(node: Node) -> Place:
    return Place(node.document.file, node.line)


def payload(node: Node) -> str | None:
    """Return the text that a step sends: a string as it is, and any other value as JSON."""
    if not node:
        return None
    value = node.value()
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def result(node: Node) -> str | None:
    """Return the text of a tool's result, which may be JSON's `null`."""
    return "null" if node.is_null else payload(node)


def string(node: Node, default: str = "") -> str:
    """Read text that may be empty, which `Node.text` refuses."""
    if not node:
        return default
    value = node.value()
    return value if isinstance(value, str) else node.text()


def time_us(node: Node) -> int | None:
    try:
        return times.time_us(text) if (text := node.text()) else None
    except ValueError as error:
        node.fail(str(error))
        return None
