"""The engine with its state in memory: no server, no store, and a clock that the caller moves."""

import itertools

from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.engine.decide import Policies, Reply, decide
from statelatch_sidecar.policy.model import Policy


class Desk:
    def __init__(self, policy: Policy, now_us: int) -> None:
        self.policy = policy
        self.now_us = now_us
        self.state = State()
        self._known: dict[str, Policy] = {}
        self._numbers = itertools.count(1)

    def next_id(self) -> str:
        return f"d{next(self._numbers)}"

    def run(self, command: Command, actor: str = "local") -> Reply:
        self._known[self.policy.version] = self.policy
        reply = decide(Policies(self.policy, self._known), self.state, command, actor, self.now_us)
        for record in reply.records:
            self.state.apply(record)
        return reply
