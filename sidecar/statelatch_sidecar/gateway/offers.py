"""What the policy offers a session at one moment. An upstream server has no say in it."""

import json
from collections.abc import Mapping
from functools import lru_cache

from mcp import types

from statelatch.v1.prompt_pb2 import Prompt
from statelatch_sidecar.policy.pins import Pins


class SessionOffer:
    """The parts of a `Prompt` that say which tools to list, and how to run them."""

    def __init__(self, prompt: Prompt, pins: Pins | None = None, *, narrow: bool = False) -> None:
        self.pins = pins
        # Whether it has only what the session can use now, with the policy's schemas.
        self.narrow = narrow
        # The actions to list, as MCP tools.
        self.offered = _tools_by_name(prompt.tools_json)
        self.backend_actions = frozenset(prompt.backend_actions)
        self.has_secrets = prompt.has_secrets
        self._enforced_actions = frozenset(prompt.enforced_actions)
        self.policy_in_shadow = prompt.shadow
        # All the policy's actions. A stopped session, which can run none, lacks those in shadow.
        self.actions = self._enforced_actions.union(self.offered)

    def in_shadow(self, action: str) -> bool:
        """Return whether an action is in shadow mode. One that the policy lacks has its mode."""
        if action in self._enforced_actions:
            return False
        return self.policy_in_shadow or action in self.offered

    def permits(self, action: str) -> bool:
        """Return whether a call of an action could be allowed, now or in a later state."""
        return self.in_shadow(action) or action in (self.actions if self.narrow else self.offered)

    def is_lookup(self, action: str) -> bool:
        tool = self.offered.get(action)
        return bool(tool and tool.annotations and tool.annotations.read_only_hint)


@lru_cache(maxsize=16)
def _tools_by_name(tools_json: str) -> Mapping[str, types.Tool]:
    return {tool["name"]: types.Tool.model_validate(tool) for tool in json.loads(tools_json)}
