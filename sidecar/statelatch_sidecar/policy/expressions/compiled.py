"""A compiled expression, and the frame that it runs in.

An expression is never handed a whole entity. Each use of a name is a call that asks the `Frame` for
just the field, or the one map entry, that is about to be used. So evaluation costs what it reads, a
let is computed only when it is reached, and the frame learns which facts a verdict rests on.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from hashlib import sha256
from typing import Any, Protocol

from statelatch_sidecar.domain.values import canonical
from statelatch_sidecar.policy.cel import EvaluationError, Expr, Ident, Value
from statelatch_sidecar.policy.cel_types import BOOL, CelType
from statelatch_sidecar.policy.shapes import MISFIT, MISFITS, Field, MapShape, MessageShape

# The inputs that hold what a tool returned.
RESULT_INPUTS = frozenset({"result", "result_text"})


class VariableKind(Enum):
    """What kind of thing a name in an expression stands for."""

    ENTITY = auto()
    SESSION = auto()
    CONSTANT = auto()
    LET = auto()
    # What the command brings: `params`, `result`, `now`, the element of a `for_each`.
    INPUT = auto()

    @property
    def is_stored(self) -> bool:
        """Whether such a variable is state, which is read one field or one entry at a time."""
        return self in (VariableKind.ENTITY, VariableKind.SESSION)


@dataclass(frozen=True)
class Variable:
    """A name that expressions may use."""

    name: str
    kind: VariableKind
    type: CelType
    secret: bool = False
    # A let's definition.
    let: "Expression | None" = None
    # The keys of a map that are known at load.
    keys: tuple[str, ...] | None = None
    # A constant's value.
    value: Value = None


def variable_at(node: Expr, variables: Mapping[str, Variable]) -> Variable | None:
    """Return the variable that a node names. None for any other node, or a macro's variable."""
    return variables.get(node.name) if isinstance(node, Ident) and not node.bound else None


@dataclass(frozen=True, eq=False)
class Site:
    """One place where an expression reads an entity, the session or a constant."""

    name: str
    kind: VariableKind
    # None for a constant.
    shape: MessageShape | None = None
    # None when the whole variable is read.
    field: Field | None = None
    # The key of the map entry that it reads is secret.
    secret_key: bool = False

    @cached_property
    def field_name(self) -> str | None:
        return self.field.name if self.field else None

    @cached_property
    def has_text_keys(self) -> bool:
        shape = self.field.shape if self.field else None
        return isinstance(shape, MapShape) and shape.has_text_keys

    @cached_property
    def path(self) -> str:
        return f"{self.name}.{self.field.name}" if self.field else self.name


class Frame(Protocol):
    """What an expression reads from as it runs."""

    @property
    def inputs(self) -> Mapping[str, Value]: ...

    def read(self, site: Site, key: Value = None) -> Value:
        """Return a constant, or a message with only the field or the entry that the site reads."""

    def let(self, name: str, expression: "Expression") -> Value: ...


def _has_no_value(_frame: Frame) -> Value:
    raise EvaluationError("the expression has no value")


@dataclass(frozen=True, eq=False)
class Expression:
    """A compiled expression, and what the loader has learnt about it."""

    text: str
    type: CelType
    run: Callable[[Any], Value] = _has_no_value
    # Set when the expression is nothing but one field of an entity or of the session.
    site: Site | None = None
    # Its value derives from a `debug_redact` field.
    secret: bool = False
    # It builds a message in which a value that is not marked secret becomes so.
    conceals: bool = False
    # Its value can change between a grant and its settlement.
    volatile: bool = False
    # The inputs that it and its lets use.
    inputs: frozenset[str] = frozenset()
    # Each entity, or `session`, that it and its lets read, with the field or None for the whole.
    reads: frozenset[tuple[str, str | None]] = frozenset()
    # The actions whose `session.successes` it reads. None stands for any.
    counts: frozenset[str | None] = frozenset()
    # The strings that it is or holds, as far as they are known at load.
    words: tuple[str, ...] = ()
    # The lets that it uses, directly or not.
    lets: Mapping[str, "Expression"] = field(default_factory=dict)
    # None if it is no CEL of its own, or did not compile.
    tree: Expr | None = None
    # The text of that tree, in which the calls of the policy's functions are written out.
    expanded: str = ""
    # The names that its tree takes from outside.
    variables: Mapping[str, Variable] = field(default_factory=dict)

    @property
    def uses_result(self) -> bool:
        return bool(self.inputs & RESULT_INPUTS)

    def digest(self, constants: Mapping[str, Any]) -> str:
        """Return a short hash that changes whenever its text, its lets or its constants do."""
        lets = {name: let.expanded for name, let in self.lets.items()}
        trees = filter(None, (part.tree for part in (self, *self.lets.values())))
        names = {node.name for tree in trees for node in tree.walk() if isinstance(node, Ident)}
        values = {name: constants[name] for name in names & constants.keys()}
        return sha256(canonical([self.expanded, lets, values])).hexdigest()[:8]

    def evaluate(self, frame: Frame) -> Value:
        """Return the expression's value, or raise `EvaluationError`."""
        try:
            return self.run(frame)
        except EvaluationError:  # An `ArgumentError` is a `ValueError` too.
            raise
        except MISFITS:
            raise EvaluationError(MISFIT) from None

    def holds(self, frame: Frame) -> bool:
        """Evaluate a condition. This repeats `evaluate`, which saves a call for every rule."""
        try:
            value = self.run(frame)
        except EvaluationError:
            raise
        except MISFITS:
            raise EvaluationError(MISFIT) from None
        if type(value) is not bool:
            raise EvaluationError("the value is not true or false")
        return value


def standing_for(text: str, parts: Sequence[Expression]) -> Expression:
    """Return a stand-in for a condition that the engine decides, such as an origin rule.

    It cannot be evaluated. It has a text to show, and reads whatever its parts read.
    """
    return Expression(
        text,
        BOOL,
        volatile=True,
        inputs=frozenset({"proposal"}).union(*(part.inputs for part in parts)),
        reads=frozenset().union(*(part.reads for part in parts)),
        counts=frozenset().union(*(part.counts for part in parts)),
        lets={name: let for part in parts for name, let in part.lets.items()},
    )
