"""Sealing a record into the hash chain, and opening one again."""

import hashlib
import os

import msgspec
from msgspec.structs import replace

from statelatch_sidecar.domain.record import Body, Header, Record
from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.store import CHAIN, Entry, StoreError, Tip

read_header = msgspec.json.Decoder(Header).decode
read_body = msgspec.json.Decoder(Body).decode


def seal(record: Record, tip: Tip, session_previous: Position | None) -> tuple[Record, Entry]:
    body, salt = encode(record.body), os.urandom(16)
    header = replace(
        record.header,
        chain=CHAIN,
        sequence=tip.sequence + 1,
        session_previous=session_previous,
        body_digest=body_digest(salt, body),
        previous_hash=tip.hash.hex(),
    )
    hashed = encode(header)
    ids = (header.session_id or None, header.decision_id or None)
    entry = Entry(header.sequence, header.kind.value, *ids, hashed, hash_of(hashed), salt, body)
    return Record(header, record.body), entry


def unseal(entry: Entry) -> Record:
    try:
        return Record(read_header(entry.header), read_body(entry.body))
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise StoreError(f"record {entry.sequence} is damaged; run `statelatch verify`") from None


def hash_of(header: bytes) -> bytes:
    return hashlib.sha256(header).digest()


def body_digest(salt: bytes, body: bytes) -> str:
    """Unsalted, this would give up a six-digit code in the body to a million guesses."""
    return hashlib.sha256(salt + body).hexdigest()
