"""Archives: records as compressed JSON Lines, whole enough to be checked against the chain."""

import asyncio
import gzip
import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
_SUFFIX = ".jsonl.gz"
_ABANDONED_S = 3600
GZIP_LEVEL = 6


async def write_archive(
    reader: Reader, after: Extent, until: Extent, folder: Path, prefix: str, now_us: int
) -> Path:
    """Archive the records between two extents, whole and on disk or not at all.

    Raises `StoreError` or `OSError`.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    remove_drafts(folder, _ABANDONED_S)
    counts = f"{sum(after.values()) + 1:012}-{sum(until.values()):012}"
    name = f"{prefix}-{to_datetime(now_us):%Y%m%dT%H%M%SZ}-{counts}{_SUFFIX}"
    with new_draft(folder) as (draft, file):
        async for entries in batches(reader, after, until, limit=1000):
            await asyncio.to_thread(_append, file, entries)
        await asyncio.to_thread(publish, draft, file, folder / name)
    return folder / name


def list_archives(folder: Path, prefix: str) -> list[Path]:
    """Return a ledger's archives in the order of their first records."""
    paths = folder.glob(f"{prefix}-*-*-*{_SUFFIX}")
    return sorted(paths, key=lambda path: path.name.split("-")[2:])


@contextmanager
def new_draft(folder: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Make a file of mode 0600, which is removed at the end unless it was published."""
    descriptor, name = tempfile.mkstemp(prefix=_DRAFT, dir=folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield Path(name), file
    finally:
        Path(name).unlink(missing_ok=True)


def publish(draft: Path, file: BinaryIO, path: Path) -> None:
    """Give a draft its name, and put both on disk."""
    file.flush()
    os.fsync(file.fileno())
    draft.replace(path)
    sync(path.parent)
    sync(path.parent.parent)


def remove_drafts(folder: Path, age_s: float = -math.inf) -> None:
    """Remove the drafts that crashes left, which hold bodies. A recent one may still be in use."""
    for draft in folder.glob(f"{_DRAFT}*"):
        with suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > age_s:
                draft.unlink()


def _append(file: BinaryIO, entries: list[Entry]) -> None:
    """Add a gzip member. Readers take a series of members for one stream."""
    file.write(gzip.compress(b"".join(map(_line, entries)), GZIP_LEVEL))


def _line(entry: Entry) -> bytes:
    """Return a record's line. It has the header and the body byte for byte, for their digests."""
    # It raises if the record is damaged.
    unseal(entry)
    # A residue may hold an erased person's map keys, so it must not outlast the store's copy.
    body = None if entry.dropped else msgspec.Raw(entry.body or b"null")
    members = {
        "number": entry.number,
        "hash": entry.hash.hex(),
        "salt": entry.salt and entry.salt.hex(),
        "header": msgspec.Raw(entry.header),
        "body": body,
    }
    return encode(members) + b"\n"
