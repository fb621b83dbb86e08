"""The values that a rule names, as one scope has them. Nothing here takes part in deciding."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from msgspec import Struct

from statelatch_sidecar.domain.session import FORGOTTEN
from statelatch_sidecar.domain.values import ALL_SECRET, REDACTED, Json, json_text, masked
from statelatch_sidecar.engine.choices import permitted_values
from statelatch_sidecar.engine.counters import usage
from statelatch_sidecar.engine.facts import read_facts
from statelatch_sidecar.engine.origins import origin_problems
from statelatch_sidecar.engine.scope import Reads
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.cel import EvaluationError, OptionalValue, Value
from statelatch_sidecar.policy.expressions import Expression, VariableKind
from statelatch_sidecar.policy.expressions.let_values import readable
from statelatch_sidecar.policy.expressions.references import Reference, references_of
from statelatch_sidecar.policy.model import Choice, Counter, Rule
from statelatch_sidecar.policy.shapes import ShapeError

# Given an entity, and any field and key within it, whether its past value cannot be told.
IsLost = Callable[[str, str | None, str | None], bool]

_FAILED_ELEMENTS, _LOOKED_UP_ENTRIES, _CHOICES = 5, 20, 1000
_TOO_MANY_WRITES = "it has had too many writes since to go back through"


class RuleValue(Struct, frozen=True):
    """`statelatch.v1.RuleValue` explains each member."""

    name: str
    kind: str
    value: Json = None
    problem: str = ""
    definition: str = ""


class RuleValues:
    """Lists the values in rules. Unless `reveal` is set, a secret one is masked."""

    def __init__(self, work: Workspace, is_lost: IsLost, *, reveal: bool) -> None:
        self._work, self._is_lost, self._reveal = work, is_lost, reveal
        # The name of a `for_each` element that comes from a secret.
        self._secret_element = ""

    def of_rule(self, rule: Rule) -> list[RuleValue]:
        parts = [rule.when, rule.require, *(values for _, values in rule.origin)]
        loop = rule.for_each
        if loop is None:
            return self._of_all(parts)
        found = []
        self._secret_element = loop.name if self._comes_from_secret(loop.over) else ""
        with suppress(EvaluationError):
            failing = (None for _ in self._work.each(loop) if self._fails(rule))
            for _ in islice(failing, _FAILED_ELEMENTS):
                found.append(self._of_all(parts))
        self._secret_element = ""
        # What is the same for every element is given once, after them.
        common = [value for value in found[0] if all(value in f for f in found)] if found else []
        own = [value for values in found for value in values if value not in common]
        return [*own, *_distinct([*common, *self._of_all([loop.over])])]

    def of_choice(self, choice: Choice) -> list[RuleValue]:
        """List the choices. Of a stored map, those are its keys, and none if it is large."""
        if not (choice.contains and choice.values.site):
            return self._of_all([choice.values])
        site = choice.values.site
        try:
            keys = permitted_values(choice, self._work, _CHOICES)
        except (EvaluationError, ShapeError):
            keys = None
        problem = self._loss({(site.name, site.field_name, None): site})
        if keys is None and not problem:
            problem = "it is not known, or is too large to list"
        value = REDACTED if choice.secret and not self._reveal else list(keys or ())
        name, kind = f"keys of {site.path}", site.kind.name.lower()
        return [RuleValue(name, kind, None if problem else value, problem)]

    def of_counter(self, counter: Counter) -> list[RuleValue]:
        named = self._of_all([counter.limit, counter.amount, counter.key, counter.rule.when])
        try:
            limit, (used, added) = counter.limit.evaluate(self._work), usage(counter, self._work)
        except EvaluationError:
            return named
        figures = {"the limit": limit, "already used": used, "this call adds": added}
        is_secret = any(part and self._withholds(part) for part in (counter.amount, counter.limit))
        is_lost = self._is_lost(counter.entity, None, None) or any(v.problem for v in named)
        own = [
            RuleValue(name, "counter", problem=_TOO_MANY_WRITES)
            if is_lost
            else RuleValue(name, "counter", REDACTED if is_secret else figure)
            for name, figure in figures.items()
        ]
        return own + named

    def _fails(self, rule: Rule) -> bool:
        work = self._work
        try:
            if rule.when and not rule.when.holds(work):
                return False
            return any(origin_problems(rule, work)) if rule.origin else not rule.require.holds(work)
        except EvaluationError:
            return True

    def _of_all(self, expressions: Iterable[Expression | None]) -> list[RuleValue]:
        lets: set[str] = set()
        return _distinct(v for each in filter(None, expressions) for v in self._of(each, lets))

    def _of(self, expression: Expression, lets: set[str]) -> Iterator[RuleValue]:
        """Yield an expression's terms. Those of a let follow it, the first time that it is met."""
        found = references_of(expression, self._work.policy.types)
        for term in found.references:
            yield self._of_term(term)
            name, let = term.variable.name, term.variable.let
            # A let that a grant fixed was made from the facts of an earlier moment.
            if let and name not in lets and name not in self._work.kept_lets:
                lets.add(name)
                yield from self._of(let, lets)
        if found.looked_into:
            is_secret = any(self._withholds(term.value) for term in found.references)
            yield from self._entries(expression, found.looked_into, is_secret=is_secret)

    def _of_term(self, term: Reference) -> RuleValue:
        variable = term.variable
        name = variable.name + "".join(map(self._step, term.path))
        kind = variable.kind.name.lower()
        definition = variable.let.text if variable.let and not term.path else ""
        value, problem, reads = self._run(term.value)
        problem = self._loss(reads) or problem
        if not problem and value is not None:
            try:
                value = term.shape.json(value) if term.shape else readable(value)
            except ShapeError:
                problem = "it cannot be written down"
        if problem:
            return RuleValue(name, kind, None, problem, definition)
        if self._withholds(term.value):
            in_part = term.shape and term.shape.secrets
            is_whole = self._comes_from_secret(term.value)
            value = masked(value, in_part) if in_part and not is_whole else REDACTED
        return RuleValue(name, kind, value, "", definition)

    def _step(self, step: str | Expression) -> str:
        if isinstance(step, str):
            return f".{step}"
        key, problem, reads = self._run(step)
        if problem or self._loss(reads) or self._withholds(step):
            return "[…]"
        return f"[{json_text(readable(key))}]" if isinstance(key, str | int | float) else "[…]"

    def _entries(
        self, expression: Expression, maps: set[str], *, is_secret: bool
    ) -> Iterator[RuleValue]:
        """Yield the last entries of these maps that a run of the expression reads."""
        *_, reads = self._run(expression)
        places = [p for p, site in reads.items() if site.path in maps and p[2] is not None]
        for place in places[-_LOOKED_UP_ENTRIES:]:
            read = {place: reads[place]}
            [fact], kind = read_facts(self._work, read), reads[place].kind.name.lower()
            hides = not self._reveal and (is_secret or fact.secret_key)
            name = f"{fact.name}[{'…' if hides else json_text(fact.key)}]"
            secrets = () if self._reveal else ALL_SECRET if hides else fact.secrets
            loss = self._loss(read)
            yield RuleValue(name, kind, None if loss else masked(fact.value, secrets), loss)

    def _run(self, expression: Expression) -> tuple[Value, str, Reads]:
        """Return an expression's value or why it has none, and what it read."""
        work = self._work
        work.reads = {}
        try:
            value = expression.evaluate(work)
        except EvaluationError as error:
            return None, str(error), work.reads
        return value.value if isinstance(value, OptionalValue) else value, "", work.reads

    def _loss(self, reads: Reads) -> str:
        """Say why the ledger no longer tells what was read. Empty if it does."""
        for (name, field, key), site in reads.items():
            json_name = site.field.json_name if site.field else None
            if site.kind is VariableKind.ENTITY and self._is_lost(name, json_name, key):
                return _TOO_MANY_WRITES
            reads_messages = site.kind is VariableKind.SESSION and field in (None, "user_messages")
            if reads_messages and FORGOTTEN in self._work.session.user_messages:
                return "retention has removed some of the user's messages"
        return ""

    def _withholds(self, expression: Expression) -> bool:
        """Whether any part of a value must be masked."""
        secret_inputs = {self._secret_element, *self._work.secret_inputs}
        is_secret = bool(expression.inputs & secret_inputs) or self._work.withholds(expression)
        return is_secret and not self._reveal

    def _comes_from_secret(self, expression: Expression) -> bool:
        """Whether all of a value must be masked, and not only the fields that its type marks."""
        return self._withholds(replace(expression, type=cel_types.STRING))


def _distinct(values: Iterable[RuleValue]) -> list[RuleValue]:
    first: dict[str, RuleValue] = {}
    for value in values:
        first.setdefault(value.name, value)
    return list(first.values())
