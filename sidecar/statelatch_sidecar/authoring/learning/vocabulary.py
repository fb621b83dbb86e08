"""Which JSON keys are the names of fields. Any other key may be a customer's value.

Recordings alone cannot tell `{"alice": 1, "bob": 2}` from `{"width": 1, "height": 2}`, so a key
must be made of words that programmers wrote: those of the tools, or common ones.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from statelatch_sidecar.authoring.learning.evidence import FEWEST_SHARING
from statelatch_sidecar.authoring.learning.words import says_id, singular, words
from statelatch_sidecar.authoring.scaffold.schemas import MEMBER_KEYWORDS, subschemas
from statelatch_sidecar.formats.tool_lists import Tool

# Words in the field names of any domain. None may be a common name of a person or a place.
_COMMON_WORDS = """account active address after allowed amount and answer approved archived argument
    assignee at attachment attribute author available balance before blocked body by can canceled
    cancelled category cent channel children city class closed code command comment complete
    completed confirmed content cost count country created currency current customer data date
    deadline default deleted description destination detail disabled done draft due duration
    eligible email enabled end entry error event expired expires expression file filter first flag
    for format found from frozen group has height hidden history id in index info input is item key
    kind label language last length level limit line link list location locked max member message
    metadata method min mode modified name new next note number object of ok old on open option
    order origin outcome output owner page paid parent passed path payment pending phase phone plan
    position previous price priority private product prompt public published quantity query question
    rank rate read ready reason recipient record ref reference remaining request resolved response
    result role row score sender sent severity size slug source stage start state status step
    subject success summary tag target term text thought tier time timestamp title to total
    transaction type unit updated url user username valid value verified version visibility weight
    width zip"""
_COMMON = frozenset(map(singular, _COMMON_WORDS.split()))
_IDENTIFIER = re.compile(r"_*[A-Za-z][A-Za-z_-]{0,60}(?:\d\d?[A-Za-z_-]{0,20})?")
_CAPITALISED = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
_LOWER_CASE = re.compile(r"(?<= )[a-z]+(?= )")
# A recorded string with more spaces than this is prose.
_SPACES_IN_A_VALUE = 2
# A key that a smaller share of the objects have may be a customer's own.
_SHARE_WITH_A_FIELD = 0.25


def is_identifier(key: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(key))


class Vocabulary:
    """The words of the tools, and those of the recorded data."""

    def __init__(
        self,
        tools: Sequence[Tool],
        actions: Iterable[str],
        values: Iterable[Any],
        messages: Iterable[str],
    ) -> None:
        """`values` are the recorded params and results, and `messages` are the users'."""
        strings = set(_strings(values))
        self._values = set(filter(is_identifier, strings))
        self._data_words = _data_words(strings, messages)
        names, descriptions = [*actions], [tool.description for tool in tools]
        for root in (each for tool in tools for each in (tool.schema, tool.result_schema) if each):
            for schema in subschemas(root, root, MEMBER_KEYWORDS):
                descriptions.append(str(schema.get("description", "")))
                if isinstance(properties := schema.get("properties"), dict):
                    names += properties
        # A description may have a real value for an example.
        described = _words_in(descriptions) - self._data_words
        self._known_words = _COMMON.union(map(singular, _words_in(names) | described))

    def is_data(self, key: str) -> bool:
        """Whether the key was recorded as a value too, or does not have the form of a name."""
        return key in self._values or not is_identifier(key)

    def knows(self, key: str) -> bool:
        """Whether the key ends in `id`, or has only known words and no number of its own."""
        is_worded = self._known_words.issuperset(map(singular, words(key)))
        return says_id(key) or (is_worded and not re.search(r"[_-]\d", key))

    def fields(self, members: Mapping[str, Sequence[Any]], objects: int) -> list[str]:
        """The keys that are fields. `members` has each key's values in that many objects.

        An unknown key is accepted beside known ones, if all the objects have it and the data never
        has its words. Two unknown keys that hold the same type are taken for names.
        """
        known = [key for key in members if self._is_known_field(key, len(members[key]), objects)]
        unknown = {key: _type_of(members[key]) for key in members if not self.knows(key)}
        types = Counter(unknown.values())
        lone = [
            key
            for key, own_type in unknown.items()
            if known and types[own_type] == 1 and len(members[key]) == objects >= FEWEST_SHARING
            if is_identifier(key) and key[0].islower() and self._data_words.isdisjoint(words(key))
        ]
        return [key for key in members if key in known or key in lone]

    def _is_known_field(self, key: str, having: int, objects: int) -> bool:
        if not (is_identifier(key) and self.knows(key)):
            return False
        if having == objects:
            return key not in self._values or key.islower()
        is_common = having >= max(FEWEST_SHARING, _SHARE_WITH_A_FIELD * objects)
        return is_common and key not in self._values


def _data_words(strings: set[str], messages: Iterable[str]) -> set[str]:
    """The words of the short strings, and the proper nouns of the prose."""
    short = {text for text in strings if text.count(" ") <= _SPACES_IN_A_VALUE}
    prose = (strings - short).union(messages)
    capitalised = {word.lower() for text in prose for word in _CAPITALISED.findall(text)}
    lower_case = {word for text in prose for word in _LOWER_CASE.findall(text)}
    return _words_in(short) | (capitalised - lower_case)


def _words_in(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in words(text)}


def _type_of(values: Sequence[Any]) -> type:
    return next((type(value) for value in values if value is not None), type(None))


def _strings(values: Iterable[Any]) -> Iterator[str]:
    """The strings in JSON values at any depth, apart from keys."""
    unread = list(values)
    while unread:
        if isinstance(value := unread.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            unread += value.values() if isinstance(value, dict) else value
