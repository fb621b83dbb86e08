"""A second reading of JSON, by another library and with none of the sidecar's code."""

import io
from decimal import Decimal

from ijson.backends.yajl2_c import basic_parse

# It has digits, like a code, so that no message has cause to repeat it as a field's name.
SECRET = "hunter914277"
JSON_WORDS = [
    *["null", "true", "false", "NaN", "-0", "-0.0", "1e400", "1e-400", "2.0", "0.1", "1E2", "{}"],
    *["[]", "9007199254740993", "9007199254740993.0", "18446744073709551616", '":"', '","'],
    *["\\u0000", "\\ud800", "\\ud83d\\ude00", '\\"', "\ufeff", "\u2028", "٣", "\x1c", SECRET],
]


def read_json(text):
    """Numbers are exact. It raises at a repeated key, and at anything but one whole value."""
    [value] = _values(iter(list(basic_parse(io.BytesIO(text.encode())))))
    return value


def _values(events):
    for kind, scalar in events:
        if kind == "start_array":
            yield list(_values(events))
        elif kind == "start_map":
            flat = list(_values(events))
            assert len(set(flat[::2])) == len(flat[::2]), "a key is repeated"
            yield dict(zip(flat[::2], flat[1::2], strict=True))
        elif kind in ("end_array", "end_map"):
            return
        else:
            yield scalar


def is_same(granted, sent):
    """A null in a typed field is absent. A number with a point may be read as a double."""
    if isinstance(sent, dict):
        kept = {k: value for k, value in sent.items() if value is not None or k in (granted or ())}
        alike = isinstance(granted, dict) and granted.keys() == kept.keys()
        return alike and all(is_same(granted[key], kept[key]) for key in kept)
    if isinstance(sent, list):
        alike = isinstance(granted, list) and len(granted) == len(sent)
        return alike and all(map(is_same, granted, sent))
    if isinstance(sent, Decimal):
        return type(granted) in (int, float) and granted in (sent, float(sent))
    return type(granted) is type(sent) and granted == sent
