"""Copy a stopped sidecar's SQLite ledger into an empty PostgreSQL database, and verify both.

The exit status is 1 when either is not intact.
"""

import argparse
import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.options import add_data, add_store, data_folder, store_variable
from statelatch_sidecar.cli.stored_ledger import require_ledger
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.ledger.disk import write_whole
from statelatch_sidecar.ledger.locations import COPIED_NAME, Location
from statelatch_sidecar.ledger.postgres.copying import copy_into
from statelatch_sidecar.ledger.postgres.store import PostgresStore
from statelatch_sidecar.ledger.sqlite.store import SqliteStore
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.ledger.verifying.verify import verify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser, "the data folder to copy")
    add_store(parser, "the database to fill")


def run(options: argparse.Namespace) -> int:
    folder, url = data_folder(options), options.store or store_variable()
    if not url:
        raise Stop("name the database with --store postgresql://USER@HOST/DATABASE")
    require_ledger(Location(folder))
    try:
        print(asyncio.run(_copy(folder, url)))
    except (StartError, StoreError) as error:
        raise Stop(error) from None
    print(f"No sidecar will serve the ledger in {folder} again. Keep it only as a backup.")
    return SUCCESS


async def _copy(folder: Path, url: str) -> str:
    async with AsyncExitStack() as opened:
        # The store, and not a reader, since its lock shows that no sidecar is running.
        source = await SqliteStore.open(folder)
        opened.push_async_callback(source.close)
        original = await verify(source.reader)
        if original.problems:
            raise Stop(f"Nothing is copied: run `statelatch verify --data {folder}`.", FINDING)
        target = await PostgresStore.open(url)
        opened.push_async_callback(target.close)
        await copy_into(target, source.reader)
        if await verify(target.reader) != original:
            raise Stop("The copy differs: run `statelatch verify --store URL`.", FINDING)
        write_whole(folder / COPIED_NAME, f"{target.name}\n".encode())
        return f"{count(original.record_count, 'record')} copied to {target.name}, and verified."
