"""What all parts of a run share: chance, the clock and the history."""

import asyncio
import itertools
import random
from collections import Counter

from tests.simulation.checker import Checker

_START_US = 1_800_000_000_000_000


class World:
    def __init__(self, seed, operations):
        self.rng = random.Random(seed)
        self.history = []
        # How often each fault and each case came up.
        self.seen = Counter()
        self._checker = Checker(self.seen)
        # The first thing that went wrong. What follows from it would only mislead.
        self.failure = None
        self.operations, self.wanted = 0, operations
        self.clock_offset_s = 0.0
        # Some bugs need a storm of one fault, and others a long calm.
        self._severities = {}
        self._numbers = itertools.count(1)

    @property
    def busy(self):
        """Afterwards no fault strikes, so that all can come to rest."""
        return self.operations < self.wanted and not self.failure

    def clock(self):
        return _START_US + int((asyncio.get_running_loop().time() + self.clock_offset_s) * 1e6)

    def new_id(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def chance(self, probability):
        return self.rng.random() < probability

    def strikes(self, fault, probability):
        if fault not in self._severities:
            self._severities[fault] = self.rng.choice([0.2, 1, 1, 3])
        struck = self.busy and self.chance(probability * self._severities[fault])
        if struck:
            self.seen[fault] += 1
        return struck

    async def pause(self, mean_s):
        await asyncio.sleep(self.rng.expovariate(1 / mean_s))

    def note(self, kind, **members):
        self.history.append({"kind": kind, **members})
        try:
            if not self.failure:
                self._checker.read(self.history[-1])
        except Exception as error:
            # Raised here, it would meet the sidecar's own handlers.
            self.fail(error)

    def fail(self, error):
        if not self.failure:
            error.add_note(f"At line {len(self.history)} of the history.")
            self.failure = error
