"""Mistakes in a policy. `»` marks the place that each message must name."""

import random
import textwrap

import pytest

from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.problems import PolicyError
from tests.support.policies import ORDERING, PROTO_HEAD, write_policy

PROTO = """
message Box {
  int64 count = 1;
  string note = 2;
  string pin = 3 [debug_redact = true];
  map<string, int64> stock = 4;
  bool open = 5;
}
message P { int64 n = 1; string code = 2 [debug_redact = true]; repeated string tags = 3; }
message R { bool verified = 1; }
"""
FRAME = """\
constants: {limits: {standard: 1, vip: 2}}
entities:
  box: {type: t.Box, writers: {open: [admin]}}
initial: start
states: {start: {actions: [act]}, done: {final: true}}
actions:
  act:
    params: t.P
    result: t.R
"""
LOOPS = "{% for a in actions %}" * 25 + "{% endfor %}" * 25


def problems(tmp_path, yaml, proto=PROTO):
    with pytest.raises(PolicyError) as caught:
        load_policy(write_policy(tmp_path, yaml.replace("»", ""), proto.replace("»", "")))
    return caught.value.problems


def marks(text):
    found = []
    for number, line in enumerate(text.splitlines(), 1):
        while "»" in line:
            found.append((number, line.index("»") + 1))
            line = line.replace("»", "", 1)
    return found


def guard(require):
    return f"guards:\n  - name: g\n    require: {require}"


IN_AN_ACTION = [
    (guard("box.»cuont > 1"), "unknown field `cuont` in t.Box; did you mean `count`?"),
    (guard("\"box.note != '北京' && »parms.n > 1\""), "did you mean `params`?"),
    (guard(">-\n      box.count > 1\n        && box.»nte == ''"), "did you mean `note`?"),
    (guard("session.»subjet == ''"), "did you mean `subject`?"),
    (guard("session.successes».atc > 0"), "did you mean `act`?"),
    (guard("limits».vpi > 0"), "did you mean `vip`?"),
    (guard("box.count »< 1.5"), "convert one side"),
    (guard("»box.count"), "expected true or false, but this is int"),
    (guard("»result.verified"), "only in `postconditions` and `on_success`"),
    (guard("»data.x"), "only in an event's steps"),
    (guard("smu»([1]) > 0"), "unknown function `smu`; did you mean `sum`?"),
    (guard("box.count >= »= 1"), "not a valid expression"),
    (guard("box.open »and params.n > 1"), "write `&&` for `and`"),
    (guard("box.open »or params.n > 1"), "write `||` for `or`"),
    (guard("not »box.open"), "write `!` for `not`"),
    (guard("»n > 1"), "did you mean `params.n`?"),
    ("»secrets: [result]", "did you mean `secret`?"),
    ("»redact: [code]", "mark it `[debug_redact = true]`"),
    (guard("»! box.open"), "put the expression in quotes"),
    (guard("»!box.open && params.n < 100"), "put the expression in quotes"),
    (guard("»!box.open"), "put the expression in quotes"),
    (guard(">-\n      box.open »// first\n      && params.n < 9"), "write the block with `|`"),
    (guard("box.note != r'\\' »// it's so\n      && params.n < 9"), "would hide all that follows"),
    (guard("box.note.matches(»'(')"), "not valid RE2"),
    (guard(r"box.note.matches(»'\bno\b')"), "holds a backspace"),
    (guard(r"extract(box.note, »'\bno\b') == ''"), "holds a backspace"),
    (guard("parse_time(box.note, »'Mars/Base') < now"), "unknown time zone"),
    (guard("'true'\n    else: »reveiw"), "did you mean `review`?"),
    (guard("'true'\n    message: 'a {box.»cont}'"), "did you mean `count`?"),
    (guard("'true'\n    message: 'a »{box.count'"), "never closed"),
    (guard("'true'\n    strike: »yes"), "expected `true` or `false`"),
    (guard("'true'\n  - {name: »g, require: 'false'}"), "already has a rule `g`"),
    ("guards: [»{name: g}]", "`require` is missing"),
    ("guards: [{name: g, »require: }]", "found nothing"),
    ("»gaurds: []", "did you mean `guards`?"),
    ("»params: t.P", "given twice"),
    ("timeout: »30", "expected a duration"),
    ("needs: [{name: n, require: 'true', from: [»atc]}]", "did you mean `act`?"),
    ("let: {a: »b, b: a}", "depends on itself: a → b → a"),
    ("let: {»box: '1'}", "already a constant, an entity or a let"),
    ("let: {x: '»box.stock[?box.note]'}", "orValue"),
    ("choices: {»tag: box.stock}", "did you mean `tags`?"),
    ("choices: {n: »box.stock}", "expected a list of int"),
    ("choices: {tags: »params.tags}", "not in `choices`"),
    ("reserve: {»box.note: \"'a'\"}", "only a number"),
    ("lookup: true\non_success: [{»goto: done}]", "a lookup cannot `goto`"),
    ("on_success: [{goto: »dnoe}]", "did you mean `done`?"),
    ("on_success: [»{when: 'true'}]", "the step does nothing"),
    ("on_success: [{set: {»bxo.count: '1'}}]", "did you mean `box`?"),
    ("on_success: [{set: {box.»cuont: '1'}}]", "did you mean `count`?"),
    ("on_success: [{set: {box.count: »box.note}}]", "box.count is int, but this is string"),
    ("on_success: [{set: {'box.stock[»1]': '1'}}]", "the key must be string"),
    ("on_success: [{set: {'box.count»[1]': '1'}}]", "`[key]` on a map"),
    ("on_success: [{set: {»box.open: 'true'}}]", "only `admin` may"),
    ("on_success: [{delete: »box}]", "may not write box.open"),
    ("on_success: [{for_each: {x: »box.count}, goto: done}]", "expected a list or a map"),
    ("on_success: [{set: {box.note: »params.code}}]", "mark box.note `debug_redact` too"),
    ("on_success: [{set: {box.note: »dyn(params).code}}]", "`debug_redact`"),
    ("let: {c: box.pin + ''}\non_success: [{set: {box.note: »c}}]", "`debug_redact`"),
    ("on_success: [{set: {'box.stock[»params.code]': '1'}}]", "mark the map"),
    ("on_failure: [{set: {box.note: »error}}]", "`debug_redact`"),
]


