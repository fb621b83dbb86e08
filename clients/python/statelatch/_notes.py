"""Telling a model how its session stands, without changing anything that it was sent before.

Anthropic binds a thinking block to the system message, the tools and the messages before it, and
every vendor's cache needs the same prefix. So the prompt's context goes as a note at the end of the
request's last message. The note is kept on the model's reply, and each later request puts it back.
A message of its own would not do: some vendors refuse a user's message after a tool's result.
"""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

M = TypeVar("M")

# The key of a note in a reply's metadata.
KEY = "statelatch_note"


def note_of(context: str) -> str:
    """Return a prompt's context as a note. A fact within it cannot close the note's tag."""
    escaped = re.sub("(?i)</(?=statelatch)", r"<\\/", context)
    return f"<statelatch>\n{escaped}\n</statelatch>" if context else ""


def place(
    messages: Sequence[M],
    note: str,
    *,
    kept: Callable[[M], str | None],
    can_carry: Callable[[M], bool],
    extended: Callable[[M, str], M],
) -> tuple[list[M], str]:
    """Return the messages to send, and the note to keep on the reply: empty if none was added.

    `kept` gives the note on a model's reply, which may be empty, and None for any other message.
    `can_carry` tells a user's message or a tool's result, and `extended` copies one with more text.
    """
    shown, latest = list(messages), ""
    carrier: int | None = None
    for position, message in enumerate(messages):
        if can_carry(message):
            carrier = position
        elif (earlier := kept(message)) is not None:
            if earlier and carrier is not None:
                shown[carrier], latest = extended(shown[carrier], earlier), earlier
            carrier = None
    if carrier is None or note in ("", latest):
        return shown, ""
    shown[carrier] = extended(shown[carrier], note)
    return shown, note
