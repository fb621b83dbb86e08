"""The types of an action's params and result as JSON Schema, for a person's form."""

from functools import lru_cache

from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.policy.expressions.display import as_words
from statelatch_sidecar.policy.model import Action, Policy
from statelatch_sidecar.policy.shapes import TEXT, Field, Shape
from statelatch_sidecar.prompting.schemas import Schema, SchemaBuilder

_KEPT = 256


@lru_cache(_KEPT)
def params_schema_json(policy: Policy, action_name: str) -> str:
    action = policy.actions[action_name]
    return json_text(_LabellingBuilder(action, policy).whole(action.params))


@lru_cache(_KEPT)
def result_schema_json(policy: Policy, action_name: str) -> str:
    """Return the result's schema, or nothing if the result is text."""
    action = policy.actions[action_name]
    builder = _LabellingBuilder(action, policy)
    return "" if action.result is TEXT else json_text(builder.whole(action.result))


class _LabellingBuilder(SchemaBuilder):
    """Adds what the policy's `display` says of each field, and marks the secrets."""

    def __init__(self, action: Action, policy: Policy) -> None:
        super().__init__(action, policy.types)
        self._displays = policy.displays

    def whole(self, shape: Shape) -> Schema:
        return self.value(shape, None, ())

    def field(self, field: Field, outer: tuple[Shape, ...], *, ruled: bool) -> Schema:
        schema = super().field(field, outer, ruled=ruled)
        display = self._displays.of(field.name, outer[-1].cel_type.name)
        if unit := display.unit:
            number = schema.get("items") or schema
            if number.get("type") in ("integer", "number"):
                number |= {"x-unit": unit.name, "x-decimals": unit.decimals}
        secret = {"writeOnly": True} if field.secret else {}
        return schema | {"title": display.label or as_words(field.name)} | secret
