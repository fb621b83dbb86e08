"""What a compiled expression asks of its caller, what it costs, and where it stops."""

import sys
from types import SimpleNamespace

import pytest

from statelatch_sidecar.policy import cel
from tests.policy.cel.engines import ENVIRONMENT, ITEM, ORDER, Table, compiled, evaluate


class UnknownFactError(cel.EvaluationError):
    pass


class FailingTable(Table):
    def __init__(self, error):
        super().__init__({"a": 1})
        self.error = error

    def __getitem__(self, key):
        raise self.error


def reading_i(text, function):
    """Compile an expression in which each `i` is a read."""
    tree = cel.check(ENVIRONMENT, text)
    uses = (node for node in tree.walk() if isinstance(node, cel.Ident) and node.name == "i")
    return compiled(tree, {node.id: cel.Read(function) for node in uses})


def raising(error):
    def read(frame):
        raise error

    return read


def test_a_read_and_a_constant_stand_for_nodes():
    tree = cel.check(ENVIRONMENT, "order.stock[s + '!'] + i")
    entry, i = tree.args
    reads = {
        entry.id: cel.Read(lambda frame, key: frame.inputs["stock"][key], entry.args[1:]),
        i.id: cel.Constant(10),
    }
    assert compiled(tree, reads)(s="a", stock={"a!": 5}) == 15


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("s == '' || i > 0", 0),
        ("s != '' && i > 0", 0),
        ("s == '' ? 1 : i", 0),
        ("optional.of(1).orValue(i)", 0),
        ("cel.bind(x, i, 1)", 0),
        ("cel.bind(x, i, x + x)", 1),
        ("cel.bind(x, i / 0, x > 0 || x < 0 || true)", 1),
        ("[0, 1, 2].exists(x, x == i)", 2),
    ],
)
def test_only_what_decides_the_result_is_read(text, count):
    frames = []
    reading_i(text, lambda frame: frames.append(frame) or 1)(s="")
    assert len(frames) == count


@pytest.mark.parametrize(
    "text",
    [
        "# + 1",
        "# > 0 || false",
        "true && # > 0",
        "[1].all(x, # > 0)",
        "[1].map(x, #)",
        "optional.of(#).orValue(0)",
        "cel.bind(x, #, x)",
    ],
)
def test_the_error_of_a_read_or_a_map_arrives_unchanged(text):
    error = UnknownFactError()
    with pytest.raises(UnknownFactError) as from_read:
        reading_i(text.replace("#", "i"), raising(error))()
    assert from_read.value is error
    for lookup in ("params.a", "params['a']", "params.?a.orValue(0)", "('a' in params ? 1 : 0)"):
        with pytest.raises(UnknownFactError) as from_map:
            evaluate(text.replace("#", lookup), params=FailingTable(error))
        assert from_map.value is error


@pytest.mark.parametrize("text", ["# > 0 || true", "!(# > 0 && false)"])
def test_logic_absorbs_an_evaluation_error_and_no_other(text):
    assert reading_i(text.replace("#", "i"), raising(UnknownFactError()))() is True
    for error in (ValueError(), KeyError()):
        with pytest.raises(type(error)):
            reading_i(text.replace("#", "i"), raising(error))()
    with pytest.raises(ValueError, match="the store's own"):
        evaluate(
            text.replace("#", "params[s]"),
            s="a",
            params=FailingTable(ValueError("the store's own")),
        )


@pytest.mark.parametrize("table", ["order.stock", "params"])
@pytest.mark.parametrize(
    "text",
    [
        "#['a'] == 1 && #.a == 1 && #.?a.value() == 1",
        "'a' in # && !('z' in #)",
        "has(#.a) && !has(#.z) && !#[?'z'].hasValue()",
        "size(#) == 2 && # != {} && dyn(#) != null && type(#) == map",
        "has(order.stock) && optional.ofNonZeroValue(#).hasValue()",
    ],
)
def test_a_mapping_is_asked_only_for_what_is_used(text, table):
    stock = Table({"a": 1, "b": 2})
    assert (
        evaluate(text.replace("#", table), params=stock, order=ORDER.of({"stock": stock})) is True
    )
    assert stock.iterations == 0 and "b" not in stock.asked


def test_a_mapping_is_asked_for_an_int_when_the_key_is_a_whole_double():
    names = Table({1: "a"})
    assert evaluate("order.names[params]", params=1.0, order=ORDER.of({"names": names})) == "a"
    assert set(map(type, names.asked)) == {int}


