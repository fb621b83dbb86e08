"""`statelatch init`, as a new user runs it."""

import json
import shlex

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import VERDICT_ALLOW, VERDICT_DENY
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.formats.tool_lists import Tool, read_tool_list
from statelatch_sidecar.policy.loader import load_policy
from tests.support.sidecars import spawned

PAY = {"name": "pay", "description": "Pay a bill."}
CENTS = {"properties": {"cents": {"type": "integer", "minimum": 5}}, "required": ["cents"]}
CODE = {"properties": {"code": {"type": "string", "pattern": "^[A-Z]$"}}, "required": ["code"]}
MCP = [
    PAY | {"inputSchema": CENTS, "annotations": {"readOnlyHint": False}},
    {"name": "find", "inputSchema": CODE, "annotations": {"readOnlyHint": True}},
    {"name": "run", "inputSchema": {"properties": {"anything": {}}}},
]


@pytest.fixture
def tools(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(MCP))
    return tmp_path / "tools.json"


@pytest.fixture(params=["blank", "imported"])
def written(request, tmp_path, tools):
    source = ["--from", str(tools)] if request.param == "imported" else []
    assert main(["init", str(tmp_path / "new"), "--name", "a: #b", *source]) == 0
    return tmp_path / "new" / "policy.yaml"


@pytest.mark.parametrize("command", ["check", "prove", "test"])
def test_what_it_writes_passes(written, command):
    assert main([command, str(written)]) == 0


def test_the_policy_names_the_schema_beside_it_and_fits_it(written):
    text = written.read_text(encoding="utf-8")
    schema = text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    policy = YAML(typ="safe").load(text)
    Draft7Validator(json.loads(written.with_name(schema).read_bytes())).validate(policy)
    assert policy["name"] == "a: #b"


def test_it_writes_nothing_if_one_of_its_files_is_there(tmp_path):
    (tmp_path / "policy.test.yaml").write_text("mine")
    assert main(["init", str(tmp_path)]) == 2
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "document",
    [
        [{"type": "function", "function": PAY | {"parameters": CENTS}}],
        [{"type": "function", **PAY, "parameters": CENTS}, {"type": "web_search"}],
        {"model": "m", "tools": [PAY | {"input_schema": CENTS}]},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [PAY | {"inputSchema": CENTS}]}},
    ],
)
def test_each_vendors_form_reads_the_same(document):
    data = json.dumps(document, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert read_tool_list(data).tools == [Tool("pay", "Pay a bill.", CENTS, False)]


def test_only_a_read_only_tool_is_a_lookup(tmp_path, tools):
    main(["init", str(tmp_path), "--from", str(tools)])
    actions = load_policy(tmp_path / "policy.yaml").actions
    assert [name for name, action in actions.items() if action.lookup] == ["find"]


@pytest.mark.parametrize(
    ("hints", "tags"),
    [
        (None, ("writes", "destructive", "open_world")),
        ({"destructiveHint": False, "openWorldHint": "no"}, ("writes", "open_world")),
        ({"destructiveHint": True, "openWorldHint": False}, ("writes", "destructive")),
        ({"readOnlyHint": True, "destructiveHint": True}, ("open_world",)),
        ({"readOnlyHint": True, "openWorldHint": False}, ()),
    ],
)
def test_tags_follow_the_annotations_and_their_defaults(tmp_path, tools, hints, tags):
    tools.write_text(json.dumps([PAY | {"inputSchema": CENTS, "annotations": hints}]))
    assert main(["init", str(tmp_path), "--from", str(tools)]) == 0
    policy = load_policy(tmp_path / "policy.yaml")
    assert list(policy.tags) == ["writes", "destructive", "open_world"]
    assert policy.actions["pay"].tags == tags


def test_tools_that_are_missing_are_reported_as_plain_text(tmp_path, tools, capsys):
    tools.write_text(json.dumps({"tools": [PAY, {"type": "web\x1b[2J"}], "nextCursor": "2"}))
    assert main(["init", str(tmp_path), "--from", str(tools)]) == 0
    output = capsys.readouterr().out
    assert "web\\x1b[2J" in output and "nextCursor" in output


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'[{"name": "a"', "not whole JSON"),
        (b'["\xe9"]', "UTF-8"),
        (b'{"name": "a"}', "list of tools"),
        (b"[]", "no tool"),
        (b'[{"name": "a"}, {}]', "tool 2"),
        (b'[{"name": "a"}, {"name": "a"}]', "repeats the name"),
        (b'[{"name": "a", "parameters": "{}"}]', "not an object"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(tmp_path, tools, capsys, data, cause):
    tools.write_bytes(data)
    assert main(["init", str(tmp_path / "new"), "--from", str(tools)]) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def test_two_commands_lead_from_a_tool_list_to_a_sidecar_in_shadow_mode(tmp_path, tools, capsys):
    assert main(["init", str(tmp_path / "my agent"), "--from", str(tools)]) == 0
    *command, policy, flag, data = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert (*command[-2:], flag) == ("statelatch", "serve", "--data")
    assert data == str(tmp_path / "my agent" / "statelatch-data")
    with spawned(policy, tmp_path / data) as sidecar:
        sidecar.agent.OpenSession(pb.OpenSessionRequest(session_id="s", subject="u"))
        call = {"action": "pay", "params_json": '{"cents": 4}'}
        request = pb.ProposeRequest(session_id="s", request_id="r", call=call)
        decision = sidecar.agent.Propose(request).decision
    assert (decision.verdict, decision.shadow.verdict) == (VERDICT_ALLOW, VERDICT_DENY)
