"""A policy that has been checked. Nothing in it can name something that does not exist."""

import hashlib
import math
import string
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf.descriptor import ServiceDescriptor

from statelatch_sidecar.domain.approvals import ANY_REVIEWER, Approvers
from statelatch_sidecar.domain.decision import Effect
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.domain.session import Identity
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy.catalogue import TEXT, Catalogue
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.display import Displays, Unit
from statelatch_sidecar.policy.expressions import Expression, Frame, Origin, Site
from statelatch_sidecar.policy.pins import Pins
from statelatch_sidecar.policy.reading import Reading, UnknownFields
from statelatch_sidecar.policy.searchable import Searchable
from statelatch_sidecar.policy.shapes import (
    Field,
    ListShape,
    MapShape,
    MessageShape,
    Shape,
    ShapeError,
    has_free_form,
)
from statelatch_sidecar.policy.templates import Template

HOST = "host"
ADMIN = "admin"
ONCE = "once"
# What `writers` may hold besides actions and events, so none of those can have such a name.
WRITER_WORDS = (HOST, ADMIN, ONCE)
CHOSEN = "_chosen"
RISK_ASSESSMENT = "risk_assessment"

# An entity, and one of its top-level fields by the name that expressions use.
FieldName: TypeAlias = tuple[str, str]


def overlap(reads: Set[tuple[str, str | None]], fields: Set[FieldName]) -> frozenset[FieldName]:
    """The fields that are among the reads, alone or as part of their whole entity."""
    return frozenset(name for name in fields if name in reads or (name[0], None) in reads)


@dataclass(frozen=True)
class Mode:
    """For what share of subjects a policy, an action or a guard is enforced, not shadowed."""

    enforce_percent: int = 100

    @property
    def shadows_some(self) -> bool:
        return self.enforce_percent < 100

    def shadows(self, identity: Identity) -> bool:
        """A subject's place is fixed, so raising the percentage only ever adds subjects."""
        if self.enforce_percent in (0, 100):
            return self.enforce_percent == 0
        digest = hashlib.sha256((identity.subject or identity.session_id).encode()).digest()
        return int.from_bytes(digest[:8]) % 100 >= self.enforce_percent


ENFORCED = Mode()


@dataclass(frozen=True)
class EntityType:
    """An entity's message, how it is shared, and who may write its fields."""

    name: str
    shape: MessageShape
    shared_by: Expression | None
    # By field. A field that is not here may be written by any step, and by `admin`.
    writers: Mapping[str, tuple[str, ...]]
    once: frozenset[str]

    def permits(self, writer: str, field_name: str) -> bool:
        writers = self.writers.get(field_name)
        return writer != HOST if writers is None else writer in writers


