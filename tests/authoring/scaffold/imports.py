"""Importing a tool list without writing files."""

import json

from statelatch_sidecar.authoring.scaffold.project import imported_project
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.formats.tool_lists import read_tool_list
from statelatch_sidecar.policy.loader import load_stored_policy


def imported(tools, *, enforce=False):
    """The policy that `init` writes for the tools, and its notes."""
    project = imported_project("test", read_tool_list(json.dumps(tools).encode()))
    text = project.files["policy.yaml"]
    text = text.replace("\nmode: shadow\n", "\n") if enforce else text
    protos = {"tools.proto": project.files["tools.proto"]}
    return load_stored_policy(PolicyText(text, protos, {})), project.notes
