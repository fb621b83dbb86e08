"""The polarity of a field in a condition: whether a higher or a lower value helps it to hold.

In `params.amount <= account.balance`, a lower `amount` and a higher `balance` help. Only the form
of the condition is looked at.

False is lower than true, and an empty string, list or map is lower than any other.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from statelatch_sidecar.policy import cel
from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.model import Rule

HIGHER, UNKNOWN, LOWER = 1, 0, -1

# By function, the way in which each argument pushes the result.
_SIGNS = {
    **dict.fromkeys(("_&&_", "_||_", "_+_", "_*_", "orValue"), (HIGHER, HIGHER)),
    **dict.fromkeys(("_>_", "_>=_", "_-_", "_/_"), (HIGHER, LOWER)),
    **dict.fromkeys(("_<_", "_<=_"), (LOWER, HIGHER)),
    **dict.fromkeys(("!_", "-_"), (LOWER,)),
    **dict.fromkeys(("size", "sum", "int", "double", "dyn", "hasValue"), (HIGHER,)),
    "_?_:_": (UNKNOWN, HIGHER, HIGHER),
    "_[?_]": (HIGHER, UNKNOWN),
    "@in": (UNKNOWN, HIGHER),
}


class FieldUse(NamedTuple):
    """One use of a field, and whether a `HIGHER` or a `LOWER` value helps the condition."""

    # The variable that the field is reached from. Empty if that is any other expression.
    root: str
    field: str
    sign: int
    # The operators and functions that its value goes through, other than those that make lists.
    through: frozenset[str] = frozenset()


def rule_uses(rule: Rule) -> Iterator[FieldUse]:
    """Yield each use of a field in a rule. A rule is also met where it does not apply."""
    yield from field_uses(rule.require)
    for scope in (rule.when, rule.for_each and rule.for_each.over):
        yield from field_uses(scope, LOWER) if scope else ()


def field_uses(expression: Expression, sign: int = HIGHER) -> Iterator[FieldUse]:
    """Yield each use of a field, in lets too. With `LOWER`, the expression is negated."""
    if expression.tree:
        yield from _walk(expression.tree, sign, expression.lets)


def _walk(node: cel.Expr, sign: int, lets: Mapping[str, Expression]) -> Iterator[FieldUse]:
    if isinstance(node, cel.Ident) and not node.bound and node.name in lets:
        yield from field_uses(lets[node.name], sign)
    elif isinstance(node, cel.Select):
        yield FieldUse(_root(node), node.field, sign)
    applied = {node.function} if isinstance(node, cel.Call) and node.type.name != "list" else set()
    for child, inner in zip(node.children, _signs(node, sign), strict=True):
        yield from (
            use._replace(through=use.through | applied) for use in _walk(child, inner, lets)
        )


def _signs(node: cel.Expr, sign: int) -> list[int]:
    """Return the sign of each child of a node that has the given sign."""
    match node:
        case cel.Select():
            return [sign]
        case cel.Comprehension(macro):
            return [-sign if macro == "all" else sign] + [sign] * (len(node.children) - 1)
        case cel.Call("_==_" | "_!=_" as operator, args):
            equal = sign if operator == "_==_" else -sign
            if any(isinstance(arg, cel.Literal) and not arg.value for arg in args):
                return [LOWER * equal] * 2
            # Nearly any value differs from another, the lowest included.
            return [LOWER if equal == LOWER else UNKNOWN] * 2
        case cel.Call(function, args) if len(_SIGNS.get(function, ())) == len(args):
            return [sign * each for each in _SIGNS.get(function, ())]
    return [UNKNOWN] * len(node.children)


def _root(node: cel.Expr) -> str:
    match node:
        case cel.Select(operand) | cel.Call("_[_]" | "_[?_]", (operand, _)):
            return _root(operand)
    return node.name if isinstance(node, cel.Ident) else ""