@dataclass(frozen=True)
class Target:
    """A place in an entity: fields, and the keys of maps."""

    text: str
    entity: EntityType
    parts: tuple[Field | Expression, ...]
    shape: Shape
    secret: bool

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The top-level fields that a write here changes. One member of a oneof clears the rest."""
        shape, first = self.entity.shape, self.parts[0] if self.parts else None
        if not isinstance(first, Field):
            return tuple(shape.fields.values())
        return (first, *(shape.by_json_name[rival] for rival in first.rivals))

    @cached_property
    def places(self) -> frozenset[FieldName]:
        return frozenset((self.entity.name, field.name) for field in self.fields)

    @cached_property
    def part(self) -> str:
        """The JSON name of the field within its cell that it leads into. Empty for a whole cell."""
        inner = self.parts[2 if self.fields[0].is_map else 1 :]
        return inner[0].json_name if inner and isinstance(inner[0], Field) else ""

    @cached_property
    def site(self) -> Site:
        """The read of the top-level field that it leads into."""
        return Site(self.entity.name, Origin.ENTITY, self.entity.shape, self.fields[0])

    @cached_property
    def _tables(self) -> list[MapShape]:
        """The map that each of its keys is a key of."""
        shape: Shape = self.entity.shape
        tables = []
        for part in self.parts:
            if isinstance(part, Field):
                shape = part.shape
            else:
                assert isinstance(shape, MapShape)
                tables.append(shape)
                shape = shape.element
        return tables

    def path(self, frame: Frame, length: int | None = None) -> tuple[str, ...]:
        """The JSON names and the keys that lead to the place, or the first few of them."""
        tables, path = iter(self._tables), []
        for part in self.parts[:length]:
            if isinstance(part, Field):
                path.append(part.json_name)
            else:
                path.append(next(tables).key_text(part.evaluate(frame)))
        return tuple(path)

    def fixed_path(self, frame: Frame) -> tuple[str, ...]:
        """The path up to its first key that cannot be computed yet, or that may still change."""
        changing = (i for i, p in enumerate(self.parts) if isinstance(p, Expression) and p.volatile)
        for length in range(next(changing, len(self.parts)), 0, -1):
            with suppress(EvaluationError, ShapeError):
                return self.path(frame, length)
        return ()


@dataclass(frozen=True)
class Write:
    """One `set`, `delete` or `reserve`."""

    target: Target
    # None deletes.
    value: Expression | None

    @cached_property
    def is_relative(self) -> bool:
        """Whether the new value is computed from the field that it replaces."""
        return self.value is not None and bool(overlap(self.value.reads, self.target.places))

    @cached_property
    def may_shift(self) -> bool:
        """Whether it is a relative write of a number, and so may be one like `spent + 5`."""
        return self.is_relative and self.target.shape.cel_type.name in ("int", "uint", "double")

    @cached_property
    def shifts_by_let(self) -> bool:
        """Whether a let reads that number, so that a grant fixes the number as it then was."""
        lets = self.value.lets.values() if self.value and self.may_shift else ()
        return any(overlap(let.reads, self.target.places) for let in lets)

    def json(self, frame: Frame) -> Json:
        """The new value as it is stored."""
        value = self.value.evaluate(frame) if self.value else None
        return None if value is None else self.target.shape.json(value)


@dataclass(frozen=True)
class Loop:
    """A `for_each`: the name of the element, and the list or map."""

    name: str
    over: Expression


@dataclass(frozen=True)
class Step:
    """One item of `on_success`, `on_failure` or an event's `steps`."""

    # Where the policy has it, as in `create_order.on_success[0]`.
    cause: str
    for_each: Loop | None
    when: Expression | None
    writes: tuple[Write, ...]
    goto: str
    hold: Template | None
    alert: Template | None

    @property
    def owner(self) -> str:
        """The name of its action or event."""
        return self.cause.rpartition(".")[0]


@dataclass(frozen=True)
class Rule:
    """A need, a guard or a postcondition."""

    name: str
    require: Expression
    for_each: Loop | None = None
    when: Expression | None = None
    message: Template | None = None
    # The actions and events that supply what it asks for.
    sources: tuple[str, ...] = ()
    effect: Effect = Effect.DENY
    approvers: Approvers = ANY_REVIEWER
    strike: bool = False
    mode: Mode = ENFORCED
    alert: bool = False
    # The actions and tags that a policy-wide rule lists, if any. None for an action's own rule.
    shared_with: tuple[str, ...] | None = None
    # In place of a condition: by kind, the values that must have been seen before.
    origin: tuple[tuple[str, Expression], ...] = ()
    origin_sources: tuple[str, ...] = ("user", "results")
    # How old a fact that its sources supply may be. Zero lets any.
    within_us: int = 0
    # The fields that it reads, and that a lookup among its sources writes.
    awaited: frozenset[FieldName] = frozenset()
    # Within those, the fields of a cell that the lookups write on their own.
    awaited_parts: frozenset[tuple[FieldName, str]] = frozenset()

    @cached_property
    def conditions(self) -> tuple[Expression, ...]:
        """The expressions that decide whether it is met."""
        parts = (self.require, self.when, self.for_each.over if self.for_each else None)
        return tuple(part for part in parts if part)

    @cached_property
    def counts_successes(self) -> bool:
        return any(condition.counts for condition in self.conditions)

    @cached_property
    def reads(self) -> frozenset[tuple[str, str | None]]:
        return frozenset().union(*(condition.reads for condition in self.conditions))


@dataclass(frozen=True)
class Counter:
    """A limit on the count or the sum of grants, as it applies to one action."""

    # Its name, `when`, message and effect. `require` only describes the limit.
    rule: Rule
    # The shared entity that holds its counts.
    entity: str
    limit: Expression
    key: Expression | None
    amount: Expression | None
    # With neither, a grant counts for ever.
    window_s: int
    zone: tzinfo | None
    # The same in words, as in `in 24h`.
    period: str
    # That of its amounts.
    unit: Unit | None

    def end_s(self, time_s: int) -> float:
        """When a grant of that second stops counting."""
        if self.zone is None:
            return time_s + self.window_s if self.window_s else math.inf
        day = datetime.fromtimestamp(time_s, self.zone).date() + timedelta(days=1)
        return datetime(day.year, day.month, day.day, tzinfo=self.zone).timestamp()


