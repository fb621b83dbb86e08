"""What an origin rule adds to a decision, after few results and after many."""

import json
from functools import partial
from pathlib import Path

from benchmarks.load import Timing
from benchmarks.servers import Server, scratch, sidecar
from benchmarks.speed.agent import BATCHED, Agent, unique
from benchmarks.speed.rounds import Run, compare, show
from statelatch.v1 import agent_service_pb2 as pb

_SESSIONS = 32
_POLICY = """
statelatch: 1
name: mail
initial: open
states: {open: {actions: [read, send]}}
actions:
  read: {lookup: true, result: json, trusts: [result.contact]}
  send: {params: json, guards: [{name: known, %s}]}
"""
_PLAIN = "require: params.to != ''"
_ORIGIN = "origin: {email: params.to, links: params.body}"
_SEND = pb.Call(
    action="send",
    params_json=json.dumps({"to": "ann0@example.com", "body": "See example.com/0 for the plan."}),
)


def origins(run: Run) -> None:
    with (
        scratch() as folder,
        sidecar(policy=_written(folder / "plain.yaml", _PLAIN)) as plain,
        sidecar(policy=_written(folder / "origins.yaml", _ORIGIN)) as few,
        sidecar(policy=folder / "origins.yaml") as many,
    ):
        cases = {
            "no origin rule": _case(run, plain, 10),
            "origins, 10 results": _case(run, few, 10),
            "origins, 1,000 results": _case(run, many, 1000),
        }
        without, after_few, after_many = compare(run, cases).values()
    show("time with origins, of that without", without.rate / after_few.rate)
    show("time after 1,000 results, of that after 10", after_few.rate / after_many.rate)


def _written(path: Path, rule: str) -> Path:
    path.write_text(_POLICY % rule, encoding="utf-8")
    return path


def _case(run: Run, server: Server, results: int) -> partial[Timing]:
    """Give each session its results, with two trusted values and two others in each."""
    agent = Agent(run.load, [server])
    sessions = agent.open_sessions(_SESSIONS)
    for number in range(results):
        contact = f"ann{number}@example.com at example.com/{number}"
        text = json.dumps(
            {"contact": contact, "note": f"eve{number}@example.net example.net/{number}"}
        )
        _, ids = agent.grant(_proposals(sessions, pb.Call(action="read")), BATCHED)
        agent.report(dict.fromkeys(ids, text), BATCHED)
    return partial(_send, agent, sessions, run.calls // _SESSIONS)


def _send(agent: Agent, sessions: list[str], rounds: int) -> Timing:
    """Time proposals that are allowed. Their grants are reported outside the timing."""
    total = Timing(0, [])
    for _ in range(rounds):
        timing, ids = agent.grant(_proposals(sessions, _SEND), BATCHED)
        agent.report(dict.fromkeys(ids, "Sent."), BATCHED)
        total += timing
    return total


def _proposals(sessions: list[str], call: pb.Call) -> list[pb.ProposeRequest]:
    return [pb.ProposeRequest(session_id=id_, request_id=unique(), call=call) for id_ in sessions]
