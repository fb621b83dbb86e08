import asyncio
import io
import json
import runpy
import shutil
from contextlib import redirect_stdout

import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.formats.transcripts import UserMessage, read_conversations
from statelatch_sidecar.policy.loader import load_policy
from tests.support.policies import EXAMPLES
from tests.support.sidecars import served, statelatch

SAMPLE = EXAMPLES / "learning"
RECORDINGS, TOOLS = SAMPLE / "conversations.jsonl", SAMPLE / "tools.json"
LINES = RECORDINGS.read_text(encoding="utf-8").splitlines(keepends=True)


def run(*arguments):
    return main(list(map(str, arguments)))


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned") / "shop"
    with redirect_stdout(io.StringIO()) as shown:
        assert run("learn", folder, RECORDINGS, "--from", TOOLS) == 0
    return folder, shown.getvalue()


@pytest.fixture
def shop(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "shop")


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def test_the_sample_is_what_its_script_writes(capsys):
    runpy.run_path(str(SAMPLE / "make_up.py"), run_name="__main__")
    assert capsys.readouterr().out == "".join(LINES)


def test_it_ends_with_the_mistakes_that_it_would_have_stopped(first):
    assert "It would have stopped 5 of 185 calls" in first[1]
    assert "chat-16 call 2 refund_order: order_delivered" in first[1]
    assert "chat-25 call 1 refund_order: (out of order)" in first[1]


def test_the_scenarios_cover_the_policy_in_shadow_mode_and_enforced(shop):
    assert run("check", shop, "--strict") == 0
    assert run("test", shop, "--require-coverage") == 0
    edit(shop / "policy.yaml", "mode: shadow\n", "")
    assert run("test", shop, "--require-coverage") == 0
    edit(shop / "policy.yaml", 'order.status == "pending"', "order.status != ''")
    assert run("test", shop) == 1


def test_another_hash_seed_gives_the_same_files(first, tmp_path):
    statelatch("learn", tmp_path / "shop", RECORDINGS, "--from", TOOLS, env={"PYTHONHASHSEED": "2"})
    assert files_in(tmp_path / "shop") == files_in(first[0])


def test_an_existing_policy_is_offered_only_what_it_lacks_and_is_left_as_it_was(shop, capsys):
    edit(shop / "policy.yaml", "name: order_delivered", "name: arrived")
    assert run("learn", shop, RECORDINGS, "--from", TOOLS) == 0
    assert "has all that was found" in capsys.readouterr().out
    assert not (shop / "additions").exists()

    edit(shop / "policy.yaml", 'order.status == "pending"', "order.status != ''")
    before = files_in(shop)
    for name in ("additions", "additions-2"):
        assert run("learn", shop, RECORDINGS, "--from", TOOLS) == 0
        actions = load_policy(shop / name / "policy.yaml", {}).actions.values()
        assert [guard.name for action in actions for guard in action.guards] == ["order_pending"]
        assert run("test", shop / name, "--require-coverage") == 0
    assert files_in(shop) == before


def test_a_shadow_ledger_teaches_what_its_recordings_do(first, tmp_path):
    assert run("init", tmp_path / "blank", "--from", TOOLS) == 0

    async def record(agent, conversation):
        session = {"session_id": conversation.id}
        for number, step in enumerate(conversation.steps):
            ids = session | {"request_id": str(number)}
            if isinstance(step, UserMessage):
                data = json.dumps({"text": step.text})
                await agent.SendEvent(
                    pb.SendEventRequest(**ids, event="user_message", data_json=data)
                )
                continue
            call = pb.Call(action=step.action, params_json=step.params_json)
            decision = (await agent.Propose(pb.ProposeRequest(**ids, call=call))).decision
            await agent.Report(
                pb.ReportRequest(decision_id=decision.decision_id, result_text=step.result)
            )

    async def record_all():
        policy = load_policy(tmp_path / "blank" / "policy.yaml", {})
        async with served(policy, tmp_path / "data") as sidecar:
            with RECORDINGS.open("rb") as stream:
                conversations = list(read_conversations(stream, "sample"))
            for each in conversations:
                await sidecar.agent.OpenSession(pb.OpenSessionRequest(session_id=each.id))
            await asyncio.gather(*(record(sidecar.agent, each) for each in conversations))

    asyncio.run(record_all())
    assert run("learn", tmp_path / "shop", "--data", tmp_path / "data", "--from", TOOLS) == 0
    assert files_in(tmp_path / "shop") == files_in(first[0])


