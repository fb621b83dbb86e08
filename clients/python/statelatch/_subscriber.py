"""The audit subscriber: follow the ledger, check it, and remember the position."""

import json
import os
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import grpc

from statelatch._chain import ChainHead, follow
from statelatch._errors import ChainBroken
from statelatch._transport import BlockingTransport
from statelatch.v1.audit_service_pb2 import WatchRecordsRequest, WatchRecordsResponse
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch.v1.record_pb2 import LedgerRecord, RecordFilter

_PAUSE_S = 0.2


@dataclass(frozen=True)
class _Position:
    """A subscriber's place: the sidecar's cursor, and the chain heads that check what follows."""

    filtered: bool
    cursor: str = ""
    heads: Mapping[int, ChainHead] = field(default_factory=dict)


class Subscriber:
    """Yields the ledger's records in order, each checked against the hash chain, at least once.

    `position` is the file that keeps its place; with None, every subscriber starts at the first
    record. `address` and `token` are as for `Client`, and the token needs the `auditor` role.
    `timeout_s` is how long the sidecar may be away.
    """

    def __init__(
        self,
        position: str | os.PathLike[str] | None,
        address: str | None = None,
        *,
        token: str | None = None,
        filter: RecordFilter | None = None,
        timeout_s: float = 300,
    ) -> None:
        self._path = None if position is None else Path(position)
        self._filter = filter
        self._saved = _load(self._path, filtered=filter is not None and filter.ByteSize() > 0)
        # A file that cannot be written must fail before any record is handled.
        self._save(self._saved)
        self._transport = _WatchTransport(address, token, timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect. A loop over the records, on any thread, ends after its present batch."""
        self._transport.close()

    def __iter__(self) -> Iterator[LedgerRecord]:
        """Yield the records. A batch counts as handled once the next record is asked for."""
        filtered = self._saved.filtered
        request = WatchRecordsRequest(cursor=self._saved.cursor, filter=self._filter)
        with closing(self._transport.watch(request)) as batches:
            for batch in batches:
                heads = dict(self._saved.heads)
                for record in batch.records:
                    head = heads.get(record.chain, ChainHead())
                    heads[record.chain] = follow(head, record, filtered=filtered)
                    yield record
                # Without records, an unfiltered cursor has no reason to move.
                if batch.records or (filtered and batch.cursor != self._saved.cursor):
                    self._save(_Position(filtered, batch.cursor, heads))
                request.cursor = self._saved.cursor

    def _save(self, position: _Position) -> None:
        if self._path:
            draft = self._path.with_name(f"{self._path.name}.new")
            with draft.open("w", encoding="utf-8") as file:
                json.dump(asdict(position), file)
                file.flush()
                os.fsync(file.fileno())
            # If a power cut undoes the rename, the older position only repeats some records.
            draft.replace(self._path)
        self._saved = position


def _load(path: Path | None, *, filtered: bool) -> _Position:
    if path is None or not path.exists():
        return _Position(filtered)
    try:
        saved = json.loads(path.read_bytes())
        heads = {
            int(chain): ChainHead(int(head["sequence"]), str(head["hash"]))
            for chain, head in saved["heads"].items()
        }
        position = _Position(saved["filtered"], str(saved["cursor"]), heads)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a subscriber's position; name another file") from error
    if position.filtered != filtered:
        made = "with" if position.filtered else "without"
        raise ValueError(f"{path} was saved {made} a filter; give each subscriber its own file")
    return position


class _WatchTransport(BlockingTransport):
    """A blocking transport that can also follow `WatchRecords`."""

    def __init__(self, address: str | None, token: str | None, timeout_s: float) -> None:
        super().__init__(address, token, timeout_s)
        self._audit = AuditServiceStub(self._channel)

    def watch(self, request: WatchRecordsRequest) -> Generator[WatchRecordsResponse, None, None]:
        """Yield the stream's responses, reconnecting from the cursor that `request` then holds."""
        deadline = None
        while not self._closed.is_set():
            shown = self._token.metadata
            stream = self._audit.WatchRecords(request, metadata=shown)
            try:
                for batch in stream:
                    deadline = None
                    yield batch
            except grpc.RpcError as error:
                failure = self._failure("WatchRecords", error)
                if failure.reason == "LEDGER_DIVERGED":
                    problem = "the ledger no longer holds the last record that was checked"
                    raise ChainBroken(f"{problem}: {error.details()}") from failure
                deadline = deadline or time.monotonic() + self._timeout_s
                goes_on = self._is_retryable(failure, shown) and time.monotonic() < deadline
                if not (goes_on or self._closed.is_set()):
                    raise failure from None
            finally:
                stream.cancel()
            self._closed.wait(_PAUSE_S)
