"""A policy's constants, their types, and `--set`."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from statelatch_sidecar.formats.strict_json import safe_text
from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.problems import PolicyError, SettingError, suggest
from statelatch_sidecar.policy.syntax.document import Document, Node

_SCALARS = {
    bool: cel_types.BOOL,
    int: cel_types.INT,
    float: cel_types.DOUBLE,
    str: cel_types.STRING,
}


def load_constants(nodes: Mapping[str, Node], settings: Mapping[str, str]) -> dict[str, Any]:
    """Read the constants, and apply `--set`. Raise `SettingError` for a wrong setting."""
    constants = {name: node.value() for name, node in nodes.items()}
    for name, value in constants.items():
        if not _is_usable(value):
            nodes[name].fail("a constant needs a value: no null, infinity or integer past 64 bits")
        elif _holds_backspace(value):
            nodes[name].fail(r"in double quotes, `\b` is a backspace; use single quotes")
    for path, text in sorted(settings.items()):
        _set(constants, path, text)
    return constants


def type_of(value: Any) -> CelType:
    """Return a constant's CEL type. Mixed elements are `dyn`."""
    if isinstance(value, list):
        return cel_types.list_of(_common(value))
    if isinstance(value, dict):
        return cel_types.map_of(cel_types.STRING, _common(list(value.values())))
    return _SCALARS.get(type(value), cel_types.DYN)


def _common(values: list[Any]) -> CelType:
    kinds = set(map(type_of, values))
    return kinds.pop() if len(kinds) == 1 else cel_types.DYN


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _scalars(member)
    else:
        yield value


def _is_usable(value: Any) -> bool:
    """Whether a value holds no null, no infinity or NaN, and no integer past 64 bits."""
    return not any(
        scalar is None
        or (isinstance(scalar, float) and not math.isfinite(scalar))
        or (isinstance(scalar, int) and abs(scalar) >= 1 << 63)
        for scalar in _scalars(value)
    )


def _holds_backspace(value: Any) -> bool:
    """Whether some text has a backspace, with which a pattern would silently never match."""
    return any(isinstance(scalar, str) and "\b" in scalar for scalar in _scalars(value))


def _set(constants: dict[str, Any], path: str, text: str) -> None:
    """Replace a constant, or one entry of it, with a value of the same type."""
    holder: Any = None
    current: Any = constants
    for name in path.split("."):
        known = current if isinstance(current, dict) else {}
        if name not in known:
            raise SettingError(f"--set {path}: unknown constant `{name}`; {suggest(name, known)}")
        holder, current = current, current[name]

    value = text if isinstance(current, str) else _parsed(text)
    if isinstance(value, str) and safe_text(value) != value:
        raise SettingError(f"--set {path}: the value is not UTF-8 text")
    if isinstance(current, float) and type(value) is int and _is_usable(value):
        value = float(value)
    if not _is_usable(value) or not _fits(type_of(current), type_of(value)):
        raise SettingError(f"--set {path}: expected {type_of(current)}, as the policy has it")
    holder[name] = value


def _parsed(text: str) -> Any:
    try:
        document = Document("--set", text)
    except PolicyError:
        return None
    value = document.root.value()
    return None if document.problems else value


def _fits(declared: CelType, given: CelType) -> bool:
    if cel_types.DYN in (declared, given):
        return True
    return declared.name == given.name and all(map(_fits, declared.parameters, given.parameters))
