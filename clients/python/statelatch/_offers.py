"""For the framework adapters: what a model may be told and offered."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from statelatch._notes import note_of
from statelatch._schemas import Schema, merged, with_nulls, with_text_enums
from statelatch.v1.prompt_pb2 import Prompt

if TYPE_CHECKING:
    from statelatch._session import AsyncSession

RunStop: TypeAlias = Literal["held", "refused"]
STOP_TEXTS: dict[RunStop, str] = {
    "held": "A person has to look at this conversation before I can go on.",
    "refused": "I cannot act on that message.",
}
# The key of a `RunStop` in the metadata of the reply that is said in the model's place.
STOP_KEY = "statelatch_stop"
CUT_OFF = "Your output was cut off or stopped early, so this call was not made. Send it in full."
# LangChain joins a stream's metadata, so a reason that came in two chunks appears twice.
_GOOD_STOP_REASON = re.compile(
    "(stop|completed?|tool_calls?|function_call|end_?turn|tool_?use|eos|eos_token)*", re.IGNORECASE
)


class Stopped(Exception):
    """The base of each adapter's `SessionStopped`, which is also an error of its framework."""

    def __init__(self, stop: RunStop) -> None:
        super().__init__(STOP_TEXTS[stop])
        self.stop = stop


def tool_names(given: Collection[str]) -> frozenset[str]:
    if isinstance(given, str):
        raise TypeError(f"unguarded must be a list of names, such as [{given!r}]")
    return frozenset(given)


def is_finished(stop_reasons: Iterable[object]) -> bool:
    """Return whether a reply's stop reasons are all known good ones. A cut-off call looks whole."""
    return all(_GOOD_STOP_REASON.fullmatch(each) for each in stop_reasons if isinstance(each, str))


def is_hopeless(tool_choice: object, usable: Collection[str], closed: Collection[str]) -> bool:
    """Return whether a `tool_choice`, a mode or a tool's name, forces a call that must be denied.

    `usable` are the tools that may run now, and `closed` the host's others.
    """
    forces = bool(tool_choice) and tool_choice not in ("auto", "none")
    return forces and any(not usable or name == tool_choice for name in closed)


def only_observes(prompt: Prompt) -> bool:
    """Return whether the policy and all its actions are in shadow mode for the session."""
    return prompt.shadow and not prompt.enforced_actions


@dataclass(frozen=True)
class Offer:
    """What a model may be told and offered. With `stop`, the model must not be called."""

    stop: RunStop | None = None
    # The prompt's context: for the system message where the offer is narrow, and otherwise as a
    # note for `_notes.place`. Both are empty while the policy only observes.
    context: str = ""
    note: str = ""
    # The `description` and `parameters` of each action to list, by name.
    functions: dict[str, dict[str, Any]] = field(default_factory=dict)
    backend_actions: frozenset[str] = frozenset()
    enforced_actions: frozenset[str] = frozenset()
    # The actions that may run now.
    allowed_actions: frozenset[str] = frozenset()
    # Whether a tool that the policy lacks is listed.
    lists_unknown: bool = False
    finished: bool = False

    def allows(self, tool: str) -> bool:
        """Return whether a guarded tool may run now."""
        return tool in self.allowed_actions or (self.leaves_unchanged(tool) and not self.finished)

    def leaves_unchanged(self, tool: str) -> bool:
        """Return whether shadow mode offers this tool of the host's exactly as it is."""
        if tool in self.enforced_actions or tool in self.backend_actions:
            return False
        return self.lists_unknown or tool in self.functions

    def describe(
        self, action: str, text: str, own: Schema, *, strict: bool = False
    ) -> tuple[str, Schema]:
        """Return the description and the schema to show, given those of the action's tool.

        `strict` says that the vendor will require every param, so an optional one must take null.
        """
        function = self.functions[action]
        schema = with_text_enums(merged(function["parameters"], own))
        return text or function.get("description", ""), with_nulls(schema) if strict else schema


async def offer(
    session: "AsyncSession", messages: Iterable[tuple[str, str]], *, narrow: bool = False
) -> Offer:
    """Send the user's messages, each a request id and a text, and return the offer that follows.

    Its tools are the same throughout the session, unless `narrow` asks for those allowed now.
    """
    told = [await session.user_message(text, request_id=key) for key, text in messages]
    prompt = await session.prompt(all_tools=not narrow)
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
    context = "" if only_observes(prompt) and not finished else prompt.context
    return Offer(
        context=context if narrow else "",
        note="" if narrow else note_of(context),
        functions={t["function"]["name"]: t["function"] for t in json.loads(prompt.tools_json)},
        backend_actions=frozenset(prompt.backend_actions),
        enforced_actions=frozenset(prompt.enforced_actions),
        allowed_actions=frozenset(prompt.actions),
        lists_unknown=prompt.shadow and not (narrow and finished),
        finished=finished,
    )
