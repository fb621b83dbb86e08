"""How far sending has come, and the text in which a bookmark keeps that."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import Self, TypeAlias

from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.ledger.cursors import from_cursor, to_cursor
from statelatch_sidecar.ledger.store import Place, Reader
from statelatch_sidecar.server.webhook.reminders import Reminder

# What a notification is made from: a record or, for a reminder, its review's decision id.
Occasion: TypeAlias = Position | str

_DEFERRED_RECORD = re.compile(r"([0-9]{1,4}):([0-9]{1,18})")
_DEFERRED_REMINDER = re.compile(r"reminder:(\w+)", re.ASCII)
_REMINDED = re.compile(r"reminded:([0-9]{1,18}):(\w*)", re.ASCII)


@dataclass
class Progress:
    """The bookmark's content: a cursor, a line for each deferred notification, and `reminded`."""

    # Every record's notification up to here is accepted or deferred.
    place: Place
    deferred: deque[Occasion] = field(default_factory=deque)
    # Every reminder up to this one is accepted or deferred.
    reminded: Reminder | None = None

    @classmethod
    async def parse(cls, reader: Reader, text: str) -> Self:
        """Read a bookmark. Raises `CallError` if it is malformed, or is another ledger's."""
        progress, cursor = cls({}), []
        for line in dict.fromkeys(text.split()):
            if match := _DEFERRED_RECORD.fullmatch(line):
                progress.deferred.append(Position(int(match[1]), int(match[2])))
            elif match := _DEFERRED_REMINDER.fullmatch(line):
                progress.deferred.append(match[1])
            elif match := _REMINDED.fullmatch(line):
                progress.reminded = Reminder(int(match[1]), match[2])
            else:
                cursor.append(line)
        progress.place = await from_cursor(reader, " ".join(cursor))
        return progress

    def text(self) -> str:
        lines = [to_cursor(self.place), *map(line_of, self.deferred)]
        if self.reminded:
            lines.append(f"reminded:{self.reminded.due_us}:{self.reminded.decision_id}")
        return "\n".join(lines)

    def keep_unsent(self, reminder: Reminder) -> None:
        """Move `reminded` back if a new reminder is due before it, so that a restart finds that."""
        if self.reminded and reminder <= self.reminded:
            self.reminded = Reminder(reminder.due_us, "")


def line_of(occasion: Occasion) -> str:
    """Name a notification, as the bookmark and the log do."""
    if isinstance(occasion, str):
        return f"reminder:{occasion}"
    return f"{occasion.chain}:{occasion.sequence}"
