"""Records as the contract's messages."""

from statelatch.v1 import record_pb2
from statelatch_sidecar.domain.entity import Change
from statelatch_sidecar.domain.limits import MIB
from statelatch_sidecar.domain.record import Header, Record
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.ledger.masking import View, shown_changes
from statelatch_sidecar.ledger.store import Entry
from statelatch_sidecar.server import enums, replies

# A client takes 4 MiB by default, and one record that it could not take would end its stream.
_LARGEST_IN_PAGE_BYTES = 3 * MIB


def without_body(entry: Entry, header: Header) -> record_pb2.LedgerRecord:
    return record_pb2.LedgerRecord(
        chain=header.chain,
        sequence=header.sequence,
        number=entry.number,
        instance=header.instance,
        engine_revision=header.engine_revision,
        body_dropped=entry.dropped,
        kind=enums.KIND[header.kind],
        session_id=header.session_id,
        decision_id=header.decision_id,
        header=entry.header,
        hash=entry.hash,
        previous_hash=bytes.fromhex(header.previous_hash),
        time=replies.timestamp(header.time_us),
        action=header.action,
        verdict=enums.VERDICT[header.verdict],
        reason=enums.REASON[header.reason],
        outcome=enums.OUTCOME[header.outcome],
        actor=header.actor,
        source=enums.SOURCE[header.source],
        policy_version=header.policy_version,
        fingerprint_before=header.fingerprint_before,
        fingerprint_after=header.fingerprint_after,
        state_before=header.state_before,
        state_after=header.state_after,
    )


def with_findings(entry: Entry, record: Record) -> record_pb2.LedgerRecord:
    body, message = record.body, without_body(entry, record.header)
    found = body.decision or body.settlement
    message.message = body.decision.message if body.decision else body.message
    message.findings.extend(replies.findings(found.findings if found else ()))
    return message


def with_body(entry: Entry, record: Record, view: View) -> record_pb2.LedgerRecord:
    body, message = record.body, with_findings(entry, record)
    message.changes.extend(field_change(change, view) for change in shown_changes(body))
    message.body_json = json_text(view.body(body))
    return message


def for_page(entry: Entry, record: Record, view: View) -> record_pb2.LedgerRecord:
    """Return a record with its body, unless that would make a page too large."""
    message = with_body(entry, record, view)
    if message.ByteSize() > _LARGEST_IN_PAGE_BYTES:
        message = without_body(entry, record.header)
        message.body_omitted = True
    return message


def field_change(change: Change, view: View) -> record_pb2.FieldChange:
    shown = view.change(change)
    for side in shown.keys() & {"old", "new"}:
        shown[f"{side}_json"] = json_text(shown.pop(side))
    return record_pb2.FieldChange(**shown)
