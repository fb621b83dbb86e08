"""A checkpoint: the last record of each chain, signed with a key that no sidecar holds."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key

from statelatch import ChainBroken, _chain
from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.failures import RecordNotFound
from statelatch_sidecar.cli.ledger import Audit
from statelatch_sidecar.ledger.cursors import to_cursor
from statelatch_sidecar.ledger.store import Tip


class SignedHead(msgspec.Struct, forbid_unknown_fields=True):
    """The last record of one chain when the checkpoint was made."""

    chain: int
    sequence: int
    hash: str


class Checkpoint(msgspec.Struct, forbid_unknown_fields=True):
    """The content of a checkpoint's file."""

    time: str
    heads: list[SignedHead]
    signature: bytes


def sign(time: str, heads: list[SignedHead], key: Ed25519PrivateKey) -> bytes:
    checkpoint = Checkpoint(time, heads, key.sign(_signed_text(time, heads)))
    return msgspec.json.format(msgspec.json.encode(checkpoint)) + b"\n"


async def verify_against(
    audit: Audit, request: pb.VerifyLedgerRequest, path: Path, key: Ed25519PublicKey
) -> pb.VerifyLedgerResponse:
    """Verify the ledger, and that it holds all that the checkpoint signed."""
    # Read first, since a checkpoint that is renewed meanwhile would be ahead of what was verified.
    data = path.read_bytes()
    found: pb.VerifyLedgerResponse = await audit.call("VerifyLedger", request)
    try:
        saved = msgspec.json.decode(data.decode("utf-8-sig"), type=Checkpoint)
        key.verify(saved.signature, _signed_text(saved.time, saved.heads))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        found.problems.add(message=f"{path} is not a checkpoint: {error}")
    except InvalidSignature:
        found.problems.add(message=f"{path} was changed, or signed with another key")
    else:
        faults = [(head, await _fault(audit, head)) for head in saved.heads]
        if found.intact and not any(fault for _, fault in faults):
            unjoined = await _unjoined(audit, saved.heads, found.heads)
            faults = [(head, "the chain was replaced while it was checked") for head in unjoined]
        for head, fault in faults:
            if fault:
                message = f"it is not there as it was signed at {saved.time}: {fault}"
                found.problems.add(chain=head.chain, sequence=head.sequence, message=message)
    found.intact &= not found.problems
    return found


async def _fault(audit: Audit, head: SignedHead) -> str:
    try:
        request = pb.GetRecordRequest(chain=head.chain, sequence=head.sequence)
        record = (await audit.call("GetRecord", request)).record
    except RecordNotFound:
        return "the chain was shortened"
    return "" if record.hash.hex() == head.hash else "the chain was rebuilt, or is another"


async def _unjoined(
    audit: Audit, signed: list[SignedHead], verified: Iterable[pb.ChainHead]
) -> list[SignedHead]:
    """Return the signed heads from which no unbroken chain leads to the verified heads.

    Whoever can write the database could show each call a different chain.
    """
    goals = {head.chain: head.hash.hex() for head in verified}
    behind = {
        h.chain: _chain.ChainHead(h.sequence, h.hash)
        for h in signed
        if h.hash != goals.get(h.chain)
    }
    cursor = to_cursor(
        {head.chain: Tip(head.sequence, bytes.fromhex(head.hash)) for head in signed}
    )
    with suppress(ChainBroken):
        while cursor and behind:
            request = pb.ListRecordsRequest(page_token=cursor, page_size=1000)
            page = await audit.call("ListRecords", request)
            cursor = page.next_page_token
            for record in (record for record in page.records if record.chain in behind):
                behind[record.chain] = _chain.follow(behind[record.chain], record, filtered=False)
                if record.hash.hex() == goals.get(record.chain):
                    del behind[record.chain]
    return [head for head in signed if head.chain in behind]


def private_key(path: Path) -> Ed25519PrivateKey:
    try:
        if isinstance(key := load_pem_private_key(path.read_bytes(), None), Ed25519PrivateKey):
            return key
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    advice = "make one with `openssl genpkey -algorithm ed25519`"
    raise Stop(f"{path} is not an Ed25519 private key in PEM, without a password; {advice}")


def public_key(path: Path) -> Ed25519PublicKey:
    try:
        if isinstance(key := load_pem_public_key(path.read_bytes()), Ed25519PublicKey):
            return key
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise Stop(f"{path} is not an Ed25519 public key in PEM; make it with `openssl pkey -pubout`")


def _signed_text(time: str, heads: Sequence[SignedHead]) -> bytes:
    lines = ["statelatch checkpoint 1", time, *(f"{h.chain} {h.sequence} {h.hash}" for h in heads)]
    # Otherwise a head could be moved into `time`, out of the check and under the same signature.
    if any("\n" in line for line in lines):
        raise InvalidSignature
    return "".join(f"{line}\n" for line in lines).encode()
