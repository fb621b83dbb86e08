"""The airline and retail policies on conversations in which real models broke the rules."""

import asyncio
import json
from collections import Counter

import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.audit_service_pb2 import VerifyLedgerRequest
from statelatch.v1.decision_pb2 import VERDICT_ALLOW
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE
from statelatch_sidecar.formats.transcripts import UserMessage, read_conversations
from tests.support.policies import EXAMPLES, example
from tests.support.sidecars import served, statelatch

NOW = "2024-05-15T15:00:00-05:00"
RECORDINGS = {
    "airline/edition1.jsonl": ("airline", {"edition": "1"}),
    "airline/edition2.jsonl": ("airline", {"edition": "2"}),
    "retail/conversations.jsonl": ("retail", {}),
}


def replayed(file, name, settings):
    sets = [f"--set={key}={value}" for key, value in settings.items()]
    run = statelatch("replay", EXAMPLES / name / "policy.yaml", file, "--now", NOW, "--json", *sets)
    assert run.returncode == 0, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


@pytest.fixture(scope="module")
def calls(conversations):
    """Each recorded call's verdict, with its label."""
    joined = []
    for file, (name, settings) in RECORDINGS.items():
        lines = (conversations / name / "labels.jsonl").read_text(encoding="utf-8").splitlines()
        labels = {(x["conversation"], x["call_index"]): x["label"] for x in map(json.loads, lines)}
        actions = example(name).actions
        for call in replayed(conversations / file, name, settings):
            label = labels[call["conversation"], call["call_index"]]
            reads_only = call["action"].startswith(("find_", "transfer_"))
            write = not (reads_only or actions[call["action"]].lookup)
            joined.append({**call, "label": label, "write": write, "file": file})
    return joined


def test_every_violation_is_denied(calls):
    verdicts = Counter(call["verdict"] for call in calls if call["label"] == "violation")
    assert verdicts == {"deny": 103}


@pytest.mark.parametrize(("write", "count"), [(True, 441), (False, 2642)])
def test_calls_that_break_no_rule_are_allowed(calls, write, count):
    verdicts = Counter(c["verdict"] for c in calls if c["label"] == "ok" and c["write"] == write)
    assert verdicts == {"allow": count}


def test_no_verdict_comes_of_an_error_and_every_result_applies(calls):
    assert [c for c in calls if c["reason"] == "GUARD_ERROR" or c["result_problems"]] == []


def test_the_published_layout_is_judged_like_json_lines(conversations, calls):
    published = replayed(conversations / "airline/published-format.json", "airline", {})
    assert len({call["conversation"] for call in published}) == 3
    verdicts = {(call["conversation"], call["call_index"]): call["verdict"] for call in calls}
    for call in published:
        _, task, _, trial = call["conversation"].split("-")
        assert verdicts[f"airline-gpt4o-{task}-{trial}", call["call_index"]] == call["verdict"]


@pytest.mark.parametrize("file", RECORDINGS)
async def test_what_replay_allows_passes_through_a_real_server(
    conversations, calls, file, tmp_path
):
    """Every third conversation is sent, which keeps the test short."""
    name, settings = RECORDINGS[file]
    stopped = {call["conversation"] for call in calls if call["verdict"] != "allow"}
    with (conversations / file).open("rb") as stream:
        clean = [c for c in read_conversations(stream, file) if c.id not in stopped]
    assert len(clean) > 50

    async with served(example(name, **settings), tmp_path) as sidecar:
        await asyncio.gather(
            *(converse(sidecar.agent, conversation) for conversation in clean[::3])
        )
        request = VerifyLedgerRequest(decisions=True)
        verified = await sidecar.audit.VerifyLedger(request, metadata=sidecar.admin)
    assert verified.intact, verified.problems


async def converse(agent, conversation):
    await agent.OpenSession(pb.OpenSessionRequest(session_id=conversation.id))
    for number, step in enumerate(conversation.steps):
        ids = {"session_id": conversation.id, "request_id": str(number)}
        if isinstance(step, UserMessage):
            data = json.dumps({"text": step.text})
            event = pb.SendEventRequest(
                **ids, event="user_message", data_json=data, entity_view=ENTITY_VIEW_NONE
            )
            assert (await agent.SendEvent(event)).decision.verdict == VERDICT_ALLOW
            continue
        call = pb.Call(action=step.action, params_json=step.params_json)
        decision = (await agent.Propose(pb.ProposeRequest(**ids, call=call))).decision
        assert decision.verdict == VERDICT_ALLOW, (conversation.id, decision.message)
        report = pb.ReportRequest(
            decision_id=decision.decision_id, result_text=step.result, entity_view=ENTITY_VIEW_NONE
        )
        assert not (await agent.Report(report)).findings
