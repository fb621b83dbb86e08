"""`AuditService` answered in this process, from a ledger that is opened read-only."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.cli.failures import failure
from statelatch_sidecar.cli.stored_ledger import damage_explained, stored_ledger
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.store import Reader
from statelatch_sidecar.runtime.notifier import CommitNotifier
from statelatch_sidecar.server.access.caller import ADMIN
from statelatch_sidecar.server.audit.service import AuditService
from statelatch_sidecar.server.transport.handlers import method_name


class DirectAudit:
    """Calls the service's methods as an admin would. Every failure is a `Stop`."""

    def __init__(self, location: Location, reader: Reader) -> None:
        self.name = str(location)
        self._location = location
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
        try:
            with damage_explained(self._location):
                yield
        except CallError as error:
            raise failure(error.cause.name, printable(str(error))) from None


@asynccontextmanager
async def open_directly(folder: Path, url: str = "") -> AsyncIterator[DirectAudit]:
    location = Location(folder, url)
    async with stored_ledger(location) as reader:
        yield DirectAudit(location, reader)
