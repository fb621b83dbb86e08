"""Opening a sidecar's ledger in its store, for a command that reads all of it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from statelatch_sidecar.cli.exits import FINDING, Stop
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.sqlite.reader import FILE_NAME
from statelatch_sidecar.ledger.store import Reader, StoreError

_ADVICE = "run `statelatch verify`"


@asynccontextmanager
async def stored_ledger(location: Location) -> AsyncIterator[Reader]:
    """A reader of the ledger. Whatever is wrong with the ledger ends the command."""
    if not (location.url or (location.folder / FILE_NAME).is_file()):
        raise Stop(f"{location} holds no ledger; name the folder of `statelatch serve` with --data")
    try:
        reader = await location.open_reader()
        try:
            yield reader
        finally:
            await reader.close()
    except (StartError, StoreError) as error:
        raise Stop(printable(f"{error}; {_ADVICE}"), FINDING) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        # The decoder's own text may quote a secret.
        raise Stop(f"a record in {location} cannot be read; {_ADVICE}", FINDING) from None
