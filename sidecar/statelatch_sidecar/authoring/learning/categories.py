"""Which recorded values a policy may quote: the words of a tool's own vocabulary, and no other."""

import re
from collections.abc import Iterable
from typing import Any

from statelatch_sidecar.authoring.learning.memory import Memory
from statelatch_sidecar.authoring.learning.words import says_id, words

# A value must be shared by this many conversations and this many records.
FEWEST_SHARING = 5
_MOST_VALUES = 12
_WORDS = re.compile(r"[A-Za-z]{2,24}(?:[ _-][A-Za-z]{1,24}){0,2}")
# A field with one of these in its name may hold a person's details, however common they are.
_PERSONAL_WORDS = """name surname nickname username login handle user owner author assignee by
    customer contact holder sender recipient from to address street city town country county
    province region location place zip postcode email mail phone company organization title"""
_PERSONAL = frozenset(_PERSONAL_WORDS.split())


class Categories:
    """Tells a status word from a customer's value."""

    def __init__(self, memory: Memory) -> None:
        self._given = {
            value
            for action in memory.actions.values()
            for param in action.scalars
            if not param.is_enum
            for value in param.values
            if isinstance(value, str)
        }
        self._set_by_tools = {
            key
            for call, before, _ in memory.changes
            for key, value in call.result.items()
            if isinstance(value, str) and before.get(key, value) != value
            if value not in self._given
        }

    def quotable(self, field: str, sightings: Iterable[tuple[int, str, Any]]) -> set[Any]:
        """The values of a field that are categories. A sighting is a conversation, id and value."""
        sharing: dict[Any, tuple[set[int], set[str]]] = {}
        for conversation, record, value in sightings:
            conversations, records = sharing.setdefault(value, (set(), set()))
            conversations.add(conversation)
            records.add(record)
        if all(isinstance(value, bool) for value in sharing):
            return set(sharing)
        if len(sharing) > _MOST_VALUES or says_id(field) or _PERSONAL & set(words(field)):
            return set()
        return {
            value
            for value, sharers in sharing.items()
            if min(map(len, sharers)) >= FEWEST_SHARING and self._is_word(field, value)
        }

    def _is_word(self, field: str, value: Any) -> bool:
        """A name or a code has capitals, so those count only in a field that a tool sets itself."""
        if not (isinstance(value, str) and _WORDS.fullmatch(value)):
            return False
        if field in self._set_by_tools:
            return True
        is_constant = value.isupper() and len(value) > 3 and " " not in value
        return (value.islower() or is_constant) and value not in self._given
