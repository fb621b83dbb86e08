"""For the framework adapters: what a model may be told and offered."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from statelatch._schemas import Schema, merged
from statelatch.v1.prompt_pb2 import Prompt

if TYPE_CHECKING:
    from statelatch._session import AsyncSession

RunStop: TypeAlias = Literal["held", "refused"]
STOP_TEXTS: dict[RunStop, str] = {
    "held": "A person has to look at this conversation before I can go on.",
    "refused": "I cannot act on that message.",
}


def tool_names(given: Collection[str]) -> frozenset[str]:
    if isinstance(given, str):
        raise TypeError(f"unguarded must be a list of names, such as [{given!r}]")
    return frozenset(given)


def only_observes(prompt: Prompt) -> bool:
    """Return whether the policy and all its actions are in shadow mode for the session."""
    return prompt.shadow and not prompt.enforced_actions


@dataclass(frozen=True)
class Offer:
    """What a model may be told and offered. With `stop`, the model must not be called."""

    stop: RunStop | None = None
    # For the system message. Empty while the policy only observes.
    context: str = ""
    # The `description` and `parameters` of each offered action, by name.
    functions: dict[str, dict[str, Any]] = field(default_factory=dict)
    backend_actions: frozenset[str] = frozenset()
    enforced_actions: frozenset[str] = frozenset()
    # Whether a tool that the policy lacks may run.
    allows_unknown: bool = False

    def leaves_unchanged(self, tool: str) -> bool:
        """Return whether shadow mode offers this tool of the host's exactly as it is."""
        if tool in self.enforced_actions or tool in self.backend_actions:
            return False
        return self.allows_unknown or tool in self.functions

    def describe(
        self, action: str, text: str, own: Schema, *, strict: bool = False
    ) -> tuple[str, Schema]:
        """Return the description and the schema to show, given those of the action's tool.

        `strict` says that the vendor will require every param, so an optional one must take null.
        """
        function = self.functions[action]
        return text or function.get("description", ""), merged(
            function["parameters"], own, strict=strict
        )


async def offer(session: "AsyncSession", messages: Iterable[tuple[str, str]]) -> Offer:
    """Send the user's messages, each a request id and a text, and return the offer that follows."""
    told = [await session.user_message(text, request_id=key) for key, text in messages]
    prompt = await session.prompt()
    held = finished = False
    if not prompt.actions:
        trial = await session.propose("", validate_only=True)
        held = trial.held or trial.reason == "AGENT_PAUSED"
        finished = trial.reason == "SESSION_FINISHED"
    # Guards would otherwise judge the model's calls without what the user just said. A finished
    # session has no calls to judge, and its model may still say goodbye.
    if any(each.verdict != "allow" for each in told) and not (finished or only_observes(prompt)):
        return Offer("refused")
    if held:
        return Offer("held")
    return Offer(
        context="" if only_observes(prompt) and not finished else prompt.context,
        functions={t["function"]["name"]: t["function"] for t in json.loads(prompt.tools_json)},
        backend_actions=frozenset(prompt.backend_actions),
        enforced_actions=frozenset(prompt.enforced_actions),
        allows_unknown=prompt.shadow and not finished,
    )
