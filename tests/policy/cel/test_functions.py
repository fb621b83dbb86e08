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
        ("'abc 123 45'.find('([0-9])+')", "123"),
        ("'abc'.find('[0-9]+')", ""),
        ("'单1, 单22'.findAll('单([0-9]+)')", ["单1", "单22"]),
        ("'1 2 3'.findAll('[0-9]', 2)", ["1", "2"]),
        ("'1 2 3'.findAll('[0-9]', 0)", []),
        ("'baa单'.findAll('a*')", ["", "aa", ""]),
        ("regex.extractAll('单1, 单22, 单', '单([0-9]+)?')", ["1", "22"]),
        ("regex.extractAll('a1 b2', '[a-z][0-9]')", ["a1", "b2"]),
        ("""json.decode('{"a": [1, 2.0, null]}').a""", [1, 2.0, None]),
        ("path.clean('out/../x')", "x"),
        ("path.clean('//a/./b//c/')", "/a/b/c"),
        ("path.clean('/../a')", "/a"),
        ("path.clean('')", "."),
        ("['a/../b'].map(path, path.clean(path))", ["b"]),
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
        ("regex.extractAll('ab', '(a)(b)')", "more than one group"),
        ("lists.range(6000).map(n, 'aa').join().findAll('a')", "may match 10,000 times"),
        ("""json.decode('{"a": 1, "a": 2}')""", "repeats a key"),
        ("json.decode('{')", "not whole JSON"),
        ("json.decode('[9223372036854775808]')", "integer overflow"),
        (r"path.clean(r'out/..\x')", "backslash"),
        ("path.isWithin('a', '')", "folder is empty"),
    ],
)
def test_a_function_fails(text, error):
    with pytest.raises(cel.EvaluationError, match=error):
        evaluate(text)


@pytest.mark.parametrize(
    ("folder", "inside", "outside"),
    [
        (
            "out/",
            ["out", "./out/a", "x/../out/..a"],
            ["out/../x", "outside", "/out/a", ""],
        ),
        ("/srv", ["/srv/a/../b", "//srv/a"], ["/srv/../etc", "srv/a", "/srv2"]),
        ("/", ["/a", "/.."], ["a"]),
        (".", ["a", "a/.."], ["..", "a/../../b", "/a", "~/.ssh", "C:/a"]),
        ("..", ["../a"], ["../../a"]),
        ("~/notes", ["~/notes/a"], ["~/notes/../a", "~root/notes", "~/../~/notes/a"]),
    ],
)
def test_a_path_is_within_a_folder_only_if_it_ends_there(folder, inside, outside):
    within = "params.paths.filter(each, path.isWithin(each, s))"
    assert evaluate(within, s=folder, params={"paths": inside + outside}) == inside
