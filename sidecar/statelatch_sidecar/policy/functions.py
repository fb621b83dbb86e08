"""The functions that Statelatch adds to CEL. Their errors never quote an argument."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import re2
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.wrappers_pb2 import UInt64Value

from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.cel_types import CelType


class Function(NamedTuple):
    name: str
    # Unique, unlike `name`: CEL cannot tell a list of ints from one of doubles as it runs.
    overload: str
    parameters: tuple[str, ...]
    returns: str
    run: Callable[..., Any]


def for_cel(value: Any, kind: CelType) -> Any:
    """A value as a function must return it: CEL takes times and unsigned numbers as messages."""
    if isinstance(value, int):
        return UInt64Value(value=value) if kind == cel_types.UINT else value
    inner = kind.parameters[-1] if kind.parameters else cel_types.DYN
    match value:
        case datetime():
            timestamp = Timestamp()
            timestamp.FromDatetime(value)
            return timestamp
        case timedelta():
            duration = Duration()
            duration.FromTimedelta(value)
            return duration
        case str() if "\0" in value:
            # CEL would cut it there, and a guard would pass on what is left.
            raise ValueError("a string holds a NUL")
        case list():
            return [for_cel(element, inner) for element in value]
        case dict():
            return {for_cel(k, cel_types.DYN): for_cel(v, inner) for k, v in value.items()}
    return value


def exact_sum(numbers: list[float]) -> float:
    """Add numbers as the decimals that they are written as, so that 0.1 and 0.2 make 0.3."""
    try:
        return float(sum(Fraction(repr(number)) for number in numbers))
    except (ValueError, OverflowError):
        raise ValueError("sum needs finite numbers") from None


def _sum_ints(numbers: list[Any]) -> int | float:
    # A list whose type is not known until now may turn out to hold doubles.
    if any(type(number) is not int for number in numbers):
        return exact_sum(numbers)
    total: int = sum(numbers)
    if not -(1 << 63) <= total < 1 << 63:
        raise ValueError("integer overflow")
    return total


def zone(name: str) -> tzinfo:
    try:
        if re.fullmatch(r"[+-]\d\d:\d\d", name):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            "unknown time zone; name one like America/New_York, or give an offset"
        ) from None


def _portable(pattern: str) -> str:
    """The other directives depend on the platform, or on the process's own zone."""
    if set(re.findall("%(.?)", pattern)) - set("YymdHIMSfpzjaAbBuwGV%"):
        raise ValueError("the pattern has a directive that is not portable")
    return pattern


def _parse_time(text: str, *pattern_and_zone: str) -> Any:
    *pattern, zone_name = pattern_and_zone
    local, pattern = zone(zone_name), list(map(_portable, pattern))
    try:
        time = datetime.strptime(text, pattern[0]) if pattern else datetime.fromisoformat(text)
        return for_cel(time if time.tzinfo else time.replace(tzinfo=local), cel_types.TIMESTAMP)
    except (ValueError, OverflowError):
        raise ValueError("parse_time was given text that is not such a time") from None


def _format_time(time: datetime, pattern: str, zone_name: str) -> str:
    return time.astimezone(zone(zone_name)).strftime(_portable(pattern))


@lru_cache(maxsize=256)
def regex(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise ValueError("the pattern is not valid RE2") from None


def written_regex(pattern: str) -> Any:
    """A pattern in a policy. One that lost its word boundary would silently never match."""
    if "\b" in pattern:
        advice = "keep `\\b` out of YAML's double quotes, and in an expression use a raw string"
        raise ValueError(f"the pattern holds a backspace; {advice}")
    return regex(pattern)


def _extract(text: str, pattern: str) -> str:
    compiled = regex(pattern)
    match = compiled.search(for_cel(text, cel_types.STRING))
    return (match and match.group(1 if compiled.groups else 0)) or ""


FUNCTIONS = (
    Function("sum", "sum_ints", ("list<int>",), "int", _sum_ints),
    Function("sum", "sum_doubles", ("list<double>",), "double", exact_sum),
    Function("parse_time", "parse_iso_time", ("string",) * 2, "timestamp", _parse_time),
    Function("parse_time", "parse_patterned_time", ("string",) * 3, "timestamp", _parse_time),
    Function(
        "format_time", "format_time", ("timestamp", "string", "string"), "string", _format_time
    ),
    Function("extract", "extract", ("string",) * 2, "string", _extract),
)

# The last argument of these is checked at load when it is a literal.
LITERAL_CHECKS: dict[str, Callable[[str], object]] = {
    "parse_time": zone,
    "format_time": zone,
    "extract": written_regex,
    "matches": written_regex,
}
