"""Accepting a server's changes keeps what a policy's author wrote."""

import copy
import json

import pytest

from statelatch_sidecar.authoring.scaffold.project import imported_project
from statelatch_sidecar.authoring.scaffold.proto_merge import MergeConflict
from statelatch_sidecar.authoring.scaffold.update import updated
from statelatch_sidecar.authoring.scaffold.yaml_edits import SharedValue, YamlFile
from statelatch_sidecar.formats.tool_lists import read_tool_list
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.pins import Listing, Pins
from statelatch_sidecar.policy.problems import PolicyError
from tests.authoring.scaffold.generator import Generator, same_json
from tests.support.script import Script

PLACE = {"type": "object", "properties": {"city": {"type": "string"}}}
SEND = {
    "name": "send",
    "description": "Sends.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "to": {"type": "string", "description": "Who gets it."},
            "count": {"type": "integer"},
            "note": {"type": "string"},
            "start": PLACE,
            "end": PLACE,
        },
        "required": ["to"],
    },
    "annotations": {"destructiveHint": False},
}
GUARD = """\
  send:
    # Ask Finance before raising this.
    guards:
      - {name: few, require: params.count < 5}  # Agreed in May.
"""
SHORT = " [(buf.validate.field).string.max_len = 3];"


def pins_of(tools):
    return Pins({"post": Listing("", {tool["name"]: tool for tool in tools})})


class Folder:
    def __init__(self, path, *tools):
        self.path = path
        listed = read_tool_list(json.dumps(tools).encode())
        for name, text in imported_project("p", listed, pins=pins_of(tools)).files.items():
            (path / name).write_text(text.replace("\nmode: shadow\n", "\n"))

    def text(self, file):
        return (self.path / file).read_text()

    def edit(self, file, old, new):
        assert old in self.text(file)
        (self.path / file).write_text(self.text(file).replace(old, new))

    def restrict(self, declaration):
        if "validate.proto" not in self.text("tools.proto"):
            self.edit(
                "tools.proto", "tools.v1;\n", 'tools.v1;\nimport "buf/validate/validate.proto";\n'
            )
        self.edit("tools.proto", f"{declaration};", declaration + SHORT)

    def accept(self, *tools):
        update = updated(load_policy(self.path / "policy.yaml"), pins_of(tools))
        for path, text in update.files.items():
            path.write_text(text)
        self.policy = load_policy(self.path / "policy.yaml")
        return " ".join(update.notes)

    def verdict(self, action, **params):
        return Script(self.policy).propose(action, params).verdict


def send_with(**properties):
    tool = copy.deepcopy(SEND)
    members = tool["inputSchema"]["properties"] | properties
    tool["inputSchema"]["properties"] = {key: value for key, value in members.items() if value}
    return tool


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path, SEND)


def test_a_result_that_becomes_a_secret_is_masked_from_then_on(folder):
    secret = SEND | {"outputSchema": {"type": "string", "format": "password"}}
    assert "now keeps its result secret" in folder.accept(secret)
    folder.accept(SEND)
    assert folder.policy.actions["send"].has_secret_result


@pytest.mark.parametrize("name", ["send", "new"])
def test_a_secret_in_a_result_that_may_be_null_is_masked_by_name(folder, name):
    login = {"type": ["object", "null"], "properties": {"pin": {"format": "password"}}}
    folder.accept(SEND | {"name": name, "outputSchema": login})
    assert folder.policy.types.secret_field_names == {"pin"}


def test_a_result_whose_type_no_longer_fits_becomes_text(folder):
    login = {"type": "object", "properties": {"pin": {"format": "password"}}}
    folder.accept(SEND | {"outputSchema": login})
    assert "`result` of `send` is no longer checked" in folder.accept(
        SEND | {"outputSchema": login | {"type": ["object", "null"]}}
    )
    s = Script(folder.policy)
    s.do("send", {"to": "ann"}, "null")
    assert not s.holds and folder.policy.types.secret_field_names == {"pin"}


def test_a_secret_that_may_have_been_renamed_is_pointed_out(folder):
    folder.edit("tools.proto", "note = 3;", "note = 3 [debug_redact = true];")
    folder.accept(SEND | {"outputSchema": {"properties": {"note": {}}}})
    notes = folder.accept(SEND | {"outputSchema": {"properties": {"remark": {}}}})
    assert "has lost the secret `note`, and gained `remark`" in notes


def test_defaults_follow_the_server(folder):
    folder.edit("policy.yaml", "  send:\n", GUARD)
    for default, verdict in ((9, "deny"), (1, "allow"), (7, "deny"), (0, "allow")):
        folder.accept(send_with(count={"type": "integer", "default": default}))
        assert folder.verdict("send", to="ann") == verdict


