"""The part of a draft that an existing policy lacks."""

import json
from dataclasses import replace
from typing import Any

from statelatch_sidecar.authoring.learning.draft import Draft
from statelatch_sidecar.authoring.learning.examples import Example
from statelatch_sidecar.authoring.learning.scenarios import Scenes
from statelatch_sidecar.authoring.learning.stops import START, causes
from statelatch_sidecar.authoring.replay import Replay
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.formats.transcripts import Conversation, RecordedCall
from statelatch_sidecar.policy.model import Policy


def additions(draft: Draft, scenes: Scenes, policy: Policy) -> Draft:
    """The draft without the rules that the policy has, under whatever name or wording.

    It has a rule if it finds a fault in the call that breaks the rule, and not in the good call.
    """

    def is_stopped(action: str, change: Example) -> bool:
        good, bad = (_faults(policy, scenes.steps(action, each)) for each in (None, change))
        return bool(bad - good)

    rules = [
        rule.only_for(a for a, use in rule.uses.items() if not is_stopped(a, use.broken))
        for rule in draft.rules
    ]
    gate = draft.gate
    if gate and all(_faults(policy, scenes.steps(action)[-1:]) for action in gate.behind):
        gate = replace(gate, is_new=False)
    limited = {name for name, action in policy.actions.items() if action.counters}
    suggestions = [
        each
        for each in draft.suggestions
        if not (each.action in limited if each.section == "counters" else policy.has_origins)
    ]
    return replace(draft, rules=[r for r in rules if r.uses], gate=gate, suggestions=suggestions)


def _faults(policy: Policy, steps: list[dict[str, Any]]) -> set[str]:
    """Why the policy would stop the last of the steps."""
    calls = []
    for turn, step in enumerate(steps):
        result = step.get("result")
        text = result if isinstance(result, str | None) else json.dumps(result)
        calls.append(RecordedCall(step["propose"], json.dumps(step.get("params", {})), turn, text))
    try:
        *_, last = Replay(policy, Conversation("scenario", tuple(calls)), START, {})
    except CallError:
        return set()
    return set(causes(last))
