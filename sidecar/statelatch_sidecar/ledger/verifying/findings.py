"""What a check of the ledger has found."""

from dataclasses import dataclass, field

from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger.store import GENESIS, Tip

# For a problem that is no record's.
NOWHERE = Position(0, 0)
MAX_PROBLEMS = 100


@dataclass
class Findings:
    """The counts and the problems of one check. Only the first problems are kept."""

    tips: dict[int, Tip] = field(default_factory=dict)
    record_count: int = 0
    derived_count: int = 0
    # The commands that cannot be derived again, since retention has removed messages they read.
    skipped_count: int = 0
    problems: list[tuple[Position, str]] = field(default_factory=list)
    # The commands that an earlier revision of the engine decided otherwise. They are no problem.
    revised_count: int = 0
    revised: list[tuple[Position, str]] = field(default_factory=list)

    def note_revised(self, at: Position, message: str) -> None:
        self.revised_count += 1
        if len(self.revised) < MAX_PROBLEMS:
            self.revised.append((at, message))

    def fail(self, at: tuple[object, object], message: str) -> None:
        """Note a problem at a chain and a sequence.

        A damaged column can hold anything in their place.
        """
        if len(self.problems) < MAX_PROBLEMS:
            numbers = (max(n, 0) if isinstance(n, int) else 0 for n in at)
            self.problems.append((Position(*numbers), message))

    def next_in(self, chain: int) -> Position:
        return Position(chain, self.tips.get(chain, GENESIS).sequence + 1)
