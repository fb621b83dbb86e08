"""Recorded conversations, read from any known form into one.

`reader` takes a file's entries from `json_entries`. `layouts` and `spans` find the messages
in them, and `messages` reads those, part by part, with a module of `forms` for each family.
`repeats` then joins the rows that belong to one conversation.
"""

from statelatch_sidecar.formats.transcripts.conversation import (
    BadEntry,
    Conversation,
    RecordedCall,
    UserMessage,
)
from statelatch_sidecar.formats.transcripts.reader import read_conversations

__all__ = ["BadEntry", "Conversation", "RecordedCall", "UserMessage", "read_conversations"]
