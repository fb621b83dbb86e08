"""The policy's grammar as a JSON Schema (draft 7), for editors."""

import json

from statelatch_sidecar.policy.syntax.grammar import IMPORTED, POLICY


def schema_text(*, imported: bool = False) -> str:
    """Return the schema of a policy file, or that of a file which policies import."""
    title, section = ("Statelatch import", IMPORTED) if imported else ("Statelatch policy", POLICY)
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": title}
    return json.dumps(head | section.form, indent=2) + "\n"
