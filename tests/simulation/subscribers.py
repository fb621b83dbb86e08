"""A reader of the audit stream, who resumes from the cursor that it saved last."""

import asyncio
from contextlib import aclosing

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1.record_pb2 import RecordKind
from statelatch_sidecar.domain.errors import CallError
from tests.simulation.network import caller


class Subscriber:
    def __init__(self, name, world, sidecar, *, kinds=(), rest_s=0.05):
        self._name, self._world, self._sidecar = name, world, sidecar
        self._kinds, self._rest_s = kinds, rest_s
        self._cursor = ""
        # The last record that it had been given when it saved its cursor.
        self._saved = 0

    async def run(self):
        while True:
            await self._world.pause(0.05)
            if self._sidecar.is_up:
                stream = self._sidecar.spawn(self._watch())
                await asyncio.wait([stream])
                if not stream.cancelled():
                    stream.result()

    async def _watch(self):
        world, name = self._world, self._name
        request = pb.WatchRecordsRequest(cursor=self._cursor)
        request.filter.kinds.extend(
            RecordKind.Value(f"RECORD_KIND_{k.upper()}") for k in self._kinds
        )
        world.note("watch", subscriber=name, after=self._saved, kinds=self._kinds)
        last = self._saved
        try:
            async with aclosing(
                self._sidecar.method("watch_records")(request, caller(name))
            ) as pages:
                async for page in pages:
                    records = [[r.sequence, r.hash.hex(), r.body_dropped] for r in page.records]
                    world.note("page", subscriber=name, records=records)
                    last = records[-1][0] if records else last
                    if world.strikes("subscriber lost its place", 0.02):
                        return
                    self._cursor, self._saved = page.cursor, last
                    await asyncio.sleep(world.rng.uniform(0, 2 * self._rest_s) * world.busy)
        except CallError as error:
            world.note("cut", subscriber=name, error=error.cause.name)
            if error.cause.name == "CURSOR_EXPIRED":
                self._cursor, self._saved = "", 0
