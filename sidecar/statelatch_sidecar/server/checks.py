"""Checks of a request's fields. A field that fails one fails the call, as `INVALID_REQUEST`."""

import re

from google.protobuf.timestamp_pb2 import Timestamp

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.times import SECOND_US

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


def checked_comment(comment: str, name: str = "comment") -> str:
    if len(comment.encode()) > limits.COMMENT_BYTES or "\0" in comment:
        raise invalid(f"`{name}` must be at most {limits.COMMENT_BYTES} bytes, with no NUL")
    return comment.strip()


def required_comment(comment: str, advice: str) -> str:
    if not (comment := checked_comment(comment)):
        raise invalid(f"`comment` is required: {advice}")
    return comment


def checked_size(name: str, text: str, limit_bytes: int) -> str:
    if len(text.encode()) > limit_bytes:
        raise invalid(f"`{name}` must be at most {limit_bytes} bytes")
    return text


def checked_page_token(token: str, pattern: str) -> str:
    """Return a page token that is empty or matches the pattern."""
    if token and not re.fullmatch(pattern, token, re.ASCII):
        raise invalid("`page_token` must be the `next_page_token` of an earlier page")
    return token


def time_us_of(time: Timestamp) -> int:
    return time.seconds * SECOND_US + time.nanos // 1000
