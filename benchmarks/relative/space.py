"""The disk and the memory that the same work takes in this checkout and in the other."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import grpc
import psutil

from benchmarks.relative.checkout import Checkout
from benchmarks.relative.pairs import Comparison
from benchmarks.servers import Server
from benchmarks.speed.agent import BATCHED
from benchmarks.speed.shop import Shop
from statelatch.v1.audit_service_pb2 import VerifyLedgerRequest
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch_sidecar.cli.text import table
from statelatch_sidecar.domain.limits import MIB

_SESSIONS_AT_ONCE = 5000
_SAMPLE_S = 0.01


def storage(run: Comparison) -> None:
    """Compare the growth of a SQLite ledger, indexes included."""
    ours, theirs = (_step_bytes(run, checkout) for checkout in run.checkouts)
    row = ("a proposal and its report", ours, theirs, f"{ours / theirs:.2f}")
    print(table([("", "this bytes", "other bytes", "ratio"), row]))


def verify(run: Comparison) -> None:
    """Compare the memory that `VerifyLedger` adds, on ledgers of two sizes."""
    rows: list[tuple[str | int, ...]] = [("", "this MiB", "other MiB")]
    for sessions in (max(1, run.sessions // 10), run.sessions):
        added = (_verify_bytes(run, checkout, sessions) for checkout in run.checkouts)
        rows.append((f"{sessions:,} sessions", *(round(size / MIB) for size in added)))
    print(table(rows))


def _step_bytes(run: Comparison, checkout: Checkout) -> int:
    with checkout.sidecar() as server:
        shop = Shop(run.load, [server], run.calls)
        # A session's first step also makes the rows that its later steps replace.
        shop.steps(BATCHED)
        before_bytes = server.stored_bytes
        steps = shop.steps(BATCHED, run.rounds).count
        return (server.stored_bytes - before_bytes) // steps


def _verify_bytes(run: Comparison, checkout: Checkout, sessions: int) -> int:
    """Return how far the resident size rises while sessions of one purchase each are verified."""
    with checkout.sidecar() as server, ThreadPoolExecutor(1) as thread:
        for start in range(0, sessions, _SESSIONS_AT_ONCE):
            Shop(run.load, [server], min(_SESSIONS_AT_ONCE, sessions - start)).steps(BATCHED)
        peak_bytes = before_bytes = _resident_bytes(server.process)
        verifying = thread.submit(_verify, server)
        while not verifying.done():
            wait([verifying], _SAMPLE_S)
            peak_bytes = max(peak_bytes, _resident_bytes(server.process))
        verifying.result()
    return peak_bytes - before_bytes


def _verify(server: Server) -> None:
    with grpc.insecure_channel(server.address) as channel:
        request = VerifyLedgerRequest(decisions=True)
        found = AuditServiceStub(channel).VerifyLedger(request, metadata=server.admin)
    if not found.intact:
        raise SystemExit(f"the ledger is not intact: {found.problems[0]}")


def _resident_bytes(process: psutil.Process) -> int:
    """Return the resident size of a process and its children, which share a pod's limit."""
    total_bytes = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total_bytes += member.memory_info().rss
    return total_bytes
