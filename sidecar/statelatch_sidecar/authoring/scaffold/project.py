"""The files that `statelatch init` writes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any

from statelatch_sidecar.authoring.scaffold.messages import Messages, Note, Untyped
from statelatch_sidecar.authoring.scaffold.names import action_names, comment, unused
from statelatch_sidecar.authoring.scaffold.samples import sample
from statelatch_sidecar.authoring.scaffold.schemas import Untypable
from statelatch_sidecar.authoring.yaml_text import yaml_text
from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.engine.calls import read_call
from statelatch_sidecar.formats.tool_lists import Tool, ToolList
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.schema import schema_text

POLICY = "policy.yaml"

_TEST, _SCHEMA, _PROTO = "policy.test.yaml", "policy.schema.json", "tools.proto"
_STATE, _PACKAGE = "open", "tools.v1"
_PROTO_HEAD = f'syntax = "proto3";\n\npackage {_PACKAGE};\n\nimport "buf/validate/validate.proto";'
_SHADOW = """\
# Shadow mode allows each call, and records what it would have denied.
# Remove this key to enforce the policy.
"""
_UNDECLARED = (
    "`unknown_fields: drop`, as the schema allows undeclared params. The tool runs without them, "
    "in shadow mode too; remove the key to deny such calls instead"
)


@dataclass(frozen=True)
class Project:
    files: dict[str, str]
    # What differs from the tool list, and where.
    notes: dict[str, list[str]]


def blank_project(name: str) -> Project:
    folder = resources.files(__package__) / "blank"
    files = {file: (folder / file).read_text("utf-8") for file in (POLICY, "refunds.proto", _TEST)}
    files[POLICY] = _head(name) + files[POLICY]
    return Project(files | {_SCHEMA: schema_text()}, {})


def imported_project(name: str, listed: ToolList) -> Project:
    """Raises `PolicyError`, rather than give files that do not load."""
    names = action_names([tool.name for tool in listed.tools])
    messages: dict[str, str] = {}
    notes = [Note("Left out, as its vendor defines it", kind) for kind in listed.built_in]
    if listed.partial:
        notes.append(Note("The list is one page of several, so tools are missing", "nextCursor"))
    actions = {}
    for tool in listed.tools:
        action = actions[names[tool.name]] = _action(tool, messages, notes)
        if names[tool.name] != tool.name:
            text = "Renamed, as no action may have the name; the host must propose the new one"
            notes.append(Note(text, f"{tool.name} as {names[tool.name]}"))
        if "lookup" in action:
            notes.append(Note("A lookup, on the word of its `readOnlyHint`", tool.name))

    places: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        places.setdefault(note.text, []).append(note.place)
    machine = {"initial": _STATE, "states": {_STATE: {"actions": list(actions)}}}
    sections = [
        _head(name) + yaml_text({"protos": [_PROTO]}),
        _SHADOW + yaml_text({"mode": "shadow"}),
        yaml_text(machine),
        yaml_text({"actions": actions}),
        *("\n".join(comment(f"{t}: {', '.join(p)}", "# ")) + "\n" for t, p in places.items()),
    ]
    text, proto = "\n".join(sections), "\n\n".join([_PROTO_HEAD, *messages.values()]) + "\n"
    policy = load_stored_policy(PolicyText(yaml=text, protos={_PROTO: proto}, settings={}))
    test = yaml_text({"scenarios": list(_scenarios(policy, listed.tools, names))})
    return Project({POLICY: text, _PROTO: proto, _TEST: test, _SCHEMA: schema_text()}, places)


def _action(tool: Tool, messages: dict[str, str], notes: list[Note]) -> dict[str, Any]:
    """A tool's entry under `actions`. Its messages and notes are added to those given."""
    action: dict[str, Any] = {"description": tool.description} if tool.description else {}
    if tool.read_only:
        action["lookup"] = True
    try:
        if tool.schema is None:
            raise Untyped(tool.name, "has no schema in the list")
        own = Messages(tool.name, tool.schema, messages)
    except Untyped as error:
        notes.append(error.note)
        return action | {"params": "json"}
    messages |= own.texts
    notes += own.notes
    action["params"] = f"{_PACKAGE}.{own.name}"
    if own.open:
        action["unknown_fields"] = "drop"
        notes.append(Note(_UNDECLARED, tool.name))
    return action


def _scenarios(policy: Policy, tools: list[Tool], names: dict[str, str]) -> Iterator[Any]:
    allowed = {"verdict": "allow", "state": _STATE}
    for tool in tools:
        step = {"propose": names[tool.name]}
        if (params := _valid_params(policy, step["propose"], tool)) is not None:
            call = {"params": params, "result": "ok", "expect": allowed | {"shadow": "none"}}
            yield {"name": f"a valid call of {step['propose']} is allowed", "steps": [step | call]}
    unknown = {"output": json.dumps({"action": unused("not_a_tool", policy.actions), "params": {}})}
    yield {
        "name": "an unknown action is allowed in shadow mode, and recorded as a denial",
        "steps": [unknown | {"expect": allowed | {"shadow": "deny"}}],
    }


def _valid_params(policy: Policy, action: str, tool: Tool) -> Any:
    try:
        params = json.dumps(sample(tool.schema, tool.schema or {}))
    except (Untypable, RecursionError):
        return None
    call = read_call(policy, Propose("", "", action=action, params_json=params))
    return None if call.reason else json.loads(params)


def _head(name: str) -> str:
    return f"# yaml-language-server: $schema={_SCHEMA}\n" + yaml_text(
        {"statelatch": 1, "name": name}
    )
