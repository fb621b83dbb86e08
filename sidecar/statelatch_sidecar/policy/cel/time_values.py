"""CEL's timestamps and durations, exact to the nanosecond, and their text."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Self

from msgspec import Struct

from statelatch_sidecar.policy.cel.errors import EvaluationError

SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The years 1 to 9999, and 10,000 years either way: what Protobuf's two messages hold.
_TIMESTAMPS = range(-62_135_596_800 * SECOND, 253_402_300_800 * SECOND)
_DURATION_BOUND = 315_576_000_001 * SECOND

_TIMESTAMP = re.compile(
    r"\s*(\d{1,4})-(\d\d?)-(\d\d?)T(\d\d?):(\d\d?):([0-5]?\d|60)(?:\.(\d+))?"
    r"(?:Z|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?)\s*",
    re.ASCII | re.IGNORECASE,
)
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": MINUTE, "h": HOUR}
_AMOUNT = re.compile(r"(?=\.?\d)(\d{0,30})(?:\.(\d*))?(ns|us|ms|s|m|h)", re.ASCII)
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_AMOUNT.pattern})+)", re.ASCII)


class Timestamp(Struct, frozen=True, order=True):
    """An instant, in nanoseconds since 1970 began in UTC."""

    nanos: int

    @classmethod
    def checked(cls, nanos: int) -> Self:
        if nanos not in _TIMESTAMPS:
            raise EvaluationError("the timestamp is out of range")
        return cls(nanos)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a time in the form of RFC 3339."""
        if match := _TIMESTAMP.fullmatch(text):
            year, month, day, hour, minute, second = map(int, match.groups()[:6])
            fraction, sign, hours, minutes = match.groups("0")[6:]
            offset = (int(hours) * HOUR + int(minutes) * MINUTE) * (-1 if sign == "-" else 1)
            nanos = second * SECOND + int(fraction[:9].ljust(9, "0"))
            try:
                start = cls.from_datetime(datetime(year, month, day, hour, minute, tzinfo=UTC))
                # A leap second counts as the start of the next minute.
                return cls.checked(start.nanos + min(nanos, MINUTE) - offset)
            except ValueError:
                pass
        raise EvaluationError("the text is not a timestamp")

    @classmethod
    def from_datetime(cls, time: datetime) -> Self:
        return cls((time - _EPOCH) // timedelta(microseconds=1) * 1000)

    def to_datetime(self, zone: tzinfo = UTC) -> datetime:
        """The time in a zone, rounded down to a microsecond."""
        return (_EPOCH + timedelta(microseconds=self.nanos // 1000)).astimezone(zone)

    def __str__(self) -> str:
        whole = self.to_datetime().replace(tzinfo=None).isoformat(timespec="seconds")
        return f"{whole}{_fraction(self.nanos)}Z"


class Duration(Struct, frozen=True, order=True):
    """A signed length of time, in nanoseconds."""

    nanos: int

    @classmethod
    def checked(cls, nanos: int) -> Self:
        if abs(nanos) >= _DURATION_BOUND:
            raise EvaluationError("the duration is out of range")
        return cls(nanos)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a duration such as `90s` or `-1h30.5m`."""
        if not _DURATION.fullmatch(text):
            raise EvaluationError("the text is not a duration")
        nanos = sum(
            int(whole + fraction[:18].ljust(18, "0")) * _UNITS[unit] // 10**18
            for whole, fraction, unit in _AMOUNT.findall(text)
        )
        return cls.checked(-nanos if text[0] == "-" else nanos)

    def __str__(self) -> str:
        length = abs(self.nanos)
        return f"{'-' if self.nanos < 0 else ''}{length // SECOND}{_fraction(length)}s"


def _fraction(nanos: int) -> str:
    """The part of a second in 0, 3, 6 or 9 digits, as Protobuf's JSON writes it."""
    return f".{nanos % SECOND:09}".removesuffix("000").removesuffix("000").removesuffix(".000")
