"""Arithmetic on times, their parts, and `parse_time` and `format_time`."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import partial
from zoneinfo import ZoneInfo

from statelatch_sidecar.policy.cel.errors import ArgumentError, EvaluationError
from statelatch_sidecar.policy.cel.functions.arithmetic import quotient
from statelatch_sidecar.policy.cel.time_values import HOUR, MINUTE, SECOND, Duration, Timestamp
from statelatch_sidecar.policy.cel.values import Overloads, checked_int

_OFFSET = re.compile(r"([+-]?)([01]?\d|2[0-3]):([0-5]\d)", re.ASCII)
# The other directives depend on the platform, or on the process's own zone.
_PORTABLE_PATTERN = re.compile(r"(?:[^%\0]|%[YymdHIMSfpzjaAbBuwGV%])*")
_400_YEARS = 146_097 * 24 * HOUR

_PARTS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda time: time.year,
    "getMonth": lambda time: time.month - 1,
    "getDate": lambda time: time.day,
    "getDayOfMonth": lambda time: time.day - 1,
    "getDayOfWeek": lambda time: time.isoweekday() % 7,
    "getDayOfYear": lambda time: time.timetuple().tm_yday - 1,
    "getHours": lambda time: time.hour,
    "getMinutes": lambda time: time.minute,
    "getSeconds": lambda time: time.second,
    "getMilliseconds": lambda time: time.microsecond // 1000,
}


def zone(name: str) -> tzinfo:
    """The zone of an IANA name or of an offset such as `-05:00`, or an `ArgumentError`."""
    if match := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        # Some systems keep their own zone under this name, and a replay must not depend on it.
        if name != "localtime":
            return ZoneInfo(name)
    except (KeyError, ValueError, OSError, ImportError, TypeError):
        pass
    raise ArgumentError("unknown time zone; name one like America/New_York, or give an offset")


def _portable(pattern: str) -> str:
    if not _PORTABLE_PATTERN.fullmatch(pattern):
        raise EvaluationError("the pattern has a directive that is not portable")
    return pattern


def _parse_time(text: str, *pattern_and_zone: str) -> Timestamp:
    *pattern, zone_name = pattern_and_zone
    local, pattern = zone(zone_name), list(map(_portable, pattern))
    try:
        time = datetime.strptime(text, pattern[0]) if pattern else datetime.fromisoformat(text)
    except (ValueError, re.error):
        raise EvaluationError("parse_time was given text that is not such a time") from None
    instant = Timestamp.from_datetime(time if time.tzinfo else time.replace(tzinfo=local))
    return Timestamp.checked(instant.nanos)


def _format_time(time: Timestamp, pattern: str, zone_name: str) -> str:
    return time.to_datetime(zone(zone_name)).strftime(_portable(pattern))


def _part(name: str, time: Timestamp, zone_name: str = "") -> int:
    # In a zone, the first and the last instants fall in years that `datetime` lacks. So they are
    # read 400 years further in, where the calendar is the same.
    cycles = {1: 1, 9999: -1}.get(time.to_datetime().year, 0)
    moved = Timestamp(time.nanos + cycles * _400_YEARS)
    part = _PARTS[name](moved.to_datetime(zone(zone_name) if zone_name else UTC))
    return part - 400 * cycles if name == "getFullYear" else part


def _milliseconds(duration: Duration) -> int:
    """Only those of the last second, unlike a duration's hours, minutes and seconds."""
    return quotient(duration.nanos, 10**6) - quotient(duration.nanos, SECOND) * 1000


OVERLOADS: Overloads = [
    ("_+_", [Timestamp, Duration], lambda a, b: Timestamp.checked(a.nanos + b.nanos)),
    ("_+_", [Duration, Timestamp], lambda a, b: Timestamp.checked(a.nanos + b.nanos)),
    ("_-_", [Timestamp, Duration], lambda a, b: Timestamp.checked(a.nanos - b.nanos)),
    # CEL computes a duration in 64 bits of nanoseconds, which is about 292 years either way.
    ("_+_", [Duration, Duration], lambda a, b: Duration(checked_int(a.nanos + b.nanos))),
    ("_-_", [Duration, Duration], lambda a, b: Duration(checked_int(a.nanos - b.nanos))),
    ("_-_", [Timestamp, Timestamp], lambda a, b: Duration(checked_int(a.nanos - b.nanos))),
    *((name, [Timestamp], partial(_part, name)) for name in _PARTS),
    *((name, [Timestamp, str], partial(_part, name)) for name in _PARTS),
    ("getHours", [Duration], lambda duration: quotient(duration.nanos, HOUR)),
    ("getMinutes", [Duration], lambda duration: quotient(duration.nanos, MINUTE)),
    ("getSeconds", [Duration], lambda duration: quotient(duration.nanos, SECOND)),
    ("getMilliseconds", [Duration], _milliseconds),
    ("parse_time", [str, str], _parse_time),
    ("parse_time", [str, str, str], _parse_time),
    ("format_time", [Timestamp, str, str], _format_time),
]
