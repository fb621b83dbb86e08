"""Backends that ask for a wait, limit the rate, or are still at work on an earlier attempt."""

import asyncio
import functools

import pytest
import tenacity
from google.rpc import error_details_pb2, status_pb2

from tests.runtime.backends.bank import is_held, outcome
from tests.runtime.backends.fakes import Reply

EXHAUSTED, PUSHBACK = "RESOURCE_EXHAUSTED", "grpc-retry-pushback-ms"
DATE = "Sun, 06 Nov 1994 08:49:00 GMT"


def retry_info(seconds):
    status = status_pb2.Status()
    status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": seconds}))
    return {"grpc-status-details-bin": status.SerializeToString()}


def cases(*rows):
    return pytest.mark.parametrize(("backend", "status", "headers"), rows, indirect=["backend"])


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between attempts, which are noted and not taken."""
    noted = []

    async def sleep(seconds):
        noted.append(seconds)
        await asyncio.sleep(0)

    retrying = functools.partial(tenacity.AsyncRetrying, sleep=sleep)
    monkeypatch.setattr(tenacity, "AsyncRetrying", retrying)
    return noted


@cases(
    *(("http", status, {"retry-after": "37"}) for status in (403, 409, 429, 503)),
    ("http", 429, {"date": DATE, "retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}),
    ("http", 429, {"date": DATE, "retry-after": "Sun Nov  6 08:49:37 1994"}),
    ("grpc", EXHAUSTED, retry_info(37)),
    ("grpc", "UNAVAILABLE", {PUSHBACK: "37000"}),
)
async def test_the_wait_that_a_backend_asks_for_is_taken(host, backend, status, headers, waits):
    backend.will(Reply(status=status, headers=headers))
    assert outcome(await host.execute("set_limit")) == "succeeded"
    assert (waits, len(backend.calls)) == ([37], 2)


@cases(
    *(("http", 429, {"retry-after": value}) for value in ("soon", "-5", "nan", DATE)),
    ("grpc", EXHAUSTED, {"grpc-status-details-bin": b"\xff"}),
)
async def test_a_malformed_or_past_wait_leaves_the_backoff(host, backend, status, headers, waits):
    backend.will(Reply(status=status, headers=headers))
    assert outcome(await host.look()) == "succeeded"
    [wait_s] = waits
    assert 0.1 <= wait_s <= 0.2


@cases(("http", 429, {"retry-after": "3600"}), ("grpc", EXHAUSTED, retry_info(3600)))
async def test_a_wait_past_the_timeout_fails_at_once(host, backend, status, headers, waits):
    backend.will(Reply(status=status, headers=headers))
    response = await host.execute("set_limit")
    assert (outcome(response), is_held(response), waits) == ("failed", False, [])
    assert "a wait of 3600 s" in response.error


@cases(
    ("http", 503, {"retry-after": "9" * 400}),
    *(("grpc", EXHAUSTED, {PUSHBACK: value}) for value in ("-1", "never")),
)
async def test_a_backend_can_forbid_another_attempt(host, backend, status, headers):
    backend.will(Reply(status=status, headers=headers))
    assert (outcome(await host.look()), len(backend.calls)) == ("unknown", 1)


@cases(("http", 429, {}), ("grpc", EXHAUSTED, {}), ("grpc", EXHAUSTED, retry_info(1)))
async def test_a_rate_limit_opens_no_circuit_and_allows_a_fallback(host, backend, status, headers):
    await host.look("cached")
    backend.usual = Reply(status=status, headers=headers)
    for _ in range(6):
        assert (await host.look("cached")).stale
        assert outcome(await host.execute("checked_pay")) == "failed"
    assert "circuit" not in await host.kinds()


@cases(("http", 409, {}), ("grpc", "ABORTED", {}))
async def test_a_conflict_after_a_lost_attempt_means_still_running(host, backend, status, headers):
    lost, conflict = Reply(status=backend.breakdown), Reply(status=status, headers=headers)
    backend.will(conflict)
    assert (outcome(await host.execute("set_limit")), len(backend.calls)) == ("failed", 1)
    backend.will(lost, *[conflict] * 6)
    assert (outcome(await host.execute("set_limit")), len(backend.calls)) == ("succeeded", 9)
    backend.will(lost, conflict, conflict)
    assert (outcome(await host.look()), len(backend.calls)) == ("unknown", 12)


@cases(("http", 409, {"retry-after": "3600"}), ("grpc", "ABORTED", retry_info(3600)))
async def test_a_call_that_runs_past_its_timeout_is_unknown(host, backend, status, headers):
    backend.will(Reply(status=backend.breakdown), Reply(status=status, headers=headers))
    response = await host.execute("set_limit")
    assert (outcome(response), is_held(response), len(backend.calls)) == ("unknown", True, 2)


@cases(("http", 409, {"retry-after": "1"}), ("http", 503, {"retry-after": "1"}))
async def test_no_wait_lets_a_payment_be_sent_twice(host, backend, status, headers):
    backend.will(Reply(status=status, headers=headers))
    assert (outcome(await host.execute()), len(backend.calls)) == ("unknown", 1)
