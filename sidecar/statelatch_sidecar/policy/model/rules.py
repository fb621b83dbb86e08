"""The conditions on a proposal: rules, counters and choices."""

import hashlib
import math
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from functools import cached_property

from statelatch_sidecar.domain.approvals import ANY_REVIEWER, Approvers
from statelatch_sidecar.domain.decision import Effect
from statelatch_sidecar.domain.session import Identity
from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.expressions.display import Unit
from statelatch_sidecar.policy.expressions.templates import Template
from statelatch_sidecar.policy.model.entities import (
    FieldName,
)
from statelatch_sidecar.policy.model.steps import Loop
from statelatch_sidecar.policy.shapes import (
    Field,
    Shape,
    item_of,
)

# The variable that holds a proposed value while a choice tests it.
CHOSEN = "_chosen"


@dataclass(frozen=True)
class Mode:
    """The share of subjects for whom a policy, an action or a guard is enforced, not shadowed."""

    enforce_percent: int = 100

    @property
    def shadows_some(self) -> bool:
        return self.enforce_percent < 100

    def shadows(self, identity: Identity) -> bool:
        """Whether a session is shadowed. A higher percentage never stops enforcing a subject."""
        if self.enforce_percent in (0, 100):
            return self.enforce_percent == 0
        digest = hashlib.sha256((identity.subject or identity.session_id).encode()).digest()
        return int.from_bytes(digest[:8]) % 100 >= self.enforce_percent


ENFORCED = Mode()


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
    # How old a fact that its sources supply may be. Zero means any age.
    within_us: int = 0
    # The fields that it reads, and that a lookup among its sources writes.
    awaited: frozenset[FieldName] = frozenset()
    # For the awaited fields, each `Target.part` that those lookups write without its whole cell.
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
    # A rolling window, or the zone of a calendar day. With neither, a grant counts for ever.
    window_s: int
    zone: tzinfo | None
    # The window or the day in words, as in `in 24h`.
    period: str
    # The unit of its amounts.
    unit: Unit | None

    def end_s(self, time_s: int) -> float:
        """Return the second at which a grant made at `time_s` stops counting."""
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
        return item_of(self.fields[-1].shape)

    @cached_property
    def secret(self) -> bool:
        return self.values.secret or any(field.secret for field in self.fields)
