"""Attaching each signal that is on to the runtime."""

import asyncio
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from statelatch_sidecar.runtime.runtime import Runtime

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.trace import TracerProvider


async def observe(
    runtime: Runtime,
    running: AsyncExitStack,
    traces: "TracerProvider | None",
    metrics: "MeterProvider | None",
    logs: "LoggerProvider | None",
) -> None:
    """Attach an observer for each signal that is on. Call this straight after the runtime starts.

    The observers are attached before the first `await`, so they see the records of timers that
    ran out while no sidecar was running.
    """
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