def test_with_too_little_data_it_says_so_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("statelatch_sidecar.cli.recordings._LOGGED_PROGRESS_INTERVAL_S", 0)
    (few := tmp_path / "few.jsonl").write_text("".join(LINES[:5]))
    assert run("learn", tmp_path / "shop", few) == 1
    # No line of progress comes before it, as this is no terminal.
    first_line = capsys.readouterr().err.splitlines()[0]
    assert "Too little to learn from: 15 calls in 5 conversations" in first_line
    assert not (tmp_path / "shop").exists()


def test_a_line_that_cannot_be_read_is_named_and_the_rest_is_learned_from(tmp_path, capsys):
    (cut := tmp_path / "cut.jsonl").write_text("".join([*LINES, LINES[0][:50]]))
    assert run("learn", tmp_path / "shop", cut) == 1
    assert "cut.jsonl: line 61" in capsys.readouterr().err
    assert "order_delivered" in (tmp_path / "shop" / "policy.yaml").read_text(encoding="utf-8")


def test_a_conversation_that_two_exports_hold_counts_once(first, tmp_path, capsys):
    (overlap := tmp_path / "overlap.jsonl").write_text("".join(LINES[20:]))
    assert run("learn", tmp_path / "shop", RECORDINGS, overlap, "--from", TOOLS) == 0
    assert "Left out 40 conversations that had been read before." in capsys.readouterr().out
    assert files_in(tmp_path / "shop") == files_in(first[0])


def test_it_names_a_tool_that_the_list_lacks_and_a_rare_one_that_only_shares_rules(
    tmp_path, capsys
):
    cancelling = [line for line in LINES if "cancel_order" in line]
    lines = [line for line in LINES if line not in cancelling[7:]]
    (few := tmp_path / "few.jsonl").write_text("".join(lines).replace("cancel_order", "void"))
    assert run("learn", tmp_path / "shop", few, "--from", TOOLS) == 0
    shown = capsys.readouterr().out
    assert "Called, but not in the tool list\n  void\n" in shown
    assert "fewer than 8 conversations, for\n  cancel_order, void\n" in shown


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["out"], 2, "name either files of conversations"),
        ([RECORDINGS, TOOLS], 2, "is a file; name the folder for the policy first"),
        (["out", "missing.jsonl"], 2, "missing.jsonl is not a file"),
        (["out", TOOLS], 1, "Nothing in the file was read"),
        (["out", TOOLS], 1, "\nNothing was written.\n"),
        (["out", RECORDINGS, "--from", RECORDINGS], 1, "expected one JSON value"),
        (["out", "--data", "."], 2, "holds no ledger"),
        (["taken", RECORDINGS], 2, "already has tools.proto"),
    ],
)
def test_a_wrong_call_names_its_cause(arguments, status, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "tools.proto").write_text("mine")
    assert run("learn", *arguments) == status
    assert message in capsys.readouterr().err
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["taken", "tools.proto"]


def test_it_names_the_actions_whose_errors_would_hold_a_session(tmp_path, capsys):
    text = "".join(LINES).replace('"content": "Error: wrong', '"is_error": true, "content": "Wrong')
    (flagged := tmp_path / "flagged.jsonl").write_text(text.replace('"Error: ', '"Sorry: '))
    assert run("learn", tmp_path / "shop", flagged) == 0
    shown = capsys.readouterr().out
    assert "These raised errors, and their outcomes matter\n  verify_customer\n" in shown
    assert "do not fit their types\n  cancel_order\n" in shown


def test_a_file_of_pins_serves_as_the_tool_list(first, tmp_path):
    functions = [tool.get("function", tool) for tool in json.loads(TOOLS.read_bytes())]
    tools = {
        each["name"]: {
            "name": each["name"],
            "description": each["description"],
            "inputSchema": each.get("parameters") or each["inputSchema"],
            "annotations": each.get("annotations", {}),
        }
        for each in functions
    }
    pins = tmp_path / "tools.lock.json"
    pins.write_text(json.dumps({"servers": {"shop": {"instructions": "", "tools": tools}}}))
    assert run("learn", tmp_path / "shop", RECORDINGS, "--from", pins) == 0
    assert files_in(tmp_path / "shop") == files_in(first[0])