@dataclass(frozen=True)
class Choice:
    """A param that must be one of the values of an expression."""

    param: str
    fields: tuple[Field, ...]
    values: Expression
    # Whether `CHOSEN` is among the values. On a map this reads one entry, not all of them.
    contains: Expression | None
    sources: tuple[str, ...]

    @cached_property
    def shape(self) -> Shape:
        """The type of one value."""
        shape = self.fields[-1].shape
        return shape.element if isinstance(shape, ListShape) else shape

    @cached_property
    def secret(self) -> bool:
        return self.values.secret or any(field.secret for field in self.fields)


@dataclass(frozen=True)
class Endpoint:
    """A gRPC method, or an HTTP method and path."""

    # `/package.Service/Method`, or a path in which `{name}` stands for a param.
    path: str
    # Empty for gRPC.
    verb: str = ""
    request: MessageShape | None = None
    response: MessageShape | None = None
    # It is sent `params` and each entity that is read as members, not the params alone.
    wraps: bool = False


@dataclass(frozen=True)
class Backend:
    """A service that the sidecar calls itself."""

    name: str
    # None for HTTP.
    service: ServiceDescriptor | None
    # The policy names variables of the environment, and never holds their values.
    address_variable: str
    headers: Mapping[str, string.Template]
    check: Endpoint | None
    failures: int
    cool_off_us: int


@dataclass(frozen=True)
class Binding:
    """How the sidecar runs an action."""

    backend: Backend
    endpoint: Endpoint
    # By entity, the JSON names of the fields that the backend receives.
    reads: Mapping[str, tuple[str, ...]]
    reads_secrets: bool
    # It may be sent again even when it may have arrived.
    repeatable: bool
    attempts: int
    attempt_timeout_us: int
    # How old a result may be and still stand in. Zero lets none.
    fallback_us: int


@dataclass(frozen=True)
class Plan:
    """An action's steps, cut down to the writes that the engine must know of in advance."""

    # While a grant is unsettled, these lock their cells.
    locking: tuple[Step, ...] = ()
    # These supply a field that a rule awaits, even where they leave it empty.
    supplying: tuple[Step, ...] = ()
    # A lookup's writes that follow from its having run, whatever its result.
    certain: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Action:
    """Something that the model may ask for, with its rules and its steps."""

    name: str
    description: str
    # The call in a sentence, for a person.
    summary: Template | None
    lookup: bool
    mode: Mode
    params: Shape
    unknown_fields: UnknownFields
    keep_nulls: bool
    examples: tuple[Json, ...]
    # What a model might write in place of calling it.
    phrases: tuple[str, ...]
    # A proposal must say what could go wrong.
    high_risk: bool
    result: Shape
    timeout_us: int
    binding: Binding | None
    lets: Mapping[str, Expression]
    choices: tuple[Choice, ...]
    needs: tuple[Rule, ...]
    guards: tuple[Rule, ...]
    reserve: tuple[Write, ...]
    failed_when: Expression | None
    postconditions: tuple[Rule, ...]
    on_success: tuple[Step, ...]
    on_failure: tuple[Step, ...]
    # The inputs that its postconditions and steps read.
    settles_on: frozenset[str]
    # A success cannot be settled without its result: no stand-in would apply the same steps.
    needs_result: bool
    # The lets that a grant stores, because its settlement uses them.
    kept_lets: Mapping[str, Expression]
    # The inputs (`params`, `result`) that a step copies into a secret field without their own
    # type marking them. Readers of the ledger see none of such an input.
    secret_inputs: frozenset[str]
    tags: tuple[str, ...]
    # The labels that its grant sets, each with its condition if it has one.
    labels: Mapping[str, Expression | None]
    # The parts of its result that origin rules accept.
    trusts: tuple[Expression, ...]
    counters: tuple[Counter, ...]
    result_format: str
    plan: Plan = field(default_factory=Plan)

    @cached_property
    def has_secrets(self) -> bool:
        return bool(self.sends_secrets or self.result.secrets or self.secret_inputs)

    @cached_property
    def params_fit_message(self) -> bool:
        """Whether any params that pass their check can be sent as its message, with no loss."""
        return not (self.keep_nulls or self.unknown_fields == "keep" or has_free_form(self.params))

    def params_reading(self) -> Reading:
        """A fresh pass over this action's params, as strict as the policy asks."""
        return Reading(
            "params",
            unknown_fields=self.unknown_fields,
            keep_nulls=self.keep_nulls,
            guarded=self.has_secrets,
        )

    @property
    def writes(self) -> tuple[Write, ...]:
        """All that it may write, whatever its outcome."""
        steps = self.on_success + self.on_failure
        return (*self.reserve, *(write for step in steps for write in step.writes))

    def steps_after(self, *, succeeded: bool) -> tuple[Step, ...]:
        return self.on_success if succeeded else self.on_failure

    def may_go_wrong(self, *, succeeded: bool) -> str:
        """What could keep an outcome's steps from applying. If nothing, proofs rest on them."""
        if succeeded and self.postconditions:
            return f"a postcondition of `{self.name}` failing"
        if succeeded and (self.result is not TEXT or self.settles_on & {"result", "result_text"}):
            return f"a result of `{self.name}` that breaks its type"
        steps = self.steps_after(succeeded=succeeded)
        fallible = any(step.writes or step.when or step.for_each for step in steps)
        return f"a step of `{self.name}` failing" if fallible else ""

    def always_moves(self, *, succeeded: bool) -> bool:
        moves = any(step.goto for step in self.steps_after(succeeded=succeeded))
        return moves and not self.may_go_wrong(succeeded=succeeded)

    @cached_property
    def withheld_inputs(self) -> frozenset[str]:
        """The inputs that no message may quote."""
        return self.secret_inputs | ({"result"} if self.sends_secrets else set())

    @property
    def sends_secrets(self) -> bool:
        """Whether its tool is given a secret, which it might repeat."""
        return bool(self.params.secrets or (self.binding and self.binding.reads_secrets))


