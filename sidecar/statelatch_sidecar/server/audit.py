"""`AuditService`. It reads only the store, so a subscriber has no queue that could fill."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from typing import Any

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1 import record_pb2
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.ledger import history, pages
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.ledger.store import CHAIN, Reader
from statelatch_sidecar.ledger.verification import verify
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server import enums, records
from statelatch_sidecar.server.access import Caller
from statelatch_sidecar.server.requests import checked_id, invalid

CHECKPOINT_INTERVAL_S = 5.0
_LARGEST_SEQUENCE = (1 << 63) - 1


class AuditReads:
    """The calls that need only a ledger, and so work on a folder too."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._verifying = asyncio.Lock()

    async def list_records(
        self, request: pb.ListRecordsRequest, caller: Caller
    ) -> pb.ListRecordsResponse:
        view = View(reveal=caller.may_reveal(request.reveal))
        after = await pages.from_cursor(self._reader, request.page_token)
        most = min(request.page_size or 100, 1000)
        page = await pages.read_page(self._reader, after, _filter(request.filter), most)
        return pb.ListRecordsResponse(
            records=[records.for_page(entry, record, view) for entry, record in page.records],
            next_page_token=pages.to_cursor(page.end) if page.more else "",
        )

    async def get_record(
        self, request: pb.GetRecordRequest, caller: Caller
    ) -> pb.GetRecordResponse:
        view = View(reveal=caller.may_reveal(request.reveal))
        entry = await self._reader.entry(min(request.sequence, _LARGEST_SEQUENCE))
        if entry is None or request.chain not in (0, CHAIN):
            message = f"chain {request.chain or CHAIN} has no record {request.sequence}"
            raise CallError(Cause.RECORD_NOT_FOUND, message)
        return pb.GetRecordResponse(record=records.whole(entry, unseal(entry), view))

    async def diff_session(
        self, request: pb.DiffSessionRequest, caller: Caller
    ) -> pb.DiffSessionResponse:
        view = View(reveal=caller.may_reveal(request.reveal))
        session_id = checked_id("session_id", request.session_id)
        end, skipped = _moment(request.end), 0
        if request.page_token:
            # The token fixes the end, so that pages agree while the session goes on.
            token = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", request.page_token)
            if token is None:
                raise invalid("`page_token` is not one that DiffSession gave")
            end, skipped = history.Moment(sequence=int(token[1])), int(token[2])
        found = await history.compare(self._reader, session_id, _moment(request.start), end)

        response = pb.DiffSessionResponse()
        if before := found.before:
            response.state_before = before.state_after
            response.fingerprint_before = before.fingerprint_after
        if after := found.after:
            response.state_after = after.state_after
            response.fingerprint_after = after.fingerprint_after
        size_bytes = 0
        for index, (change, written) in enumerate(found.differences[skipped:], skipped):
            if size_bytes > MIB:
                response.next_page_token = f"{found.end_sequence}-{index}"
                break
            difference = response.differences.add(
                change=records.field_change(change, view),
                written_by=records.without_body(written.entry, written.header),
            )
            size_bytes += difference.ByteSize()
        return response

    async def verify_ledger(
        self, request: pb.VerifyLedgerRequest, _caller: Caller
    ) -> pb.VerifyLedgerResponse:
        # Each check holds all of the state in memory, so they take turns.
        async with self._verifying:
            found = await verify(self._reader, decisions=request.decisions)
        return pb.VerifyLedgerResponse(
            intact=not found.problems,
            record_count=found.record_count,
            derived_count=found.derived_count,
            problems=[
                pb.LedgerProblem(chain=CHAIN, sequence=max(sequence, 0), message=message)
                for sequence, message in found.problems
            ],
            last_hash=found.tip.hash,
        )


class AuditService(AuditReads):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime.store.reader)
        self._runtime = runtime

    async def watch_records(
        self, request: pb.WatchRecordsRequest, _caller: Caller
    ) -> AsyncIterator[pb.WatchRecordsResponse]:
        wanted, view, loop = _filter(request.filter), View(), asyncio.get_running_loop()
        place = await pages.from_cursor(self._reader, request.cursor)
        if request.from_now and not request.cursor:
            place = await self._reader.tip()
        checkpoint_time = loop.time()
        while True:
            stopped = self._runtime.stopped
            page = await pages.read_page(self._reader, place, wanted)
            place = page.end
            if page.records or loop.time() >= checkpoint_time:
                shown = [records.for_page(entry, record, view) for entry, record in page.records]
                yield pb.WatchRecordsResponse(records=shown, cursor=pages.to_cursor(place))
                checkpoint_time = loop.time() + CHECKPOINT_INTERVAL_S
            if stopped and not page.more:
                raise CallError(
                    Cause.SHUTTING_DOWN, "the sidecar is stopping; resume from your cursor"
                )
            if not page.more:
                await self._runtime.wait_for_record(place.sequence, checkpoint_time - loop.time())


def _filter(asked: record_pb2.RecordFilter) -> pages.Filter:
    return pages.Filter(
        session_id=checked_id("session_id", asked.session_id, required=False),
        decision_id=checked_id("decision_id", asked.decision_id, required=False),
        include_shared=asked.include_shared,
        kinds=_members("kinds", enums.KIND, asked.kinds),
        verdicts=_members("verdicts", enums.VERDICT, asked.verdicts),
        fields=frozenset(asked.fields),
    )


def _members(name: str, numbers: dict[Any, int], asked: Iterable[int]) -> frozenset[str]:
    known = {number: member for member, number in numbers.items() if member}
    if not set(asked) <= known.keys():
        raise invalid(f"`{name}` holds a value that is unspecified, or unknown to this release")
    return frozenset(known[number] for number in asked)


def _moment(moment: pb.Moment) -> history.Moment | None:
    match moment.WhichOneof("at"):
        case "sequence":
            return history.Moment(sequence=min(moment.sequence, 10**17))
        case "time":
            return history.Moment(
                time_us=moment.time.seconds * 1_000_000 + moment.time.nanos // 1000
            )
    return None
