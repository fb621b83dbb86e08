"""`AuditService` answered in this process, from a ledger that is opened read-only."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.failures import LedgerDamaged, failure
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.errors import CallError, StartError
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.sqlite.reader import FILE_NAME
from statelatch_sidecar.ledger.store import Reader, StoreError
from statelatch_sidecar.runtime.notifier import CommitNotifier
from statelatch_sidecar.server.access.caller import ADMIN
from statelatch_sidecar.server.audit.service import AuditService
from statelatch_sidecar.server.transport.handlers import method_name


class DirectAudit:
    def __init__(self, name: str, reader: Reader) -> None:
        self.name = name
        self._service = AuditService(reader, CommitNotifier(shared=True))

    async def call(self, rpc: str, request: object) -> Any:
        with self._explained():
            return await getattr(self._service, method_name(rpc))(request, ADMIN)

    async def watch(
        self, request: pb.WatchRecordsRequest
    ) -> AsyncIterator[pb.WatchRecordsResponse]:
        with self._explained():
            async for response in self._service.watch_records(request, ADMIN):
                yield response

    @contextmanager
    def _explained(self) -> Iterator[None]:
        advice = "run `statelatch verify`"
        try:
            yield
        except CallError as error:
            raise failure(error.cause.name, printable(str(error))) from None
        except StoreError as error:
            raise LedgerDamaged(printable(f"{error}; {advice}")) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            # The decoder's own text may quote a secret.
            raise LedgerDamaged(f"a record in {self.name} cannot be read; {advice}") from None


@asynccontextmanager
async def open_directly(folder: Path, url: str = "") -> AsyncIterator[DirectAudit]:
    if not (url or (folder / FILE_NAME).is_file()):
        advice = "name the folder of `statelatch serve` with --data, or a sidecar with --sidecar"
        raise Stop(f"{folder} holds no ledger; {advice}")
    location = Location(folder, url)
    try:
        reader = await location.open_reader()
    except (StartError, StoreError) as error:
        # A database that cannot be reached says nothing of the ledger in it.
        raise (Stop if url else LedgerDamaged)(printable(str(error))) from None
    try:
        yield DirectAudit(str(location), reader)
    finally:
        await reader.close()