@dataclass(frozen=True)
class Event:
    """A fact that only the host can supply, with its steps."""

    name: str
    description: str
    data: Shape
    # None is every state.
    states: tuple[str, ...] | None
    steps: tuple[Step, ...]
    secret_inputs: frozenset[str]
    # For the user's messages: reviewers read them even where the policy has secrets.
    shown_to_reviewers: bool = False


@dataclass(frozen=True)
class StateType:
    """One state of the state machine."""

    name: str
    # With those of `anytime`.
    actions: tuple[str, ...]
    final: bool = False


@dataclass(frozen=True)
class Limits:
    """When a session, a subject or the agent is stopped."""

    corrections: int
    strikes: int
    review_timeout_us: int
    by_subject: bool
    # So many trips within the window pause the agent. Zero never does.
    agent_trips: int
    agent_window_us: int


@dataclass(frozen=True)
class Property:
    """A claim about every path through the policy. It has one subject and makes one claim."""

    name: str
    action: str
    tag: str
    state: str
    only_after: str
    never_after: str
    at_most: int | None
    # The labels that, once a session has them all, leave no grant without a review.
    reviewed_after: tuple[str, ...]


@dataclass(frozen=True)
class Route:
    """A rule that answers a user's message with an action and its params, or with a reply."""

    name: str
    # RE2, searched for in the message.
    pattern: Any
    when: Expression | None
    action: str
    params: Mapping[str, Expression]
    reply: Template | None


@dataclass(frozen=True)
class Intent:
    """What the intent classifier learns, and how sure it must be."""

    phrases: Mapping[str, tuple[str, ...]] = field(hash=False)
    # A folder, or a name on the Hugging Face hub.
    model: Path | str
    min_similarity: float
    min_margin: float


@dataclass(frozen=True)
class Steering:
    """What the model is told, and what is answered without it."""

    # All that a model is shown of the entities, besides an action's choices.
    facts: Mapping[str, Expression]
    # Jinja2, in place of the built-in wording.
    template: Any
    routes: tuple[Route, ...]
    cached_actions: frozenset[str]
    cache_window_us: int
    # None when no action has phrases.
    intent: Intent | None


