"""The recorded conversations, on disk, and the sample of them that fits in memory."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import IO, NamedTuple

from statelatch_sidecar.formats.transcripts import Conversation, RecordedCall
from statelatch_sidecar.formats.transcripts.spool import Spool

# Parsed, the text of a sample takes about ten times as much memory.
SAMPLE_CHARACTERS = 12_000_000
# The engine judges a few thousand calls a second.
TRIAL_CALLS = 25_000
_CHARACTERS_A_STEP = 100


class _Entry(NamedTuple):
    digest: bytes
    number: int
    offset: int
    characters: int
    calls: int
    actions: tuple[str, ...]


class Corpus:
    """Conversations in a temporary file. They are numbered from 1, in the order of reading."""

    def __init__(self, file: IO[bytes]) -> None:
        self._spool: Spool[Conversation] = Spool(file)
        self._entries: list[_Entry] = []
        self._digests: set[bytes] = set()
        self._read = 0
        self.calls = 0
        # The conversations that were left out, as an earlier one had the same id and content.
        self.copies = 0

    def add(self, conversation: Conversation) -> None:
        self._read += 1
        steps = conversation.steps
        if not (calls := [s for s in steps if isinstance(s, RecordedCall) and not s.repeated]):
            return
        texts = [
            s.action + s.params_json + (s.result or "") if isinstance(s, RecordedCall) else s.text
            for s in steps
        ]
        content = "\n".join([conversation.id, *texts])
        digest = hashlib.sha256(content.encode(errors="surrogatepass")).digest()
        if digest in self._digests:
            self.copies += 1
            return
        self._digests.add(digest)
        self.calls += len(calls)
        size = len(content) + _CHARACTERS_A_STEP * len(steps)
        actions = tuple({call.action for call in calls})
        offset = self._spool.put(conversation)
        self._entries.append(_Entry(digest, self._read, offset, size, len(calls), actions))

    def __len__(self) -> int:
        """The number of conversations that hold a call."""
        return len(self._entries)

    def trial(self, calls: int = TRIAL_CALLS) -> Iterator[Conversation]:
        """The conversations to try a policy on: all, or a fair sample with about so many calls."""
        chosen = []
        for entry in sorted(self._entries):
            chosen.append(entry.offset)
            if (calls := calls - entry.calls) <= 0:
                break
        return map(self._spool.get, sorted(chosen))

    def sample(self, characters: int = SAMPLE_CHARACTERS) -> dict[int, Conversation]:
        """As many conversations as fit, by number. Each action gets an equal share of the room.

        Digests stand in for chance, so the sample is fair and always the same.
        """
        ranks, seen = {}, Counter[str]()
        for entry in sorted(self._entries):
            seen.update(entry.actions)
            ranks[entry] = min(seen[action] for action in entry.actions)
        chosen: dict[int, int] = {}
        for entry in sorted(ranks, key=ranks.__getitem__):
            if chosen and (characters := characters - entry.characters) < 0:
                break
            chosen[entry.number] = entry.offset
        return {number: self._spool.get(chosen[number]) for number in sorted(chosen)}
