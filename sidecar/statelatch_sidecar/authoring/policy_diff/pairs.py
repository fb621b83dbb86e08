"""One thing that happened, and what each of two policies makes of it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from statelatch_sidecar.authoring.replay import JudgedCall, Replay, Start, Transition
from statelatch_sidecar.domain.commands import USER_MESSAGE
from statelatch_sidecar.domain.decision import Decision, Effect, Verdict
from statelatch_sidecar.domain.session import HoldCause
from statelatch_sidecar.domain.values import Json, masked
from statelatch_sidecar.formats.transcripts import Conversation
from statelatch_sidecar.policy.model import Policy


class Side(NamedTuple):
    """What one policy makes of a call or a command.

    It quotes no message, since one policy's message may hold a value that the other keeps secret.
    """

    decision: Decision | None = None
    transitions: tuple[Transition, ...] = ()
    holds: tuple[HoldCause, ...] = ()
    # The error with which the policy turns the command away.
    error: str | None = None
    # Whether the recorded result of a conversation's call could not be applied.
    result_unapplied: bool = False

    @property
    def verdict(self) -> Verdict | None:
        return self.decision.verdict if self.decision else None

    @property
    def reason(self) -> str | None:
        return self.decision.reason if self.decision else None

    @property
    def rules(self) -> list[str]:
        """The names of the rules behind the verdict."""
        findings = self.decision.findings if self.decision else ()
        enforced = (f.rule for f in findings if not f.shadow and f.effect is not Effect.WARN)
        return [] if self.verdict is Verdict.ALLOW else list(dict.fromkeys(enforced))

    def renamed(self, states: Mapping[str, str]) -> "Side":
        """This side with the states under their new names."""
        moves = ((states.get(a, a), states.get(b, b)) for a, b in self.transitions)
        return self._replace(transitions=tuple((a, b) for a, b in moves if a != b))

    def __str__(self) -> str:
        ruling = " ".join(filter(None, [self.verdict, self.reason]))
        parts = [
            f"{ruling} ({', '.join(self.rules)})" if self.rules else ruling,
            *(f"moves from {start} to {end}" for start, end in self.transitions),
            *(f"held ({cause})" for cause in self.holds),
            self.error and f"fails with {self.error}",
        ]
        return ", ".join(filter(None, parts)) or "no move or hold"


class Pair(NamedTuple):
    """A call or a command, with its side under the old policy and under the new."""

    # The id of the session, or of the conversation.
    session_id: str
    # `call` or `end` in a conversation. In a ledger, the kind of the command's first record.
    kind: str
    # The call's index, or the record's number.
    position: int
    decision_id: str | None
    action: str
    # With their secrets masked.
    params: Json
    before: Side
    after: Side

    @property
    def differences(self) -> list[str]:
        """The names of the parts in which the two sides differ.

        A claim has no verdict under a policy that asked for no review, which is no change.
        """
        before, after = self.before, self.after
        differs = {
            "verdict": before.verdict and after.verdict and before.verdict != after.verdict,
            "transitions": before.transitions != after.transitions,
            "holds": before.holds != after.holds,
            "error": before.error != after.error,
        }
        return [name for name, found in differs.items() if found]

    @property
    def place(self) -> str:
        if self.kind == "end":
            return "at its end"
        if self.kind == "call":
            return f"call {self.position}"
        return f"record {self.position} ({self.kind})"


def shown_params(*sides: Side) -> Json:
    """The call's params, with a mask over whatever any side keeps secret."""
    decisions = [side.decision for side in sides if side.decision]
    params = next((d.params for d in decisions if d.params is not None), None)
    return masked(params, tuple(path for decision in decisions for path in decision.secrets))


def conversation_pairs(
    old: Policy,
    new: Policy,
    conversation: Conversation,
    start: Start,
    attributes: Mapping[str, str],
) -> Iterator[Pair]:
    """A pair for each call, and one more if the user's last messages move or hold the session."""
    runs = [Replay(policy, conversation, start, attributes) for policy in (old, new)]
    for first, second in zip(*runs, strict=True):
        before, after = _side(first).renamed(new.state_moves), _side(second)
        action = first.decision.action or second.decision.action
        params = shown_params(before, after)
        yield Pair(conversation.id, "call", first.call_index, None, action, params, before, after)
    ends = [Side(None, tuple(r.transitions), tuple(hold.cause for hold in r.holds)) for r in runs]
    if ends != [Side(), Side()]:
        before = ends[0].renamed(new.state_moves)
        yield Pair(conversation.id, "end", 0, None, USER_MESSAGE, None, before, ends[1])


def _side(call: JudgedCall) -> Side:
    causes = tuple(hold.cause for hold in call.holds)
    return Side(
        call.decision, call.transitions, causes, result_unapplied=bool(call.result_findings)
    )
