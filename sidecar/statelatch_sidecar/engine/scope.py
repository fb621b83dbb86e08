"""What expressions see of a session, and a note of what they read."""

from collections.abc import Iterator, Set
from typing import TypeAlias

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Sighting
from statelatch_sidecar.domain.marks import call_digest
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.engine.view import SessionView
from statelatch_sidecar.policy import advice, cel, cel_types
from statelatch_sidecar.policy.cel import EvaluationError, MessageValue, Value
from statelatch_sidecar.policy.expressions import Expression, Site, VariableKind
from statelatch_sidecar.policy.model import Loop, Policy
from statelatch_sidecar.policy.shapes import MapShape, ShapeError

# By variable, field and key, the places that have been read.
Reads: TypeAlias = dict[tuple[str, str | None, str | None], Site]
Lets: TypeAlias = dict[str, tuple[Value | EvaluationError, Reads]]

# Any other input is the element of a `for_each`.
_INPUTS = {"params", "result", "result_text", "error", "data", "now", "proposal", "stale"}
_INPUTS |= {"message", "match"}


class Unknown(EvaluationError):
    """An expression read a cell whose value is not known. `sources` could supply the value."""

    def __init__(self, message: str, sources: tuple[str, ...]) -> None:
        super().__init__(message)
        self.sources = sources


class Locked(EvaluationError):
    """An expression read something that an unsettled grant may change."""


class CountsRunningCalls(Locked):
    """A rule read `session.successes`, which a call that is still running may raise."""

    def __init__(self) -> None:
        super().__init__("it counts calls that have not ended")


