"""The values that a scenario file holds, beyond those that a policy does."""

import json
from datetime import datetime

from statelatch_sidecar.authoring.scenarios.model import Place
from statelatch_sidecar.domain.times import from_datetime
from statelatch_sidecar.policy.syntax.document import Node


def place(node: Node) -> Place:
    return Place(node.document.file, node.line)


def payload(node: Node) -> str | None:
    """What is sent: a string as it is, and anything else as JSON."""
    if not node:
        return None
    value = node.value()
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def string(node: Node, default: str = "") -> str:
    """Text, which may be empty."""
    if not node:
        return default
    value = node.value()
    return value if isinstance(value, str) else node.text()


def time_us(node: Node) -> int | None:
    if not (text := node.text()):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment and moment.tzinfo and 1970 <= moment.year < 9000:
        return from_datetime(moment)
    node.fail("expected a time from 1970 on, with its zone, such as `2025-01-01T12:00:00Z`")
    return None
