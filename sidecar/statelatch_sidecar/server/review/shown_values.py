"""Values as people read them: each part with its label, and each number with its unit."""

from statelatch.v1 import review_service_pb2 as pb
from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.decision import Decision, Fact
from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.policy.cel_types import DYN
from statelatch_sidecar.policy.expressions.display import Display, as_words
from statelatch_sidecar.policy.expressions.let_values import thaw
from statelatch_sidecar.policy.expressions.templates import in_words
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.shapes import ListShape, MapShape, MessageShape, Shape

# A value's parts repeat its JSON once for each level.
_LONGEST_WITH_PARTS = 8 * limits.KIB


class ShownValues:
    """Turns the values of one decision into `Fact` messages, masked by a view."""

    def __init__(self, policy: Policy, action: str, view: View) -> None:
        self._policy, self._action, self._view = policy, action, view

    def params_json(self, decision: Decision) -> str:
        params = self._view.value(decision.params, decision.secrets)
        return "" if params is None else json_text(params)

    def params(self, decision: Decision) -> list[pb.Fact]:
        params = self._view.value(decision.params, decision.secrets)
        action, event = (d.get(self._action) for d in (self._policy.actions, self._policy.events))
        shape = getattr(action, "params", None) or getattr(event, "data", None)
        return self._members(params, shape) if isinstance(params, dict) else []

    def let(self, fact: Fact) -> pb.Fact:
        value, shape = self._view.fact(fact)["value"], None
        # A let's message is stored with the name of its type.
        if isinstance(value, dict) and (shape := self._policy.types.find(str(value.get("@type")))):
            shown = self._named(fact.name, self._action, value.get("value"), shape)
            shown.value_json = json_text(value)
            return shown
        shown = self._named(fact.name, self._action, value, None)
        if isinstance(value, dict) and value.get("@type") in ("timestamp", "duration"):
            shown.text = in_words(thaw(value, DYN, self._policy.types))
            del shown.parts[:]
        return shown

    def fact(self, fact: Fact) -> pb.Fact:
        """Return a constant, an entity, a field or a map's entry that a review read."""
        masked = self._view.fact(fact)
        entity, _, name = fact.name.partition(".")
        shape: Shape | None = None
        if known := self._policy.entities.get(entity):
            field = known.shape.fields.get(name)
            shape = field.shape if field else None if name else known.shape
        if fact.key is not None and isinstance(shape, MapShape):
            shape = shape.element
        owner = known.shape.full_name if known and name else ""
        shown = self._named(name or entity, owner, masked["value"], shape)
        if name and not self._policy.displays.of(name, owner).label:
            shown.label = as_words(f"{entity}: {name}")
        shown.name = fact.name
        if "key" in masked:
            shown.key = masked["key"]
        return shown

    def _named(self, name: str, owner: str, value: Json, shape: Shape | None) -> pb.Fact:
        display = self._policy.displays.of(name, owner)
        shown = self._value(value, shape, display)
        shown.name, shown.label = name, display.label or as_words(name)
        return shown

    def _members(self, members: dict[str, Json], shape: Shape | None) -> list[pb.Fact]:
        fields = shape.by_json_name if isinstance(shape, MessageShape) else {}
        return [
            self._named(field.name, shape.cel_type.name, member, field.shape)
            if shape and (field := fields.get(name))
            else pb.Fact(name=name, value_json=json_text(member))
            for name, member in members.items()
        ]

    def _value(self, value: Json, shape: Shape | None, display: Display) -> pb.Fact:
        text = json_text(value)
        shown = pb.Fact(value_json=text, text=(display.unit and display.unit.format(value)) or "")
        inner = shape.element if isinstance(shape, ListShape | MapShape) else None
        if len(text) > _LONGEST_WITH_PARTS:
            return shown
        if isinstance(shape, MessageShape) and isinstance(value, dict):
            shown.parts.extend(self._members(value, shape))
        elif isinstance(value, list) and (inner or display.unit):
            shown.parts.extend(self._value(element, inner, display) for element in value)
        elif isinstance(value, dict) and (inner or display.unit):
            for key, member in value.items():
                shown.parts.append(self._value(member, inner, display))
                shown.parts[-1].key = key
        return shown
