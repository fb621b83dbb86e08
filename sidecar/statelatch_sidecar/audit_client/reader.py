"""Reading records through `AuditService`, a page after another."""

from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from typing import Any, Protocol

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1.record_pb2 import LedgerRecord, RecordFilter
from statelatch_sidecar.audit_client.records import AuditRecord


class PastRetention(Exception):
    """A call may raise this for `BODY_DROPPED`."""


class AuditCaller(Protocol):
    async def call(self, rpc: str, request: object) -> Any: ...


class LedgerReader:
    def __init__(self, audit: AuditCaller, *, reveal: bool, max_shared_writes: int = 0) -> None:
        self.audit = audit
        self._max_shared_writes = max_shared_writes
        self._reveal = reveal

    async def record(self, number: int) -> AuditRecord:
        request = pb.GetRecordRequest(number=number, reveal=self._reveal)
        return AuditRecord.of((await self.audit.call("GetRecord", request)).record)

    async def whole(self, page: Iterable[LedgerRecord]) -> list[AuditRecord]:
        return [
            await self.record(sent.number) if sent.body_omitted else AuditRecord.of(sent)
            for sent in page
        ]

    async def records(
        self, wanted: RecordFilter, start: datetime | None = None
    ) -> AsyncIterator[AuditRecord]:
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
        return await self._whole(pb.DiffSessionRequest(session_id=session_id, start=start, end=end))

    async def before(self, record: AuditRecord) -> pb.DiffSessionResponse:
        """Its session as it found it. PostgreSQL skips numbers, so no record may have this one."""
        end = pb.Moment(number=record.number - 1)
        return await self._whole(pb.DiffSessionRequest(session_id=record.session_id, end=end))

    async def require(self, moment: pb.Moment | None) -> None:
        """A record that does not exist is a slip of the hand, and must not pass for "now"."""
        if moment and moment.number:
            await self.record(moment.number)

    async def _whole(self, request: pb.DiffSessionRequest) -> pb.DiffSessionResponse:
        request.reveal, request.max_shared_writes = self._reveal, self._max_shared_writes
        whole = pb.DiffSessionResponse()
        async for page in self._pages("DiffSession", request):
            whole.MergeFrom(page)
        return whole

    async def _pages(
        self, rpc: str, request: pb.ListRecordsRequest | pb.DiffSessionRequest
    ) -> AsyncIterator[Any]:
        while True:
            page = await self.audit.call(rpc, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
