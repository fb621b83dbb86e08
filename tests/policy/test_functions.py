"""A policy's own functions. `»` marks the place that a message must name."""

import json
import random

import pytest

from statelatch_sidecar.authoring.model_check.properties import prove
from statelatch_sidecar.policy.compatibility import breaking_changes
from statelatch_sidecar.policy.expressions.expansion import DEPTH_LIMIT
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.problems import PolicyError
from tests.support.policies import policy_from, write_policy
from tests.support.script import Script

PROTO = """
message Box { int64 count = 1; map<string, int64> stock = 2; }
message P { int64 n = 1; string to = 2; string pin = 3 [debug_redact = true]; }
"""
FRAME = """\
constants: {limit: 10}
labels: {untrusted: Text that outsiders wrote.}
entities: {box: {type: t.Box}}
initial: open
states: {open: {actions: [act]}}
actions:
  act:
    params: t.P
    guards:
      - name: g
        require: |-
          %s
%s
functions:
  %s
"""


def text_of(functions, require, more=""):
    return FRAME % (require, more, "\n  ".join(functions))


def guard(functions, require):
    return policy_from(text_of(functions, require), PROTO).actions["act"].guards[0].require


def decide(functions, require, more="", **params):
    policy = policy_from(text_of(functions, require, more), PROTO)
    return Script(policy).propose("act", {"n": 0, "to": "", "pin": ""} | params)


def test_a_function_decides_and_the_model_is_shown_the_call():
    domain, require = ["domain(address): address.split('@')[1]"], "domain(params.to) == 'a.example'"
    assert decide(domain, require, to="x@a.example").verdict == "allow"
    assert require in decide(domain, require, to="x@b.example").message
    assert decide(domain, require, to="nobody").reason == "GUARD_ERROR"


@pytest.mark.parametrize(
    ("functions", "fact"),
    [
        (["twice(x): x + x"], "twice(2) == 4 && twice('é😀') == 'é😀é😀' && twice([1]) == [1, 1]"),
        (["next(x): x + 1", "double_of(x): x * 2"], "double_of(1 + 2) * next(2) == 18"),
        (["minus(a, b): a - b"], "minus(minus(9 + 0, 1), minus(3, -1)) == 4"),
        (["minus(a, b): a - b", "flip(a, b): minus(b, a)"], "flip(1, 3) == 2"),
        (["most(): limit + params.n"], "most ( ) == 10"),
        (["first(a, b): '[a, b][0]'"], """first("),", r'(\\d') == '),' // first("""),
        (["tag(x): \"'x ' + x // x\""], "tag('tag(x)') == 'x tag(x)'"),
        (["count(count): 't.Box{count: count}.count'"], "count(3) == 3"),
        (["split(text): text.split(' ')"], "split('a b') == 'a,b'.split(',')"),
        (["clean(path): path.clean(path)"], "['a/../b'].all(path, clean(path) == 'b')"),
        (["is_set(box): has(box.count)"], "!is_set(box) && is_set(t.Box{count: 1})"),
        (["either(a, b): a || b"], "either(true, 1 / params.n == 1)"),
        # No name is captured: by the caller's macro, the body's macro, or a parameter.
        (["under(x): x < limit"], "[3].all(limit, under(limit))"),
        (["under(x): x < limit", "all_under(l): 'l.all(limit, under(limit))'"], "all_under([3])"),
        (["below(x): '[1].all(y, y < x)'"], "[2].all(y, below(y) && below(y + 0))"),
        (["below(x): '[1].all(y, y < x)'", "on(z): below(z)"], "[2].all(y, on(y))"),
        (["most(): limit", "plus(limit): limit + most()"], "plus(1) == 11"),
        (["inner(x): 'x + [5].map(x, x)[0]'"], "inner(1) == 6"),
    ],
)
def test_a_call_means_what_it_says(functions, fact):
    decision = decide(functions, fact)
    assert decision.verdict == "allow", decision.message


def test_random_functions_agree_with_python():
    rng = random.Random(16)

    def term(names, callable_, depth):
        """An expression in CEL, and the same in Python."""
        kind = rng.choice(["minus", "macro", *callable_]) if depth else ""
        if not kind:
            return (rng.choice([*names, str(rng.randint(-9, 9))]),) * 2
        bound = rng.choice(["x", "y", "limit"])
        a, py_a = term(names, callable_, rng.randrange(depth))
        b, py_b = term([*names, bound] if kind == "macro" else names, callable_, depth - 1)
        if kind == "macro":
            return f"[{a}].map({bound}, {b})[0]", f"(lambda {bound}: {py_b})({py_a})"
        form = "({} - {})" if kind == "minus" else kind + "({}, {})"
        return form.format(a, b), form.format(py_a, py_b)

    for _ in range(25):
        python, functions = {"limit": 10}, []
        for name, earlier in (("f", ""), ("g", "f")):
            a, b = rng.sample(["x", "y", "limit"], 2)
            body, py_body = term([a, b, "limit"], earlier, 2)
            functions.append(f"{name}({a}, {b}): {json.dumps(f'{a} - {b} * 2 + {body}')}")
            python[name] = eval(f"lambda {a}, {b}: {a} - {b} * 2 + {py_body}", python)
        call, py_call = term(["limit"], "fg", 2)
        expected = eval(f"g({py_call}, f(1, 2))", python)
        decision = decide(functions, f"g({call}, f(1, 2)) == {expected}")
        assert decision.verdict == "allow", (functions, decision.message)


