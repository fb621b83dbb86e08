"""Which recorded values a policy may quote: the words of a tool's own vocabulary, and no other."""

import re
from collections.abc import Iterable
from typing import Any

from statelatch_sidecar.authoring.learning.evidence import FEWEST_SHARING
from statelatch_sidecar.authoring.learning.memory import Memory
from statelatch_sidecar.authoring.learning.words import words

_MOST_VALUES = 12
_WORDS = re.compile(r"[A-Za-z]{2,24}(?:[ _-][A-Za-z]{1,24}){0,2}")
# The last word in the name of a field that sorts things. Any other may hold a person's details.
_SORTING_WORDS = """status state stage phase step type kind class category tier level grade plan
    priority severity role mode visibility outcome"""
_SORTING = frozenset(_SORTING_WORDS.split())
# Beside one of these, a state is a place.
_IN_AN_ADDRESS = frozenset({"address", "street", "city", "zip", "postal", "postcode", "country"})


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
        self._enumerated = {
            value
            for action in memory.actions.values()
            for param in action.scalars
            if param.is_enum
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

    def quotable(
        self, field: str, beside: Iterable[str], sightings: Iterable[tuple[int, str, Any]]
    ) -> set[Any]:
        """The values of a field that are categories. A sighting is a conversation, id and value."""
        sharing: dict[Any, tuple[set[int], set[str]]] = {}
        for conversation, record, value in sightings:
            conversations, records = sharing.setdefault(value, (set(), set()))
            conversations.add(conversation)
            records.add(record)
        if all(isinstance(value, bool) for value in sharing):
            return set(sharing)
        around = {word for name in beside for word in words(name)}
        if len(sharing) > _MOST_VALUES or ("state" in words(field) and around & _IN_AN_ADDRESS):
            return set()
        return {
            value
            for value, (conversations, records) in sharing.items()
            if min(len(conversations), len(records)) >= FEWEST_SHARING
            and self._is_word(field, value)
        }

    def _is_word(self, field: str, value: Any) -> bool:
        """Whether a value reads as a category. Capitals suggest a name, unless a tool set it."""
        if not (isinstance(value, str) and _WORDS.fullmatch(value)):
            return False
        if _SORTING.isdisjoint(words(field)[-1:]):
            return value in self._enumerated
        if field in self._set_by_tools:
            return True
        is_constant = value.isupper() and len(value) > 3 and " " not in value
        return (value.islower() or is_constant) and value not in self._given
