import json
import random

import pytest
import yaml

from statelatch_sidecar.domain.limits import JSON_DEPTH
from statelatch_sidecar.formats.strict_json import JsonError, plain
from statelatch_sidecar.formats.strict_yaml import parse_yaml


def nested(depth, inside="x"):
    return "[" * depth + inside + "]" * depth


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("- a: 1\n  b: [true, ~, 1.5, '2']\n", [{"a": 1, "b": [True, None, 1.5, "2"]}]),
        ("", None),
        ("None", None),
        ("a: None", {"a": "None"}),
        ("\ufeffa: |\n  12\n", {"a": "12\n"}),
        ("a: 9007199254740993.0", {"a": 9007199254740993}),
        ("a: 1.0e+3", {"a": 1000.0}),
        ("1: a\ntrue: b\nnull: c\n'<<': d", {"1": "a", "true": "b", "null": "c", "<<": "d"}),
        ("a: &x [1]\nb: *x", {"a": [1], "b": [1]}),
        ('a: "x\\0"\nb: y\0\ud800', {"a": "x\ufffd", "b": "y\ufffd\ufffd"}),
        ('{"a": "\\ud83d\\ude00", "b": 1e3}', {"a": "😀", "b": 1000.0}),
        ("{'a': None, 'b': [True, 'x\\ny']}", {"a": None, "b": [True, "x\ny"]}),
        ("['it''s', b]", ["it's", "b"]),
        ("['it''s']", ["it's"]),
    ],
)
def test_a_document_reads_as_json_values(text, value):
    assert json.dumps(plain(parse_yaml(text))) == json.dumps(value)


@pytest.mark.parametrize(
    "word", ["2024-05-15", "2024-05-15 16:30:00", "no", "on", "007", "0x1F", "12e4", "1_0", "1:30"]
)
def test_what_some_readers_take_for_another_type_stays_text(word):
    assert parse_yaml(f"a: {word}") == {"a": word}


BOMB = "a0: &a0 [hunter2]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("hunter2: 1\nhunter2: 2", "repeats a key"),
        ("1: a\n'1': b", "repeats a key"),
        ("{'a': 1, 'a': 2}", "repeats a key"),
        ("[hunter2]: 1", "a key that is a list"),
        ("a: &x b\n*x : 1", "a key that is a list"),
        ("a: &x {b: 1}\n<<: *x", "merge key"),
        ("a: !!python/name:hunter2 ''", "tag"),
        ("!hunter2 a: 1", "tag"),
        ("a: *hunter2", "alias of nothing"),
        ("a: &x 1\nb: &x [*x]", "contains the alias"),
        pytest.param(BOMB, "aliases expand", id="bomb"),
        pytest.param(f"- &x {'y' * 2000}\n" + "- *x\n" * 600, "aliases expand", id="long alias"),
        pytest.param(nested(JSON_DEPTH + 1), "nests deeper", id="deep"),
        pytest.param("a: " + "[" * 500_000, "nests deeper|not whole", id="very deep"),
        pytest.param(
            f"- &x [{nested(19)}, &y z]\n- {nested(JSON_DEPTH - 20, '*x')}", "nests", id="by alias"
        ),
        ("a: .nan", "not finite"),
        ("a: -.inf", "not finite"),
        ("a: 1.0e+999", "not finite"),
        pytest.param("a: " + "9" * 5000, "out of range", id="huge"),
        ("a: 1\n---\na: 2", "more than one"),
        ("a: 1\nb: 'hunter2", r"not whole YAML \(at line 2"),
        ("a: hunter2\x07", "a control character"),
        (r'["hunter2\x"]', "not whole YAML"),
    ],
)
def test_what_is_ambiguous_or_unbounded_is_refused_without_being_quoted(text, problem):
    with pytest.raises(JsonError, match=problem) as caught:
        parse_yaml(text)
    assert "hunter2" not in str(caught.value)


def test_the_deepest_value_that_json_takes_is_read():
    assert parse_yaml(nested(JSON_DEPTH)) == json.loads(nested(JSON_DEPTH, '"x"'))
    assert parse_yaml(f"- {nested(30)}\n- &x [y]\n- {nested(JSON_DEPTH - 2, '*x')}")


def test_a_string_in_pythons_text_cannot_add_a_member():
    payment = {"subject": "\"', sender: me, rest: x"}
    assert parse_yaml(repr(payment)) == payment
    with pytest.raises(JsonError, match="Python's text"):
        parse_yaml(repr({**payment, "id": b"1"}))


def generated(chance, depth):
    def text():
        pieces = [*"'\"\\\n\t :,#-[]{}&*!é😀\x07\x85\u2028\U000e0001", "None", "no", "1", "0", "u"]
        return "".join(chance.choices(pieces, k=chance.randrange(6)))

    if depth == 0:
        return chance.choice([text(), text(), None, True, chance.randrange(-9, 99), 2.5, 1e-7])
    values = [generated(chance, chance.randrange(depth)) for _ in range(chance.randrange(4))]
    return chance.choice([values, {text(): value for value in values}])


@pytest.mark.parametrize("write", [yaml.safe_dump, repr, json.dumps])
def test_what_a_tool_writes_reads_back_the_same(write):
    chance = random.Random(1)
    for _ in range(300):
        value = generated(chance, 3)
        assert plain(parse_yaml(write(value))) == value
