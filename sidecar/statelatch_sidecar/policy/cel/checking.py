"""Parsing an expression and checking its types, both of which cel-expr-python does."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings
from google.protobuf import any_pb2
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from statelatch_sidecar.policy.cel.errors import ArgumentError
from statelatch_sidecar.policy.cel.functions.patterns import written_regex
from statelatch_sidecar.policy.cel.functions.times import zone
from statelatch_sidecar.policy.cel.tree import Call, Expr, Literal, from_checked
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.proto import syntax_tree_pb2

_Form = TypeVar("_Form", syntax_tree_pb2.Parsed, syntax_tree_pb2.Checked)

# The functions that Statelatch adds to CEL. A signature lists the parameters, then the result.
ADDED_FUNCTIONS = {
    "sum": ("list<int> int", "list<double> double"),
    "parse_time": ("string string timestamp", "string string string timestamp"),
    "format_time": ("timestamp string string string",),
    "extract": ("string string string",),
}

# The last argument of these functions is checked at load when it is a literal.
_LITERAL_CHECKS: dict[str, Callable[[str], object]] = {
    "parse_time": zone,
    "format_time": zone,
    "extract": written_regex,
    "matches": written_regex,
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
    """A message and an offset for each literal pattern or time zone that is not valid."""
    for node in tree.walk():
        match node:
            case Call(name, (*_, Literal(str(text)) as last)) if name in _LITERAL_CHECKS:
                try:
                    _LITERAL_CHECKS[name](text)
                except ArgumentError as error:
                    yield str(error), last.offset


def _declaration(name: str, signature: str) -> cel.Overload:
    *parameters, result = map(cel.Type, signature.split())
    return cel.Overload(f"{name} {signature}", result, parameters)


def _tree(environment: cel.Env, text: str, form: type[_Form]) -> _Form:
    try:
        text.encode()
        expression = environment.compile(text, disable_check=form is syntax_tree_pb2.Parsed)
        return form.FromString(any_pb2.Any.FromString(expression.serialize()).value)
    except UnicodeEncodeError:
        raise RuntimeError("the expression is not valid Unicode") from None
    except DecodeError:
        raise RuntimeError("the expression is nested too deeply") from None
