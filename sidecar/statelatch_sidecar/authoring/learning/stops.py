"""What a policy would have stopped in the recordings, by the engine's own verdicts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from statelatch_sidecar.authoring.learning.draft import Draft
from statelatch_sidecar.authoring.replay import JudgedCall, Replay, Start
from statelatch_sidecar.domain.decision import Effect, Reason, Verdict
from statelatch_sidecar.formats.transcripts import Conversation, RecordedCall
from statelatch_sidecar.policy.model import Policy

# A learned policy reads no clock.
START = Start(0)
_LISTED = 10
_CAUSES = {
    Reason.ACTION_NOT_ALLOWED: "(out of order)",
    Reason.UNKNOWN_ACTION: "(unknown action)",
    Reason.INVALID_PARAMS: "(invalid params)",
}


def causes(call: JudgedCall) -> list[str]:
    """The rules, or else the reason, for which enforcement would not have allowed the call."""
    ruled = call.decision.shadow or call.decision
    if ruled.verdict is Verdict.ALLOW:
        return []
    rules = [f.rule for f in call.decision.findings if f.effect is not Effect.WARN]
    if ruled.reason in _CAUSES or not rules:
        return [_CAUSES.get(ruled.reason or Reason.INVALID_PARAMS, f"({ruled.reason})")]
    return list(dict.fromkeys(rules))


@dataclass
class Stops:
    """The calls that a draft's policy would have stopped."""

    draft: Draft
    policy: Policy
    # By rule or reason, the calls that went through, and those that failed anyway.
    through: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    judged: int = 0
    total: int = 0
    total_through: int = 0
    # The actions that raised an error which would have held an enforced session.
    raising: set[str] = field(default_factory=set)
    # The actions, apart from lookups, whose answer was neither a result nor a known failure.
    odd: set[str] = field(default_factory=set)
    # The first calls that went through.
    first: list[JudgedCall] = field(default_factory=list)

    def add(self, conversation: Conversation) -> None:
        # A learned rule reads nothing that the user says.
        calls = tuple(self._renamed(conversation))
        judged = Replay(self.policy, replace(conversation, steps=calls), START, {})
        for call in judged:
            recorded, action = calls[call.call_index], self.policy.actions.get(call.action)
            found = causes(call)
            self.judged += 1
            if action and not action.lookup:
                if recorded.failed and not found and self.policy.depends_on_outcome(action.name):
                    self.raising.add(action.name)
                if call.result_findings:
                    self.odd.add(action.name)
            if not found:
                continue
            self.total += 1
            if recorded.failed or self.draft.signs.shows_in(recorded.result or ""):
                self.failed.update(found)
                continue
            self.through.update(found)
            self.total_through += 1
            if len(self.first) < _LISTED:
                self.first.append(call)

    def _renamed(self, conversation: Conversation) -> Iterator[RecordedCall]:
        for step in conversation.steps:
            if isinstance(step, RecordedCall):
                name = self.draft.renamed.get(step.action)
                yield replace(step, action=name) if name else step
