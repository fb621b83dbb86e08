"""The part of a draft that an existing policy lacks.

Rules are compared by what they do, not by name or wording: a recorded call that kept a rule is
changed to break it, and the policy has the rule if that makes it stop the call.
"""

import copy
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

from statelatch_sidecar.authoring.learning.calls import Call
from statelatch_sidecar.authoring.learning.draft import Draft
from statelatch_sidecar.authoring.learning.evidence import Evidence
from statelatch_sidecar.authoring.learning.examples import Example
from statelatch_sidecar.authoring.learning.stops import START, causes
from statelatch_sidecar.authoring.learning.structure import EACH, Path, reach
from statelatch_sidecar.authoring.learning.suggestions import Suggestion
from statelatch_sidecar.authoring.replay import Replay
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.formats.strict_json import plain
from statelatch_sidecar.formats.transcripts import Conversation, RecordedCall, UserMessage
from statelatch_sidecar.policy.model import Policy

_CALLS_TRIED, _CALLS_SEARCHED = 3, 30


def additions(draft: Draft, conversations: Mapping[int, Conversation], policy: Policy) -> Draft:
    """The draft without the rules and suggestions that the policy has."""
    by_place = {(call.conversation, call.index): call for call in draft.calls}
    trial = _Trial(draft, conversations, policy, by_place)
    rules = [
        rule.only_for(
            a for a, use in rule.uses.items() if not trial.stops(use.evidence, use.broken)
        )
        for rule in draft.rules
    ]
    if (gate := draft.gate) and gate.has_states:
        skipped = Example(without=gate.openers)
        gate = replace(gate, is_new=not all(trial.stops(e, skipped) for e in gate.behind.values()))
    suggestions = [each for each in draft.suggestions if _lacks(policy, each)]
    return replace(draft, rules=[r for r in rules if r.uses], gate=gate, suggestions=suggestions)


def _lacks(policy: Policy, suggestion: Suggestion) -> bool:
    """Whether the policy has nothing of the suggestion's kind."""
    if "origin" in suggestion.keys:
        return not policy.has_origins
    actions = [policy.actions[name] for name in suggestion.actions if name in policy.actions]
    if suggestion.section == "counters":
        return not any(action.counters for action in actions)
    return not any(action.lookup or action.needs or action.guards for action in actions)


@dataclass(frozen=True)
class _Trial:
    """Tries changed calls on the existing policy."""

    draft: Draft
    conversations: Mapping[int, Conversation]
    policy: Policy
    calls: dict[tuple[int, int], Call]

    def stops(self, evidence: Evidence, change: Example) -> bool:
        """Whether the policy stops, once they are changed, the first calls that it allows."""
        good = (
            call
            for call in evidence.held[:_CALLS_SEARCHED]
            if not self._is_stopped(call, Example())
        )
        tried = list(islice(good, _CALLS_TRIED))
        return bool(tried) and all(self._is_stopped(call, change) for call in tried)

    def _is_stopped(self, call: Call, change: Example) -> bool:
        changed = Conversation("trial", tuple(self._steps(call, change)))
        with suppress(CallError):
            *_, last = Replay(self.policy, changed, START, {})
            return bool(causes(last))
        return False

    def _steps(self, last: Call, change: Example) -> Iterator[UserMessage | RecordedCall]:
        """The conversation as far as the call, with the change."""
        indexes = count()
        for step in self.conversations[last.conversation].steps:
            if isinstance(step, UserMessage):
                yield step
                continue
            call = self.calls.get((last.conversation, next(indexes)))
            if call is last:
                params = json.dumps(_changed_params(last, change))
                yield replace(step, action=last.action, params_json=params)
                return
            if call is None:
                yield step
            elif call.action not in change.without:
                result = self._changed_result(call, change) or step.result
                yield replace(step, action=call.action, result=result)

    def _changed_result(self, call: Call, change: Example) -> str | None:
        """A change to a lookup's result applies wherever the same kind of object is returned."""
        actions = self.draft.actions
        for setting in change.settings:
            own, changed = (
                actions[a].result.at(setting.path) for a in (call.action, setting.action)
            )
            if setting.part == "result" and call.succeeded and own is changed:
                return json.dumps(_with_value(plain(call.result), setting.path, setting.value))
        return None


def _changed_params(call: Call, change: Example) -> Any:
    params: Any = copy.deepcopy(call.params)
    for setting in change.settings:
        if setting.part == "params":
            params = _with_value(params, setting.path, setting.value)
    if change.repeated:
        params[change.repeated[0]] = 2 * reach(params, change.repeated)
    if change.equal:
        params[change.equal[1][0]] = reach(params, change.equal[0])
    return params


def _with_value(whole: Any, path: Path, value: Any) -> Any:
    """Put the value wherever the path leads, in place."""
    for holder in reach(whole, path[:-1]):
        if path[-1] == EACH and isinstance(holder, list):
            holder[:] = [value] * len(holder)
        elif isinstance(holder, dict):
            holder[path[-1]] = value
    return whole
