"""Reading the ledger through `AuditService`, whether a sidecar answers or this process does."""

import argparse
import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Protocol

from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.audit_client.reader import LedgerReader
from statelatch_sidecar.cli.connection import add_connection, connect
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.options import add_reveal, data_folder, store_url, variable


class Audit(Protocol):
    """`AuditService`, at a sidecar or in this process. Every failure is a `Stop`."""

    name: str

    async def call(self, rpc: str, request: object) -> Any: ...

    def watch(self, request: pb.WatchRecordsRequest) -> AsyncIterator[pb.WatchRecordsResponse]: ...


class Ledger(LedgerReader):
    """A reader whose service can also be named and watched."""

    audit: Audit


def add_ledger(parser: argparse.ArgumentParser, *, reveal: bool) -> None:
    add_reveal(parser, offered=reveal)
    add_connection(parser, or_directly=True)


def with_ledger(
    command: Callable[[Ledger, argparse.Namespace], Awaitable[int]],
) -> Callable[[argparse.Namespace], int]:
    """Turn a coroutine that reads the ledger into a command's `run`."""

    async def opened(options: argparse.Namespace) -> int:
        async with open_audit(options) as audit:
            return await command(Ledger(audit, reveal=options.reveal), options)

    return lambda options: asyncio.run(opened(options))


@asynccontextmanager
async def open_audit(options: argparse.Namespace) -> AsyncIterator[Audit]:
    if options.store and (options.sidecar or options.data):
        raise Stop("--store names the ledger; leave out --sidecar and --data")
    # A flag outranks a variable, so `--data` means that folder whatever the environment says.
    implied = options.token_file or variable("SIDECAR") or variable("TOKEN_FILE")
    if options.sidecar or (implied and not (options.data or options.store)):
        async with connect(options) as connection:
            yield connection
    else:
        # This brings in the whole engine, which a sidecar's client has no use for.
        from statelatch_sidecar.cli.direct import open_directly

        async with open_directly(data_folder(options), store_url(options)) as direct:
            yield direct
