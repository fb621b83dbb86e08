"""Reading records through `AuditService`, a page after another."""

from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from typing import Any, Protocol

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1.record_pb2 import LedgerRecord, RecordFilter
from statelatch_sidecar.reading.records import Record


class PastRetention(Exception):
    """A call may raise this for `BODY_DROPPED`."""


class Calls(Protocol):
    async def call(self, rpc: str, request: object) -> Any: ...


class LedgerReader:
    def __init__(self, audit: Calls, *, reveal: bool) -> None:
        self.audit = audit
        self._reveal = reveal

    async def record(self, number: int) -> Record:
        request = pb.GetRecordRequest(number=number, reveal=self._reveal)
        return Record.of((await self.audit.call("GetRecord", request)).record)

    async def whole(self, page: Iterable[LedgerRecord]) -> list[Record]:
        return [
            await self.record(sent.number) if sent.body_omitted else Record.of(sent)
            for sent in page
        ]

    async def records(
        self, wanted: RecordFilter, start: datetime | None = None
    ) -> AsyncIterator[Record]:
        request = pb.ListRecordsRequest(filter=wanted, page_size=1000, reveal=self._reveal)
        if start:
            request.start_time.FromDatetime(start)
        async for page in self._pages("ListRecords", request):
            for record in await self.whole(page.records):
                yield record

    async def diff(
        self, session_id: str, start: pb.Moment | None, end: pb.Moment | None
    ) -> pb.DiffSessionResponse:
        """Every page in one. With no start, it holds each cell that was written by the end."""
        await self.require(start)
        await self.require(end)
        request = pb.DiffSessionRequest(
            session_id=session_id, start=start, end=end, reveal=self._reveal
        )
        whole = pb.DiffSessionResponse()
        async for page in self._pages("DiffSession", request):
            whole.MergeFrom(page)
        return whole

    async def require(self, moment: pb.Moment | None) -> None:
        """A record that does not exist is a slip of the hand, and must not pass for "now"."""
        if moment and moment.number:
            await self.record(moment.number)

    async def _pages(
        self, rpc: str, request: pb.ListRecordsRequest | pb.DiffSessionRequest
    ) -> AsyncIterator[Any]:
        while True:
            page = await self.audit.call(rpc, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
