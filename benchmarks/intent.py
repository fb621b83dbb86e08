"""Measure the intent classifier on recorded conversations, beside a keyword baseline.

The folder has a folder for each domain, with JSON Lines of `{messages}` in OpenAI's chat format.
"""

import argparse
import functools
import json
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ruamel.yaml import YAML

from benchmarks.servers import MACHINE
from statelatch_sidecar.policy.syntax.grammar import (
    DEFAULT_MODEL,
    MIN_MARGIN,
    MIN_PHRASES,
    MIN_SIMILARITY,
)
from statelatch_sidecar.prompting.embedding import Embedder
from statelatch_sidecar.prompting.intent import Classifier, Embed, Guess, Phrases, keywords, learn

WRITTEN = Path(__file__).with_name("intent_phrases.yaml")
TIMED_MESSAGES = 300
METHODS = ("classifier", "embedding alone", "keywords alone")
HEADINGS = "First choice right | Abstains | Right when it names | Names with no call"


class Domain(NamedTuple):
    """The recorded texts of one domain. Each counts once, so that no example is also a test."""

    # The assistant's texts that came with exactly one call, and that call's action.
    announcing: list[tuple[str, str]]
    # Those that came with none.
    idle: list[str]


class Score(NamedTuple):
    first_right: float
    abstains: float
    named_right: float
    named_idle: float


def read_domain(folder: Path) -> Domain:
    announcing, idle = {}, set()
    for path in sorted(folder.glob("*.jsonl")):
        for line in path.read_bytes().splitlines():
            for message in json.loads(line).get("messages", ()):
                if message["role"] == "assistant" and (
                    text := (message.get("content") or "").strip()
                ):
                    calls = message.get("tool_calls") or []
                    if len(calls) == 1:
                        announcing[text] = calls[0]["function"]["name"]
                    elif not calls:
                        idle.add(text)
    return Domain(sorted(announcing.items()), sorted(idle))


def drawn(domain: Domain, seed: int) -> Phrases:
    """Draw three examples for each action that has a text left over."""
    texts = defaultdict(list)
    for text, action in domain.announcing:
        texts[action].append(text)
    chance = random.Random(seed)
    enough = {action: own for action, own in texts.items() if len(own) > MIN_PHRASES}
    return {action: chance.sample(own, MIN_PHRASES) for action, own in enough.items()}


def held_out(domain: Domain, phrases: Phrases) -> list[tuple[str, str]]:
    return [(t, a) for t, a in domain.announcing if a in phrases and t not in phrases[a]]


def scores(domain: Domain, phrases: Phrases, model: Embed) -> tuple[Score, ...]:
    """Score each method. A baseline gets the margin at which it abstains as often."""
    tests = held_out(domain, phrases)

    def score(classifier: Classifier, is_sure: Callable[[Guess], bool]) -> Score:
        guesses = [(classifier.guess(text), action) for text, action in tests]
        named = [guess.action == action for guess, action in guesses if guess and is_sure(guess)]
        others = [classifier.guess(text) for text in domain.idle]
        return Score(
            statistics.fmean(bool(guess and guess.action == action) for guess, action in guesses),
            1 - len(named) / len(tests),
            statistics.fmean(named),
            statistics.fmean(bool(guess and is_sure(guess)) for guess in others),
        )

    whole = score(learn(phrases, model), lambda guess: guess.is_sure(MIN_SIMILARITY, MIN_MARGIN))

    def baseline(embed: Embed) -> Score:
        classifier = Classifier(phrases, embed)
        guesses = (classifier.guess(text) for text, _ in tests)
        margins = sorted(guess.margin if guess else 0 for guess in guesses)
        least = margins[round(whole.abstains * len(tests))]
        return score(classifier, lambda guess: guess.margin >= least)

    return whole, baseline(model), baseline(keywords(phrases))


def cell(shares: Sequence[float]) -> str:
    spread = f" ({min(shares) * 100:.0f}–{max(shares) * 100:.0f})" if len(shares) > 1 else ""
    return f"{statistics.fmean(shares):.0%}{spread}"


def latency(classifier: Classifier, texts: Sequence[str]) -> str:
    times_ms = []
    for text in random.Random(0).sample(texts, min(len(texts), TIMED_MESSAGES)):
        start = time.perf_counter()
        classifier.guess(text)
        times_ms.append((time.perf_counter() - start) * 1000)
    p50, p99 = np.percentile(times_ms, [50, 99])
    return f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, over {len(times_ms)} messages"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversations", type=Path)
    parser.add_argument("--draws", type=int, default=10)
    options = parser.parse_args()
    model = Embedder(DEFAULT_MODEL)
    remembered = functools.cache(model)
    print(f"{DEFAULT_MODEL}; {MACHINE}")
    for name, written in YAML(typ="safe").load(WRITTEN).items():
        domain = read_domain(options.conversations / name)
        if not domain.announcing:
            parser.error(f"there are no conversations in {options.conversations / name}")
        print(f"\n{name}: {len(domain.announcing)} with one call, {len(domain.idle)} with none")
        print(latency(learn(written, model), [text for text, _ in domain.announcing]))
        print(f"| Examples | Actions | Tested | Method | {HEADINGS} |")
        draws = [drawn(domain, seed) for seed in range(options.draws)]
        for kind, sets in (("drawn", draws), ("written", [written])):
            by_method = zip(*(scores(domain, phrases, remembered) for phrases in sets), strict=True)
            size = f"{len(sets[0])} | {len(held_out(domain, sets[0]))}"
            for method, own in zip(METHODS, by_method, strict=True):
                cells = " | ".join(map(cell, zip(*own, strict=True)))
                print(f"| {kind} | {size} | {method} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
