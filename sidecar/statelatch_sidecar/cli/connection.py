"""Calling a running sidecar: where it is, the token to show it, and its errors in a line."""

import argparse
import asyncio
import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import grpc

from statelatch._credentials import tls_from_environment
from statelatch.v1.admin_service_pb2_grpc import AdminServiceStub
from statelatch.v1.agent_service_pb2_grpc import AgentServiceStub
from statelatch.v1.audit_service_pb2 import WatchRecordsRequest, WatchRecordsResponse
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch.v1.review_service_pb2_grpc import ReviewServiceStub
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.failures import Unavailable, failure
from statelatch_sidecar.cli.options import (
    DEFAULT_ADDRESS,
    add_data,
    add_json,
    add_reveal,
    add_store,
    data_folder,
    variable,
)
from statelatch_sidecar.cli.text import printable

_STUBS = (AdminServiceStub, AgentServiceStub, AuditServiceStub, ReviewServiceStub)
_OPTIONS = (
    # One record, fetched whole, may be of any size.
    ("grpc.max_receive_message_length", -1),
    # The token may travel in plain text, so it goes to the address that was named and no other.
    ("grpc.enable_http_proxy", 0),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # A stream has no deadline, nor has a long check, so pings find a sidecar that has vanished.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)


def add_connection(parser: argparse.ArgumentParser, *, or_directly: bool = False) -> None:
    group = parser.add_argument_group(
        "connection",
        "Also STATELATCH_SIDECAR and STATELATCH_TOKEN_FILE. For TLS set STATELATCH_CA_FILE, and "
        "for mutual TLS STATELATCH_CLIENT_CERT_FILE and STATELATCH_CLIENT_KEY_FILE.",
    )
    default = "" if or_directly else f" (default: {DEFAULT_ADDRESS})"
    group.add_argument("--sidecar", metavar="ADDRESS", help=f"HOST:PORT or unix:PATH{default}")
    group.add_argument(
        "--token-file",
        type=Path,
        metavar="FILE",
        help="a file with your token (default: admin.token in the data folder)",
    )
    if or_directly:
        add_data(group, "the data folder, which is read directly when no sidecar is named")
        add_store(group, "read this PostgreSQL database directly, in place of a data folder")
    else:
        add_data(group, "the sidecar's data folder, for its admin.token")


def add_sidecar(parser: argparse.ArgumentParser, *, reveal: bool = False) -> None:
    """Add the options of a command that only a running sidecar can answer."""
    add_json(parser)
    add_reveal(parser, offered=reveal)
    add_connection(parser)


def new_request_id() -> str:
    return uuid.uuid4().hex


def is_address(text: str) -> bool:
    return bool(re.fullmatch(r"unix:.+|[^/\s]+:[0-9]{1,5}", text))


class Connection:
    """Calls a sidecar's RPCs by name, with the caller's token. Every failure is a `Stop`."""

    def __init__(self, address: str, channel: grpc.aio.Channel, token_file: Path | None) -> None:
        self.name = address
        self._rpcs = {name: rpc for stub in _STUBS for name, rpc in vars(stub(channel)).items()}
        self._credential = f"the token in {token_file}" if token_file else "the client certificate"
        token = read_token(token_file) if token_file else None
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()

    async def call(self, rpc: str, request: object) -> Any:
        with self._explained():
            return await self._rpcs[rpc](request, metadata=self._metadata)

    async def all_pages(self, rpc: str, request: Any) -> Any:
        """Return all the pages of a list, merged into one response."""
        whole = page = await self.call(rpc, request)
        while page.next_page_token:
            request.page_token = page.next_page_token
            page = await self.call(rpc, request)
            whole.MergeFrom(page)
        return whole

    async def watch(self, request: WatchRecordsRequest) -> AsyncIterator[WatchRecordsResponse]:
        with self._explained():
            async for response in self._rpcs["WatchRecords"](request, metadata=self._metadata):
                yield response

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as error:
            raise self._stop(error) from None

    def _stop(self, error: grpc.aio.AioRpcError) -> Stop:
        code, details = error.code(), "\n".join(map(printable, (error.details() or "").split("\n")))
        reason = dict(tuple(error.trailing_metadata() or ())).get("statelatch-reason")
        if code is grpc.StatusCode.UNAUTHENTICATED or reason == "ROLE_REQUIRED":
            refusal = f"the sidecar at {self.name} refuses {self._credential}"
            advice = "name another token with --token-file"
            if reason == "ROLE_REQUIRED":
                return Stop(f"{refusal}: {details.split(';')[0]}; {advice}")
            return Stop(f"{refusal}; {advice}, or serve with a --roster that lists this one")
        if reason == "NOT_AN_APPROVER":
            details += f"; this call used {self._credential}, and --token-file names another"
        if reason:
            return failure(str(reason), details, transient=code is grpc.StatusCode.UNAVAILABLE)
        if code is grpc.StatusCode.UNAVAILABLE and re.search("(?i)ssl|tls|verif", details):
            return Stop(f"no TLS connection to {self.name}: {details}")
        if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            advice = "start it with `statelatch serve`, or name another with --sidecar"
            advice += "; if it serves TLS, `--help` names the variables to set"
            return Unavailable(f"no sidecar answers at {self.name}; {advice}")
        advice = "check that it is a sidecar of this release"
        return Stop(f"{self.name} answered {code.name} ({details}); {advice}")


@asynccontextmanager
async def open_channel(options: argparse.Namespace) -> AsyncIterator[tuple[str, grpc.aio.Channel]]:
    """Give the sidecar's address, and a channel to it."""
    address = options.sidecar or variable("SIDECAR", DEFAULT_ADDRESS)
    if not is_address(address):
        raise Stop(f"`{printable(address)}` is not an address; write HOST:PORT or unix:PATH")
    try:
        tls = tls_from_environment(address)
    except ValueError as error:
        raise Stop(error) from None
    async with (
        grpc.aio.secure_channel(address, tls, _OPTIONS)
        if tls
        else grpc.aio.insecure_channel(address, _OPTIONS)
    ) as channel:
        yield address, channel


@asynccontextmanager
async def connect(options: argparse.Namespace) -> AsyncIterator[Connection]:
    async with open_channel(options) as (address, channel):
        token_file = options.token_file or variable("TOKEN_FILE")
        shows_certificate = variable("CLIENT_CERT_FILE") and not address.startswith("unix:")
        if not token_file and not shows_certificate:
            token_file = data_folder(options) / "admin.token"
        yield Connection(address, channel, Path(token_file) if token_file else None)


def with_sidecar(
    command: Callable[[Connection, argparse.Namespace], Awaitable[int]],
) -> Callable[[argparse.Namespace], int]:
    """Turn a coroutine that calls a sidecar into a command's `run`."""

    async def connected(options: argparse.Namespace) -> int:
        async with connect(options) as connection:
            return await command(connection, options)

    return lambda options: asyncio.run(connected(options))


def read_token(path: Path) -> str:
    advice = "name the sidecar's admin.token with --token-file"
    try:
        token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise Stop(f"cannot read a token from {path}: {error.strerror}; {advice}") from None
    if not re.fullmatch("[ -~]{1,4096}", token):
        raise Stop(f"{path} does not hold a token, which is one line of ASCII; {advice}")
    return token
