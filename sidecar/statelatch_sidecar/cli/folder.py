"""`AuditService` answered in this process, from a data folder that is opened read-only."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.cli.connection import NoRecord
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.ledger import Damaged
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.errors import CallError, Cause, StartError
from statelatch_sidecar.ledger.pages import to_cursor
from statelatch_sidecar.ledger.sqlite_reader import FILE_NAME, SqliteReader
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.server.access import ADMIN
from statelatch_sidecar.server.audit import AuditReads
from statelatch_sidecar.server.handlers import method_name

_POLL_INTERVAL_S = 0.2


class Folder:
    def __init__(self, path: Path, reader: SqliteReader) -> None:
        self.name = str(path)
        self._reader = reader
        self._reads = AuditReads(reader)

    async def call(self, rpc: str, request: object) -> Any:
        with self._explained():
            return await getattr(self._reads, method_name(rpc))(request, ADMIN)

    async def watch(
        self, request: pb.WatchRecordsRequest
    ) -> AsyncIterator[pb.WatchRecordsResponse]:
        """Nothing tells another process of a commit, so this looks again and again."""
        cursor = request.cursor
        with self._explained():
            if request.from_now and not cursor:
                cursor = to_cursor(await self._reader.tip())
            while True:
                tip = await self._reader.tip()
                asked = pb.ListRecordsRequest(filter=request.filter, page_token=cursor)
                page = await self._reads.list_records(asked, ADMIN)
                # The last page names no cursor. What it holds past `tip` is for the next round.
                records = [
                    r for r in page.records if page.next_page_token or r.sequence <= tip.sequence
                ]
                cursor = page.next_page_token or to_cursor(tip)
                yield pb.WatchRecordsResponse(records=records, cursor=cursor)
                if not page.next_page_token:
                    await asyncio.sleep(_POLL_INTERVAL_S)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        advice = "run `statelatch verify`"
        try:
            yield
        except CallError as error:
            kind = NoRecord if error.cause is Cause.RECORD_NOT_FOUND else Stop
            raise kind(printable(str(error))) from None
        except StoreError as error:
            raise Damaged(printable(f"{error}; {advice}")) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            # The decoder's own text may quote a secret.
            raise Damaged(f"a record in {self.name} cannot be read; {advice}") from None


@asynccontextmanager
async def open_folder(path: Path) -> AsyncIterator[Folder]:
    if not (path / FILE_NAME).is_file():
        advice = "name the folder of `statelatch serve` with --data, or a sidecar with --sidecar"
        raise Stop(f"{path} holds no ledger; {advice}")
    try:
        reader = await SqliteReader.open(path)
    except (StartError, StoreError) as error:
        raise Damaged(printable(str(error))) from None
    try:
        yield Folder(path, reader)
    finally:
        await reader.close()
