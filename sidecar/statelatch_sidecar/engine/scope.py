"""What expressions see during one command, and a note of what they read."""

from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from typing import Any

from cel_expr_python import cel

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Fact
from statelatch_sidecar.domain.times import to_datetime
from statelatch_sidecar.domain.values import ALL_SECRET, Json, within
from statelatch_sidecar.engine.edit import Edit, stored_message
from statelatch_sidecar.engine.facts import freeze, thaw
from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.expressions import (
    BOUND,
    EvaluationError,
    Expression,
    Origin,
    Site,
    Variable,
    sorted_keys,
)
from statelatch_sidecar.policy.model import Loop
from statelatch_sidecar.policy.shapes import MapShape, MessageShape, ShapeError

# A variable, a field of it, and a key of that.
Place = tuple[str, str | None, str | None]
Reads = dict[Place, Site]


class _Noting:
    """Every rule enters one, and `contextmanager` would cost as much as the rule."""

    def __init__(self, scope: "Scope") -> None:
        self._scope, self._outer = scope, scope.reads

    def __enter__(self) -> Reads:
        self._scope.reads = {}
        return self._scope.reads

    def __exit__(self, *_: object) -> None:
        self._outer.update(self._scope.reads)
        self._scope.reads = self._outer


class Scope:
    def __init__(self, edit: Edit, *, secret_inputs: Set[str] = frozenset(), **inputs: Any) -> None:
        """`secret_inputs` may hold a secret that their types do not mark."""
        self._secret_inputs = secret_inputs
        self.edit = edit
        self.policy = edit.policy
        self.inputs = inputs
        self.reads: Reads = {}
        self._lets: dict[str, tuple[Any, Reads]] = {}
        self._kept: dict[str, tuple[Any, Reads]] = {}
        self._activation: cel.Activation | None = None

    @property
    def activation(self) -> cel.Activation:
        if self._activation is None:
            bound = {name: self.inputs[name] for name in BOUND if name in self.inputs}
            self._activation = self.policy.environment.Activation(bound)
        return self._activation

    def read(self, site: Site, key: Any) -> Any:
        variable = site.variable
        if variable.origin is Origin.LET:
            assert variable.let
            return self.let(variable.name, variable.let)
        if variable.origin is Origin.CONSTANT:
            self.reads[variable.name, None, None] = site
            return self.policy.constants[variable.name]
        if variable.origin is not Origin.INPUT:
            return self._slice(site, key)
        if variable.name == "now":
            return to_datetime(self.edit.draft.now_us)
        if variable.name not in self.inputs:
            raise EvaluationError(f"there is no {variable.name}")
        return self.inputs[variable.name]

    def withholds(self, expression: Expression) -> bool:
        """Whether its value may hold a secret: by its type, or by what it is made from."""
        if expression.secret or self.policy.types.holds_secrets(expression.type):
            return True
        if not self.policy.has_secrets or expression.type == cel_types.BOOL:
            return False
        from_user = {("session", "user_messages"), ("session", None)} & expression.reads
        # The element of a `for_each` may come from any input.
        elements = self._secret_inputs and expression.inputs - {*BOUND, "now", "proposal", "stale"}
        return bool(from_user or elements or expression.inputs & self._secret_inputs)

    def let(self, name: str, expression: Expression) -> Any:
        if name not in self._lets:
            with self.noting() as reads:
                try:
                    value = expression.evaluate(self)
                except EvaluationError as error:
                    value = error
            self._lets[name] = (value, reads)
        value, reads = self._lets[name]
        self.reads.update(reads)
        if isinstance(value, EvaluationError):
            raise value
        return value

    def each(self, loop: Loop | None) -> Iterator[None]:
        """Bind each element of a `for_each` in turn. With no loop, go round once."""
        if loop is None:
            yield
            return
        elements = loop.over.evaluate(self)
        if not isinstance(elements, list | dict):
            raise EvaluationError("for_each needs a list or a map")
        if len(elements) > limits.FOR_EACH_ELEMENTS:
            raise EvaluationError(f"for_each takes at most {limits.FOR_EACH_ELEMENTS} elements")
        for element in sorted_keys(elements) if isinstance(elements, dict) else elements:
            self.inputs[loop.name] = element
            yield

    def noting(self) -> "_Noting":
        """Collect what is read inside the block."""
        return _Noting(self)

    def forget_lets(self) -> None:
        """After a write, a let may have another value, unless a grant has fixed it."""
        self._lets = dict(self._kept)

    def restore_lets(self, names: Iterable[str], facts: Iterable[Fact]) -> None:
        lost = EvaluationError("a let had no value when the grant was issued")
        self._kept = {name: (lost, {}) for name in names}
        self._kept |= {fact.name: (thaw(fact.value, self.policy.types), {}) for fact in facts}
        self.forget_lets()

    def let_facts(self, lets: Mapping[str, Expression]) -> tuple[Fact, ...]:
        types, facts = self.policy.types, []
        for name, let in lets.items():
            with suppress(EvaluationError, ShapeError):
                value = freeze(self.let(name, let), types)
                facts.append(Fact(name, value, secrets=ALL_SECRET if self.withholds(let) else ()))
        return tuple(facts)

    def facts(self, reads: Reads) -> tuple[Fact, ...]:
        """The values at some places, in a fixed order."""
        facts = (self._fact(place, site) for place, site in reads.items())
        return tuple(sorted(facts, key=lambda fact: (fact.name, fact.key or "")))

    def value_now(self, fact: Fact) -> Json:
        """What stands today where a fact was read, or None if the policy has no such place."""
        name, _, field = fact.name.partition(".")
        if name in self.policy.constants:
            return self.policy.constants[name]
        if name != "session" and name not in self.policy.entities:
            return None
        origin = Origin.SESSION if name == "session" else Origin.ENTITY
        site = Site(Variable(name, origin, cel_types.DYN), field or None)
        if field:
            member = self._shape(site).fields.get(field)
            if member is None or not (fact.key is None or isinstance(member.shape, MapShape)):
                return None
        return self._fact((name, site.field, fact.key), site).value

    def _fact(self, place: Place, site: Site) -> Fact:
        name, field_name, key = place
        if site.variable.origin is Origin.CONSTANT:
            return Fact(name, self.policy.constants[name])
        shape, members = self._members(site, key)
        secrets = shape.secrets
        if name == "session" and self.policy.has_secrets:
            secrets = (("user_messages",),)
        if field_name is None:
            return Fact(name, shape.with_zeros(members), secrets=secrets)
        field = shape.fields[field_name]
        value: Json = members.get(field.json_name, field.zero)
        secrets = within(secrets, field.json_name)
        if key is not None:
            value, secrets = value.get(key), within(secrets, key)
        hide_key = key is not None and (site.secret_key or field.secret)
        return Fact(f"{name}.{field_name}", value, key, secrets, hide_key)

    def _slice(self, site: Site, key: Any) -> Any:
        """The variable's message, holding only the field or the entry that the site reads."""
        text = None
        if key is not None and site.field:
            table = self._shape(site).fields[site.field].shape
            assert isinstance(table, MapShape)
            try:
                text = table.key_text(key)
            except ShapeError:
                raise EvaluationError("the key is not of the type that the map has") from None
        self.reads[site.variable.name, site.field, text] = site
        return stored_message(*self._members(site, text))

    def _shape(self, site: Site) -> MessageShape:
        if site.variable.origin is Origin.SESSION:
            return self.policy.types.built_in("Session")
        return self.policy.entities[site.variable.name].shape

    def _members(self, site: Site, key: str | None) -> tuple[MessageShape, dict[str, Json]]:
        shape = self._shape(site)
        is_session = site.variable.origin is Origin.SESSION
        members = (
            self._session(site.field, key) if is_session else self.edit.fields(site.variable.name)
        )
        if site.field is None:
            return shape, members
        name = shape.fields[site.field].json_name
        value = members.get(name)
        if key is not None and value is not None:
            value = {key: value[key]} if key in value else None
        return shape, {} if value is None else {name: value}

    def _session(self, field: str | None, key: str | None) -> dict[str, Json]:
        draft, moves = self.edit.draft, self.edit.draft.policy.action_moves
        actions: Iterable[str] = self.policy.actions if field in (None, "successes") else ()
        if key is not None:
            actions = [key] if key in actions else []
        return {
            "id": draft.identity.session_id,
            "subject": draft.identity.subject,
            "state": self.edit.own_state,
            "attributes": draft.identity.attributes,
            "successes": {
                name: draft.status.successes.get(moves.get(name, name), 0) for name in actions
            },
            "user_messages": list(draft.user_messages),
        }
