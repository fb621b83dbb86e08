"""What is known about an expression at load."""

import pytest

from statelatch_sidecar.policy import cel
from tests.policy.cel.engines import ENVIRONMENT


def test_free_names_leave_out_what_a_macro_binds():
    tree = cel.parse(ENVIRONMENT, "a.all(x, cel.bind(y, x + b, y > 0)) && x")
    assert list(cel.free_names(tree)) == ["a", "b", "x"]


@pytest.mark.parametrize(
    ("text", "report"),
    [
        ("order.idd", "undefined field 'idd'"),
        ("i + s", "no matching overload"),
        ("'\ud800'", "not valid Unicode"),
        ("params.all(x, " * 30 + "true" + ")" * 30, "nested too deeply"),
    ],
    ids=["field", "types", "surrogate", "depth"],
)
def test_a_bad_expression_is_refused(text, report):
    with pytest.raises(RuntimeError, match=report):
        cel.check(ENVIRONMENT, text)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("s.matches('(')", "not valid RE2"),
        (r"extract(s, '\bcancel')", "backspace"),
        ("parse_time(s, 'Mars/Olympus')", "unknown time zone"),
        ("format_time(order.placed, '%Y', 'localtime')", "unknown time zone"),
    ],
)
def test_a_bad_literal_is_found_where_it_stands(text, problem):
    [(message, offset)] = cel.literal_problems(cel.check(ENVIRONMENT, text))
    assert problem in message
    assert offset == text.rindex("'", 0, -2)
