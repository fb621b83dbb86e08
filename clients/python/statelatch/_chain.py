"""Checking records against the hash chain, from their header bytes alone."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from statelatch._errors import ChainBroken
from statelatch._payloads import distinct_members
from statelatch.v1 import decision_pb2, record_pb2
from statelatch.v1.record_pb2 import LedgerRecord

_TEXTS = (
    "session_id",
    "decision_id",
    "action",
    "actor",
    "instance",
    "policy_version",
    "state_before",
    "state_after",
    "fingerprint_before",
    "fingerprint_after",
)
_ENUMS: dict[str, Any] = {
    "kind": record_pb2.RecordKind,
    "source": record_pb2.Source,
    "verdict": decision_pb2.Verdict,
    "reason": decision_pb2.Reason,
    "outcome": decision_pb2.Outcome,
}


@dataclass(frozen=True)
class ChainHead:
    """The last checked record of a chain. Its hash, in hex, covers every record before it."""

    sequence: int = 0
    hash: str = "0" * 64


def follow(head: ChainHead, record: LedgerRecord, *, filtered: bool) -> ChainHead:
    """Check a record, and return the new head. No link can be checked across a filter's gap."""
    if problem := _altered(record) or _misplaced(head, record, filtered):
        raise ChainBroken(f"record {record.sequence} of chain {record.chain} {problem}")
    return ChainHead(record.sequence, record.hash.hex())


def _altered(record: LedgerRecord) -> str | None:
    if hashlib.sha256(record.header).digest() != record.hash:
        return "was altered: its hash is not that of its header"
    try:
        header = json.loads(record.header.decode(), object_pairs_hook=distinct_members)
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        return "has a header that is not a JSON object with distinct members"

    repeated: dict[str, Any] = {
        "chain": record.chain,
        "sequence": record.sequence,
        "previous_hash": record.previous_hash.hex(),
        "time_us": record.time.seconds * 1_000_000 + record.time.nanos // 1000,
        **{name: getattr(record, name) for name in _TEXTS},
    }
    # A header leaves out what is empty or zero.
    wrong = [name for name, value in repeated.items() if header.get(name, type(value)()) != value]
    wrong += [name for name in _ENUMS if not _is_named(name, getattr(record, name), header)]
    # The first revision is left out of a header, and a sidecar of that revision sends none.
    if header.get("engine_revision", 1) != (record.engine_revision or 1):
        wrong.append("engine_revision")
    return f"was altered: its `{wrong[0]}` is not what its header says" if wrong else None


def _is_named(field: str, number: int, header: dict[str, Any]) -> bool:
    enum = _ENUMS[field]
    if field not in header:
        return number == 0
    name = enum.Name(0).removesuffix("UNSPECIFIED") + str(header[field]).upper()
    numbers = dict(enum.items())
    # A name from a later release must come with a number from one too.
    return numbers[name] == number if name in numbers else number not in numbers.values()


def _misplaced(head: ChainHead, record: LedgerRecord, filtered: bool) -> str | None:
    if record.sequence <= head.sequence:
        return f"is out of order: it came after record {head.sequence}"
    if record.sequence > head.sequence + 1:
        return None if filtered else f"follows a gap: record {head.sequence + 1} is missing"
    if record.previous_hash.hex() != head.hash:
        return f"is on a fork: it does not follow the hash {head.hash}"
    return None
