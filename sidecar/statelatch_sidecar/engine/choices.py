"""Testing that a param is one of the values that have been looked up."""

from collections.abc import Iterator

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Finding, Reason
from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.engine.conditions import UnmetCondition, reason_for
from statelatch_sidecar.engine.scope import Locked, Scope, Unknown
from statelatch_sidecar.policy.cel import EvaluationError, sorted_keys
from statelatch_sidecar.policy.expressions import VariableKind
from statelatch_sidecar.policy.model import CHOSEN, Choice
from statelatch_sidecar.policy.shapes import Field, ListShape, ShapeError

# A denial shows the first few choices, and none of a map that would take long to read.
_SHOWN, _READ = 30, 1000


def check_choice(choice: Choice, params: Json, scope: Scope) -> UnmetCondition | None:
    name, shape = f"choices.{choice.param}", choice.shape
    given = param_values(choice.fields, params)
    try:
        wrong = [(path, value) for path, value in given if not _is_among(choice, value, scope)]
        permitted = permitted_values(choice, scope, _READ) if wrong else None
    except (Locked, Unknown) as error:
        finding = Finding(name, f"`{choice.param}` could not be checked: {error}.", choice.param)
        return UnmetCondition(reason_for(error), (finding,), getattr(error, "sources", ()))
    except (EvaluationError, ShapeError):
        finding = Finding(
            name, f"The choices for `{choice.param}` are not known yet.", choice.param
        )
        return UnmetCondition(Reason.GUARD_ERROR, (finding,), choice.sources)
    paths = [path for path, value in wrong if shape.stored(value) not in (permitted or ())]
    if not paths:
        return None
    expected = "a value that has been looked up" + (", and none has" if permitted == {} else "")
    if permitted and not choice.secret:
        shown = ", ".join(json_text(value)[:100] for value in list(permitted)[:_SHOWN])
        more = len(permitted) - _SHOWN
        expected = f"one of {shown}" + (f" and {more} more" if more > 0 else "")
    findings = [Finding(name, f"`{path}` must be {expected}.", path, expected) for path in paths]
    return UnmetCondition(Reason.GUARD_FAILED, tuple(findings[: limits.FINDINGS]), choice.sources)


def permitted_values(choice: Choice, scope: Scope, limit: int) -> dict[Json, None] | None:
    """Return a choice's values, or None for a stored map that is past `limit` or partly unknown."""
    site = choice.values.site
    table = site.field if site and site.kind is VariableKind.ENTITY and choice.contains else None
    if site and table and table.is_map:
        if scope.session.entities.count(site.name, table.json_name) > limit:
            return None
        try:
            scope.require_known(site, None)
        except (Locked, Unknown):
            return None
    values = choice.values.evaluate(scope)
    if not isinstance(values, list | dict):
        raise EvaluationError("choices need a list or a map")
    members = sorted_keys(values) if isinstance(values, dict) else values
    return dict.fromkeys(map(choice.shape.json, members))


def _is_among(choice: Choice, value: Json, scope: Scope) -> bool:
    """Test a value by reading one entry of a map. False may also mean that this cannot tell."""
    scope.inputs[CHOSEN] = choice.shape.decode(value)
    try:
        return choice.contains is not None and choice.contains.holds(scope)
    except (Locked, Unknown):
        raise
    except EvaluationError:
        return False


def param_values(
    fields: tuple[Field, ...], members: Json, prefix: str = ""
) -> Iterator[tuple[str, Json]]:
    """Yield the path and value of each param that a choice's fields lead to, if it is present."""
    field, rest = fields[0], fields[1:]
    path, value = prefix + field.json_name, members.get(field.json_name, field.zero)
    if value is None:
        return
    is_list = isinstance(field.shape, ListShape)
    found = [(f"{path}[{i}]", each) for i, each in enumerate(value)] if is_list else [(path, value)]
    for place, member in found:
        yield from param_values(rest, member, f"{place}.") if rest else [(place, member)]
