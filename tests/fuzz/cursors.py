"""Cursors and page tokens: each is refused or taken, and a cursor that is taken is true."""

import asyncio
import base64
import functools
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from statelatch.v1.admin_service_pb2 import ListSessionsRequest
from statelatch.v1.audit_service_pb2 import DiffSessionRequest, ListRecordsRequest
from statelatch.v1.review_service_pb2 import ListHoldsRequest, ListReviewsRequest
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.ledger.cursors import from_cursor
from statelatch_sidecar.server.access.caller import ADMIN
from statelatch_sidecar.server.admin import AdminService
from statelatch_sidecar.server.audit.service import AuditService
from statelatch_sidecar.server.review.service import ReviewService
from tests.server.calls import batch, note, opening, proposal, records, shop
from tests.support.sidecars import served

WORDS = ["=", "-", " ", "\0", "٣", "9" * 18, "0" * 18]
_REFUSALS = {"INVALID_REQUEST", "LEDGER_DIVERGED", "CURSOR_EXPIRED"}


class _Ledger:
    """A sidecar whose services are called directly, which is many times faster."""

    async def open(self):
        self.stack = AsyncExitStack()
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        sidecar = await self.stack.enter_async_context(served(shop(), folder))
        asks = [proposal("ask", session_id=id_) for id_ in ("s1", "s2")]
        await sidecar.agent.Batch(batch(opening(), opening("s2"), note("a", "b"), *asks))
        self.tips = {(record.sequence, record.hash) for record in await records(sidecar)}
        runtime, self.reader = sidecar.runtime, sidecar.runtime.store.reader
        audit, review = AuditService(self.reader, runtime.notifier), ReviewService(runtime)
        self.lists = [
            (audit.list_records, ListRecordsRequest(page_size=1)),
            (review.list_reviews, ListReviewsRequest(page_size=1)),
            (
                AdminService(runtime, None, None, None).list_sessions,
                ListSessionsRequest(page_size=1),
            ),
            (review.list_holds, ListHoldsRequest()),
            (audit.diff_session, DiffSessionRequest(session_id="s1")),
        ]
        self.tokens = [(await call(asked, ADMIN)).next_page_token for call, asked in self.lists[:3]]

    async def check(self, token):
        for call, request in self.lists:
            request.page_token = token
            try:
                await call(request, ADMIN)
            except CallError as error:
                assert error.cause.name in _REFUSALS, error
            else:
                if isinstance(request, ListRecordsRequest):
                    place = await from_cursor(self.reader, token)
                    assert place.keys() <= {1} and set(place.values()) <= self.tips


@functools.cache
def _opened():
    runner, ledger = asyncio.Runner(), _Ledger()
    runner.run(ledger.open())
    return runner, ledger


def close():
    runner, ledger = _opened()
    runner.run(ledger.stack.aclose())
    runner.close()
    _opened.cache_clear()


def seeds():
    cursor, *places = _opened()[1].tokens
    return [base64.urlsafe_b64decode(cursor), *map(str.encode, [cursor, *places, "4-0"])]


def check(data):
    """As it is, and in base64, so that the fuzzer reaches what a cursor holds."""
    runner, ledger = _opened()
    for token in (data.decode(errors="replace"), base64.urlsafe_b64encode(data).decode()):
        runner.run(ledger.check(token))
