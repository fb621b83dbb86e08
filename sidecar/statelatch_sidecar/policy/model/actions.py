"""Actions, which the model proposes, and events, which the host sends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from statelatch_sidecar.domain.times import duration_us
from statelatch_sidecar.domain.values import ALL_SECRET, Json, Secrets
from statelatch_sidecar.policy.defaults import Default
from statelatch_sidecar.policy.expressions import RESULT_INPUTS, Expression
from statelatch_sidecar.policy.expressions.templates import Template
from statelatch_sidecar.policy.model.backends import Binding
from statelatch_sidecar.policy.model.rules import Choice, Counter, Mode, Rule
from statelatch_sidecar.policy.model.steps import Step, Write
from statelatch_sidecar.policy.shapes import (
    TEXT,
    Shape,
    UnknownFields,
    Validation,
    has_free_form,
)
from statelatch_sidecar.policy.syntax.grammar import DEFAULT_TIMEOUT

RISK_ASSESSMENT = "risk_assessment"
DEFAULT_TIMEOUT_US = duration_us(DEFAULT_TIMEOUT)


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
    defaults: tuple[Default, ...]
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
    # The inputs (`params`, `result`) that are secret as a whole: those that `secret` lists, and
    # those that a step copies into a secret field without their own type marking them.
    secret_inputs: frozenset[str]
    # `secret` lists the result, so that even its booleans are masked.
    has_secret_result: bool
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
    def param_secrets(self) -> Secrets:
        """The parts of its params that are masked."""
        return ALL_SECRET if "params" in self.secret_inputs else self.params.secrets

    @cached_property
    def params_fit_message(self) -> bool:
        """Whether any params that pass their check can be sent as its message, with no loss."""
        return not (self.keep_nulls or self.unknown_fields == "keep" or has_free_form(self.params))

    def params_validation(self) -> Validation:
        """Return a new validation for the action's params, as strict as the policy asks."""
        return Validation(
            "params",
            unknown_fields=self.unknown_fields,
            keep_nulls=self.keep_nulls,
            guarded=self.has_secrets,
        )

    @property
    def preconditions(self) -> tuple[Rule, ...]:
        return self.needs + self.guards

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.on_success + self.on_failure

    @property
    def writes(self) -> tuple[Write, ...]:
        """Its reservations, and the writes of every outcome."""
        return (*self.reserve, *(write for step in self.steps for write in step.writes))

    def steps_after(self, *, succeeded: bool) -> tuple[Step, ...]:
        return self.on_success if succeeded else self.on_failure

    def may_go_wrong(self, *, succeeded: bool) -> str:
        """Say what could keep an outcome's steps from applying. Empty if nothing could."""
        if succeeded and self.postconditions:
            return f"a postcondition of `{self.name}` failing"
        if succeeded and (self.result is not TEXT or self.settles_on & RESULT_INPUTS):
            return f"a result of `{self.name}` that breaks its type"
        steps = self.steps_after(succeeded=succeeded)
        fallible = any(step.writes or step.conditions for step in steps)
        return f"a step of `{self.name}` failing" if fallible else ""

    def always_moves(self, *, succeeded: bool) -> bool:
        """Whether an outcome is certain to run a `goto`."""
        moves = any(step.goto for step in self.steps_after(succeeded=succeeded))
        return moves and not self.may_go_wrong(succeeded=succeeded)

    @cached_property
    def withheld_inputs(self) -> frozenset[str]:
        """The inputs that no message may quote."""
        return self.secret_inputs | ({"result"} if self.sends_secrets else set())

    @property
    def sends_secrets(self) -> bool:
        """Whether its tool is given a secret, which it might repeat."""
        return bool(self.param_secrets or (self.binding and self.binding.reads_secrets))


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
