"""Parsing an expression and checking its types, both of which cel-expr-python does."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings
from google.protobuf import any_pb2
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from statelatch_sidecar.policy.cel.addresses import CIDR, IP, URL, Email
from statelatch_sidecar.policy.cel.declarations import ADDED_FUNCTIONS
from statelatch_sidecar.policy.cel.errors import ArgumentError
from statelatch_sidecar.policy.cel.functions.patterns import single_group, written_regex
from statelatch_sidecar.policy.cel.functions.times import zone
from statelatch_sidecar.policy.cel.tree import Call, Expr, Literal, from_checked
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.proto import syntax_tree_pb2

_Form = TypeVar("_Form", syntax_tree_pb2.Parsed, syntax_tree_pb2.Checked)

# By function, the position of an argument that is checked at load when it is a literal.
_LITERAL_CHECKS: dict[str, tuple[int, Callable[[str], object]]] = {
    **dict.fromkeys(("parse_time", "format_time"), (-1, zone)),
    **dict.fromkeys(("extract", "matches", "find", "findAll"), (1, written_regex)),
    "regex.extractAll": (1, lambda pattern: single_group(written_regex(pattern))),
    "url": (0, URL.parse),
    "email": (0, Email.parse),
    "ip": (0, IP.parse),
    "containsIP": (1, IP.parse),
    "cidr": (0, CIDR.parse),
    "containsCIDR": (1, CIDR.parse),
}


def checking_environment(pool: DescriptorPool, variables: Mapping[str, CelType]) -> cel.Env:
    """The language of policies, with the given messages and variables declared."""
    return cel.NewEnv(
        pool,
        variables={name: cel.Type(str(kind)) for name, kind in variables.items()},
        functions=[
            cel.FunctionDecl(name, [_declaration(name, signature) for signature in signatures])
            for name, signatures in ADDED_FUNCTIONS.items()
        ],
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )


def parse(environment: cel.Env, text: str) -> Expr:
    """The tree of an expression, with every type `dyn`. Raises as `check` does."""
    parsed = _tree(environment, text, syntax_tree_pb2.Parsed)
    return from_checked(syntax_tree_pb2.Checked(root=parsed.root, source=parsed.source))


def check(environment: cel.Env, text: str) -> Expr:
    """The typed tree of an expression, or a `RuntimeError` with the checker's report."""
    return from_checked(_tree(environment, text, syntax_tree_pb2.Checked))


def literal_problems(tree: Expr) -> Iterator[tuple[str, int]]:
    """A message and an offset for each literal pattern, time zone or address that is not valid."""
    for node in tree.walk():
        if isinstance(node, Call) and node.function in _LITERAL_CHECKS:
            position, validate = _LITERAL_CHECKS[node.function]
            argument = node.args[position]
            if isinstance(argument, Literal) and isinstance(argument.value, str):
                try:
                    validate(argument.value)
                except ArgumentError as error:
                    yield str(error), argument.offset


def _declaration(name: str, signature: str) -> cel.Overload:
    *parameters, result = map(cel.Type, signature.removeprefix(".").split())
    return cel.Overload(f"{name} {signature}", result, parameters, signature.startswith("."))


def _tree(environment: cel.Env, text: str, form: type[_Form]) -> _Form:
    try:
        text.encode()
        expression = environment.compile(text, disable_check=form is syntax_tree_pb2.Parsed)
        return form.FromString(any_pb2.Any.FromString(expression.serialize()).value)
    except UnicodeEncodeError:
        raise RuntimeError("the expression is not valid Unicode") from None
    except DecodeError:
        raise RuntimeError("the expression is nested too deeply") from None
