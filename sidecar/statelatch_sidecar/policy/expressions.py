"""A compiled expression, and running one.

An expression is never handed a whole entity. Each name in it is rewritten to a call that asks a
`Reader` for just the field, or the one map entry, that it is about to use. So evaluation costs
what it reads, a let is computed only when it is reached, and the reader learns exactly which
facts a verdict rests on.
"""

import re
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any, Protocol

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import UInt64Value

from statelatch_sidecar.policy.cel_types import DYN, CelType
from statelatch_sidecar.policy.functions import FUNCTIONS, for_cel

READ = "_read"
SORTED_KEYS = "_sorted_keys"
SORTED_UINT_KEYS = "_sorted_uint_keys"
# These are bound once for all of a command's expressions, so they are not rewritten.
BOUND = ("params", "result", "data")
_SCALARS = frozenset([bool, int, float])


class EvaluationError(Exception):
    """An expression has no value. The text says why, and quotes no value."""


class Origin(Enum):
    ENTITY = auto()
    SESSION = auto()
    CONSTANT = auto()
    LET = auto()
    # What the command brings: `params`, `result`, `now`, the element of a `for_each`.
    INPUT = auto()


@dataclass(frozen=True)
class Variable:
    name: str
    origin: Origin
    type: CelType
    secret: bool = False
    let: "Expression | None" = None
    # The keys of a map that are known at load.
    keys: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Site:
    """One place where an expression reads a variable."""

    variable: Variable
    field: str | None = None
    secret_key: bool = False


class Reader(Protocol):
    @property
    def activation(self) -> cel.Activation: ...

    def read(self, site: Site, key: Any) -> Any: ...

    def withholds(self, expression: "Expression") -> bool: ...


@dataclass(frozen=True, eq=False)
class Expression:
    text: str
    type: CelType
    program: Any = None
    sites: tuple[Site, ...] = ()
    # Its value derives from a `debug_redact` field.
    secret: bool = False
    # It builds a message in which a value that is not marked secret becomes so.
    conceals: bool = False
    # These include what its lets use.
    inputs: frozenset[str] = frozenset()
    reads: frozenset[tuple[str, str | None]] = frozenset()
    lets: Mapping[str, "Expression"] = field(default_factory=dict)

    def evaluate(self, reader: Reader) -> Any:
        token = _RUNNING.set((self.sites, reader))
        try:
            value = self.program.eval(reader.activation)
            plain = value.plain_value()
            # An error's plain value is its text.
            failed = type(plain) not in _SCALARS and value.type() == cel.Type.ERROR
        except RuntimeError as error:
            failed, plain = True, str(error)
        finally:
            _RUNNING.reset(token)
        if failed:
            raise EvaluationError(_without_values(plain))
        return plain

    def holds(self, reader: Reader) -> bool:
        value = self.evaluate(reader)
        if not isinstance(value, bool):
            raise EvaluationError("the value is not true or false")
        return value


_RUNNING: ContextVar[tuple[tuple[Site, ...], Reader]] = ContextVar("running")


def checking_environment(pool: DescriptorPool, variables: Mapping[str, CelType]) -> cel.Env:
    overloads: dict[str, list[cel.Overload]] = {}
    for function in FUNCTIONS:
        overload = _overload(function.overload, function.parameters, function.returns)
        overloads.setdefault(function.name, []).append(overload)
    return _environment(pool, {name: str(kind) for name, kind in variables.items()}, overloads)


def running_environment(pool: DescriptorPool) -> cel.Env:
    overloads = {
        f.overload: [_overload(f.overload, f.parameters, f.returns, f.run)] for f in FUNCTIONS
    }
    overloads[READ] = [
        _overload("_".join((READ, *key)), ("int", *key), "dyn", _read)
        for key in ((), ("string",), ("int",), ("uint",), ("bool",), ("double",))
    ]
    overloads[SORTED_KEYS] = [
        _overload("keys_of_map", ("map<dyn, dyn>",), "list<dyn>", sorted_keys),
        _overload("keys_of_list", ("list<dyn>",), "list<dyn>", partial(for_cel, kind=DYN)),
    ]
    overloads[SORTED_UINT_KEYS] = [
        _overload("uint_keys_of_map", ("map<dyn, dyn>",), "list<dyn>", _sorted_uint_keys)
    ]
    return _environment(pool, dict.fromkeys(BOUND, "dyn"), overloads)


def sorted_keys(entries: Mapping[Any, Any]) -> list[Any]:
    return sorted(entries, key=lambda key: (type(key).__name__, key))


def _sorted_uint_keys(entries: Mapping[int, Any]) -> list[UInt64Value]:
    return [UInt64Value(value=key) for key in sorted(entries)]


def _read(site: int, key: Any = None) -> Any:
    sites, reader = _RUNNING.get()
    value = reader.read(sites[site], key)
    return value if isinstance(value, Message) else for_cel(value, sites[site].variable.type)


def _overload(name: str, parameters: tuple[str, ...], returns: str, run: Any = None) -> Any:
    implementation = {"impl": run} if run else {}
    return cel.Overload(name, cel.Type(returns), list(map(cel.Type, parameters)), **implementation)


def _environment(
    pool: DescriptorPool, variables: Mapping[str, str], overloads: Mapping[str, list[cel.Overload]]
) -> cel.Env:
    return cel.NewEnv(
        pool,
        variables={name: cel.Type(kind) for name, kind in variables.items()},
        functions=[cel.FunctionDecl(name, group) for name, group in overloads.items()],
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )


def _without_values(error: str) -> str:
    """CEL's errors read `CODE: what went wrong: the value`. Keep the words in the middle."""
    words = re.match(r"(?:[A-Z_]+: )*([A-Za-z_ ,;/-]*)", error)
    return (words[1].strip(" ,;-").lower() if words else "") or "an error"
