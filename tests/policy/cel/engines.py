"""Running an expression on the compiler, and on cel-expr-python as the reference."""

import math
import tempfile
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from cel_expr_python import cel as reference
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from grpc_tools import protoc

from statelatch_sidecar.policy import cel, cel_types

ERROR = "an error"


def pool_of(source):
    """A descriptor pool with the messages of a .proto file's text."""
    with tempfile.TemporaryDirectory() as folder:
        proto, compiled = Path(folder, "test.proto"), Path(folder, "test.bin")
        proto.write_text(source)
        includes = [f"-I{folder}", f"-I{Path(protoc.__file__).parent / '_proto'}"]
        assert protoc.main(["", *includes, "--include_imports", f"-o{compiled}", proto.name]) == 0
        pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file:
            pool.Add(file)
        return pool


POOL = pool_of("""
    syntax = "proto3";
    package shop;
    import "google/protobuf/timestamp.proto";

    enum Status { NEW = 0; PAID = 1; }
    message Item { string sku = 1; int64 cents = 2; optional bool gift = 3; }
    message Order {
      string id = 1;
      uint64 weight = 2;
      double rate = 3;
      Status status = 4;
      google.protobuf.Timestamp placed = 5;
      Item first = 6;
      Item spare = 7;
      repeated Item items = 8;
      map<string, int64> stock = 9;
      map<int64, string> names = 10;
    }
    """)


class Message:
    """A `cel.MessageType`."""

    def __init__(self, full_name, **fields):
        self.full_name = full_name
        self.cel_fields = {name: cel.MessageField(name, *rest) for name, rest in fields.items()}

    def build(self, values):
        return self.of(values)

    def of(self, members):
        return cel.MessageValue(self, members)


ITEM = Message("shop.Item", sku=("", False), cents=(0, False), gift=(False, True))
ORDER = Message(
    "shop.Order",
    id=("", False),
    weight=(cel.UInt(0), False, cel.UInt),
    rate=(0.0, False),
    status=(0, False, ["NEW", "PAID"].index),
    placed=(cel.Timestamp(0), True, cel.Timestamp.parse),
    first=(ITEM.of({}), True, ITEM.of),
    spare=(ITEM.of({}), True, ITEM.of),
    items=([], False, lambda items: list(map(ITEM.of, items))),
    stock=({}, False),
    names=({}, False),
)
MESSAGES = {message.full_name: message for message in (ITEM, ORDER)}
VARIABLES = {
    "params": cel_types.DYN,
    "order": cel_types.CelType("shop.Order"),
    "i": cel_types.INT,
    "s": cel_types.STRING,
}
ENVIRONMENT = cel.checking_environment(POOL, VARIABLES)


class Table(Mapping):
    """A map that is no dict. It notes each key that it is asked for, and each iteration."""

    def __init__(self, entries):
        self.entries, self.asked, self.iterations = entries, [], 0

    def __getitem__(self, key):
        self.asked.append(key)
        return self.entries[key]

    def __len__(self):
        return len(self.entries)

    def __iter__(self):
        self.iterations += 1
        return reversed(self.entries)


def compiled(tree, reads=None):
    """An expression as a function of its variables."""
    function = cel.compile_tree(tree, reads or {}, MESSAGES.get)
    return lambda **inputs: function(SimpleNamespace(inputs=inputs))


def evaluate(text, **inputs):
    return compiled(cel.check(ENVIRONMENT, text))(**inputs)


def unfolded(tree):
    """Reads that hide each literal from the compiler, so that nothing is computed at load."""
    literals = (node for node in tree.walk() if isinstance(node, cel.Literal))
    return {node.id: cel.Read(lambda _, value=node.value: value) for node in literals}


def outcome(function, **inputs):
    try:
        return comparable(function(**inputs))
    except cel.EvaluationError:
        return ERROR


def comparable(value):
    """A form in which two values are equal only if their types are too, and NaN equals NaN."""
    match value:
        case list():
            return list(map(comparable, value))
        case Mapping():
            return {comparable(key): comparable(member) for key, member in value.items()}
        case float():
            return "double", "nan" if math.isnan(value) else repr(value)
    return cel.type_name(value), value


@cache
def _reference_environment():
    return reference.NewEnv(
        POOL,
        variables={name: reference.Type(str(kind)) for name, kind in VARIABLES.items()},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )


def reference_order(members):
    order = message_factory.GetMessageClass(POOL.FindMessageTypeByName("shop.Order"))
    return json_format.ParseDict(members, order())


def reference_outcome(text, **inputs):
    """What cel-expr-python gives. It cannot return an optional, and rounds times."""
    try:
        result = _reference_environment().compile(text).eval(data=inputs)
    except RuntimeError:
        return ERROR
    return ERROR if result.type() == reference.Type.ERROR else comparable(_from_reference(result))


def _from_reference(result):
    match value := result.value():
        case list():
            return list(map(_from_reference, value))
        case dict():
            return {key: _from_reference(member) for key, member in value.items()}
        case datetime() | timedelta():
            raise TypeError("compare times as strings")
        case bytearray():
            return bytes(value)
    return cel.UInt(value) if result.type() == reference.Type.UINT else value
