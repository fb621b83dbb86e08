"""Archives: records as compressed JSON Lines, whole enough to be checked against the chain."""

import asyncio
import gzip
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from statelatch_sidecar.domain.times import to_datetime
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.disk import sync
from statelatch_sidecar.ledger.pages import batches
from statelatch_sidecar.ledger.store import Entry, Extent, Reader

_DRAFT = ".draft-archive-"
_ABANDONED_S = 3600


async def write_archive(
    reader: Reader, after: Extent, until: Extent, folder: Path, ledger_id: bytes, now_us: int
) -> Path:
    """It appears whole and on disk, or not at all. Raises `StoreError` or `OSError`."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _remove_old_drafts(folder)
    counts = f"{sum(after.values()) + 1:012}-{sum(until.values()):012}"
    path = folder / f"{ledger_id.hex()[:8]}-{to_datetime(now_us):%Y%m%dT%H%M%SZ}-{counts}.jsonl.gz"
    descriptor, draft = tempfile.mkstemp(prefix=_DRAFT, dir=folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            async for entries in batches(reader, after, until, limit=1000):
                await asyncio.to_thread(_append, file, entries)
        await asyncio.to_thread(_publish, Path(draft), path)
    finally:
        Path(draft).unlink(missing_ok=True)
    return path


def _remove_old_drafts(folder: Path) -> None:
    """A crash leaves one, with bodies in it. A newer one may be another sidecar's."""
    for draft in folder.glob(f"{_DRAFT}*"):
        with suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_S:
                draft.unlink()


def _append(file: BinaryIO, entries: list[Entry]) -> None:
    """Members of gzip, one after another, read as one file."""
    file.write(gzip.compress(b"".join(map(_line, entries)), 6))


def _line(entry: Entry) -> bytes:
    """The header and the body are there byte for byte, so their digests can be made again."""
    # It raises if the record is damaged.
    unseal(entry)
    body = entry.body or b"null"
    members = {
        "number": entry.number,
        "hash": entry.hash.hex(),
        "salt": entry.salt and entry.salt.hex(),
        "header": msgspec.Raw(entry.header),
        "body": None if entry.dropped else msgspec.Raw(body),
    }
    if entry.dropped and entry.body:
        members["residue"] = msgspec.Raw(entry.body)
    return encode(members) + b"\n"


def _publish(draft: Path, path: Path) -> None:
    sync(draft)
    draft.replace(path)
    sync(path.parent)
    sync(path.parent.parent)
