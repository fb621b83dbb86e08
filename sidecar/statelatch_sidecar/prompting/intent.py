"""Which action some free text most likely announces. Importing this needs the extra `intent`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from statelatch_sidecar.prompting.embedding import Vector

# A model explains first, and says last what it is about to do.
_CLOSING_SENTENCES = 2
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_QUESTION = re.compile(r"\?(?!\w)|[？؟]")
_WORD = re.compile(r"\w")


class Guess(NamedTuple):
    action: str
    # The cosine between the text and the mean of the action's phrases.
    similarity: float
    # How far behind the next action is.
    margin: float

    def is_sure(self, min_similarity: float, min_margin: float) -> bool:
        return self.similarity >= min_similarity and self.margin >= min_margin


class Classifier:
    def __init__(
        self, embed: Callable[[str], Vector], phrases: Mapping[str, Sequence[str]]
    ) -> None:
        self.embed = embed
        self._actions = list(phrases)
        means = np.array([np.mean(list(map(embed, own)), axis=0) for own in phrases.values()])
        self._centres = means / np.linalg.norm(means, axis=1, keepdims=True)

    def guess(self, text: str) -> Guess | None:
        """None for a question: a model that asks "Shall I cancel it?" must not be told to."""
        sentences = [part for part in _SENTENCE_END.split(text) if _WORD.search(part)]
        if not sentences or _QUESTION.search(text):
            return None
        vectors = np.array(list(map(self.embed, sentences[-_CLOSING_SENTENCES:])))
        scores = (vectors @ self._centres.T).max(axis=0)
        best, second, *_ = [*sorted(scores.tolist(), reverse=True), 0.0]
        return Guess(self._actions[scores.argmax()], best, best - second)
