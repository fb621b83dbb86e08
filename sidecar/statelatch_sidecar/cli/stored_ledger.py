"""Reading a ledger in its store, with no sidecar."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import msgspec

from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.failures import LedgerDamaged
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.sqlite.reader import FILE_NAME
from statelatch_sidecar.ledger.store import Reader, StoreError


@asynccontextmanager
async def stored_ledger(location: Location) -> AsyncIterator[Reader]:
    """Open a ledger read-only. Whatever is wrong with it ends the command."""
    require_ledger(location)
    try:
        reader = await location.open_reader()
    except (StartError, StoreError) as error:
        # A database that cannot be reached says nothing of the ledger in it.
        raise (Stop if location.url else LedgerDamaged)(printable(str(error))) from None
    try:
        with damage_explained(location):
            yield reader
    finally:
        await reader.close()


def require_ledger(location: Location) -> None:
    if not (location.url or (location.folder / FILE_NAME).is_file()):
        raise Stop(f"{location} holds no ledger; name the folder of `statelatch serve` with --data")


@contextmanager
def damage_explained(location: Location) -> Iterator[None]:
    """Raise `LedgerDamaged` in place of an error of the store, or of a record's decoder."""
    advice = "run `statelatch verify`"
    try:
        yield
    except StoreError as error:
        raise LedgerDamaged(printable(f"{error}; {advice}")) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        # The decoder's own text may quote a secret.
        raise LedgerDamaged(f"a record in {location} cannot be read; {advice}") from None
