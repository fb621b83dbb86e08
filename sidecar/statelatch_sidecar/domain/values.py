"""JSON values as Statelatch stores them, and the marks that say which parts are secret."""

from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
Path: TypeAlias = tuple[str, ...]
# Paths into a value that must not be shown. `EACH` stands for every element or map value, and
# the empty path for the whole.
Secrets: TypeAlias = tuple[Path, ...]

EACH = "*"
ALL_SECRET: Secrets = ((),)
REDACTED = "[redacted]"

encode = msgspec.json.Encoder().encode
canonical = msgspec.json.Encoder(order="sorted").encode


class Frozen(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """An immutable value whose field names are part of the ledger's format.

    It can be in no reference cycle, so the garbage collector does not track it.
    """


def masked(value: Json, secrets: Secrets, mark: str | None = REDACTED) -> Json:
    """A copy of the value with the mark for each secret part. With no mark, those are left out."""
    if not secrets or value is None:
        return value
    if () in secrets:
        return mark
    if isinstance(value, list):
        elements = (masked(element, within(secrets, EACH), mark) for element in value)
        return [element for element in elements if element is not None]
    if isinstance(value, dict):
        members = ((key, masked(value[key], within(secrets, key), mark)) for key in value)
        return {key: member for key, member in members if member is not None}
    return value


def within(secrets: Secrets, member: str) -> Secrets:
    """The secrets of one member of a value."""
    return tuple(path[1:] for path in secrets if not path or path[0] in (member, EACH))


def exact_sum(first: float, second: float) -> float:
    """Add numbers as the decimals that they are written as, so that 0.1 and 0.2 make 0.3."""
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    return float(Decimal(repr(first)) + Decimal(repr(second)))


def json_text(value: Json) -> str:
    return encode(value).decode()
