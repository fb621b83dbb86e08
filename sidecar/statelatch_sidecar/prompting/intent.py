"""Which action some free text most likely announces. Importing this needs the extra `intent`.

An embedding model knows that a booking is a reservation, but hardly tells cancelling one from
changing it. Shared words do the reverse. So a score is the mean of the two.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from statelatch_sidecar.prompting.embedding import Vector, unit

Embed = Callable[[str], Vector]
Phrases = Mapping[str, Sequence[str]]

# A model explains first, and says last what it is about to do.
_CLOSING_SENTENCES = 2
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_QUESTION = re.compile(r"\?(?!\w)|[？؟]")
_WORD = re.compile(r"[^\W\d_]+")


class Guess(NamedTuple):
    """The action that a text is most like, and how sure that is."""

    action: str
    similarity: float
    # How far behind the next action is.
    margin: float

    def is_sure(self, min_similarity: float, min_margin: float) -> bool:
        return self.similarity >= min_similarity and self.margin >= min_margin


class Classifier:
    """Names the action that free text most likely means."""

    def __init__(self, phrases: Phrases, *embeds: Embed) -> None:
        self._actions = list(phrases)
        self._centres = [
            (embed, np.array([unit(np.mean([*map(embed, own)], 0)) for own in phrases.values()]))
            for embed in embeds
        ]

    def guess(self, text: str) -> Guess | None:
        """Return the likeliest action, or None for a question such as "Shall I cancel it?"."""
        sentences = [part for part in _SENTENCE_END.split(text) if _WORD.search(part)]
        if not sentences or _QUESTION.search(text):
            return None
        scores = np.max([self._scores(part) for part in sentences[-_CLOSING_SENTENCES:]], 0)
        best, second, *_ = [*sorted(scores.tolist(), reverse=True), 0.0]
        return Guess(self._actions[scores.argmax()], best, best - second)

    def _scores(self, sentence: str) -> Vector:
        mean: Vector = np.mean([centres @ embed(sentence) for embed, centres in self._centres], 0)
        return mean


def learn(phrases: Phrases, model: Embed) -> Classifier:
    return Classifier(phrases, model, keywords(phrases))


def keywords(phrases: Phrases) -> Embed:
    """TF-IDF: a word counts for more the fewer actions have it among their phrases."""
    spread = Counter(word for own in phrases.values() for word in _words(" ".join(own)))
    weights = {word: math.log((1 + len(phrases)) / count) for word, count in spread.items()}

    def embed(text: str) -> Vector:
        counts = _words(text)
        return unit(np.array([counts[word] * by for word, by in weights.items()], np.float32))

    return embed


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text.casefold()))
