"""The policy's grammar as a JSON Schema (draft 7), for editors."""

import json

from statelatch_sidecar.policy.grammar import POLICY


def schema_text() -> str:
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Statelatch policy"}
    return json.dumps(head | POLICY.form, indent=2) + "\n"
