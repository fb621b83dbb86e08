"""The measured work, on the policy beside the benchmarks. Every answer is checked."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from benchmarks.servers import Server
from benchmarks.speed.client import Client, Pace, Timing
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import OUTCOME_SUCCEEDED, VERDICT_ALLOW
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE

AGENT = "/statelatch.v1.AgentService/"
BATCH_CALLS = 64
PRODUCTS = 20
BUY = pb.Call(action="buy", params_json='{"product_id": "100007", "quantity": 2}')

ALONE, MANY = Pace(1), Pace(64)
# Stands for 64 calls in each `Batch`, with four of those in flight.
BATCHED = Pace(4)

_numbers = map(str, itertools.count())


def prices(count: int = PRODUCTS) -> dict[str, Any]:
    """The data of the event `prices_shown`."""
    return {"prices_cents": {str(100_000 + n): 500 for n in range(count)}, "last_order_id": ""}


class Shop:
    def __init__(
        self, client: Client, servers: Sequence[Server], sessions: int, products: int = PRODUCTS
    ) -> None:
        self._client, self._servers = client, servers
        self.sessions = ids = [f"session-{next(_numbers)}" for _ in range(sessions)]
        data_json = json.dumps(prices(products))
        brief: dict[str, Any] = {"entity_view": ENTITY_VIEW_NONE}
        opens = [pb.OpenSessionRequest(session_id=id_, subject=id_, **brief) for id_ in ids]
        self._send("open_session", opens, BATCHED)
        shown: dict[str, Any] = {"event": "prices_shown", "data_json": data_json, **brief}
        events = [pb.SendEventRequest(session_id=id_, request_id="prices", **shown) for id_ in ids]
        # A batch of large maps would take more memory than a batch may.
        answers = self._send("send_event", events, BATCHED if products <= PRODUCTS else ALONE)[1]
        if any(answer.decision.verdict != VERDICT_ALLOW for answer in answers):
            raise SystemExit("the prices were not taken")

    def proposals(self, count: int | None = None) -> list[pb.ProposeRequest]:
        return [
            pb.ProposeRequest(session_id=id_, request_id=next(_numbers), call=BUY, confidence=0.9)
            for id_ in self.sessions[:count]
        ]

    def prompt(self, pace: Pace) -> Timing:
        asks = [pb.GetPromptRequest(session_id=id_) for id_ in self.sessions]
        timing, answers = self._send("get_prompt", asks, pace)
        if any(answer.prompt.actions != ["buy"] for answer in answers):
            raise SystemExit("a prompt did not offer the action")
        return timing

    def propose(self, pace: Pace, count: int | None = None) -> Timing:
        """The grants are reported afterwards, outside the timing."""
        timing, ids = self._propose(pace, count)
        self._report(ids, BATCHED)
        return timing

    def report(self, pace: Pace) -> Timing:
        return self._report(self._propose(BATCHED, None)[1], pace)

    def steps(self, pace: Pace, each: int) -> Timing:
        """All sessions propose, and then all report, so many times."""
        total = Timing(0, [])
        for _ in range(each):
            timing, ids = self._propose(pace, None)
            total += timing + self._report(ids, pace)
        total.count //= 2
        return total

    def _propose(self, pace: Pace, count: int | None) -> tuple[Timing, list[str]]:
        timing, answers = self._send("propose", self.proposals(count), pace)
        if any(a.decision.verdict != VERDICT_ALLOW or a.decision.duplicate for a in answers):
            raise SystemExit("a proposal was not given a new grant")
        return timing, [answer.decision.decision_id for answer in answers]

    def _report(self, ids: list[str], pace: Pace) -> Timing:
        reports = [
            pb.ReportRequest(
                decision_id=id_,
                result_text=json.dumps({"order_id": id_, "total_cents": 1000}),
                entity_view=ENTITY_VIEW_NONE,
            )
            for id_ in ids
        ]
        timing, answers = self._send("report", reports, pace)
        if any(answer.outcome != OUTCOME_SUCCEEDED or answer.findings for answer in answers):
            raise SystemExit("a report was not applied")
        return timing

    def _send(self, member: str, requests: Sequence[Any], pace: Pace) -> tuple[Timing, list[Any]]:
        if pace is not BATCHED:
            rpc = member.title().replace("_", "")
            timing = self._timed(rpc, requests, pace)
            served = [r for r, code in zip(timing.responses, timing.codes, strict=True) if not code]
            timing.count = len(served)
            return timing, list(map(getattr(pb, f"{rpc}Response").FromString, served))
        calls = [pb.BatchCall(**{member: request}) for request in requests]
        starts = range(0, len(calls), BATCH_CALLS)
        batches = [pb.BatchRequest(calls=calls[start : start + BATCH_CALLS]) for start in starts]
        timing = self._timed("Batch", batches, pace)
        timing.count = len(requests)
        responses = map(pb.BatchResponse.FromString, timing.responses)
        return timing, [getattr(result, member) for r in responses for result in r.results]

    def _timed(self, rpc: str, requests: Sequence[Any], pace: Pace) -> Timing:
        sent = [request.SerializeToString() for request in requests]
        return self._client.send(self._servers, AGENT + rpc, sent, pace)