@dataclass(frozen=True, eq=False)
class Policy:
    """A checked and compiled policy."""

    name: str
    version: str
    text: PolicyText
    mode: Mode
    constants: Mapping[str, Any]
    entities: Mapping[str, EntityType]
    initial: str
    states: Mapping[str, StateType]
    actions: Mapping[str, Action]
    events: Mapping[str, Event]
    backends: Mapping[str, Backend]
    limits: Limits
    steering: Steering
    # None when no field is searchable.
    searchable: Searchable | None
    # By name, what each means.
    tags: Mapping[str, str]
    labels: Mapping[str, str]
    exits: tuple[str, ...]
    properties: tuple[Property, ...]
    # From the names that earlier versions used to today's. A removed state is among the first.
    state_moves: Mapping[str, str]
    action_moves: Mapping[str, str]
    # The actions whose successes any expression reads. None stands for all.
    counted: frozenset[str | None]
    # None when it pins no tools.
    pins: Pins | None = field(repr=False)
    # The YAML file, then the protos, as they were found.
    files: tuple[Path, ...]
    displays: Displays = field(repr=False)
    types: Catalogue = field(repr=False)

    def state(self, name: str) -> StateType:
        """Only a finished session can be left in a state that the policy no longer has."""
        return self.states.get(name) or StateType(name, (), final=bool(name))

    def depends_on_outcome(self, name: str) -> bool:
        """Whether a reservation, a counter, a step or a rule depends on how an action ends."""
        if (action := self.actions.get(self.action_moves.get(name, name))) is None:
            return False
        steps = action.on_success or action.on_failure
        is_counted = None in self.counted or action.name in self.counted
        return bool(
            action.reserve or action.counters or steps or action.postconditions or is_counted
        )

    def sent_sites(self, action: Action) -> list[Site]:
        """The entities' fields that an action's backend is sent."""
        sites = []
        for name, json_names in action.binding.reads.items() if action.binding else ():
            shape = self.entities[name].shape
            sites += [Site(name, Origin.ENTITY, shape, shape.by_json_name[n]) for n in json_names]
        return sites

    @cached_property
    def has_origins(self) -> bool:
        """Whether sessions must remember where they have seen values."""
        return any(guard.origin for action in self.actions.values() for guard in action.guards)

    @cached_property
    def origin_kinds(self) -> tuple[str, ...]:
        """The kinds of value that its origin rules look for in results."""
        guards = (guard for action in self.actions.values() for guard in action.guards)
        kinds = {kind for guard in guards for kind, _ in guard.origin}
        kinds |= {"email", "url"} if "links" in kinds else set()
        return tuple(sorted(kinds - {"links", "any_word"}))

    @cached_property
    def trust_digests(self) -> dict[str, tuple[str, ...]]:
        """By action, the digest of each expression in its `trusts`."""
        return {
            name: tuple(part.digest(self.constants) for part in action.trusts)
            for name, action in self.actions.items()
        }

    @cached_property
    def label_terms(self) -> dict[str, dict[str, str]]:
        """By action and label, the digest of the label's condition. Empty for none."""
        return {
            name: {k: when.digest(self.constants) if when else "" for k, when in a.labels.items()}
            for name, a in self.actions.items()
        }

    @cached_property
    def timed(self) -> dict[FieldName, frozenset[str]]:
        """The fields that a rule wants fresh, each with the actions and events that refresh it."""
        timed: dict[FieldName, frozenset[str]] = {}
        for rule in (r for action in self.actions.values() for r in action.needs + action.guards):
            for name in rule.awaited if rule.within_us else ():
                timed[name] = timed.get(name, frozenset()).union(rule.sources)
        return timed

    @cached_property
    def proposal_shape(self) -> MessageShape:
        return self.types.built_in("Proposal")

    @cached_property
    def awaited(self) -> dict[FieldName, bool]:
        """The fields that a rule must not read before a lookup, and whether any awaits a part."""
        rules = [rule for action in self.actions.values() for rule in action.needs + action.guards]
        in_part = {name: True for rule in rules for name, _ in rule.awaited_parts}
        return {name: False for rule in rules for name in rule.awaited} | in_part

    @cached_property
    def shadows_some(self) -> bool:
        return self.mode.shadows_some or any(a.mode.shadows_some for a in self.actions.values())

    @cached_property
    def shared_entities(self) -> frozenset[str]:
        return frozenset(name for name, entity in self.entities.items() if entity.shared_by)

    @cached_property
    def has_secrets(self) -> bool:
        """Whether free text, which no type describes, might hold a `debug_redact` value."""
        return bool(self.types.secret_field_names)
