"""What the model is told, and what is answered without the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from statelatch_sidecar.policy.expressions import Expression
from statelatch_sidecar.policy.expressions.templates import Template


@dataclass(frozen=True)
class Route:
    """A rule that answers a user's message with an action and its params, or with a reply."""

    name: str
    # RE2, searched for in the message.
    pattern: Any
    when: Expression | None
    action: str
    params: Mapping[str, Expression]
    reply: Template | None


@dataclass(frozen=True)
class Intent:
    """What the intent classifier learns, and how sure it must be."""

    phrases: Mapping[str, tuple[str, ...]] = field(hash=False)
    # A folder, or a name on the Hugging Face hub.
    model: Path | str
    min_similarity: float
    min_margin: float


@dataclass(frozen=True)
class Prompting:
    """What the model is told, and what is answered without it."""

    # All that a model is shown of the entities, besides an action's choices.
    facts: Mapping[str, Expression]
    # Jinja2, in place of the built-in wording.
    template: Any
    routes: tuple[Route, ...]
    # The actions whose proposals the route cache keeps, and for how long.
    cached_actions: frozenset[str]
    cache_window_us: int
    # None when no action has phrases.
    intent: Intent | None
