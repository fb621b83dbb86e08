"""The files that `statelatch init` writes."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from statelatch_sidecar.authoring.scaffold.actions import PACKAGE, TAGS, ActionImporter
from statelatch_sidecar.authoring.scaffold.messages import Note
from statelatch_sidecar.authoring.scaffold.names import comment, unused
from statelatch_sidecar.authoring.scaffold.samples import sample
from statelatch_sidecar.authoring.scaffold.schemas import UntypableError
from statelatch_sidecar.authoring.tool_names import action_names
from statelatch_sidecar.authoring.yaml_text import yaml_text
from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.formats.tool_lists import Tool, ToolList
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.mcp_lookups import McpLookup
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.pins import Pins
from statelatch_sidecar.policy.shapes import ListShape, MessageShape
from statelatch_sidecar.policy.syntax.json_schema import schema_text
from statelatch_sidecar.policy.tool_calls import read_call

POLICY, PROTO, PINS = "policy.yaml", "tools.proto", "tools.lock.json"
TEST, SCHEMA = "policy.test.yaml", "policy.schema.json"
_STATE = "open"
_SAMPLE_RESULTS: dict[type, Any] = {MessageShape: {}, ListShape: []}
# Each file that the messages may need, and a pattern for a use of it.
IMPORTS = {
    "buf/validate/validate.proto": r"\(buf\.validate\.",
    "google/protobuf/struct.proto": r"google\.protobuf\.(Value|Struct|ListValue)",
    "google/protobuf/wrappers.proto": r"google\.protobuf\.(String|Int64|Double|Bool)Value",
}
SHADOW = """\
# Shadow mode allows each call, and records what it would have denied.
# Remove this key to enforce the policy.
"""
_PINNED = """\
# What the servers said when they were imported. `statelatch pin` shows and accepts their changes.
"""
_ANYTIME = """\
# The rest of MCP, which the gateway decides as lookups. To close one, remove it here and below.
"""
_TAGGED = """\
# A guard or a counter with `tags: [destructive]` applies to each action that has the tag.
# The actions' tags follow what the tool list says of them, so check them.
"""


@dataclass(frozen=True)
class Project:
    """The text of each file by its name, and what to tell the author."""

    files: dict[str, str]
    # The places that each note is about.
    notes: dict[str, list[str]]


def blank_project(name: str) -> Project:
    """A small refund flow to edit."""
    folder = resources.files(__package__) / "blank"
    files = {file: (folder / file).read_text("utf-8") for file in (POLICY, "refunds.proto", TEST)}
    files[POLICY] = heading(name) + files[POLICY]
    return Project(files | {SCHEMA: schema_text()}, {})


def imported_project(
    name: str, listed: ToolList, *, pins: Pins | None = None, lookups: Sequence[McpLookup] = ()
) -> Project:
    """A policy in shadow mode for the tools. Raises `PolicyError` if it would not load."""
    names = action_names([tool.name for tool in listed.tools])
    importer = ActionImporter()
    actions = {names[tool.name]: importer.action(tool) for tool in listed.tools}
    notes = [Note("Left out, as its vendor defines it", kind) for kind in listed.built_in]
    if listed.partial:
        notes.append(Note("The list is one page of several, so tools are missing", "nextCursor"))
    renamed = "Renamed, as no action may have the name; the host must propose the new one"
    notes += [Note(renamed, f"{old} as {new}") for old, new in names.items() if old != new]

    places: dict[str, list[str]] = {}
    for note in dict.fromkeys([*notes, *importer.notes]):
        places.setdefault(note.text, []).append(note.place)
    machine = {"initial": _STATE, "states": {_STATE: {"actions": list(actions)}}}
    for lookup in lookups:
        actions[lookup.action] = {
            "description": lookup.description,
            "lookup": True,
            "params": "json",
        }
    anytime = _ANYTIME + yaml_text({"anytime": [lookup.action for lookup in lookups]})
    sections = [
        heading(name) + yaml_text({"protos": [PROTO]}),
        *([_PINNED + yaml_text({"pins": PINS})] if pins else []),
        SHADOW + yaml_text({"mode": "shadow"}),
        _TAGGED + yaml_text({"tags": TAGS}),
        yaml_text(machine),
        *([anytime] if lookups else []),
        yaml_text({"actions": actions}),
        *("\n".join(comment(f"{t}: {', '.join(p)}", "# ")) + "\n" for t, p in places.items()),
    ]
    text, proto = "\n".join(sections), proto_file(importer.messages.values())
    pinned = {PINS: pins.text()} if pins else {}
    policy = load_stored_policy(PolicyText(text, {PROTO: proto}, pins=pinned.get(PINS, "")))
    test = yaml_text({"scenarios": list(_scenarios(policy, listed.tools, names))})
    files = {POLICY: text, PROTO: proto, **pinned, TEST: test, SCHEMA: schema_text()}
    return Project(files, places)


def proto_file(messages: Iterable[str]) -> str:
    """The text of a file with these messages, and the imports that they need."""
    body = "\n\n".join(messages)
    imports = "\n".join(
        f'import "{file}";' for file, use in IMPORTS.items() if re.search(use, body)
    )
    parts = ['syntax = "proto3";', f"package {PACKAGE};", imports, body]
    return "\n\n".join(filter(None, parts)) + "\n"


def _scenarios(policy: Policy, tools: list[Tool], names: dict[str, str]) -> Iterator[Any]:
    allowed = {"verdict": "allow", "state": _STATE}
    for tool in tools:
        step = {"propose": names[tool.name]}
        if (params := _valid_params(policy, step["propose"], tool)) is not None:
            result = _SAMPLE_RESULTS.get(type(policy.actions[step["propose"]].result), "ok")
            call = {"params": params, "result": result, "expect": allowed | {"shadow": "none"}}
            yield {"name": f"a valid call of {step['propose']} is allowed", "steps": [step | call]}
    unknown = {"output": json.dumps({"action": unused("not_a_tool", policy.actions), "params": {}})}
    yield {
        "name": "an unknown action is allowed in shadow mode, and recorded as a denial",
        "steps": [unknown | {"expect": allowed | {"shadow": "deny"}}],
    }


def _valid_params(policy: Policy, action: str, tool: Tool) -> Any:
    try:
        params = json.dumps(sample(tool.schema, tool.schema or {}))
    except (UntypableError, RecursionError):
        return None
    call = read_call(policy, Propose("", "", action=action, params_json=params))
    return None if call.reason else json.loads(params)


def heading(name: str) -> str:
    """The first lines of a policy file."""
    required = yaml_text({"statelatch": 1, "name": name})
    return f"# yaml-language-server: $schema={SCHEMA}\n{required}"
