"""CEL, compiled to Python functions over plain values.

cel-expr-python parses an expression and checks its types (`checking`), which gives a `tree`.
`compiler` turns the tree into one Python function, with the common operators `inline` and the
rest as calls into `functions`. The function computes with `values`.

The language departs from standard CEL in these ways:

- Comparing values of different kinds is an error, where CEL says that they differ. So is looking
  for a value in a list, or for a key in a map, that holds another kind and no match, and so is
  `distinct` on mixed kinds. The three types of number are one kind and compare exactly, and
  anything compares with null.
- A map is iterated in the order of its keys, and cannot hold both `true` and `1` as keys.
- A field of a message may hold an explicit null.
"""

from statelatch_sidecar.policy.cel.addresses import ADDRESS_TYPES, ADDRESSES
from statelatch_sidecar.policy.cel.checking import (
    check,
    checking_environment,
    literal_problems,
    parse,
)
from statelatch_sidecar.policy.cel.compiler import Constant, Read, compile_tree
from statelatch_sidecar.policy.cel.declarations import ADDED_FUNCTIONS
from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.functions.patterns import regex, written_regex
from statelatch_sidecar.policy.cel.functions.times import zone
from statelatch_sidecar.policy.cel.time_values import Duration, Timestamp
from statelatch_sidecar.policy.cel.tree import (
    Bind,
    Call,
    Comprehension,
    CreateList,
    CreateMap,
    CreateMessage,
    Expr,
    Ident,
    Literal,
    Select,
    free_names,
)
from statelatch_sidecar.policy.cel.values import (
    MessageField,
    MessageType,
    MessageValue,
    OptionalValue,
    TypeValue,
    UInt,
    Value,
    sorted_keys,
    type_name,
)

__all__ = [
    "ADDED_FUNCTIONS", "ADDRESSES", "ADDRESS_TYPES", "Bind", "Call", "Comprehension", "Constant",
    "CreateList", "CreateMap", "CreateMessage", "Duration", "EvaluationError", "Expr", "Ident",
    "Literal", "MessageField", "MessageType", "MessageValue", "OptionalValue", "Read", "Select",
    "Timestamp", "TypeValue", "UInt", "Value", "check", "checking_environment", "compile_tree",
    "free_names", "literal_problems", "parse", "regex", "sorted_keys", "type_name",
    "written_regex", "zone",
]  # fmt: skip
