"""Scenarios for a draft. Each rule is met once and broken once, with made-up values."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from statelatch_sidecar.authoring.learning.draft import Draft
from statelatch_sidecar.authoring.learning.examples import Example, Setting, built
from statelatch_sidecar.authoring.learning.order import Gate
from statelatch_sidecar.authoring.learning.result_types import ResultTypes
from statelatch_sidecar.authoring.learning.structure import Kind, Path
from statelatch_sidecar.authoring.scaffold.samples import sample
from statelatch_sidecar.authoring.scaffold.schemas import UntypableError

Step = dict[str, Any]


@dataclass(frozen=True)
class ScenarioWriter:
    """Makes a draft's scenarios. Each is a call, after the calls that its rules ask for."""

    draft: Draft
    types: ResultTypes

    def scenarios(self) -> Iterator[dict[str, Any]]:
        gate = self.draft.gate
        if gate:
            yield from self._gate_scenarios(gate)
        for action in self.draft.actions:
            yield {"name": f"a good call of {action} is allowed", "steps": self._steps(action)}
        for rule in self.draft.rules:
            if gate and gate.fact in rule.facts:
                continue
            action, use = next(iter(rule.uses.items()))
            *before, call = self._steps(action, use.broken)
            call["expect"] = {"enforced": "deny", "rules": [rule.name]}
            yield {"name": f"{rule.name} stops a call of {action}", "steps": [*before, call]}

    def _gate_scenarios(self, gate: Gate) -> Iterator[dict[str, Any]]:
        rules = self.draft.rules
        needing = [action for rule in rules if gate.fact in rule.facts for action in rule.uses]
        if not (behind := list(gate.behind) if gate.has_states else needing):
            return
        before, after = ({"state": state} if gate.has_states else {} for state in gate.states)
        # With no other rule on the action, only the gate can be what stops it.
        first = min(behind, key=lambda action: sum(action in rule.uses for rule in rules))
        early = self._steps(first)[-1] | {"expect": {"enforced": "deny"} | before}
        yield {"name": f"{first} cannot come first", "steps": [early]}
        for opener in gate.openers:
            step = self._step(opener, self._settings_of(opener), {}, with_result=True)
            opening = step | {"expect": {"outcome": "succeeded"} | after}
            yield {"name": f"{opener} opens the conversation", "steps": [opening]}

    def _steps(self, action: str, change: Example | None = None) -> list[Step]:
        """The calls that the action's rules ask for, then the action's own, with the change."""
        change = change or Example()
        order: list[str] = []
        settings: list[Setting] = []
        self._prepare(action, order, settings, ())
        settings += [each for name in order for each in self._settings_of(name)]
        settings += change.settings
        own = [each for each in settings if (each.action, each.part) == (action, "params")]

        def given(path: Path) -> Setting:
            return next(each for each in own if each.path == path)

        if change.repeated:
            settings.append(given(change.repeated)._replace(entry="again"))
        replaced = (
            {given(change.equal[1]).value: given(change.equal[0]).value} if change.equal else {}
        )
        earlier = [name for name in order[:-1] if name not in change.without]
        steps = [self._step(name, settings, replaced, with_result=True) for name in earlier]
        return [*steps, self._step(action, settings, replaced, with_result=False)]

    def _prepare(
        self, action: str, order: list[str], settings: list[Setting], above: tuple[str, ...]
    ) -> None:
        """Add the action to `order`, after all that it depends on."""
        if action in order or action in above:
            return
        gate = self.draft.gate
        examples = [rule.uses[action].met for rule in self.draft.rules if action in rule.uses]
        own = [each for example in examples for each in example.settings]
        paths = {each.path for each in own if (each.action, each.part) == (action, "params")}
        own += [each for example in examples for each in example.defaults if each.path not in paths]
        settings += own
        needed = [name for example in examples for name in example.after]
        needed += [each.action for each in own]
        for name in [*(gate.openers[:1] if gate and action in gate.behind else ()), *needed]:
            self._prepare(name, order, settings, (*above, action))
        order.append(action)

    def _settings_of(self, action: str) -> list[Setting]:
        """What an opener's result must hold for the conversation to go on."""
        uses = (use for rule in self.draft.rules for use in rule.uses.values())
        found = [each for use in uses for each in use.met.openings if each.action == action]
        flag = self.draft.gate and self.draft.gate.flags.get(action)
        return found[:1] + ([Setting(action, "result", (flag,), value=True)] if flag else [])

    def _step(
        self, action: str, settings: list[Setting], replaced: dict[Any, Any], *, with_result: bool
    ) -> Step:
        params, result = (
            built(
                [each for each in settings if (each.action, each.part) == (action, part)], replaced
            )
            for part in ("params", "result")
        )
        step: Step = {"propose": action}
        if params := _overlaid(self._sample_params(action), params):
            step["params"] = params
        return step | {"result": self._result(action, result)} if with_result else step

    def _sample_params(self, action: str) -> Any:
        schema = self.draft.actions[action].tool.schema
        with suppress(UntypableError, RecursionError):
            return sample(schema or {}, schema or {})
        return {}

    def _result(self, action: str, value: Any) -> Any:
        if (structure := self.types.typed.get(action)) is None:
            return "ok" if value is None else value
        return value or ([] if structure.kind is Kind.LIST else {})


def _overlaid(base: Any, value: Any) -> Any:
    """The value, with what else the base has in the same objects."""
    if isinstance(base, dict) and isinstance(value, dict):
        return base | {key: _overlaid(base.get(key), member) for key, member in value.items()}
    if isinstance(base, list) and base and isinstance(value, list):
        return [_overlaid(base[0], element) for element in value]
    return base if value is None else value
