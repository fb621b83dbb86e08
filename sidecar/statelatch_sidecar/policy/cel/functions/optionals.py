"""The functions of CEL's optional extension."""

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.time_values import Duration, Timestamp
from statelatch_sidecar.policy.cel.values import (
    ANY,
    NO_VALUE,
    MessageValue,
    OptionalValue,
    Overloads,
    Value,
)


def _value(optional: OptionalValue) -> Value:
    if not optional.has_value:
        raise EvaluationError("the optional has no value")
    return optional.value


def _unless_zero(value: Value) -> OptionalValue:
    match value:
        case Timestamp(nanos) | Duration(nanos):
            is_zero = nanos == 0
        case MessageValue(message, members):
            is_zero = not any(field.is_set(members) for field in message.cel_fields.values())
        case _:
            is_zero = not value
    return NO_VALUE if is_zero else OptionalValue(True, value)


OVERLOADS: Overloads = [
    ("optional.none", [], lambda: NO_VALUE),
    ("optional.of", [ANY], lambda value: OptionalValue(True, value)),
    ("optional.ofNonZeroValue", [ANY], _unless_zero),
    ("hasValue", [OptionalValue], lambda optional: optional.has_value),
    ("value", [OptionalValue], _value),
    ("or", [OptionalValue, OptionalValue], lambda a, b: a if a.has_value else b),
    ("orValue", [OptionalValue, ANY], lambda a, b: a.value if a.has_value else b),
    ("first", [list], lambda elements: OptionalValue(True, elements[0]) if elements else NO_VALUE),
    ("last", [list], lambda elements: OptionalValue(True, elements[-1]) if elements else NO_VALUE),
]
