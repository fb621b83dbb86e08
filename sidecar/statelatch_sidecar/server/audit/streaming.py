"""A subscriber's stream. Subscribers that are at one place share the work of its next page."""

import asyncio
from collections.abc import AsyncGenerator
from functools import partial
from typing import NamedTuple

from statelatch.v1.audit_service_pb2 import WatchRecordsResponse
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Retention
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger import cursors, pages
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.ledger.store import Place, Reader
from statelatch_sidecar.runtime.notifier import CommitNotifier
from statelatch_sidecar.server.audit import records
from statelatch_sidecar.server.audit.single_flight import SingleFlight

HEARTBEAT_INTERVAL_S = 5.0
# A stream that has caught up reads no more often, so that under load a page holds many commits.
_PAGE_INTERVAL_S = 0.05


class _Page(NamedTuple):
    """One response of a stream, and the place from which the stream goes on."""

    response: WatchRecordsResponse
    end: Place
    retention: Retention
    more: bool
    # The notifier's count, and the time, just before the ledger was read.
    commit_count: int
    start_s: float


class RecordStreams:
    """The source of every `WatchRecords` stream."""

    def __init__(self, reader: Reader, notifier: CommitNotifier) -> None:
        self._reader, self._notifier = reader, notifier
        self._pages: SingleFlight[_Page] = SingleFlight(lambda page: bool(page.response.records))

    async def follow(
        self, place: Place, retention: Retention, wanted: pages.Filter
    ) -> AsyncGenerator[WatchRecordsResponse, None]:
        """Yield the wanted records after a place as they commit, with heartbeats in between."""
        notifier, loop = self._notifier, asyncio.get_running_loop()
        heartbeat_time = loop.time()
        with notifier.subscribe() as woken:
            while True:
                woken.clear()
                key = (frozenset(place.items()), encode(retention), wanted)
                page = await self._pages.get(key, partial(self._read, place, retention, wanted))
                place, retention = page.end, page.retention
                if page.response.records or loop.time() >= heartbeat_time:
                    yield page.response
                    heartbeat_time = loop.time() + HEARTBEAT_INTERVAL_S
                if page.more:
                    continue
                if page.commit_count == notifier.count:
                    if notifier.stopped:
                        message = "the sidecar is stopping; resume from your cursor"
                        raise CallError(Cause.SHUTTING_DOWN, message)
                    await notifier.wait(woken, heartbeat_time - loop.time())
                await asyncio.sleep(page.start_s + _PAGE_INTERVAL_S - loop.time())

    async def _read(self, after: Place, known: Retention, wanted: pages.Filter) -> _Page:
        commit_count, start_s = self._notifier.count, asyncio.get_running_loop().time()
        page, retention = await pages.read_kept_page(self._reader, after, known, wanted)
        response = WatchRecordsResponse(
            records=[records.for_page(*found, View()) for found in page.records],
            cursor=cursors.to_cursor(page.end, retention),
        )
        return _Page(response, page.end, retention, page.more, commit_count, start_s)
