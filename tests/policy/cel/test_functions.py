"""The functions that Statelatch adds to CEL, for which there is no reference."""

import pytest

from statelatch_sidecar.policy import cel
from tests.policy.cel.engines import comparable, evaluate

NOON = cel.Timestamp.parse("2024-07-01T12:00:00Z")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sum([1, 2])", 3),
        ("sum([9223372036854775807, 1, -1])", 9223372036854775807),
        ("sum([0.1, 0.2])", 0.3),
        ("sum([1].filter(x, false))", 0),
        ("sum([1.0].filter(x, false))", 0.0),
        ("sum(dyn([1, 0.5]))", 1.5),
        ("parse_time('2024-07-01T08:00:00', 'America/New_York')", NOON),
        ("parse_time('2024-07-01T14:00:00+02:00', 'America/New_York')", NOON),
        ("parse_time('1/7/2024 07:00', '%d/%m/%Y %H:%M', '-05:00')", NOON),
        (
            "format_time(timestamp(0), '%a %d %b %Y %H:%M %z', '+05:45')",
            "Thu 01 Jan 1970 05:45 +0545",
        ),
        (r"extract('订单 #W12', r'#(\w+)')", "W12"),
        (r"extract('订单 #W12', r'\pL+')", "订单"),
        ("extract('a', 'b')", ""),
        ("extract('a', 'a(b)?')", ""),
    ],
)
def test_a_function_gives(text, expected):
    assert comparable(evaluate(text)) == comparable(expected)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("sum([9223372036854775807, 1])", "integer overflow"),
        ("sum([1.0 / 0.0])", "finite numbers"),
        ("sum(dyn([1, '2']))", "finite numbers"),
        ("sum(dyn([true]))", "finite numbers"),
        ("parse_time('soon', 'UTC')", "not such a time"),
        ("parse_time('0001-01-01T00:00:00', '+01:00')", "out of range"),
        ("parse_time('2024-07-01', '../UTC')", "unknown time zone"),
        ("format_time(timestamp(0), '%c', 'UTC')", "not portable"),
        ("extract('a', '(')", "not valid RE2"),
    ],
)
def test_a_function_fails(text, error):
    with pytest.raises(cel.EvaluationError, match=error):
        evaluate(text)
