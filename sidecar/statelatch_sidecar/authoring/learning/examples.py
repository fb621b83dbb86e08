"""Made-up calls for scenarios, put together from what each rule needs of them."""

import zlib
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from statelatch_sidecar.authoring.learning.structure import EACH, KEYS, VALUES, Kind, Path


class Setting(NamedTuple):
    """A value at a path in an action's params or result."""

    action: str
    part: Literal["params", "result"]
    path: Path
    value: Any
    # Which entry of each list or map on the path. By default, the one for the value itself.
    entry: Any = None


@dataclass
class Example:
    """What a made-up call needs to meet a rule, or the change that makes it break the rule."""

    settings: list[Setting] = field(default_factory=list)
    # Actions that are called first, though nothing is asked of their params or results.
    after: tuple[str, ...] = ()
    # Params that are set only if no other rule sets them.
    defaults: list[Setting] = field(default_factory=list)
    # What the result of each action that opens a conversation holds.
    openings: list[Setting] = field(default_factory=list)
    # As a change: the actions that are left out, a list whose element is given twice, and two
    # params of which the second gets the value of the first.
    without: tuple[str, ...] = ()
    repeated: Path = ()
    equal: tuple[Path, Path] | None = None


def made_up_id(noun: str, kind: Kind, *, is_other: bool = False) -> str | int:
    """An id that says what it stands for. The same noun always gives the same id."""
    number = 2 if is_other else 1
    if kind is Kind.STRING:
        return f"{noun.replace('_', '-')}-{number}"
    return zlib.crc32(noun.encode()) % 90 * 10 + 100 + number


class _Entries(dict[Any, Any]):
    """A list under construction, whose elements are found by a key."""


def built(settings: list[Setting], replaced: dict[Any, Any]) -> Any:
    """The JSON value that has all the settings. A later one replaces an earlier."""
    value = None
    for setting in settings:
        entry = setting.value if setting.entry is None else setting.entry
        own = replaced.get(setting.value, setting.value)
        value = _with(value, setting.path, own, replaced.get(entry, entry))
    return _finished(value)


def _with(whole: Any, path: Path, value: Any, entry: Any) -> Any:
    if not path:
        return value
    step = path[0]
    whole = whole if isinstance(whole, dict) else _Entries() if step == EACH else {}
    if step == KEYS:
        whole.setdefault(str(value), {})
    else:
        key = str(entry) if step in (EACH, VALUES) else step
        whole[key] = _with(whole.get(key), path[1:], value, entry)
    return whole


def _finished(value: Any) -> Any:
    if isinstance(value, _Entries):
        return [_finished(element) for element in value.values()]
    return {key: _finished(v) for key, v in value.items()} if isinstance(value, dict) else value