@pytest.mark.parametrize(("snippet", "message"), IN_AN_ACTION)
def test_a_mistake_in_an_action(tmp_path, snippet, message):
    yaml = FRAME + textwrap.indent(snippet, "    ")
    [problem] = problems(tmp_path, yaml)
    assert message in problem.message
    assert [(problem.line, problem.column)] == marks(yaml)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("params: t.P", "params: »P", "did you mean `t.P`?"),
        ("result: t.R", "result: »list<t.Q>", "unknown type `t.Q`"),
        ("initial: start", "initial: »strat", "did you mean `start`?"),
        ("actions: [act]}", "actions: [»atc]}", "did you mean `act`?"),
        ("actions: [act]}", "actions: »act}", "expected a list"),
        ("{final: true}", "{final: true, »actions: [act]}", "a final state permits no actions"),
        ("{open: [admin]}", "{»opne: [admin]}", "did you mean `open`?"),
        ("[admin]", "[»amdin]", "did you mean `admin`?"),
        ("type: t.Box", "type: t.Box, shared_by: »session.state", "fixed when a session opens"),
        ("{limits: {", "{»now: 1, limits: {", "already has a meaning"),
        ("{limits: {", r'{words: »["\bno\b"], limits: {', "is a backspace"),
        ("{standard: 1, vip: 2}", "{<<: {vip: 1}, »<<: {vip: 2}}", "`<<` is given twice"),
        ("initial:", "limits: {strikes: »0}\ninitial:", "1 or more"),
        ("initial:", "let: {»spare: '1'}\ninitial:", "nothing uses the let"),
        (
            "initial:",
            "guards: [{name: g, require: 'true', actions: »[]}]\ninitial:",
            "at least one",
        ),
        ("initial:", "guards: [{name: g, require: params.»m > 0}]\ninitial:", "(in `act`)"),
        ("initial:", "properties: [»{name: p, action: act}]\ninitial:", "makes one claim"),
        (
            "initial:",
            "events: {done: }\nproperties: [{name: p, action: act, only_after: »done}]\ninitial:",
            "rename one",
        ),
        ("initial:", f"prompt: {{template: »'{LOOPS}'}}\ninitial:", "nests too deeply"),
        ("    result", "»\tresult", "indent with spaces"),
    ],
)
def test_a_mistake_elsewhere(tmp_path, before, after, message):
    yaml = FRAME.replace(before, after)
    [problem] = problems(tmp_path, yaml)
    assert message in problem.message
    assert [(problem.line, problem.column)] == marks(yaml)


