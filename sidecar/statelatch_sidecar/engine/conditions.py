"""Testing choices, needs, guards and postconditions."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Effect, Finding
from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.engine.scope import Reads, Scope
from statelatch_sidecar.policy.expressions import EvaluationError, sorted_keys
from statelatch_sidecar.policy.model import CHOSEN, Choice, Rule
from statelatch_sidecar.policy.shapes import Field, ListShape, ShapeError

_CHOICES_SHOWN = 30

# Told of each rule that applied and had a value, and whether it was met. It decides nothing.
RULE_OBSERVER: ContextVar[Callable[[Rule, bool], None] | None] = ContextVar("rules", default=None)


class Failure(NamedTuple):
    """A condition that did not hold."""

    findings: tuple[Finding, ...]
    # It had no value at all.
    errored: bool
    sources: tuple[str, ...]
    reads: Reads


def check_rule(rule: Rule, scope: Scope) -> Failure | None:
    messages: dict[str, None] = {}
    effect, errored, applied = rule.effect, False, False
    with scope.noting() as reads:
        try:
            for _ in scope.each(rule.for_each):
                applies = rule.when is None or rule.when.holds(scope)
                applied |= applies
                if applies and not rule.require.holds(scope):
                    messages[_message(rule, scope)] = None
        except EvaluationError as error:
            effect, errored = Effect.DENY, True
            messages = {f"The rule `{rule.name}` could not be checked: {error}.": None, **messages}
    if applied and not errored and (observe := RULE_OBSERVER.get()):
        observe(rule, not messages)
    if not messages:
        return None
    shadow = rule.mode.shadows(scope.edit.draft.identity)
    findings = tuple(
        Finding(rule.name, message, expected=rule.require.text, effect=effect, shadow=shadow)
        for message in list(messages)[: limits.FINDINGS]
    )
    return Failure(findings, errored, rule.sources, reads)


def _message(rule: Rule, scope: Scope) -> str:
    if rule.message:
        return rule.message.render(scope)
    return f"The rule `{rule.name}` is not met: it requires `{rule.require.text}`."


def check_choice(choice: Choice, params: Any, scope: Scope) -> Failure | None:
    given = list(_values_at(choice.fields, params, ""))
    if all(_is_known_choice(choice, value, scope) for _, value in given):
        return None
    name = f"choices.{choice.param}"
    try:
        permitted = permitted_values(choice, scope)
    except (EvaluationError, ShapeError):
        problem = f"The choices for `{choice.param}` are not known yet."
        return Failure((Finding(name, problem, choice.param),), True, choice.sources, {})

    wrong = [path for path, value in given if value not in permitted][: limits.FINDINGS]
    if not wrong:
        return None
    expected = "a value that has been looked up, and none has"
    if permitted and (choice.values.secret or any(field.secret for field in choice.fields)):
        expected = "a value that has been looked up"
    elif permitted:
        more = len(permitted) - _CHOICES_SHOWN
        shown = ", ".join(json_text(value)[:100] for value in list(permitted)[:_CHOICES_SHOWN])
        expected = f"one of {shown}" + (f" and {more} more" if more > 0 else "")
    findings = tuple(
        Finding(name, f"`{path}` must be {expected}.", path, expected) for path in wrong
    )
    return Failure(findings, False, choice.sources, {})


def _is_known_choice(choice: Choice, value: Json, scope: Scope) -> bool:
    scope.inputs[CHOSEN] = value
    try:
        return choice.contains is not None and choice.contains.holds(scope)
    except EvaluationError:
        return False


def permitted_values(choice: Choice, scope: Scope) -> dict[Json, None]:
    values = choice.values.evaluate(scope)
    if not isinstance(values, list | dict):
        raise EvaluationError("choices need a list or a map")
    shape = choice.fields[-1].shape
    shape = shape.element if isinstance(shape, ListShape) else shape
    return dict.fromkeys(
        map(shape.json, sorted_keys(values) if isinstance(values, dict) else values)
    )


def _values_at(fields: tuple[Field, ...], message: Any, prefix: str) -> Iterator[tuple[str, Json]]:
    """The path and value of each param that a choice names. An absent one is not checked."""
    field, rest = fields[0], fields[1:]
    if field.zero is None and not message.HasField(field.name):
        return
    path, value, shape = prefix + field.json_name, getattr(message, field.name), field.shape
    members = [(path, value)]
    if isinstance(shape, ListShape):
        members, shape = (
            [(f"{path}[{i}]", element) for i, element in enumerate(value)],
            shape.element,
        )
    for place, member in members:
        yield from _values_at(rest, member, f"{place}.") if rest else [(place, shape.json(member))]
