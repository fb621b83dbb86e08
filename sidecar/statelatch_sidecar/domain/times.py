"""Time is a count of microseconds since 1970, in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

SECOND_US = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS_US = {"ms": 1000, "s": SECOND_US, "m": 60 * SECOND_US}
_UNITS_US |= {"h": 60 * _UNITS_US["m"], "d": 24 * 60 * _UNITS_US["m"]}
_DURATION_PART = r"(\d{1,9})(ms|s|m|h|d)"
_LONGEST_US = 3650 * _UNITS_US["d"]


def to_datetime(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def time_us(text: str) -> int:
    """Parse a time in ISO 8601. One without an offset could mean many, so it is refused."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        if moment.tzinfo and 1970 <= moment.year < 9000:
            return from_datetime(moment)
    raise ValueError(
        "expected a time from 1970 on, with its offset, such as `2025-01-01T12:00:00Z`"
    )


def duration_us(text: str) -> int:
    text = text.replace(" ", "")
    if re.fullmatch(f"({_DURATION_PART})+", text):
        total = sum(int(n) * _UNITS_US[unit] for n, unit in re.findall(_DURATION_PART, text))
        if 0 < total <= _LONGEST_US:
            return total
    raise ValueError("expected a duration from 1ms to 3650d, such as `30s`, `5m` or `1h30m`")
