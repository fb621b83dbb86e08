"""The spans in OTLP's JSON encoding, with their attributes as plain values."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from statelatch_sidecar.formats.strict_json import safe_text
from statelatch_sidecar.formats.transcripts.times import parse_time


class Span(NamedTuple):
    """A span. Its attributes include those of its events."""

    trace_id: str
    id: str
    start_us: int | None
    end_us: int | None
    attributes: dict[str, Any]
    # The message of its status if that is an error, which may be empty. Otherwise None.
    error: str | None


def is_export(value: Any) -> bool:
    """Whether the value is a batch of spans."""
    return isinstance(value, dict) and "resourceSpans" in value


def spans_in(export: dict[str, Any]) -> Iterator[Span]:
    for resource in _objects(export, "resourceSpans"):
        for scope in _objects(resource, "scopeSpans"):
            yield from map(_span, _objects(scope, "spans"))


def _span(span: dict[str, Any]) -> Span:
    attributes: dict[str, Any] = {}
    for holder in (*_objects(span, "events"), span):
        attributes |= _members(holder, "attributes")
    error, status = None, span.get("status")
    if isinstance(status, dict) and str(status.get("code")) in ("2", "STATUS_CODE_ERROR"):
        error = str(status.get("message") or attributes.get("exception.message") or "")
    return Span(
        safe_text(str(span.get("traceId") or "")),
        str(span.get("spanId") or ""),
        parse_time(span.get("startTimeUnixNano")),
        parse_time(span.get("endTimeUnixNano")),
        attributes,
        error,
    )


def _members(holder: dict[str, Any], key: str) -> dict[str, Any]:
    return {str(pair.get("key")): _value(pair.get("value")) for pair in _objects(holder, key)}


def _value(value: Any) -> Any:
    match value:
        case {"arrayValue": dict(array)}:
            return [_value(element) for element in _objects(array, "values")]
        case {"kvlistValue": dict(members)}:
            return _members(members, "values")
        # A 64-bit integer is written as a string.
        case {"intValue": str(digits)}:
            with suppress(ValueError):
                return int(digits)
    return next(iter(value.values()), None) if isinstance(value, dict) else None


def _objects(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    values = holder.get(key)
    return [v for v in values if isinstance(v, dict)] if isinstance(values, list) else []
