"""A field's value as a person types it: a number or a word as it is, and anything else as JSON."""

import json
import re
from decimal import Decimal

from statelatch_sidecar.console.sidecar_client import RequestRefused
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.problems import listing
from statelatch_sidecar.policy.shapes import ListShape, MapShape, MessageShape, Shape, ShapeError
from statelatch_sidecar.policy.shapes.scalars import (
    Boolean,
    Bytes,
    Enumeration,
    Integer,
    Number,
    Text,
    Time,
    Wrapper,
)

# Typed without the quotes that JSON gives them.
_WORDS = (Bytes, Enumeration, Time)


def expected(shape: Shape) -> str:
    """Return what to type for a value of this type."""
    match _unwrapped(shape):
        case Integer(minimum=minimum):
            return "a whole number" + ", 0 or more" * (minimum == 0)
        case Number():
            return "a number, such as 12.5"
        case Boolean():
            return "`true` or `false`"
        case Enumeration(numbers=numbers):
            return f"one of {listing(numbers, 'or')}"
        case Time() if shape.cel_type == cel_types.TIMESTAMP:
            return "a time with its zone, such as `2024-05-15T15:00:00Z`"
        case Time():
            return "a number of seconds, such as `90s`"
        case Bytes():
            return "bytes in base64"
        case Text():
            return "text in double quotes, as JSON writes it"
        case ListShape():
            return "a list in JSON, between `[` and `]`"
        case MapShape() | MessageShape():
            return "an object in JSON, between `{` and `}`"
    return "a value in JSON"


def as_text(shape: Shape, value: Json) -> str:
    """Return a stored value as it would be typed."""
    is_word = isinstance(_unwrapped(shape), _WORDS)
    return str(value) if is_word else json.dumps(value, indent=2, ensure_ascii=False)


def as_json(shape: Shape, text: str) -> str:
    """Return what was typed as JSON, or refuse it in words that say what the field takes."""
    shape, text = _unwrapped(shape), text.strip()
    refusal = f"the new value must be {expected(shape)}"
    if isinstance(shape, Integer):
        if not re.fullmatch("[+-]?[0-9]{1,100}", text):
            raise RequestRefused(refusal)
        if not shape.minimum <= int(text) <= shape.maximum:
            limits = f"from {shape.minimum:,} to {shape.maximum:,}"
            raise RequestRefused(f"the new value must be a whole number {limits}")
        return str(int(text))
    if isinstance(shape, Number):
        if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?", text):
            raise RequestRefused(refusal)
        # Not through a float, so that the sidecar judges every digit.
        return str(Decimal(text))
    if isinstance(shape, Boolean):
        if text.lower() not in ("true", "false"):
            raise RequestRefused(refusal)
        return text.lower()
    if isinstance(shape, _WORDS):
        word = text.strip('"')
        try:
            shape.accept(word, lenient=False)
        except ShapeError:
            raise RequestRefused(refusal) from None
        return json.dumps(word)
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise RequestRefused(f"{refusal}; it goes wrong at {place}") from None
    except (ValueError, RecursionError):
        raise RequestRefused(refusal) from None
    return text


def _unwrapped(shape: Shape) -> Shape:
    return shape.inner if isinstance(shape, Wrapper) else shape
