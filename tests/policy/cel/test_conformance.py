"""The compiler passes CEL's conformance cases, apart from those that `verdict` sets aside."""

from collections import Counter
from functools import cache

import pytest
from google.protobuf import message_factory, text_format
from google.protobuf.duration_pb2 import Duration

from statelatch_sidecar.policy import cel, cel_types
from tests.policy.cel.engines import ERROR, POOL, comparable, compiled, outcome, pool_of, unfolded
from tests.support import ROOT
from tests.support.lacking import lacking

# The parts of the cases' format that are read here.
SCHEMA = """
    syntax = "proto3";
    import "google/protobuf/any.proto";
    import "google/protobuf/duration.proto";

    message File { repeated Section section = 1; }
    message Section { string name = 1; repeated Case test = 2; }
    message Case {
      string name = 1;
      string expr = 2;
      map<string, Binding> bindings = 3;
      optional Value value = 4;
      optional Error eval_error = 5;
    }
    message Error {}
    message Binding { Value value = 1; }
    message Value {
      enum Null { NULL_VALUE = 0; }
      message List { repeated Value values = 1; }
      message Map { repeated Entry entries = 1; }
      message Entry { Value key = 1; Value value = 2; }
      oneof kind {
        Null null_value = 1;
        bool bool_value = 2;
        int64 int64_value = 3;
        uint64 uint64_value = 4;
        double double_value = 5;
        string string_value = 6;
        bytes bytes_value = 7;
        string type_value = 8;
        List list_value = 9;
        Map map_value = 10;
        google.protobuf.Any object_value = 11;
      }
      // Puts the one type that an `object_value` holds in the pool.
      google.protobuf.Duration unused = 12;
    }
    """

# The departures from CEL, besides the error for comparing different kinds.
DEPARTURES = {
    # An int is compared with a double exactly, without rounding.
    "lt_literal/not_lt_dyn_int_big_lossy_double",
    "gt_literal/not_gt_dyn_big_double_int",
    "lte_literal/lte_dyn_big_double_int",
    "gte_literal/gte_dyn_int_big_lossy_double",
    # A map cannot hold both `true` and `1` as keys.
    "format/map support (all key types)",
    # The checker takes `dyn` for the name of a type.
    "type/dyn_no_denotation",
    # An IPv4 address that is written as IPv6 is an error in any spelling.
    "ipv4/ipv4_equals_ipv6",
    "ipv4/ipv4_not_equals_ipv6",
}

# For each file, the cases that pass, are refused, and depart. A refused case is ill-typed, or needs
# what policies lack: CEL's own test messages, or a rare function.
COUNTS = {
    "basic": (39, 4, 0),
    "bindings_ext": (8, 0, 0),
    "comparisons": (337, 60, 9),
    "conversions": (108, 0, 1),
    "fields": (60, 0, 0),
    "fp_math": (29, 1, 0),
    "integer_math": (61, 3, 0),
    "lists": (39, 0, 0),
    "logic": (21, 9, 0),
    "macros": (42, 0, 2),
    "math_ext": (199, 0, 0),
    "network_ext": (58, 9, 2),
    "optionals": (59, 11, 0),
    "string": (51, 0, 0),
    "string_ext": (185, 30, 1),
    "timestamps": (78, 0, 0),
}


@pytest.fixture(scope="module")
def cases():
    """For each file's name, its cases by their names."""
    folder = ROOT.parent / "shared" / "cel-conformance"
    if not folder.is_dir():
        lacking("CEL's conformance cases are not in ../shared/cel-conformance")
    pool, files = pool_of(SCHEMA), {}
    for path in sorted(folder.glob("*.textproto")):
        file = message_factory.GetMessageClass(pool.FindMessageTypeByName("File"))()
        text_format.Parse(path.read_bytes(), file, descriptor_pool=pool, allow_unknown_field=True)
        files[path.stem] = [
            (f"{s.name}/{case.name}", case) for s in file.section for case in s.test
        ]
    return files


def value_of(message):
    kind = message.WhichOneof("kind")
    content = getattr(message, kind)
    match kind:
        case "null_value":
            return None
        case "uint64_value":
            return cel.UInt(content)
        case "type_value":
            return cel.TypeValue(content)
        case "list_value":
            return list(map(value_of, content.values))
        case "map_value":
            return {value_of(entry.key): value_of(entry.value) for entry in content.entries}
        case "object_value":
            return cel.Duration(Duration.FromString(content.value).ToNanoseconds())
    return content


def verdict(name, case):
    """A case is `refused` if the type checker does not take it, and `departs` only by a rule."""
    inputs = {variable: value_of(binding.value) for variable, binding in case.bindings.items()}
    try:
        tree = cel.check(environment_of(tuple(inputs)), case.expr)
    except RuntimeError:
        return "refused"
    expected = comparable(value_of(case.value) if case.HasField("value") else True)
    expected = ERROR if case.HasField("eval_error") else expected
    function = compiled(tree)
    result = outcome(function, **inputs)
    assert outcome(compiled(tree, unfolded(tree)), **inputs) == result, name
    if result == expected:
        return "passes"
    if name not in DEPARTURES:
        assert result == ERROR, name
        with pytest.raises(cel.EvaluationError, match="cannot be compared with"):
            function(**inputs)
    return "departs"


@cache
def environment_of(variables):
    return cel.checking_environment(POOL, dict.fromkeys(variables, cel_types.DYN))


@pytest.mark.parametrize("file", COUNTS)
def test_the_cases_pass(cases, file):
    verdicts = Counter(verdict(name, case) for name, case in cases[file])
    assert (verdicts["passes"], verdicts["refused"], verdicts["departs"]) == COUNTS[file]


def test_every_file_is_counted(cases):
    assert set(cases) == set(COUNTS)
