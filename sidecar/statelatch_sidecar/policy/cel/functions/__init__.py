"""CEL's operators and functions, each chosen by the types of its arguments as it runs.

Every module lists its `OVERLOADS`: a name, the type or types that each parameter takes, and the
implementation. A method's target is its first parameter.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from itertools import product

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.functions import (
    access,
    arithmetic,
    conversions,
    equality,
    formatting,
    lists,
    maths,
    network,
    optionals,
    paths,
    patterns,
    strings,
    times,
)
from statelatch_sidecar.policy.cel.values import Value, class_of, type_name

_MODULES = (
    access,
    arithmetic,
    conversions,
    equality,
    formatting,
    lists,
    maths,
    network,
    optionals,
    paths,
    patterns,
    strings,
    times,
)

_IMPLEMENTATIONS: dict[str, dict[tuple[type, ...], Callable[..., Value]]] = defaultdict(dict)
for _module in _MODULES:
    for _name, _parameters, _implementation in _module.OVERLOADS:
        _choices = (taken if type(taken) is tuple else (taken,) for taken in _parameters)
        _IMPLEMENTATIONS[_name] |= dict.fromkeys(product(*_choices), _implementation)


@cache
def lookup(name: str) -> Callable[..., Value]:
    """The function of a name. It fails with an `EvaluationError`, or with a mapping's own error."""
    implementations, shown = _IMPLEMENTATIONS[name], name.strip("_").replace("@", "")

    def call(*args: Value) -> Value:
        types = tuple(map(type, args))
        if types not in implementations:
            classes = tuple(map(class_of, args))
            if classes not in implementations:
                names = ", ".join(map(type_name, args))
                raise EvaluationError(f"`{shown}` cannot be applied to ({names})")
            # An argument is a new class of mapping.
            implementations[types] = implementations[classes]
        try:
            return implementations[types](*args)
        except (UnicodeError, OverflowError, RecursionError):
            # Python's own message may quote a value.
            raise EvaluationError(f"`{shown}` was given a value that it cannot take") from None

    return call
