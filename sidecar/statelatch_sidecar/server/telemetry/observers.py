"""Attaching each signal that is on to the runtime."""

import asyncio
from contextlib import AsyncExitStack

from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server.telemetry.providers import Providers


async def observe(runtime: Runtime, providers: Providers, running: AsyncExitStack) -> None:
    """Attach an observer for each signal that is on. Call this straight after the runtime starts.

    The observers are attached before the first `await`, so they see the records of timers that
    ran out while no sidecar was running.
    """
    traces, metrics, logs = providers
    if traces:
        from statelatch_sidecar.server.telemetry.spans import DecisionSpans

        runtime.observers.append(DecisionSpans(traces))
    if logs:
        from statelatch_sidecar.server.telemetry.logs import RecordLogs

        runtime.observers.append(RecordLogs(logs))
    if metrics:
        from statelatch_sidecar.server.telemetry.counters import Counters
        from statelatch_sidecar.server.telemetry.gauges import Gauges

        meter = metrics.get_meter("statelatch")
        runtime.observers.append(Counters(meter, runtime))
        gauges = Gauges(meter, runtime)
        await gauges.read()
        running.callback(asyncio.create_task(gauges.poll()).cancel)
