import asyncio

from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.authoring.learning.ledger import ledger_conversations
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.cli.stored_ledger import stored_ledger
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.policy.loader import load_policy
from tests.support.policies import write_policy
from tests.support.sidecars import served

POLICY = """
mode: shadow
initial: open
states: {open: {actions: [unlock, note]}}
actions:
  unlock: {params: t.Unlock, result: t.Card}
  note: {params: json}
"""
PROTO = """
message Unlock { string card_id = 1; string pin = 2 [debug_redact = true]; }
message Card { bool open = 1; string phrase = 2 [debug_redact = true]; }
"""


def test_sessions_that_overlap_come_apart_with_their_errors_and_without_their_secrets(
    tmp_path, store_url, capsys
):
    async def call(agent, session_id, action, params, **report):
        proposal = pb.Call(action=action, params_json=params)
        request = pb.ProposeRequest(session_id=session_id, request_id=params, call=proposal)
        decision_id = (await agent.Propose(request)).decision.decision_id
        await agent.Report(pb.ReportRequest(decision_id=decision_id, **report))

    async def conversations():
        policy = load_policy(write_policy(tmp_path, POLICY, PROTO), {})
        async with served(policy, tmp_path / "data", store_url=store_url) as sidecar:
            agent, card = sidecar.agent, '{"open": true, "phrase": "tulip"}'
            for session_id in "ab":
                await agent.OpenSession(pb.OpenSessionRequest(session_id=session_id))
            await call(agent, "a", "unlock", '{"card_id": "c1", "pin": "4711"}', result_text=card)
            await call(agent, "b", "note", "{}", tool_error="full")
            await call(agent, "a", "note", "{}", unknown="no answer")
        async with stored_ledger(Location(tmp_path / "data", store_url)) as reader:
            return [each async for each in ledger_conversations(reader, lambda _: None)]

    a, b = asyncio.run(conversations())
    assert [(c.action, c.result is None, c.failed) for c in (*a.steps, *b.steps)] == [
        ("unlock", False, False),
        ("note", True, False),
        ("note", False, True),
    ]
    assert "c1" in a.steps[0].params_json and "true" in a.steps[0].result
    assert "4711" not in a.steps[0].params_json and "tulip" not in a.steps[0].result
    where = ["--store", store_url] if store_url else ["--data", str(tmp_path / "data")]
    assert main(["learn", str(tmp_path / "learned"), *where]) == 1
    assert "3 calls in 2 conversations" in capsys.readouterr().err