@pytest.mark.parametrize(
    ("key", "inherited", "own", "lost"),
    [
        ("guards", "[{name: g, require: box.open}]", "[{name: h, require: box.open}]", "g"),
        ("guards", "[{name: g, require: box.open}]", "", "g"),
        ("needs", "[{name: g, require: box.open}]", "[]", "g"),
        ("postconditions", "[{name: g, require: box.open}]", "[]", "g"),
        ("choices", "{n: '[1]'}", "{}", "n"),
        ("reserve", "{box.count: '1'}", "{}", "box.count"),
        ("tags", "[x]", "[y]", "x"),
        ("labels", "[x, y]", "{y: 'true'}", "x"),
    ],
)
def test_a_merge_drops_no_rule_of_an_action(tmp_path, key, inherited, own, lost):
    declared = "tags: {x: X, y: Y}\nlabels: {x: X, y: Y}\ninitial:"
    yaml = f"{FRAME.replace('initial:', declared)}  a: &a {{params: t.P, {key}: {inherited}}}\n"
    for rest in (
        f"  b: {{<<: *a, »{key}: {own} }}",
        f"  b: {{<<: [{{»{key}: {own} }}, *a]}}",
        f"  b: {{<<: [{{params: t.P, »{key}: {own} }}, {{<<: *a, {key}: [] }}]}}",
    ):
        [problem] = problems(tmp_path, yaml + rest)
        assert f"would drop `{lost}`" in problem.message
        assert [(problem.line, problem.column)] == marks(yaml + rest)


def test_a_merge_drops_no_rule_of_an_entity(tmp_path):
    copy = "  copy: {<<: *box, »writers: {note: [admin]}}\ninitial:"
    yaml = FRAME.replace("box: {", "box: &box {").replace("initial:", copy)
    [problem] = problems(tmp_path, yaml)
    assert "would drop `open`" in problem.message
    assert [(problem.line, problem.column)] == marks(yaml)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("»strng s = 1;", '"strng" is not defined'),
        ("»google.protobuf.Any s = 1;", "cannot be checked"),
        (
            "»google.protobuf.Timestamp t = 1 [(buf.validate.field).timestamp.lt_now = true];",
            "clock",
        ),
    ],
)
def test_a_mistake_in_a_proto(tmp_path, field, message):
    imports = 'import "google/protobuf/any.proto"; import "google/protobuf/timestamp.proto";'
    proto = f"{imports}\nmessage P {{\n{field}\n}}"
    yaml = "initial: s\nstates: {s: }\nactions: {a: {params: t.P}}"
    [problem] = problems(tmp_path, yaml, proto)
    assert problem.file.endswith("t.proto") and message in problem.message
    assert [(problem.line, problem.column)] == marks(PROTO_HEAD + proto)


def test_a_step_may_not_clear_a_field_through_its_oneof(tmp_path):
    proto = PROTO.replace("bool open = 5;", "oneof lid { bool open = 5; bool shut = 6; }")
    [problem] = problems(tmp_path, FRAME + "    on_success: [{set: {box.shut: 'true'}}]", proto)
    assert "may not write box.open" in problem.message


def test_a_rule_that_does_not_compile_fails_at_load(tmp_path):
    proto = 'message P { string s = 1 [(buf.validate.field).cel = {id: "x" expression: "1 +"}]; }'
    [problem] = problems(tmp_path, "initial: s\nstates: {s: }\nactions: {a: {params: t.P}}", proto)
    assert "does not compile" in problem.message


