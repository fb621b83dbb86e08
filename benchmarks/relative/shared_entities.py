"""A call on a large shared entity, against the same call on an empty one in the same checkout.

On PostgreSQL two sidecars get the calls in rotation, so each keeps finding that the other has
changed the entity. The database's own work shows in the time, and not in the sidecars' CPU.
"""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.load import Pace, Timing
from benchmarks.relative.checkout import Checkout
from benchmarks.relative.pairs import Comparison, Pair, compare
from benchmarks.speed.agent import ALONE, BATCHED, Agent, unique
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import VERDICT_ALLOW
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE
from statelatch_sidecar.domain.limits import FOR_EACH_ELEMENTS
from tests.support.postgres import Postgres, running

_POLICY = Path(__file__).with_name("refunds.yaml")
_SUBJECT = "large"
_ROUND_SESSIONS = 128
_PACES = {"alone": ALONE, "batched": BATCHED}


def sqlite(run: Comparison) -> None:
    for checkout in run.checkouts:
        _compare_sizes(run, checkout, None)


def postgresql(run: Comparison) -> None:
    for checkout in run.checkouts:
        with running(durable=True) as postgres:
            _compare_sizes(run, checkout, postgres)


def _compare_sizes(run: Comparison, checkout: Checkout, postgres: Postgres | None) -> None:
    print(f"{checkout.name} checkout:", flush=True)
    with ExitStack() as stack:

        def new_ledger() -> Agent:
            flags = 2 * [("--store", postgres.new_database())] if postgres else [()]
            sidecars = (checkout.sidecar(*own, policy=_POLICY) for own in flags)
            return Agent(run.load, list(map(stack.enter_context, sidecars)))

        empty, reserved, mapped = new_ledger(), new_ledger(), new_ledger()
        reserved.grant(_proposals(reserved.open_sessions(run.reservations, _SUBJECT)), ALONE)
        large = {f"{run.reservations:,} open reservations": reserved}
        if refusal := _fill_map(mapped, run.entries):
            print(refusal)
        else:
            large[f"a map of {run.entries:,} entries"] = mapped
        refunds = partial(_time_refunds, min(run.calls, _ROUND_SESSIONS))
        pairs = {
            f"{name}, {pace_name}": Pair(
                partial(refunds, pace, agent, _SUBJECT), partial(refunds, pace, empty)
            )
            for name, agent in large.items()
            for pace_name, pace in _PACES.items()
        }
        compare(run.rounds, pairs, ("large", "empty"))


def _fill_map(agent: Agent, entries: int) -> str | None:
    """Write entries to the shared map. If the sidecar refuses some, return why."""
    [session_id] = agent.open_sessions(1, _SUBJECT)
    for start in range(0, entries, FOR_EACH_ELEMENTS):
        order_ids = [_order_id() for _ in range(min(FOR_EACH_ELEMENTS, entries - start))]
        event = pb.SendEventRequest(
            session_id=session_id,
            request_id=unique(),
            event="refunds_imported",
            data_json=json.dumps({"order_ids": order_ids}),
            entity_view=ENTITY_VIEW_NONE,
        )
        _, [answer] = agent.send("send_event", [event], ALONE)
        if answer.decision.verdict != VERDICT_ALLOW:
            return f"the map stopped at {start:,} entries: {answer.decision.message}"
    return None


def _time_refunds(count: int, pace: Pace, agent: Agent, subject: str = "") -> Timing:
    """Time proposals and their reports in new sessions of one subject, by default a new one."""
    sessions = agent.open_sessions(count, subject or f"subject-{unique()}")
    timing, ids = agent.grant(_proposals(sessions), pace)
    return timing + agent.report(dict.fromkeys(ids, "done"), pace)


def _proposals(sessions: Sequence[str]) -> list[pb.ProposeRequest]:
    def refund() -> pb.Call:
        params = {"order_id": _order_id(), "amount_cents": 100}
        return pb.Call(action="refund", params_json=json.dumps(params))

    return [
        pb.ProposeRequest(session_id=id_, request_id=unique(), call=refund()) for id_ in sessions
    ]


def _order_id() -> str:
    """Return a new id. Its digits are reversed, so that keys fall all over the map."""
    return f"order-{unique()[::-1]}"
