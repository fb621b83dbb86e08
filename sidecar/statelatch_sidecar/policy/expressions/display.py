"""The `display` section: what people call a field, a let or a constant, and its unit."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from statelatch_sidecar.policy import cel
from statelatch_sidecar.policy.cel_types import CelType
from statelatch_sidecar.policy.expressions.compiled import Variable, VariableKind
from statelatch_sidecar.policy.problems import suggest
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Node

_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£"}
_NUMERIC = {"int", "uint", "double", "dyn"}


@dataclass(frozen=True)
class Unit:
    """What a number counts: a currency, by its ISO 4217 code, or anything else."""

    name: str
    is_currency: bool
    # How many of the number's last digits stand after the decimal point: 2 for cents.
    decimals: int

    def format(self, number: object) -> str | None:
        """Return a number as people write it, with no digit lost. None for any other value."""
        if isinstance(number, bool) or not isinstance(number, int | float):
            return None
        amount = Decimal(repr(number)).normalize() if isinstance(number, float) else Decimal(number)
        if not amount.is_finite():
            return None
        amount = shift_point(amount, -self.decimals)
        places = max(-int(amount.as_tuple().exponent), self.decimals)
        # Nobody writes $12.5.
        places += self.is_currency and places == 1
        sign, digits = "-" * (amount < 0), f"{amount.copy_abs():,.{places}f}"
        if self.is_currency and self.name in _SYMBOLS:
            return f"{sign}{_SYMBOLS[self.name]}{digits}"
        return f"{sign}{digits}{' ' * (self.name != '%')}{self.name}"


def shift_point(number: Decimal, places: int) -> Decimal:
    """Move the decimal point to the right. Unlike `scaleb`, this never rounds."""
    sign, digits, exponent = number.as_tuple()
    return Decimal((sign, digits, int(exponent) + places))


def as_words(name: str) -> str:
    """Return the default label of a name, such as `Order id` for `order_id`."""
    text = name.replace("_", " ")
    return text[:1].upper() + text[1:]


@dataclass(frozen=True)
class Display:
    """How one value is shown."""

    label: str = ""
    unit: Unit | None = None


class Displays:
    """A policy's `display` section. An entry for one owner wins over that for a bare name."""

    def __init__(self, node: Node) -> None:
        self._nodes = node.mapping()
        self._entries = {key: _display(entry) for key, entry in self._nodes.items()}

    def of(self, name: str, owner: str = "") -> Display:
        """Return how a message's field, an action's let, or a constant is shown."""
        keys = (key for key in qualified_names(owner, name) if key in self._entries)
        return self._entries.get(next(keys, ""), Display())

    def unit_of(self, node: cel.Expr, variables: Mapping[str, Variable], owner: str) -> Unit | None:
        """Return the unit of an expression that names a value, or adds values of one unit."""
        match node:
            case cel.Ident(name, False) if variable := variables.get(name):
                if variable.kind not in (VariableKind.LET, VariableKind.CONSTANT):
                    return None
                return self.of(name, owner).unit
            case cel.Select(operand, name, "value") if operand.type.name not in ("map", "dyn"):
                return self.of(name, operand.type.name).unit
            case cel.Select(table, _, "value") | cel.Call("_[_]", (table, _)):
                return self.unit_of(table, variables, owner)
            case cel.Call("_+_" | "_-_", terms):
                first, second = (self.unit_of(term, variables, owner) for term in terms)
                return first if first == second else None
        return None

    def check(self, values: Iterable[tuple[str, str, CelType]]) -> None:
        """Note each entry that names none of the values, which come as owner, name and type."""
        types: dict[str, list[CelType]] = {}
        for owner, name, kind in values:
            for key in qualified_names(owner, name):
                types.setdefault(key, []).append(kind)
        for key, node in self._nodes.items():
            if key not in types:
                node.key.fail(f"no field, let or constant is named `{key}`; {suggest(key, types)}")
            elif self._entries[key].unit and not any(map(_is_numeric, types[key])):
                node.key.fail(f"`{key}` is {types[key][0]}, and only a number has a unit")


def qualified_names(owner: str, name: str) -> tuple[str, ...]:
    """Return the ways in which a policy can name a field or a let, the most exact first."""
    if not owner:
        return (name,)
    return tuple(dict.fromkeys((f"{owner}.{name}", f"{owner.rpartition('.')[2]}.{name}", name)))


def _is_numeric(kind: CelType) -> bool:
    """Whether it is a number, or a list or a map of numbers."""
    return _is_numeric(kind.parameters[-1]) if kind.parameters else kind.name in _NUMERIC


def _display(node: Node) -> Display:
    if not node.is_mapping:
        return Display(node.text().strip())
    part = grammar.DISPLAY.read(node)
    currency, name = part["currency"].text(), part["unit"].text().strip()
    if currency and name:
        part["unit"].key.fail("a number has a `unit` or a `currency`, not both")
    elif currency and not re.fullmatch(grammar.CURRENCY_PATTERN, currency):
        part["currency"].fail("expected a currency's code of three capitals, such as `USD`")
    elif currency and not part["decimals"]:
        # A default would show either cents as dollars, or dollars as cents.
        advice = "`decimals: 2` if the number counts cents, or `decimals: 0` for whole units"
        part["currency"].key.fail(f"say what the number counts: {advice}")
    elif part["decimals"] and not (currency or name):
        part["decimals"].key.fail("`decimals` goes with `currency` or `unit`")
    decimals = part.count("decimals")
    if decimals > grammar.MOST_DECIMALS:
        part["decimals"].fail(f"expected at most {grammar.MOST_DECIMALS}")
    unit = Unit(currency or name, bool(currency), decimals) if currency or name else None
    return Display(part["label"].text().strip(), unit)
