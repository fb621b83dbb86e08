"""How often a rule held, and whether that is enough to keep it."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from statelatch_sidecar.authoring.learning.calls import Call

# A rule is kept if it held in this share of the calls that succeeded. The rest are taken for the
# agent's mistakes.
SHARE = 0.97
# The share that is enough where the tool itself refused most calls that broke the rule.
SHARE_IF_REFUSED = 0.9
# The conversations that a rule must have been tried in.
FEWEST = 8
FEWEST_FOR_HABITS = 20
# The conversations in which an action must have kept a rule that others prove.
FEWEST_TO_JOIN = 3
# A word is written down only if this many conversations or objects share it.
FEWEST_SHARING = 5
_EXCEPTIONS_SHOWN = 4


@dataclass
class Evidence:
    """The calls that a rule was tried on."""

    # Calls that succeeded.
    held: list[Call] = field(default_factory=list)
    exceptions: list[Call] = field(default_factory=list)
    # Calls that broke the rule, and failed.
    refused: list[Call] = field(default_factory=list)

    @classmethod
    def of(cls, trials: Iterable[tuple[Call, bool]]) -> "Evidence":
        """Sort calls, each given with whether it met the rule."""
        evidence = cls()
        for call, is_met in trials:
            if call.succeeded:
                (evidence.held if is_met else evidence.exceptions).append(call)
            elif call.failed and not is_met:
                evidence.refused.append(call)
        return evidence

    @classmethod
    def of_each(cls, trials: Iterable[tuple[Call, list[bool | None]]]) -> "Evidence":
        """Sort calls, each given with whether each of its values met the rule. None: unknown."""
        return cls.of((call, all(met)) for call, met in trials if met and None not in met)

    @classmethod
    def pooled(cls, parts: Iterable["Evidence"]) -> "Evidence":
        whole = cls()
        for part in parts:
            whole.held += part.held
            whole.exceptions += part.exceptions
            whole.refused += part.refused
        return whole

    @property
    def conversations(self) -> int:
        return len({call.conversation for call in self.held})

    def is_strong(self, fewest: int = FEWEST) -> bool:
        """Whether it proves the rule by itself, in at least `fewest` conversations."""
        is_enforced = len(self.refused) > len(self.exceptions)
        share = SHARE_IF_REFUSED if is_enforced else SHARE
        tried = len(self.held) + len(self.exceptions)
        return self.conversations >= fewest and len(self.held) >= share * tried

    def may_join(self, mistaken: Container[int] = ()) -> bool:
        """Whether an action may share a rule that others prove: no exception, or one in many.

        In the `mistaken` conversations those others broke the rule too. An exception there is part
        of the same mistake, and does not count while most calls kept the rule.
        """
        allowed = 1 if self.conversations >= FEWEST_FOR_HABITS else 0
        return (
            self.conversations >= FEWEST_TO_JOIN
            and sum(call.conversation not in mistaken for call in self.exceptions) <= allowed
            and len(self.held) > len(self.exceptions)
        )

    @property
    def fraction(self) -> str:
        return f"{len(self.held):,} of {len(self.held) + len(self.exceptions):,}"

    def __str__(self) -> str:
        return " ".join(self._sentences())

    def _sentences(self) -> Iterator[str]:
        yield f"Held in {self.fraction} calls that succeeded."
        if refused := len(self.refused):
            yield f"The tool refused {refused:,} that broke it."
        if self.exceptions:
            places: dict[int, list[str]] = {}
            for call in sorted(self.exceptions, key=lambda call: (call.conversation, call.index)):
                places.setdefault(call.conversation, []).append(str(call.index))
            shown = [
                f"conversation {number}, call{'s' * (len(calls) > 1)} {', '.join(calls)}"
                for number, calls in islice(places.items(), _EXCEPTIONS_SHOWN)
            ]
            if more := len(places) - len(shown):
                shown.append(f"and {more:,} more")
            yield f"Exception{'s' * (len(self.exceptions) > 1)}: {'; '.join(shown)}."


def proven(by_action: Mapping[str, Evidence], fewest: int = FEWEST) -> dict[str, Evidence]:
    """The actions to which a rule applies: those that prove it, and the rare ones that keep it."""
    strong = {action for action, evidence in by_action.items() if evidence.is_strong(fewest)}
    mistaken = {call.conversation for action in strong for call in by_action[action].exceptions}
    return {
        action: evidence
        for action, evidence in by_action.items()
        if action in strong or (strong and evidence.may_join(mistaken))
    }
