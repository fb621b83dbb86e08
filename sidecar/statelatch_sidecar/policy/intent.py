"""Loading what the intent classifier is to learn. Its model is not touched here."""

import re
from collections.abc import Mapping
from pathlib import Path

from statelatch_sidecar.policy.document import Node
from statelatch_sidecar.policy.model import Action, Intent

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
# Chosen on the airline recordings alone: see docs/measurements.md.
MIN_SIMILARITY = 0.5
MIN_MARGIN = 0.05
LEAST_PHRASES = 3

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def load_phrases(node: Node) -> tuple[str, ...]:
    phrases = tuple(dict.fromkeys(item.text().strip() for item in node.items()))
    if node and len(phrases) < LEAST_PHRASES:
        node.key.fail(f"give at least {LEAST_PHRASES} different `phrases`, or leave the key out")
    return phrases


def load_intent(node: Node, actions: Mapping[str, Action]) -> Intent | None:
    part = node.fields(optional="model min_similarity min_margin")
    intent = Intent(
        phrases={name: action.phrases for name, action in actions.items() if action.phrases},
        model=_model(part["model"]),
        min_similarity=part["min_similarity"].fraction(MIN_SIMILARITY),
        min_margin=part["min_margin"].fraction(MIN_MARGIN),
    )
    if node and not intent.phrases:
        node.key.fail("no action has `phrases` to learn from; add some, or remove `intent`")
    return intent if intent.phrases else None


def _model(node: Node) -> Path | str:
    """The spelling decides, so that a folder which is missing is never asked of the hub."""
    text = node.text() or DEFAULT_MODEL
    if text.startswith(("./", "../", "/")):
        return Path(node.document.file).parent / text
    if not _HUB_NAME.fullmatch(text):
        node.fail("expected a hub model as `owner/name`, or a folder as `./folder` or `/folder`")
    return text
