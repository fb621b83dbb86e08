"""Sending `AgentService` calls through the load generator, one by one or in batches."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.load import LoadGenerator, Pace, Timing
from benchmarks.servers import Server
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import OUTCOME_SUCCEEDED, VERDICT_ALLOW
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE

AGENT = "/statelatch.v1.AgentService/"
BATCH_CALLS = 64

ALONE, MANY = Pace(1), Pace(64)
# Stands for 64 calls in each `Batch`, with four batches in flight.
BATCHED = Pace(4)

_numbers = itertools.count()


class Agent:
    """The `AgentService` of one or more sidecars, which get the requests in rotation."""

    def __init__(self, load: LoadGenerator, servers: Sequence[Server]) -> None:
        self._load, self.servers = load, servers

    def send(self, member: str, requests: Sequence[Any], pace: Pace) -> tuple[Timing, list[Any]]:
        """Return the calls' timing and responses. `member` is the RPC's field in `BatchCall`."""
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
        results = [result for response in responses for result in response.results]
        if errors := [result.error.message for result in results if result.HasField("error")]:
            raise SystemExit(f"a batched `{member}` failed: {errors[0]}")
        return timing, [getattr(result, member) for result in results]

    def grant(self, proposals: Sequence[pb.ProposeRequest], pace: Pace) -> tuple[Timing, list[str]]:
        """Send proposals that must be allowed, and return their timing and decision ids."""
        timing, answers = self.send("propose", proposals, pace)
        for decision in (answer.decision for answer in answers):
            if decision.verdict != VERDICT_ALLOW or decision.duplicate:
                raise SystemExit(f"a proposal was not given a new grant: {decision.message}")
        return timing, [answer.decision.decision_id for answer in answers]

    def report(self, results: Mapping[str, str], pace: Pace) -> Timing:
        """Report results, by decision id, that must be applied."""
        reports = [
            pb.ReportRequest(decision_id=id_, result_text=text, entity_view=ENTITY_VIEW_NONE)
            for id_, text in results.items()
        ]
        timing, answers = self.send("report", reports, pace)
        if any(answer.outcome != OUTCOME_SUCCEEDED or answer.findings for answer in answers):
            raise SystemExit("a report was not applied")
        return timing

    def open_sessions(self, count: int, subject: str = "") -> list[str]:
        """Open new sessions, and return their ids. Without a `subject`, each has its own."""
        ids = [f"session-{unique()}" for _ in range(count)]
        opens = [
            pb.OpenSessionRequest(
                session_id=id_, subject=subject or id_, entity_view=ENTITY_VIEW_NONE
            )
            for id_ in ids
        ]
        self.send("open_session", opens, BATCHED)
        return ids

    def _timed(self, rpc: str, requests: Sequence[Any], pace: Pace) -> Timing:
        sent = [request.SerializeToString() for request in requests]
        return self._load.send(self.servers, AGENT + rpc, sent, pace)


def unique() -> str:
    """Return a number that this run has not used, for an id."""
    return str(next(_numbers))