def test_every_mistake_is_reported_at_once(tmp_path):
    yaml = FRAME.replace("initial: start", "initial: »strat") + textwrap.indent(
        guard("box.»cuont > params.»m") + "\non_success: [{goto: »dnoe}]\n»timout: 1s", "    "
    )
    assert [(problem.line, problem.column) for problem in problems(tmp_path, yaml)] == marks(yaml)


def test_a_broken_proto_does_not_hide_the_policys_own_mistakes(tmp_path):
    found = problems(tmp_path, FRAME.replace("initial: start", "initial: strat"), "message {")
    assert sorted(problem.file.rpartition("/")[2] for problem in found) == [
        "policy.yaml",
        "t.proto",
    ]


def test_a_type_that_nests_too_deeply_is_refused(tmp_path):
    [problem] = problems(tmp_path, FRAME.replace("t.R", "list<" * 2000 + "int" + ">" * 2000))
    assert "nest too deeply" in problem.message


def test_a_newer_format_is_refused(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text("statelatch: 2\nname: x\ninitial: s\nstates: {s: }\nactions: {}")
    with pytest.raises(PolicyError, match="upgrade Statelatch"):
        load_policy(path)


def test_a_damaged_policy_never_crashes_the_loader(tmp_path):
    chance = random.Random(2)
    lines = ORDERING.read_text().splitlines()
    (tmp_path / "ordering.proto").write_text(ORDERING.with_name("ordering.proto").read_text())
    values = ["", "[]", "{}", "~", "1", "[[]]", "{a: {b: c}}", "&x [*x]", "*y", "'{'", "a[", "? x"]
    refused = 0
    for _ in range(60):
        damaged = list(lines)
        for index in chance.sample(range(len(lines)), 3):
            damaged[index] = f"{lines[index].partition(':')[0]}: {chance.choice(values)}"
        (tmp_path / "policy.yaml").write_text("\n".join(damaged))
        try:
            load_policy(tmp_path / "policy.yaml")
        except PolicyError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    "require",
    ['session.state != "strat"', "'strat' == session.state", "session.state in ['done', 'strat']"],
)
def test_a_misspelt_state_in_a_comparison_is_refused(tmp_path, require):
    yaml = f"{FRAME}    guards:\n      - name: g\n        require: |\n          {require}\n"
    [problem] = problems(tmp_path, yaml)
    assert "unknown state `strat`; did you mean `start`?" in str(problem)


LEAST = "statelatch: 1\nname: a\ninitial: s\nstates: {s: {actions: [a]}}\nactions: {a: {}}\n"
DOUBLINGS = ", ".join(f"&n{n + 1} [*n{n}, *n{n}]" for n in range(28))


@pytest.mark.parametrize(
    ("text", "line", "complaint"),
    [
        (LEAST + r'description: "\U99999999"', 6, "an escape"),
        (LEAST + r'description: "\U00110000"', 6, "an escape"),
        ("%YAML 1.3\n---\n" + LEAST, 1, "version"),
        ("%YAML 1.1\n---\n" + LEAST, 1, "only YAML 1.2"),
        (LEAST + "constants:\n  n: " + "9" * 5000, 7, "cannot be read"),
        (LEAST + "constants:\n  n: 0x_", 7, "cannot be read"),
        (LEAST + "constants:\n  n: !!int '['", 7, "as a tag"),
        (LEAST + "constants: {n: &n [*n, *n]}", 1, "its own anchor"),
        (LEAST + "limits: &n {<<: *n}", 1, "its own anchor"),
        (LEAST + f"constants: {{n: [&n0 [1], {DOUBLINGS}]}}", 1, "repeat too much"),
        (LEAST + f"protos: [{'a' * 300}]", 6, "there is no file"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_what_a_library_cannot_take_is_a_problem_with_a_place(tmp_path, text, line, complaint):
    (tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(PolicyError) as raised:
        load_policy(tmp_path / "policy.yaml")
    assert any(p.line == line and complaint in p.message for p in raised.value.problems)