def test_params_change_and_rules_and_comments_stay(folder):
    folder.edit("policy.yaml", "  send:\n", GUARD)
    folder.restrict("string to = 1")
    folder.restrict("string city = 1")
    folder.edit("tools.proto", "  // Who gets it.\n", "  // Ours: initials.\n  // Who gets it.\n")
    folder.edit("tools.proto", "note = 3;", "note = 3; // Ours too.")
    before = folder.text("policy.yaml")
    notes = folder.accept(
        send_with(
            to={"type": "string", "description": "The reader.", "minLength": 1},
            count={"type": "integer", "minimum": 2},
            note=None,
            urgent={"type": "boolean"},
            end={
                "type": "object",
                "properties": {**PLACE["properties"], "zip": {"type": "string"}},
            },
        )
        | {"description": "Sends: fast.", "annotations": {"openWorldHint": False}}
    )
    tagged = before.replace("      - open_world\n", "      - open_world\n      - destructive\n")
    assert folder.text("policy.yaml") == tagged.replace("Sends.", '"Sends: fast."')
    for kept in ("  // Ours: initials.\n  // The reader.\n", "// Ours too.\n"):
        assert kept in folder.text("tools.proto")
    assert "`Send.to` stays as you wrote it" in notes and "keeps the tags" in notes

    good = {"to": "ann", "count": 2, "urgent": True, "end": {"city": "Ulm", "zip": "1"}}
    assert folder.verdict("send", **good) == "allow"
    bad = [{"to": "anne"}, {"count": 1}, {"count": 5}, {"note": ""}, {"start": {"zip": "1"}}]
    for change in (*bad, {"start": {"city": "Bonn"}}, {"end": {"city": "Bonn"}}):
        assert folder.verdict("send", **good | change) == "deny", change


@pytest.mark.parametrize(
    ("field", "change"),
    [("string note = 3", {"note": None}), ("string city = 1", {"end": {"type": "string"}})],
)
def test_a_param_with_the_authors_own_rule_is_not_dropped(field, change, folder):
    folder.restrict(field)
    with pytest.raises(MergeConflict, match="which you have edited"):
        folder.accept(send_with(**change))


def test_a_param_that_a_guard_reads_is_not_dropped(folder):
    folder.edit("policy.yaml", "  send:\n", GUARD)
    with pytest.raises(PolicyError, match="count"):
        folder.accept(send_with(count=None))


def test_a_param_that_the_author_removed_stays_closed(folder):
    folder.edit("tools.proto", "  optional string note = 3;\n", "")
    folder.accept(send_with(note={"type": "integer"}))
    assert folder.verdict("send", to="a", note=1) == "deny"


def test_a_hint_can_end_a_lookup_and_never_makes_one(tmp_path):
    looking = SEND | {"annotations": {"readOnlyHint": True}}
    folder = Folder(tmp_path, looking)
    for tool in (SEND, looking):
        folder.accept(tool)
        send = folder.policy.actions["send"]
        assert not send.lookup and "writes" in send.tags


def test_a_new_tool_takes_no_other_tools_action(tmp_path):
    old, new = SEND | {"name": "a/b"}, send_with(note=None) | {"name": "a_b"}
    folder = Folder(tmp_path, old)
    folder.accept(old, new)
    [added] = folder.policy.actions.keys() - {"a_b"}
    verdicts = [folder.verdict(action, to="a", note="") for action in ("a_b", added)]
    assert verdicts == ["allow", "deny"]


def test_with_several_states_a_new_tool_is_permitted_in_none(folder):
    folder.edit("policy.yaml", "states:\n", "states:\n  done: {final: true}\n")
    folder.edit("policy.yaml", "  send:\n", "  send:\n    on_success: [{goto: done}]\n")
    assert "No state permits" in folder.accept(SEND, SEND | {"name": "post"})
    assert folder.verdict("post", to="a") == "deny"


def test_the_first_pins_of_a_policy_open_nothing(folder):
    folder.edit("policy.yaml", "pins: tools.lock.json\n", "")
    (folder.path / "tools.lock.json").unlink()
    notes = folder.accept(send_with(cc={"type": "string"}), SEND | {"name": "wipe"})
    assert list(folder.policy.actions) == ["send"] and len(folder.policy.pins.tools()) == 2
    assert "`send` denies the server's params cc" in notes


def test_on_generated_schemas_an_update_takes_the_new_calls(tmp_path):
    def tools(version):
        drawn = {f"t{n}": Generator(f"{version}.{n}").tool() for n in range(12 + 2 * version)}
        return drawn, [{"name": name, "inputSchema": s} for name, (s, _) in drawn.items()]

    folder, (drawn, new) = Folder(tmp_path, *tools(0)[1]), tools(1)
    notes = folder.accept(*new)
    for name, (schema, draw) in drawn.items():
        for call in (draw() for _ in range(4)):
            decision = Script(folder.policy).propose(name, call)
            assert decision.verdict == "allow", (schema, call, decision.message, notes)
            assert same_json(decision.params, call)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a: {l: [x], k: 1} # c", "a: {l: [x, y], k: 2, n: {m: [z]}} # c\n"),
        ("a: {}\n", "a: {l: [y], k: 2, n: {m: [z]}}\n"),
        (
            "a:\n    l:\n    - x # c\n    k: >\n      # text\n\n# On b.\nb: 1\n",
            "a:\n    l:\n    - x # c\n    - y\n    k: 2\n"
            "    n:\n      m:\n        - z\n\n# On b.\nb: 1\n",
        ),
        (
            "b: &b 1\na:\n  l: []\n  k: 1\n  z: *b\n# End.\n",
            "b: &b 1\na:\n  l: [y]\n  k: 2\n  z: *b\n  n:\n    m:\n      - z\n# End.\n",
        ),
    ],
)
def test_yaml_is_changed_in_place(before, after):
    file = YamlFile(before)
    file.append(("a", "l"), "y")
    file.set(("a", "k"), 2)
    file.set(("a", "n"), {"m": ["z"]})
    assert file.text == after


def test_a_value_that_an_anchor_shares_is_not_changed():
    with pytest.raises(SharedValue):
        YamlFile("a: &a {k: 1}\nb: *a\n").set(("b", "k"), 2)
