"""Reading records through `AuditService`, page by page."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, Protocol

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1.record_pb2 import LedgerRecord, RecordFilter
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.audit_client.review_progress import ReviewFollower


class PastRetention(Exception):
    """The moment that was asked for lies among records whose bodies retention has dropped."""


class AuditCaller(Protocol):
    """Makes a unary call of `AuditService`, by the name of its RPC."""

    async def call(self, rpc: str, request: object) -> Any: ...


class LedgerReader:
    """Reads records and the past states of sessions, and hides the paging."""

    def __init__(self, audit: AuditCaller, *, reveal: bool, max_shared_writes: int = 0) -> None:
        self.audit = audit
        self._max_shared_writes = max_shared_writes
        self._reveal = reveal

    async def record(self, number: int) -> AuditRecord:
        request = pb.GetRecordRequest(number=number, reveal=self._reveal)
        return AuditRecord.of((await self.audit.call("GetRecord", request)).record)

    async def with_bodies(self, page: Iterable[LedgerRecord]) -> list[AuditRecord]:
        """Return a page's records, after fetching each body that was too large for the page."""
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
        reviews = ReviewFollower()
        async for page in self._pages("ListRecords", request):
            for record in await self.with_bodies(page.records):
                found = reviews.follow(record.kind, record.decision_id, record.actor, record.body)
                # A filter on verdicts leaves approvals out, so the count would be wrong.
                yield replace(record, progress=found) if found and not wanted.verdicts else record

    async def with_progress(self, record: AuditRecord) -> AuditRecord:
        """Return a record that was read on its own, with the progress of its review."""
        if record.is_approval or record.opens == "review":
            async for found in self.records(RecordFilter(decision_id=record.decision_id)):
                if found.number == record.number:
                    return replace(record, progress=found.progress)
        return record

    async def explain(self, record: AuditRecord) -> pb.ExplainRecordResponse:
        request = pb.ExplainRecordRequest(
            number=record.number, reveal=self._reveal, max_shared_writes=self._max_shared_writes
        )
        response: pb.ExplainRecordResponse = await self.audit.call("ExplainRecord", request)
        return response

    async def diff(
        self, session_id: str, start: pb.Moment | None, end: pb.Moment | None
    ) -> pb.DiffSessionResponse:
        """Return how a session differs between two moments. With no start, that is every cell."""
        await self.require(start)
        await self.require(end)
        return await self._merged_diff(
            pb.DiffSessionRequest(session_id=session_id, start=start, end=end)
        )

    async def session_before(self, record: AuditRecord) -> pb.DiffSessionResponse:
        """Return the record's session as it was just before the record."""
        # PostgreSQL skips numbers, so this number need not be a record's.
        end = pb.Moment(number=record.number - 1)
        return await self._merged_diff(pb.DiffSessionRequest(session_id=record.session_id, end=end))

    async def require(self, moment: pb.Moment | None) -> None:
        """Fail if a moment names no record. A mistyped number must not pass for "now"."""
        if moment and moment.number:
            await self.record(moment.number)

    async def _merged_diff(self, request: pb.DiffSessionRequest) -> pb.DiffSessionResponse:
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
