"""Loading what the intent classifier is to learn. Its model is not touched here."""

import re
from collections.abc import Mapping
from pathlib import Path

from statelatch_sidecar.policy.model import Action, Intent
from statelatch_sidecar.policy.syntax.document import Node
from statelatch_sidecar.policy.syntax.grammar import DEFAULT_MODEL, INTENT, MIN_PHRASES

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def load_phrases(node: Node) -> tuple[str, ...]:
    phrases = tuple(dict.fromkeys(item.text().strip() for item in node.items()))
    if node and len(phrases) < MIN_PHRASES:
        node.key.fail(f"give at least {MIN_PHRASES} different `phrases`, or leave the key out")
    return phrases


def load_intent(node: Node, actions: Mapping[str, Action]) -> Intent | None:
    """Load the classifier's settings, or return None if no action has phrases."""
    part = INTENT.read(node)
    intent = Intent(
        phrases={name: action.phrases for name, action in actions.items() if action.phrases},
        model=_model(part["model"]),
        min_similarity=part.fraction("min_similarity"),
        min_margin=part.fraction("min_margin"),
    )
    if node and not intent.phrases:
        node.key.fail("no action has `phrases` to learn from; add some, or remove `intent`")
    return intent if intent.phrases else None


def _model(node: Node) -> Path | str:
    """Read `model` as a folder or as a hub's name.

    The spelling decides, so that a folder which is missing is never asked of the hub.
    """
    text = node.text() or DEFAULT_MODEL
    if text.startswith(("./", "../", "/")):
        return Path(node.document.file).parent / text
    if not _HUB_NAME.fullmatch(text):
        node.fail("expected a hub model as `owner/name`, or a folder as `./folder` or `/folder`")
    return text
