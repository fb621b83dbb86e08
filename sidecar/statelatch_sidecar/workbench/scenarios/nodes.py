"""The values that a scenario file holds, beyond those that a policy does."""

import json
from datetime import datetime

from statelatch_sidecar.domain.times import from_datetime
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy.document import Node
from statelatch_sidecar.workbench.scenarios.model import Place

_MERGE = "<<"


def place(node: Node) -> Place:
    return Place(node.document.file, node.line)


def data(node: Node) -> Json:
    """Plain data, in which YAML's `<<` merges one mapping into another."""
    return _merged(node.value())


def _merged(value: Json) -> Json:
    if isinstance(value, list):
        return [_merged(element) for element in value]
    if not isinstance(value, dict):
        return value
    members = {key: _merged(member) for key, member in value.items()}
    return members.pop(_MERGE) | members if isinstance(members.get(_MERGE), dict) else members


def payload(node: Node) -> str | None:
    """What is sent: a string as it is, and anything else as JSON."""
    if not node:
        return None
    value = data(node)
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def string(node: Node, default: str = "") -> str:
    """Text, which may be empty."""
    if not node:
        return default
    value = node.value()
    return value if isinstance(value, str) else node.text()


def score(node: Node) -> float:
    value = node.value()
    if type(value) in (int, float) and 0 <= value <= 1:
        return float(value)
    node.fail("expected a number from 0 to 1")
    return 0.0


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
