"""The measured work, on the policy beside the benchmarks. Every answer is checked."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from benchmarks.load import LoadGenerator, Pace, Timing
from benchmarks.servers import Server
from benchmarks.speed import gathering
from benchmarks.speed.agent import ALONE, BATCHED, Agent, unique
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import REASON_GUARD_FAILED, VERDICT_ALLOW
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE

PRODUCTS = 20
BUY = pb.Call(action="buy", params_json='{"product_id": "100007", "quantity": 2}')


def prices(count: int = PRODUCTS) -> dict[str, Any]:
    """Return the data of the event `prices_shown`."""
    return {"prices_cents": {str(100_000 + n): 500 for n in range(count)}, "last_order_id": ""}


class Shop:
    """New sessions that have been shown the prices. A method that takes a pace times its calls."""

    def __init__(
        self,
        load: LoadGenerator,
        servers: Sequence[Server],
        sessions: int,
        products: int = PRODUCTS,
    ) -> None:
        self._agent = Agent(load, servers)
        self.sessions = ids = self._agent.open_sessions(sessions)
        shown: dict[str, Any] = {
            "event": "prices_shown",
            "data_json": json.dumps(prices(products)),
            "entity_view": ENTITY_VIEW_NONE,
        }
        events = [pb.SendEventRequest(session_id=id_, request_id="prices", **shown) for id_ in ids]
        # A batch of large maps would take more memory than a batch may.
        _, answers = self._agent.send(
            "send_event", events, BATCHED if products <= PRODUCTS else ALONE
        )
        if any(answer.decision.verdict != VERDICT_ALLOW for answer in answers):
            raise SystemExit("the prices were not taken")

    def proposals(
        self, count: int | None = None, confidence: float = 0.9
    ) -> list[pb.ProposeRequest]:
        return [
            pb.ProposeRequest(session_id=id_, request_id=unique(), call=BUY, confidence=confidence)
            for id_ in self.sessions[:count]
        ]

    def prompt(self, pace: Pace) -> Timing:
        asks = [pb.GetPromptRequest(session_id=id_) for id_ in self.sessions]
        timing, answers = self._agent.send("get_prompt", asks, pace)
        if any(answer.prompt.actions != ["buy"] for answer in answers):
            raise SystemExit("a prompt did not offer the action")
        return timing

    def propose(self, pace: Pace, count: int | None = None) -> Timing:
        """Time proposals that are allowed. Their grants are reported outside the timing."""
        timing, ids = self._agent.grant(self.proposals(count), pace)
        self._report(ids, BATCHED)
        return timing

    def propose_gathered(self, pace: Pace, count: int | None = None) -> Timing:
        """Time the same proposals from an `AsyncClient`, which gathers them into batches."""
        [server] = self._agent.servers
        timing, ids = asyncio.run(gathering.propose(server, self.proposals(count), pace))
        self._report(ids, BATCHED)
        return timing

    def deny(self, pace: Pace) -> Timing:
        """Time proposals that a guard denies. An untimed purchase then clears the strikes."""
        timing, answers = self._agent.send("propose", self.proposals(confidence=0.5), pace)
        if any(answer.decision.reason != REASON_GUARD_FAILED for answer in answers):
            raise SystemExit("a guard did not deny a proposal")
        self.propose(BATCHED)
        return timing

    def report(self, pace: Pace) -> Timing:
        return self._report(self._agent.grant(self.proposals(), BATCHED)[1], pace)

    def steps(self, pace: Pace, each: int = 1) -> Timing:
        """Time `each` steps of every session: all sessions propose, and then all report."""
        total = Timing(0, [])
        for _ in range(each):
            timing, ids = self._agent.grant(self.proposals(), pace)
            total += timing + self._report(ids, pace)
        total.count //= 2
        return total

    def _report(self, ids: list[str], pace: Pace) -> Timing:
        receipts = {id_: json.dumps({"order_id": id_, "total_cents": 1000}) for id_ in ids}
        return self._agent.report(receipts, pace)
