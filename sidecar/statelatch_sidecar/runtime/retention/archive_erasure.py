"""Finding a person in a folder of archives, and taking their bodies out of it.

The ledger lists the hashes of the records that each erasure emptied, and a folder notes the last
erasure that it has followed. So a folder catches up after a crash, and after an erasure on another
sidecar of a fleet.
"""

import asyncio
import gzip
import zlib
from collections.abc import Iterator, Set
from pathlib import Path

import msgspec

from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Identity, Position
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.ledger.disk import write_whole
from statelatch_sidecar.ledger.rows import ERASURES, owner_of
from statelatch_sidecar.ledger.store import Damaged, Reader
from statelatch_sidecar.runtime.retention import archives
from statelatch_sidecar.runtime.retention.erasure import ArchivedTraces, ErasureRequest

_NULL = msgspec.Raw(b"null")
_ERASURES_A_PASS = 100


class _Header(msgspec.Struct):
    kind: str
    chain: int
    sequence: int
    session_id: str = ""
    session_previous: Position | None = None


class _Line(msgspec.Struct):
    hash: str
    header: _Header
    body: msgspec.Raw
    # Only in an archive of format 1.
    residue: msgspec.Raw = _NULL


class _Command(msgspec.Struct):
    entity: str = ""
    shared_key: str = ""


class _Body(msgspec.Struct):
    identity: Identity | None = None
    command: _Command | None = None


_read_line = msgspec.json.Decoder(_Line).decode
_read_body = msgspec.json.Decoder(_Body).decode


class ArchiveFolder:
    """One ledger's archives in one folder. The methods raise `StoreError` or `OSError`."""

    def __init__(self, path: Path, prefix: str) -> None:
        self._path, self._prefix = path, prefix
        self._followed = path / f".{prefix}-erased"

    def find(self, request: ErasureRequest, traces: ArchivedTraces) -> None:
        """Add what the archives hold of the request's target to `traces`. It blocks."""
        subject = request.subject
        quoted = encode(subject)[1:-1]
        # A session's id may be used again, so its records are followed by their links.
        linked: set[tuple[str, Position | None]] = set()
        for path in archives.list_archives(self._path, self._prefix):
            for text, line in _lines(path):
                header, has_body = line.header, line.body != _NULL
                is_theirs = (header.session_id, header.session_previous) in linked
                if not subject:
                    is_theirs = header.session_id == request.session_id
                elif has_body and quoted in text:
                    is_theirs |= _note_mention(line, subject, traces)
                if is_theirs and header.kind != Kind.ERASURE:
                    linked.add((header.session_id, Position(header.chain, header.sequence)))
                    if has_body:
                        traces.hashes.add(bytes.fromhex(line.hash))

    async def is_behind(self, reader: Reader) -> bool:
        """Whether the ledger has an erasure that this folder has not followed."""
        if not self._path.is_dir():
            return False
        return bool(await reader.rows_after(owner_of(ERASURES), await self._last(reader), None, 1))

    async def follow(self, reader: Reader) -> int:
        """Apply the erasures that are new to this folder. Return how many bodies that removed."""
        if not self._path.is_dir():
            return 0
        count, last = 0, await self._last(reader)
        archives.remove_drafts(self._path)
        while rows := await reader.rows_after(owner_of(ERASURES), last, None, _ERASURES_A_PASS):
            lists = (msgspec.json.decode(row.value or b"", type=list[bytes]) for row in rows)
            hashes = {hash_.hex() for listed in lists for hash_ in listed}
            for path in archives.list_archives(self._path, self._prefix):
                count += await asyncio.to_thread(_remove_bodies, path, hashes)
            last = rows[-1].part
            await asyncio.to_thread(write_whole, self._followed, last.encode())
        return count

    async def _last(self, reader: Reader) -> str:
        """Return the last erasure that was followed, if the ledger has it: a restore may not."""
        try:
            part = self._followed.read_text(encoding="ascii", errors="replace")
        except FileNotFoundError:
            return ""
        return part if await reader.rows_at([(owner_of(ERASURES), part)]) else ""


def _note_mention(line: _Line, subject: str, traces: ArchivedTraces) -> bool:
    """Note a line that has the subject's name. Return whether it gives their session's identity."""
    body = _read_body(line.body)
    if body.identity and body.identity.subject == subject:
        traces.shared.update(("shared", *pair) for pair in body.identity.shared_keys.items())
        return True
    if body.command and subject in body.command.shared_key:
        key = ("shared", body.command.entity, body.command.shared_key)
        traces.corrections.setdefault(key, set()).add(bytes.fromhex(line.hash))
    return False


def _remove_bodies(path: Path, hashes: Set[str]) -> int:
    """Write an archive again without these records' bodies, if it has any. Return their count."""

    def goes(line: _Line) -> bool:
        return line.hash in hashes and (line.body, line.residue) != (_NULL, _NULL)

    count = sum(goes(line) for _, line in _lines(path))
    if count:
        with archives.new_draft(path.parent) as (draft, file):
            with gzip.GzipFile("", "wb", archives.GZIP_LEVEL, file) as packed:
                for text, line in _lines(path):
                    packed.write(_without_body(text) if goes(line) else text)
            archives.publish(draft, file, path)
    return count


def _without_body(text: bytes) -> bytes:
    members = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    members.pop("residue", None)
    return encode(members | {"salt": _NULL, "body": _NULL}) + b"\n"


def _lines(path: Path) -> Iterator[tuple[bytes, _Line]]:
    try:
        with gzip.open(path) as file:
            for text in file:
                yield text, _read_line(text)
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError, UnicodeDecodeError):
        raise Damaged(f"the archive {path} is damaged; replace or remove it") from None
