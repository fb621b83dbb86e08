"""A month of the ordering example's sessions, for the benchmarks that read a large ledger."""

import itertools
import json
import os
import statistics
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.servers import Server, sidecar
from statelatch_sidecar.domain.commands import Command, Open, Propose, Report, SendEvent
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.runtime.runtime import Runtime

POLICY = Path(__file__).parents[1] / "examples" / "ordering" / "policy.yaml"
MONTH_S = 30 * 86_400
SUBJECTS = 20_000
TIME_HEADINGS = ("first ms", "median ms", "slowest ms")
DESK = {"product_id": "100042", "name": "Oak desk", "price_cents": 45000}


class Script:
    """One session's commands. A decision's id is known ahead, so all can be sent at once."""

    def __init__(self, runtime: Runtime, session_id: str, subject: str) -> None:
        self._runtime, self._id = runtime, session_id
        self.commands: list[Command] = [Open(session_id, os.urandom(16), subject)]

    def propose(self, action: str, params: object) -> str:
        request_id = str(len(self.commands))
        decision_id = self._runtime.decision_id(self._id, request_id)
        self.commands.append(
            Propose(
                self._id, decision_id, request_id, action=action, params_json=json.dumps(params)
            )
        )
        return decision_id

    def run(self, action: str, params: object, result: object = "ok") -> None:
        self.commands.append(Report(self.propose(action, params), json.dumps(result)))

    def begin(self) -> None:
        self.run("search_docs", {"query": "desk"}, {"products": [DESK]})
        self.run("verify_user", {"code": "314159"}, {"verified": True})

    def purchase(self, order_id: str = "A-1") -> list[Command]:
        """Thirteen records, one of them a denial."""
        self.begin()
        order = {"order_id": order_id, "total_cents": 45000}
        self.run("create_order", {"product_id": "100042", "quantity": 1}, order)
        self.propose("confirm_order", {"order_id": order_id})
        event_id = self._runtime.decision_id(self._id, "yes")
        self.commands.append(SendEvent(self._id, event_id, "customer_confirmed", "yes"))
        self.run("confirm_order", {"order_id": order_id})
        self.run("mark_done", {})
        return self.commands

    def review(self) -> list[Command]:
        self.begin()
        self.propose("create_order", {"product_id": "100042", "quantity": 50})
        return self.commands

    def chatter(self, record_count: int) -> list[Command]:
        for _ in range(record_count // 2):
            self.run("search_docs", {"query": "desk"}, {"products": [DESK]})
        return self.commands


async def submit(runtime: Runtime, scripts: Iterable[list[Command]]) -> list[Record]:
    """Decide and commit the commands of some sessions, and return their records."""
    records: list[Record] = []
    for answer in await runtime.submit(list(itertools.chain(*scripts)), "local"):
        if isinstance(answer, CallError):
            raise answer
        records += answer.records
    return records


def served(data: Path, *flags: str) -> AbstractContextManager[Server]:
    """Run a sidecar that leaves the month's old records as they are."""
    return sidecar(
        "--archives", "none", "--keep-bodies", "forever", *flags, policy=POLICY, data=data
    )


def time_cells(times_ms: Sequence[float]) -> list[int]:
    return [round(ms) for ms in (times_ms[0], statistics.median(times_ms), max(times_ms))]