def test_an_argument_is_computed_once():
    thrice = ["thrice(x): x + x + x"]
    assert decide(thrice, "thrice(lists.range(6000).map(i, 1).size()) == 18000").verdict == "allow"


def test_reads_are_followed():
    functions = ["stocked(b, item): b.stock[item] > 0", "done(a): session.successes[a] > 0"]
    condition = guard(functions, "stocked(box, params.to + 's') && done('act')")
    assert condition.reads == {("box", "stock"), ("session", "successes")}
    assert (condition.counts, condition.inputs) == ({"act"}, {"params"})


@pytest.mark.parametrize("value", ["loud(params.pin)", "loud(params.pin + '')", "pin_of(params)"])
def test_a_secret_stays_one(value):
    functions = ["loud(text): text + '!'", "pin_of(p): p.pin"]
    require, message = "loud('') == pin_of(params)", f'        message: "It is {{{value}}}"'
    inline = decide(functions, require, '        message: "It is {params.pin}"', pin="4711")
    decision = decide(functions, require, message, pin="4711")
    assert decision.message == inline.message and "It is" in decision.message
    assert "4711" not in decision.message


@pytest.mark.parametrize(("bound", "holds"), [(2, True), (3, False)])
def test_prove_follows_a_count_through_a_function(bound, holds):
    functions = ["fewer(action, most): session.successes[action] < most"]
    claim = "properties: [{name: p, action: act, at_most: 2}]"
    policy = policy_from(text_of(functions, f"fewer('act', {bound})", claim), PROTO)
    assert (prove(policy, policy.properties[0]).path is None) == holds


def test_a_reload_sees_that_the_function_behind_a_shared_key_has_changed():
    text = text_of(["owner(): KEY"], "true").replace(
        "{type: t.Box}", "{type: t.Box, shared_by: owner()}"
    )
    old, new = (policy_from(text.replace("KEY", f"session.{f}"), PROTO) for f in ("id", "subject"))
    assert "would be shared by `(session.subject)`" in breaking_changes(old, new)["box", "count"]


def problems_of(tmp_path, text):
    with pytest.raises(PolicyError) as caught:
        load_policy(write_policy(tmp_path, text.replace("»", ""), PROTO))
    return caught.value.problems


@pytest.mark.parametrize(
    ("functions", "require", "message"),
    [
        (
            ["big(x): x »> 1"],
            "big(1) && big(params.to)",
            "(string, int) (called at policy.yaml:12:21)",
        ),
        (["big(p): p.»m > 1"], "big(params)", "unknown field `m` in t.P"),
        (["big(x): x > 1"], "big(params.»m)", "unknown field `m` in t.P"),
        (["big(x): x > »limt"], "big(1)", "did you mean `limit`?"),
        (["big(x): x > 1"], "bigg»(1)", "did you mean `big`?"),
        (["big(x): x > 1"], "params.n.big»()", "write `big(x)`"),
        (["big(x): x > 1"], "»big(1, 2)", "wrong number of arguments for `big(x)`"),
        (["same(x): x"], "»same(1)", "expected true or false, but this is int"),
        (["at(s): session.state == s"], "at(»'opne')", "did you mean `open`?"),
        (["saw(l): session.labels[l]"], "saw(»'untrustd')", "did you mean `untrusted`?"),
        (["ran(a): session.successes[a] > 0"], "ran(»'akt')", "did you mean `act`?"),
        (["like(p): params.to.matches(p)"], "like(»'(')", "pattern"),
        (["ok(): »result_text == ''"], "ok()", "`result_text` is not known here"),
        (["ok(): »x"], "[true].all(x, ok())", "unknown name `"),
        (["ok(): »x"], "ok()\n        for_each: {x: '[true]'}", "pass it as an argument"),
        (["»f(x): f(x)"], "true", "calls itself: f → f"),
        (["»f(x): g(x)", "g(x): h(x)", "h(x): f(x)"], "true", "calls itself: f → g → h → f"),
        (["f(x): x", "»f(y): y"], "f(true)", "already declared at policy.yaml:15:3"),
        (["»f: 1"], "true", "expected a name and its parameters"),
        (["»size(x): x"], "true", "`size` already has a meaning"),
        (["»f(now): now"], "true", "`now` already has a meaning"),
        (["»f(x, x): x"], "true", "`x` is given twice"),
        (["»f(x, y): x"], "true", "never uses its parameter `y`"),
        (["f(x): x + »* 2"], "true", "not a valid expression"),
        (["»f(x): x"], "true", "nothing uses the function `f`"),
    ],
)
def test_a_mistake_is_told_at_its_place(tmp_path, functions, require, message):
    text = text_of(functions, require)
    before = text[: text.index("»")].split("\n")
    [problem] = problems_of(tmp_path, text)
    assert message in problem.message.replace(f"{tmp_path}/", "")
    assert (problem.line, problem.column) == (len(before), len(before[-1]) + 1)


def chain(length, calls):
    inner = [f"f{i}(x): " + " + ".join([f"f{i + 1}(x)"] * calls) for i in range(1, length)]
    return [*inner, f"f{length}(x): x"]


def test_expansion_is_bounded(tmp_path):
    assert decide(chain(DEPTH_LIMIT, 1), "f1(1 + 1) == 2").verdict == "allow"
    [deep] = problems_of(tmp_path, text_of(chain(DEPTH_LIMIT + 1, 1), "f1(1) > 0"))
    [long] = problems_of(tmp_path, text_of(chain(DEPTH_LIMIT, 20), "f1(1) > 0"))
    assert "8 deep" in deep.message and "20,000 characters" in long.message
    assert deep[1:3] == long[1:3] == (12, 11)
