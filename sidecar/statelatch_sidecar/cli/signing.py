"""A checkpoint: the last record of each chain, signed with a key that no sidecar holds."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key

from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.cli.connection import NoRecord
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.ledger import Audit


class Head(msgspec.Struct, forbid_unknown_fields=True):
    chain: int
    sequence: int
    hash: str


class Checkpoint(msgspec.Struct, forbid_unknown_fields=True):
    time: str
    heads: list[Head]
    signature: bytes


def sign(time: str, heads: list[Head], key: Ed25519PrivateKey) -> bytes:
    checkpoint = Checkpoint(time, heads, key.sign(_signed_text(time, heads)))
    return msgspec.json.format(msgspec.json.encode(checkpoint)) + b"\n"


async def problems(audit: Audit, path: Path, key: Ed25519PublicKey) -> list[pb.LedgerProblem]:
    """In an intact chain, one record's hash stands for all that came before it."""
    try:
        saved = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Checkpoint)
        key.verify(saved.signature, _signed_text(saved.time, saved.heads))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return [pb.LedgerProblem(message=f"{path} is not a checkpoint: {error}")]
    except InvalidSignature:
        return [pb.LedgerProblem(message=f"{path} was changed, or signed with another key")]
    found = []
    for head in saved.heads:
        chain, sequence = head.chain, head.sequence
        try:
            request = pb.GetRecordRequest(chain=chain, sequence=sequence)
            record = (await audit.call("GetRecord", request)).record
            fault = "" if record.hash.hex() == head.hash else "the chain was rebuilt, or is another"
        except NoRecord:
            fault = "the chain was shortened"
        if fault:
            message = f"it is not there as it was signed at {saved.time}: {fault}"
            found.append(pb.LedgerProblem(chain=chain, sequence=sequence, message=message))
    return found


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


def _signed_text(time: str, heads: Sequence[Head]) -> bytes:
    lines = ["statelatch checkpoint 1", time, *(f"{h.chain} {h.sequence} {h.hash}" for h in heads)]
    # Otherwise a head could be moved into `time`, out of the check and under the same signature.
    if any("\n" in line for line in lines):
        raise InvalidSignature
    return "".join(f"{line}\n" for line in lines).encode()
