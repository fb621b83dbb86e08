"""What must hold of any proposal, on a policy with every kind of field and with a secret."""

import json

from statelatch_sidecar.domain.values import encode, json_text
from statelatch_sidecar.ledger.chain import read_body
from tests.engine.policies import PROTO, inline
from tests.fuzz.oracles import SECRET
from tests.support.script import Script

POLICY = inline(
    """
    every: {lookup: true, params: t.Every}
    refund: {lookup: true, params: json}
    login: {lookup: true, params: t.Login}
    """,
    proto=PROTO
    + """message Login {
      string code = 1 [debug_redact = true, (buf.validate.field).string.pattern = "^[0-9]{6}$"];
      map<string, int64> pins = 2 [debug_redact = true];
    }""",
)
_REASONS = {"MALFORMED_OUTPUT", "FREE_TEXT", "UNKNOWN_ACTION", "INVALID_PARAMS"}


def decided(**proposal):
    """The action and params of the grant, or None for a denial."""
    script = Script(POLICY)
    decision = script.propose(**proposal)
    for record in script.records:
        stored = encode(record.body)
        assert encode(read_body(stored)) == stored, "the record does not read back"
    if decision.verdict == "allow":
        return decision.action, json.loads(json_text(decision.params))
    assert decision.verdict == "deny" and decision.reason.name in _REASONS, decision
    assert decision.message and "\0" not in decision.message
    if script.records[-1].header.action == "login" or decision.reason.name == "MALFORMED_OUTPUT":
        assert SECRET not in f"{decision.message} {decision.findings}", decision
    return None
