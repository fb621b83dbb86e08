"""Values that are awkward to print: huge, hostile, masked or removed."""

import json

import pytest

from tests.cli.ledgers import Host
from tests.cli.running import json_lines, output, over_grpc
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

POLICY = """
    entities:
      pad: {type: t.Pad}
      spare: {type: t.Pad}
    initial: open
    states:
      open: {actions: [write, erase, fetch]}
    actions:
      write:
        params: t.Note
        on_success:
          - set:
              pad.notes[params.text]: params
      erase:
        params: t.Note
        on_success:
          - delete: ["pad.notes[params.text]"]
      fetch:
        on_success:
          - set: {pad.page: result_text, spare.page: result_text, spare.count: spare.count + 1}
"""
PROTO = """
    message Pad { map<string, Note> notes = 1; string page = 2; int64 count = 3; }
    message Note {
      string text = 1;
      optional int64 number = 2;
      optional string pin = 3 [debug_redact = true];
    }
"""
HOSTILE = "\x1b[2J\x9b31m\u202e\r\nforged 你好"


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("content")
    with spawned(write_policy(folder, POLICY, PROTO), folder / "data") as running:
        yield running


def test_a_models_text_cannot_act_on_the_terminal(sidecar):
    host = Host(sidecar, "hostile", subject="a\u202eb")
    host.run("write", {"text": HOSTILE})
    raw = host.propose(model_output=HOSTILE)
    for command in (["show", raw], *([name, "hostile"] for name in ("show", "diff", "blame"))):
        text = output(*command, "--reveal", *over_grpc(sidecar))
        assert "forged 你好" in text and "\nforged" not in text
        assert text.replace("\n", "").isprintable()
    lines = output("export", "--decision", raw, "--reveal", *over_grpc(sidecar))
    assert lines.strip().isprintable()
    assert json.loads(lines)["body"]["command"]["model_output"] == HOSTILE


def test_large_integers_keep_every_digit(sidecar):
    Host(sidecar, "large").run("write", {"text": "n", "number": 9007199254740993})
    decision, _ = json_lines("export", "--session", "large", *over_grpc(sidecar))[1:]
    assert decision["body"]["decision"]["params"]["number"] == 9007199254740993
    assert "9007199254740993" in output("blame", "large", *over_grpc(sidecar))


def test_records_too_large_for_a_page_come_whole(sidecar):
    host = Host(sidecar, "huge")
    for letter in "ab":
        host.report(host.propose("fetch"), result_text=letter * 900_000)
    last = json_lines("export", "--session", "huge", "--reveal", *over_grpc(sidecar))[-1]
    assert last["body"]["changes"][0]["new"] == "b" * 900_000
    between = ("--from", last["sequence"] - 1, "--json")
    [diff] = json_lines("diff", "huge", *between, *over_grpc(sidecar))
    assert [d["path"] for d in diff["differences"]] == ["pad.page", "spare.count", "spare.page"]


def test_a_change_to_a_masked_member_alone_is_still_listed(sidecar):
    host = Host(sidecar, "masked")
    for pin in ("pin-one", "pin-two"):
        host.run("write", {"text": "card", "pin": pin})
    first, _ = json_lines("export", "--session", "masked", "--field", "pad", *over_grpc(sidecar))
    text = output("diff", "masked", "--from", first["sequence"], *over_grpc(sidecar))
    assert 'pad.notes["card"]' in text and "pin-" not in text


def test_a_removed_entry_is_blamed_and_not_shown(sidecar):
    host = Host(sidecar, "removed")
    host.run("write", {"text": "gone"})
    erased = host.run("erase", {"text": "gone"})
    [field] = json_lines("blame", "removed", "--json", *over_grpc(sidecar))[0]["fields"]
    assert (field["value"], field["written_by"]["decision_id"]) == (None, erased)
    assert json_lines("show", "removed", "--json", *over_grpc(sidecar))[0]["entities"] == {}


def test_a_hold_that_was_lifted_is_not_shown(sidecar):
    def holds():
        return json_lines("show", "lifted", "--json", *over_grpc(sidecar))[0]["holds"]

    host = Host(sidecar, "lifted")
    decision_id = host.propose("fetch")
    host.report(decision_id, unknown="no answer")
    assert len(holds()) == 1
    host.report(decision_id, result_text="late")
    assert holds() == []
