"""A ledger's sessions as recorded conversations."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from tempfile import TemporaryFile

from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.decision import Outcome
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.values import json_text, masked
from statelatch_sidecar.formats.transcripts import Conversation, RecordedCall, UserMessage
from statelatch_sidecar.formats.transcripts.spool import Spool
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.store import Reader, extent_of


async def ledger_conversations(
    reader: Reader, on_progress: Callable[[int], None]
) -> AsyncIterator[Conversation]:
    """Each session whose records are whole, with its secrets masked.

    Sessions overlap, so their records wait in a temporary file until the ledger has been read.
    """
    with TemporaryFile() as file:
        spool: Spool[Record] = Spool(file)
        offsets: dict[str, list[int]] = {}
        cut_short, read = set(), 0
        async for entries in batches(reader, {}, extent_of(await reader.tips())):
            on_progress(read := read + len(entries))
            for entry in (entry for entry in entries if entry.session_id):
                if entry.dropped:
                    cut_short.add(entry.session_id)
                elif (record := unseal(entry)).body.command:
                    offsets.setdefault(record.header.session_id, []).append(spool.put(record))
        for session_id in offsets:
            if session_id not in cut_short:
                yield _conversation(session_id, [spool.get(each) for each in offsets[session_id]])


def _conversation(session_id: str, records: list[Record]) -> Conversation:
    steps: dict[str, UserMessage | RecordedCall] = {}
    for turn, record in enumerate(records):
        body, time_us = record.body, record.header.time_us
        match body.command:
            case commands.SendEvent(decision_id=key) if body.user_message is not None:
                steps[key] = UserMessage(body.user_message, time_us)
            case commands.Propose(decision_id=key) if body.decision and body.decision.action:
                params = body.command.params_json
                if body.withhold or params is None:
                    params = json_text(masked(body.decision.params, body.decision.secrets))
                steps[key] = RecordedCall(body.decision.action, params, turn, time_us=time_us)
            case commands.Report(decision_id=key) as report:
                if isinstance(call := steps.get(key), RecordedCall):
                    steps[key] = _reported(call, report, record)
    return Conversation(session_id, tuple(steps.values()))


def _reported(call: RecordedCall, report: commands.Report, record: Record) -> RecordedCall:
    error = report.unknown if report.answered else report.error
    settlement = record.body.settlement
    if error is not None:
        return replace(call, result="" if record.body.withhold else error, failed=True)
    if report.result_text is None and not report.packed:
        return call
    is_failure = bool(settlement and settlement.outcome is Outcome.FAILED)
    if record.body.withhold or report.result_text is None:
        kept = masked(settlement.result, settlement.secrets) if settlement else None
        return replace(call, result="" if kept is None else json_text(kept), failed=is_failure)
    return replace(call, result=report.result_text, failed=is_failure)
