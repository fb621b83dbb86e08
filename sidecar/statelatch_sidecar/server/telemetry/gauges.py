"""Gauges of waiting reviews and holds, and of circuits. They are read from the store.

Sidecars that share a store report the same values. The label `ledger` lets a query count them once.
"""

import asyncio
import time
from functools import partial

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from statelatch_sidecar.domain.session import Circuit, CircuitState
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.ledger.loading import load_agent
from statelatch_sidecar.ledger.rows import Queue, owner_of
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.runtime.runtime import Runtime

_INTERVAL_S = 1
# A store that hangs, or an event loop that does, raises no error. Its last reading just grows old.
_FRESH_S = 15
# By name, the unit and the description.
_GAUGES = {
    "reviews.waiting": ("", "Reviews that wait for an answer"),
    "reviews.oldest_age": ("s", "How long the oldest review has waited"),
    "holds.waiting": ("", "Holds that wait for a person"),
    "holds.oldest_age": ("s", "How long the oldest hold has waited"),
    "agent.paused": ("", "1 while the agent is paused"),
    "circuit.open": ("", "1 while a backend's circuit is open or half open"),
    "store.readable": ("", "0 while the other gauges cannot be read"),
    "deciding": ("", "0 while the store cannot be written, or the policy is superseded"),
}
_Readings = dict[str, list[Observation]]
# No value is better than an old one.
_UNREADABLE: _Readings = {"store.readable": [Observation(0)]}


class Gauges:
    """The last reading of each gauge, which an exporter takes without waiting for the loop."""

    def __init__(self, meter: Meter, runtime: Runtime) -> None:
        self._runtime = runtime
        self._readings: _Readings = {}
        self._read_s = time.monotonic()
        for name, (unit, about) in _GAUGES.items():
            callback = partial(self._observe, name)
            meter.create_observable_gauge(f"statelatch.{name}", [callback], unit, about)

    async def poll(self) -> None:
        while True:
            await asyncio.sleep(_INTERVAL_S)
            await self.read()

    async def read(self) -> None:
        try:
            self._readings = await self._from_store()
        except StoreError:
            self._readings = _UNREADABLE
        except Exception as error:
            # Nothing may end the reading, and a fault that lasts is logged once.
            if self._readings is not _UNREADABLE:
                as_call_error(error)
            self._readings = _UNREADABLE
        self._read_s = time.monotonic()

    async def _from_store(self) -> _Readings:
        reader = self._runtime.store.reader
        ledger = {"ledger": self._runtime.ledger_id.hex()[:12]}
        readings = {"store.readable": [Observation(1)]}
        for queue in (Queue.REVIEWS, Queue.HOLDS):
            owner, now_us = owner_of(("queue", queue)), self._runtime.clock()
            oldest = await reader.rows_after(owner, "", None, 1)
            age_us = max(0, now_us - int(oldest[0].part.partition(" ")[0])) if oldest else 0
            readings[f"{queue}.waiting"] = [Observation(await reader.row_count(owner), ledger)]
            readings[f"{queue}.oldest_age"] = [Observation(age_us / SECOND_US, ledger)]
        agent = await load_agent(reader)
        readings["agent.paused"] = [Observation(int(agent.paused), ledger)]
        readings["circuit.open"] = [
            Observation(
                int(agent.circuits.get(name, Circuit()).state is not CircuitState.CLOSED),
                {**ledger, "backend": name},
            )
            for name in self._runtime.policy.backends
        ]
        return readings

    def _observe(self, name: str, _options: CallbackOptions) -> list[Observation]:
        if name == "deciding":
            return [Observation(int(not self._runtime.transactions.unavailable_error))]
        fresh = time.monotonic() - self._read_s < _FRESH_S
        return (self._readings if fresh else _UNREADABLE).get(name, [])
