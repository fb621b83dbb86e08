"""Sealing a record into the hash chain, and opening one again."""

import hashlib
import os
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from statelatch_sidecar.domain.record import ENGINE_REVISION, Body, Header, Record
from statelatch_sidecar.domain.session import Position
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.store import Damaged, Entry, Lease

read_header = msgspec.json.Decoder(Header).decode
read_body = msgspec.json.Decoder(Body).decode


def seal(
    record: Record, lease: Lease, session_previous: Position | None, instance: str
) -> tuple[Record, Entry]:
    """Give a record its place after the lease's tip. Return it, and its stored entry."""
    body, salt = encode(record.body), os.urandom(16)
    chain, sequence = lease.chain, lease.tip.sequence + 1
    header = replace(
        record.header,
        engine_revision=ENGINE_REVISION,
        instance=instance,
        chain=chain,
        sequence=sequence,
        session_previous=session_previous,
        body_digest=body_digest(salt, body),
        previous_hash=lease.tip.hash.hex(),
    )
    hashed = encode(header)
    about = (str(header.kind), header.session_id or None, header.decision_id or None)
    entry = Entry(chain, sequence, *about, hashed, hash_of(hashed), salt, body)
    return Record(header, record.body), entry


def unseal(entry: Entry) -> Record:
    """Return an entry's record, or raise `Damaged`.

    A dropped body reads as empty, or as its residue.
    """
    with suppress(msgspec.DecodeError, UnicodeDecodeError, TypeError):
        header, salt, body = read_header(entry.header), entry.salt, entry.body or b"{}"
        # A changed digit still parses, and a repeat would get a grant that nothing has checked.
        if hash_of(entry.header) == entry.hash and (
            salt is None or body_digest(salt, body) == header.body_digest
        ):
            return Record(header, read_body(body))
    raise Damaged(f"record {entry.number} is damaged")


def hash_of(header: bytes) -> bytes:
    """Return the hash that stands for a record in its chain."""
    return hashlib.sha256(header).digest()


def body_digest(salt: bytes, body: bytes) -> str:
    """Return a body's digest.

    Without the salt, a million guesses would find a six-digit code in it.
    """
    return hashlib.sha256(salt + body).hexdigest()


def residue_digest(header: Header, residue: bytes | None) -> str:
    """Return a residue's digest, salted with the digest of the body that it replaced."""
    return body_digest(header.body_digest.encode(), residue or b"")