@pytest.mark.parametrize("table", [dict, Table])
def test_a_map_is_iterated_in_the_order_of_its_keys(table):
    assert evaluate("params.map(k, k)", params=table(dict.fromkeys("béaZ"))) == list("Zabé")
    assert evaluate("params.map(k, k)", params=table({10: 0, -1: 0, 9: 0})) == [-1, 9, 10]
    assert evaluate("{'a': 0, 2u: 0, true: 0, -1: 0}.map(k, k)") == [True, -1, 2, "a"]


def test_an_explicit_null_in_a_message_is_not_an_absent_field():
    order = ORDER.of({"id": None, "placed": None})
    assert evaluate("has(order.id) && dyn(order.id) == null", order=order) is True
    assert evaluate("has(order.placed) && dyn(order.placed) == null", order=order) is True
    with pytest.raises(cel.EvaluationError, match="null"):
        evaluate("order.id.startsWith('')", order=order)


def test_a_string_is_not_cut_at_nul():
    assert evaluate("s == 'admin' || s in ['admin'] || s.matches('^admin$')", s="admin\0x") is False


def test_a_policys_text_is_never_code():
    text = "{'\"); raise SystemExit #': params.`import`, 'k0': params.frame}.map(out, [out, s])"
    result = evaluate(text, params={"import": 1, "frame": 2}, s="{a}")
    assert result == [['"); raise SystemExit #', "{a}"], ["k0", "{a}"]]
    function = cel.compile_tree(cel.check(ENVIRONMENT, text), {}, {}.get)
    assert not [
        word for word in ("SystemExit", "import") if word in str(function.__code__.co_consts)
    ]


def test_iterations_are_counted_over_the_whole_expression_and_afresh_each_time():
    once = compiled(cel.check(ENVIRONMENT, "params.all(x, true)"))
    assert once(params=[0] * 10_000) is once(params=[0] * 10_000) is True
    for text, size in [
        ("params.all(x, true) || true", 10_001),
        ("params.all(x, params.all(y, true))", 100),
        ("cel.bind(z, params.map(x, x), z.exists(x, false))", 5_001),
    ]:
        with pytest.raises(cel.EvaluationError, match="may iterate 10,000 times"):
            evaluate(text, params=[0] * size)


@pytest.mark.parametrize("text", ["s.replace('', s)", "s.split('').join(s)"])
def test_a_string_cannot_be_squared(text):
    with pytest.raises(cel.EvaluationError, match="would be longer than"):
        evaluate(text, s="a" * 100_000)


def test_a_pattern_does_not_backtrack():
    assert evaluate("s.matches('^(a+)+$')", s="a" * 10_000 + "!") is False


def test_deep_data_is_an_error():
    deep = []
    for _ in range(5_000):
        deep = [deep]
    with pytest.raises(cel.EvaluationError):
        evaluate("params == params", params=deep)


@pytest.mark.parametrize(
    "wrap", ["params.all(x, #)", "s != '' || s == '' && (#)", "cel.bind(x, #, x || x)"]
)
def test_an_expression_may_nest_deeper_than_python_does(wrap):
    text = "i == 1"
    for _ in range(14):
        text = wrap.replace("#", text)
    assert [evaluate(text, params=[0], s="", i=i) for i in (1, 2)] == [True, False]


def test_a_typical_guard_makes_no_python_call_of_its_own():
    text = """
        order.id.startsWith('A') && has(order.first) && size(order.stock) > 0
        && !(s in order.stock) && !(s in ['x', 'y']) && !(i in [1, 2])
        && params.lines.all(line, line.cents * 2 + i <= 100 && has(line.sku))
        && params.?kind.hasValue() && params.?tip.orValue(0) == 0
        && order.stock['a'] / 2 == 1 && (params.kind == 'gift' ? order.rate < 0.5 : false)
        """
    function = cel.compile_tree(cel.check(ENVIRONMENT, text), {}, {"shop.Order": ORDER}.get)
    order = ORDER.of({"id": "A1", "first": ITEM.of({}), "stock": {"a": 2}})
    params = {"kind": "gift", "lines": [{"sku": "a", "cents": 3}] * 5}
    frame = SimpleNamespace(inputs={"order": order, "params": params, "s": "b", "i": 3})
    calls = []
    sys.setprofile(lambda at, event, _: event == "call" and calls.append(at.f_code.co_name))
    try:
        result = function(frame)
    finally:
        sys.setprofile(None)
    assert (result, calls) == (True, ["expression"])
