"""The check that the engine's revision never goes down along a chain or a session.

A decision of an earlier revision may come out differently today. Without this check, a forged
record could pass as such a decision by naming an earlier revision.
"""

from collections import defaultdict

from statelatch_sidecar.domain.record import ENGINE_REVISION, Header
from statelatch_sidecar.domain.session import Position


class RevisionCheck:
    """Checks the revision of every header, which it takes in the ledger's order."""

    def __init__(self) -> None:
        # By chain, the sequence at which each revision began.
        self._starts: dict[int, dict[int, int]] = defaultdict(dict)

    def problem(self, header: Header) -> str | None:
        revision, starts = header.engine_revision, self._starts[header.chain]
        in_chain = max(starts, default=0)
        starts.setdefault(revision, header.sequence)
        if revision > ENGINE_REVISION:
            return f"its engine revision, {revision}, is later than this release's; upgrade first"
        if revision < in_chain:
            return f"its engine revision is {revision}, after {in_chain} in its chain"
        if header.session_previous and revision < (before := self._at(header.session_previous)):
            return f"its engine revision is {revision}, after {before} in its session"
        return None

    def _at(self, position: Position) -> int:
        starts = self._starts[position.chain]
        return max((r for r, start in starts.items() if start <= position.sequence), default=0)
