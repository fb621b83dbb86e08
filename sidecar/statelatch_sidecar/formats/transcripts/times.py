"""The time that a message or a row of a log gives for itself."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from statelatch_sidecar.formats.transcripts.json_entries import object_at

_KEYS = (
    *("timestamp", "created_at", "createdAt", "start_time", "startTime"),
    *("create_time", "createTime", "created", "ts", "time"),
)
_HOLDERS = ("metadata", "additional_kwargs", "response_metadata", "response")
_EPOCH = datetime.fromtimestamp(0, UTC)
# From 1973 to 5138: a range so narrow that a number's size tells its unit.
_EARLIEST_US, _LATEST_US = 10**14, 10**17
_MICROSECONDS_PER_UNIT = (10**6, 1000, 1, Decimal("0.001"))


class UnreadableTime(ValueError):
    """A time that is written in neither known way."""


def time_of(holder: dict[str, Any]) -> int | None:
    """The object's time in microseconds, from one of its own keys or from its metadata."""
    unreadable = None
    for fields in (holder, *(object_at(holder, key) for key in _HOLDERS)):
        for key in _KEYS:
            if value := fields.get(key):
                if time_us := parse_time(value):
                    return time_us
                # A small number is a duration or an index, and `time` may be any of the three.
                if isinstance(value, str) and key != "time":
                    unreadable = key
    if unreadable:
        raise UnreadableTime(f"has a `{unreadable}` that is neither ISO 8601 nor a Unix time")
    return None


def parse_time(value: Any) -> int | None:
    """Microseconds from ISO 8601, in UTC unless it has an offset, or from a Unix time."""
    try:
        times = [Decimal(str(value)) * scale for scale in _MICROSECONDS_PER_UNIT]
        return next((int(time) for time in times if _EARLIEST_US <= time < _LATEST_US), None)
    except ArithmeticError:
        pass
    try:
        moment = datetime.fromisoformat(str(value).strip().removesuffix(" UTC"))
    except ValueError:
        return None
    time_us = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return time_us if _EARLIEST_US <= time_us < _LATEST_US else None
