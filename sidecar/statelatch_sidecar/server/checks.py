"""Checks of a request's fields. A field that fails one fails the call, as `INVALID_REQUEST`."""

import re

from google.protobuf.timestamp_pb2 import Timestamp

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.errors import CallError, Cause

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f]")


def invalid(message: str) -> CallError:
    return CallError(Cause.INVALID_REQUEST, message)


def checked_id(name: str, value: str, *, required: bool = True) -> str:
    if not value:
        if required:
            raise invalid(f"`{name}` is required")
    elif len(value.encode()) > limits.ID_BYTES or _CONTROL.search(value):
        raise invalid(
            f"`{name}` must be at most {limits.ID_BYTES} bytes, with no control character"
        )
    return value


def time_us_of(time: Timestamp) -> int:
    return time.seconds * 1_000_000 + time.nanos // 1000


def checked_comment(comment: str, name: str = "comment") -> str:
    if len(comment.encode()) > limits.COMMENT_BYTES or "\0" in comment:
        raise invalid(f"`{name}` must be at most {limits.COMMENT_BYTES} bytes, with no NUL")
    return comment.strip()
