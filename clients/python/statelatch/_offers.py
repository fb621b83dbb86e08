"""For the framework adapters: what a model may be told and offered."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from statelatch._schemas import Schema, merged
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


@dataclass(frozen=True)
class Offer:
    """What a model may be told and offered. With `stop`, it must not be called."""

    stop: RunStop | None = None
    context: str = ""
    # The `description` and `parameters` of each offered action, by name.
    functions: dict[str, dict[str, Any]] = field(default_factory=dict)
    backend_actions: frozenset[str] = frozenset()

    def describe(self, action: str, text: str, own: Schema) -> tuple[str, Schema]:
        """The description and the schema to show, given those of the action's tool."""
        function = self.functions[action]
        return text or function.get("description", ""), merged(function["parameters"], own)


async def offer(session: AsyncSession, messages: Iterable[tuple[str, str]]) -> Offer:
    """Tell the sidecar the user's messages, each a request id and a text, then ask what next."""
    told = [await session.user_message(text, request_id=key) for key, text in messages]
    prompt = await session.prompt()
    reason = ""
    if not prompt.actions:
        trial = await session.propose("", validate_only=True)
        if trial.held or (reason := trial.reason) == "AGENT_PAUSED":
            return Offer("held")
    # Guards would otherwise judge the model's calls without what the user just said. A finished
    # session has no calls to judge, and its model may still say goodbye.
    if any(each.verdict != "allow" for each in told) and reason != "SESSION_FINISHED":
        return Offer("refused")
    functions = {t["function"]["name"]: t["function"] for t in json.loads(prompt.tools_json)}
    return Offer(None, prompt.context, functions, frozenset(prompt.backend_actions))