class Scope:
    """The frame in which expressions run. It changes nothing of the session."""

    # Whether reading a locked cell raises `Locked`.
    heeds_locks = False

    def __init__(self, session: SessionView, **inputs: Value) -> None:
        self.session = session
        self.reset(session.policy)
        self.inputs |= inputs

    def reset(self, policy: Policy) -> None:
        """Start with no inputs but `now`. A grant settles under the policy that issued it."""
        self.policy = policy
        self.inputs: dict[str, Value] = {"now": cel.Timestamp(self.session.now_us * 1000)}
        # The inputs that may hold a secret which their types do not mark.
        self.secret_inputs: Set[str] = frozenset()
        # By path, the action's defaults that stand in for params which the call left out.
        self.used_defaults: dict[str, Json] = {}
        self.reads: Reads = {}
        self.lets: Lets = {}
        # Of the grant that is being settled: the lets that it fixed, and the state that it saw.
        self.kept_lets: Lets = {}
        self.granted_in = ""
        # The time of the facts that steps write: now, or when their action was granted.
        self.facts_us = self.session.now_us
        # What the rules have found out: where values were seen, and what counters stand at.
        self.sightings: list[Sighting] = []
        self.totals: dict[str, float] = {}
        # The name and params of the present call, where it may ignore gaps that the same call left.
        self.retry_of: tuple[str, Json] | None = None

    def read(self, site: Site, key: Value = None) -> Value:
        """A constant, or a message that holds only the field or the entry that the site reads."""
        name, field = site.name, site.field
        if site.shape is None:
            self.reads[name, None, None] = site
            return self.policy.constants[name]
        if key is not None and not (site.has_text_keys and type(key) is str):
            assert field and isinstance(field.shape, MapShape)
            try:
                key = field.shape.key_text(key)
            except ShapeError:
                raise EvaluationError("the key is not of the type that the map has") from None
        self.reads[name, site.field_name, key] = site
        if site.kind is VariableKind.SESSION:
            return MessageValue(site.shape, self.session_members(site.field_name, key))
        entities = self.session.entities
        if name in entities.marked:
            self.require_known(site, key)
        if field is None:
            return MessageValue(site.shape, entities.entity(name).fields)
        value = entities.value(name, field.json_name, key)
        members = {} if value is None else {field.json_name: value if key is None else {key: value}}
        return MessageValue(site.shape, members)

    def require_known(self, site: Site, key: str | None) -> None:
        """Raise `Locked` or `Unknown` unless a rule may rest on what the site reads."""
        assert site.shape
        entities = self.session.entities
        for field in (site.field,) if site.field else site.shape.fields.values():
            path = f"{site.name}.{field.name}"
            marks = entities.marks_over(site.name, field.json_name, key, field.is_map)
            if self.heeds_locks and any(mark.locks for mark in marks):
                raise Locked(f"another call that may change `{path}` has not ended")
            # An entry that was written after its whole map became unknown is known.
            written = max((m.written for m in marks if key is not None and m.key == key), default=0)
            for is_cell, gap in [(m.key is not None, gap) for m in marks for gap in m.gaps]:
                is_own = self.retry_of and gap.call == call_digest(*self.retry_of)
                if not is_own and (is_cell or gap.version > written):
                    why = f"`{path}` is not known, because `{gap.source}` could not write it"
                    raise Unknown(why, advice.suppliers(self.policy, site.name, field.name))

    def let(self, name: str, expression: Expression) -> Value:
        """Return a let's value, which is computed once. Each use notes what the let read."""
        if name not in self.lets:
            outer, self.reads = self.reads, {}
            try:
                self.lets[name] = (expression.evaluate(self), self.reads)
            except EvaluationError as error:
                self.lets[name] = (error, self.reads)
            self.reads = outer
        value, reads = self.lets[name]
        self.reads.update(reads)
        if isinstance(value, EvaluationError):
            raise value
        return value

    def forget_lets(self) -> None:
        """Drop the lets' values, which a write may have outdated, except those of a grant."""
        self.lets = dict(self.kept_lets)

    def each(self, loop: Loop) -> Iterator[None]:
        """Bind each element of a `for_each` in turn."""
        elements = loop.over.evaluate(self)
        if not isinstance(elements, list | dict):
            raise EvaluationError("for_each needs a list or a map")
        if len(elements) > limits.FOR_EACH_ELEMENTS:
            raise EvaluationError(f"for_each takes at most {limits.FOR_EACH_ELEMENTS} elements")
        for element in cel.sorted_keys(elements) if isinstance(elements, dict) else elements:
            self.inputs[loop.name] = element
            yield

    def withholds(self, expression: Expression) -> bool:
        """Whether a value may hold a secret: by its type, or by what it is made from."""
        if not self.policy.has_secrets:
            return False
        if expression.secret or self.policy.types.holds_secrets(expression.type):
            return True
        if expression.type == cel_types.BOOL:
            return False
        from_user = {("session", "user_messages"), ("session", None)} & expression.reads
        # The element of a `for_each` may come from any input.
        elements = self.secret_inputs and expression.inputs - _INPUTS
        return bool(from_user or elements or expression.inputs & self.secret_inputs)

    @property
    def own_state(self) -> str:
        """The session's state as this scope's policy calls it. A later policy may rename it."""
        state = self.session.status.state
        if state in self.policy.states:
            return state
        moves = self.session.policy.state_moves
        names = (self.granted_in, *self.policy.states)
        return next((name for name in names if moves.get(name) == state), state)

    def session_members(self, field: str | None, key: str | None) -> dict[str, Json]:
        """Return the members of `session`. Its maps are built only if `field` reads them."""
        session, actions = self.session, self.policy.actions
        members: dict[str, Json] = {
            "id": session.identity.session_id,
            "subject": session.identity.subject,
            "state": self.own_state,
            "attributes": session.identity.attributes,
            "user_messages": list(session.user_messages),
        }
        if field in (None, "successes"):
            counts, moves = session.status.successes, session.policy.action_moves
            names = actions if key is None else actions.keys() & {key}
            members["successes"] = {name: counts.get(moves.get(name, name), 0) for name in names}
        if field in (None, "labels"):
            labels = session.status.labels
            members["labels"] = {name: name in labels for name in self.policy.labels}
        return members
