"""All that is learned from the recordings, before it is written down."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from statelatch_sidecar.authoring.learning.actions import (
    Action,
    described_actions,
)
from statelatch_sidecar.authoring.learning.calls import Call, parsed_calls
from statelatch_sidecar.authoring.learning.categories import Categories
from statelatch_sidecar.authoring.learning.conditions import condition_rules
from statelatch_sidecar.authoring.learning.evidence import FEWEST
from statelatch_sidecar.authoring.learning.facts import Facts
from statelatch_sidecar.authoring.learning.failures import FailureSigns
from statelatch_sidecar.authoring.learning.ids import IdRules
from statelatch_sidecar.authoring.learning.lists import list_rules
from statelatch_sidecar.authoring.learning.memory import Memory
from statelatch_sidecar.authoring.learning.order import Gate, find_gate, order_rules
from statelatch_sidecar.authoring.learning.param_schemas import (
    with_open_params,
    with_unsigned_amounts,
)
from statelatch_sidecar.authoring.learning.rules import Rule, with_distinct_names
from statelatch_sidecar.authoring.learning.suggestions import Suggestion, suggestions
from statelatch_sidecar.authoring.learning.vocabulary import Vocabulary
from statelatch_sidecar.authoring.scaffold.actions import ActionImporter
from statelatch_sidecar.authoring.tool_names import action_names
from statelatch_sidecar.formats.namespaces import action_name
from statelatch_sidecar.formats.tool_lists import Tool
from statelatch_sidecar.formats.transcripts import Conversation, RecordedCall, UserMessage


@dataclass(frozen=True)
class Draft:
    """A policy's parts, each with its evidence."""

    actions: dict[str, Action]
    # Each action's keys as `init` would write them, and the messages of their params.
    imported: dict[str, dict[str, Any]]
    messages: dict[str, str]
    # By the name of a tool, that of its action, where they differ.
    renamed: dict[str, str]
    signs: FailureSigns
    gate: Gate | None
    rules: list[Rule]
    suggestions: list[Suggestion]
    conversations: int

    @property
    def calls(self) -> list[Call]:
        return [call for action in self.actions.values() for call in action.calls]

    @property
    def adds_states(self) -> bool:
        """Whether it has the two states of a gate, and no existing policy keeps that order."""
        return bool(self.gate and self.gate.has_states and self.gate.is_new)

    @property
    def unlisted(self) -> list[str]:
        """The actions that the tool list lacks, if there is a list."""
        names = [name for name, action in self.actions.items() if not action.is_listed]
        return names if len(names) < len(self.actions) else []

    def unguarded(self) -> list[Action]:
        """The actions, apart from lookups, on which no need or guard was found."""
        return _unguarded(self.actions, self.gate, self.rules)

    @property
    def has_too_little_data(self) -> bool:
        return all(action.conversations < FEWEST for action in self.actions.values())


def learn(conversations: Mapping[int, Conversation], tools: list[Tool]) -> Draft:
    """Draft a policy from conversations, each under its number. `tools` may be empty."""
    listed = [tool.name for tool in tools]
    steps = [step for conversation in conversations.values() for step in conversation.steps]
    recorded = [step for step in steps if isinstance(step, RecordedCall)]

    def tool_of(call: RecordedCall) -> str:
        return action_name(call.namespace, call.action, listed)

    names = action_names(list(dict.fromkeys([*listed, *map(tool_of, recorded)])))
    signs = FailureSigns.learn([call.result for call in recorded if call.result])
    parsed = parsed_calls(conversations, lambda call: names[tool_of(call)], signs)
    by_action: dict[str, list[Call]] = {}
    for call in (call for calls in parsed for call in calls):
        by_action.setdefault(call.action, []).append(call)
    values = (value for calls in parsed for call in calls for value in (call.params, call.result))
    messages = (step.text for step in steps if isinstance(step, UserMessage))
    vocabulary = Vocabulary(tools, names, values, messages)
    actions = described_actions({names[t.name]: t for t in tools}, by_action, vocabulary)

    memory = Memory(actions, parsed, vocabulary)
    facts = Facts(memory)
    gate = find_gate(memory, facts)
    ids = IdRules(memory, facts, gate)
    rules = [*ids.rules, *condition_rules(ids.referents, Categories(memory))]
    rules = [*order_rules(memory, gate, rules), *rules, *list_rules(actions.values())]
    rules = with_distinct_names(rules)
    suggested = suggestions(memory, rules, _unguarded(actions, gate, rules))

    importer, imported = ActionImporter(), {}
    for name, action in actions.items():
        if action.params.parts and not action.looks_like_lookup:
            action.tool, action.unsigned = with_unsigned_amounts(action.tool, action.successes)
        imported[name] = importer.action(with_open_params(action.tool))
    renamed = {old: new for old, new in names.items() if old != new and new in actions}
    return Draft(
        actions, imported, importer.messages, renamed, signs, gate, rules, suggested, len(parsed)
    )


def _unguarded(actions: Mapping[str, Action], gate: Gate | None, rules: list[Rule]) -> list[Action]:
    guarded = {name for rule in rules for name in rule.uses}.union(gate.openers if gate else ())
    return [a for a in actions.values() if not (a.name in guarded or a.looks_like_lookup)]
