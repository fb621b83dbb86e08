"""`AuditService`. It reads only the store, so a subscriber has no queue that could fill."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import UTC, datetime

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1 import record_pb2
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.domain.record import Retention
from statelatch_sidecar.domain.session import CircuitState, Position
from statelatch_sidecar.ledger import cursors, history, pages
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.loading import load_agent, load_retention
from statelatch_sidecar.ledger.store import Entry, Place, Reader
from statelatch_sidecar.ledger.verifying.verify import verify
from statelatch_sidecar.runtime.notifier import CommitNotifier
from statelatch_sidecar.server import enums
from statelatch_sidecar.server.access.caller import Caller
from statelatch_sidecar.server.audit import finding, records
from statelatch_sidecar.server.audit.explaining import Explainer
from statelatch_sidecar.server.audit.streaming import RecordStreams
from statelatch_sidecar.server.checks import checked_id, checked_page_token, time_us_of

# A store's integers are signed, and a request's are not.
_LARGEST_INTEGER = (1 << 63) - 1


class AuditService:
    """The RPCs that read a ledger.

    They need no runtime, so the commands also call them directly.
    """

    def __init__(self, reader: Reader, notifier: CommitNotifier) -> None:
        self._reader, self._streams = reader, RecordStreams(reader, notifier)
        self._explainer = Explainer(reader)
        self._verifying = asyncio.Lock()
        self._last_verification: pb.Verification | None = None

    async def list_records(
        self, request: pb.ListRecordsRequest, caller: Caller
    ) -> pb.ListRecordsResponse:
        view = caller.view(request.reveal)
        after, retention = await self._start(request.page_token, request)
        limit = min(request.page_size or 100, 1000)
        page, retention = await pages.read_kept_page(
            self._reader, after, retention, _filter(request.filter), limit
        )
        cursor = cursors.to_cursor(page.end, retention)
        return pb.ListRecordsResponse(
            records=[records.for_page(entry, record, view) for entry, record in page.records],
            next_page_token=cursor if page.more else "",
            cursor=cursor,
        )

    async def watch_records(
        self, request: pb.WatchRecordsRequest, _caller: Caller
    ) -> AsyncIterator[pb.WatchRecordsResponse]:
        wanted = _filter(request.filter)
        place, retention = await self._start(request.cursor, request)
        async with aclosing(self._streams.follow(place, retention, wanted)) as responses:
            async for response in responses:
                yield response

    async def get_record(
        self, request: pb.GetRecordRequest, caller: Caller
    ) -> pb.GetRecordResponse:
        view = caller.view(request.reveal)
        if request.policy_version:
            entry = await self._policy_entry(checked_id("policy_version", request.policy_version))
        elif request.number:
            entry = await self._entry_numbered(request.number)
        else:
            entry = await self._entry_at(request.chain or 1, request.sequence)
        return pb.GetRecordResponse(record=records.with_body(entry, unseal(entry), view))

    async def explain_record(
        self, request: pb.ExplainRecordRequest, caller: Caller
    ) -> pb.ExplainRecordResponse:
        reveal = caller.may_reveal(request.reveal)
        entry = await self._entry_numbered(request.number)
        return await self._explainer.explain(entry, request.max_shared_writes, reveal=reveal)

    async def diff_session(
        self, request: pb.DiffSessionRequest, caller: Caller
    ) -> pb.DiffSessionResponse:
        view = caller.view(request.reveal)
        session_id = checked_id("session_id", request.session_id)
        end, skipped = _moment(request.end), 0
        if token := checked_page_token(request.page_token, "[0-9]{1,18}-[0-9]{1,18}"):
            # The token fixes the end, so that pages agree while the session goes on.
            end_number, skipped = map(int, token.split("-"))
            end = history.Moment(number=end_number)
        start, limit = _moment(request.start), request.max_shared_writes
        found = await history.compare(self._reader, session_id, start, end, limit)

        response = pb.DiffSessionResponse(busy_entities=found.busy, unknown_fields=found.unknown)
        if before := found.before:
            response.state_before = before.state_after
            response.fingerprint_before = before.fingerprint_after
        if after := found.after:
            response.state_after = after.state_after
            response.fingerprint_after = after.fingerprint_after
        size_bytes = 0
        for index, (change, written) in enumerate(found.differences[skipped:], skipped):
            if size_bytes > MIB:
                response.next_page_token = f"{found.end_number}-{index}"
                break
            difference = response.differences.add(
                change=records.field_change(change, view),
                written_by=records.without_body(written.entry, written.header),
            )
            size_bytes += difference.ByteSize()
        return response

    async def verify_ledger(
        self, request: pb.VerifyLedgerRequest, caller: Caller
    ) -> pb.VerifyLedgerResponse:
        # One at a time, so that their memory and their scratch files do not add up.
        async with self._verifying:
            start = datetime.now(UTC)
            found = await verify(self._reader, decisions=request.decisions)
        result = pb.VerifyLedgerResponse(
            intact=not found.problems,
            record_count=found.record_count,
            derived_count=found.derived_count,
            problems=_problems(found.problems),
            skipped_count=found.skipped_count,
            revised_count=found.revised_count,
            revised=_problems(found.revised),
            heads=[
                pb.ChainHead(chain=chain, sequence=tip.sequence, hash=tip.hash)
                for chain, tip in sorted(found.tips.items())
            ],
        )
        self._last_verification = pb.Verification(actor=caller.actor, result=result)
        self._last_verification.time.FromDatetime(start)
        return result

    async def list_decisions(
        self, request: pb.ListDecisionsRequest, _caller: Caller
    ) -> pb.ListDecisionsResponse:
        return await finding.list_decisions(self._reader, request)

    async def search(self, request: pb.SearchRequest, _caller: Caller) -> pb.SearchResponse:
        return await finding.search(self._reader, request)

    async def get_status(
        self, _request: pb.GetStatusRequest, _caller: Caller
    ) -> pb.GetStatusResponse:
        agent = await load_agent(self._reader)
        states = {backend: circuit.state for backend, circuit in agent.circuits.items()}
        return pb.GetStatusResponse(
            policy_version=_version_of((await self._reader.policy_entries())[-1]),
            agent_paused=agent.paused,
            circuits={name: s for name, s in states.items() if s is not CircuitState.CLOSED},
            last_verification=self._last_verification,
        )

    async def _policy_entry(self, version: str) -> Entry:
        for entry in reversed(await self._reader.policy_entries()):
            if _version_of(entry) == version:
                return entry
        raise CallError(Cause.RECORD_NOT_FOUND, f"the ledger has no policy `{version}`")

    async def _entry_numbered(self, number: int) -> Entry:
        if entry := await self._reader.entry_numbered(min(number, _LARGEST_INTEGER)):
            return entry
        raise CallError(Cause.RECORD_NOT_FOUND, f"the ledger has no record {number}")

    async def _entry_at(self, chain: int, sequence: int) -> Entry:
        if found := await self._reader.entries_at(
            [Position(chain, min(sequence, _LARGEST_INTEGER))]
        ):
            return found[0]
        raise CallError(Cause.RECORD_NOT_FOUND, f"chain {chain} has no record {sequence}")

    async def _start(
        self, cursor: str, request: pb.ListRecordsRequest | pb.WatchRecordsRequest
    ) -> tuple[Place, Retention]:
        """Return the place at which a list or a stream begins, and the state of retention."""
        reader = self._reader
        retention = await load_retention(reader)
        if not cursor and getattr(request, "from_now", False):
            return await reader.tips(), retention
        if not cursor and request.HasField("start_time"):
            return await cursors.place_before(reader, time_us_of(request.start_time)), retention
        return await cursors.from_cursor(reader, cursor, retention), retention


def _version_of(entry: Entry) -> str:
    return unseal(entry).header.policy_version


def _filter(asked: record_pb2.RecordFilter) -> pages.Filter:
    return pages.Filter(
        session_id=checked_id("session_id", asked.session_id, required=False),
        decision_id=checked_id("decision_id", asked.decision_id, required=False),
        include_shared=asked.include_shared,
        kinds=enums.members("kinds", enums.KIND, asked.kinds),
        verdicts=enums.members("verdicts", enums.VERDICT, asked.verdicts),
        fields=frozenset(asked.fields),
    )


def _moment(moment: pb.Moment) -> history.Moment | None:
    match moment.WhichOneof("at"):
        case "number":
            return history.Moment(number=min(moment.number, 10**17))
        case "time":
            return history.Moment(time_us=time_us_of(moment.time))
    return None


def _problems(found: list[tuple[Position, str]]) -> list[pb.LedgerProblem]:
    return [pb.LedgerProblem(chain=at.chain, sequence=at.sequence, message=m) for at, m in found]
