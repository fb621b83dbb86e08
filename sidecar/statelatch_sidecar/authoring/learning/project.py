"""The files that `statelatch learn` writes."""

from dataclasses import dataclass
from typing import Any

from statelatch_sidecar.authoring.learning.draft import Draft
from statelatch_sidecar.authoring.learning.policy_text import PolicyWriter
from statelatch_sidecar.authoring.learning.scenarios import ScenarioWriter
from statelatch_sidecar.authoring.scaffold.project import POLICY, PROTO, SCHEMA, TEST, proto_file
from statelatch_sidecar.authoring.scenarios.coverage import Coverage
from statelatch_sidecar.authoring.scenarios.loader import load_scenarios
from statelatch_sidecar.authoring.scenarios.runner import run_scenario
from statelatch_sidecar.authoring.yaml_text import yaml_text
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.policy.syntax.json_schema import schema_text

_ABOUT_RESULTS = """\
// Results. A declared field refuses a value of another type, so each message declares only what
// the policy reads. Other fields are in comments, for the rules that you add. A field is left out
// if its name could be a customer's value. Mark each secret `[debug_redact = true]`."""
_ABOUT_SCENARIOS = "# Every value is made up. The scenarios pass in shadow mode, and without it.\n"


@dataclass(frozen=True)
class LearnedProject:
    """A draft as a loaded policy, and the text of each file by its name."""

    policy: Policy
    files: dict[str, str]


def learned_project(name: str, draft: Draft) -> LearnedProject:
    """Raises `PolicyError` if the policy would not load."""
    writer = PolicyWriter(draft)
    entity, results = writer.types.entity_text, writer.types.messages
    parts = [entity, *([_ABOUT_RESULTS, *results, "// Params"] if results else [])]
    text, proto = writer.text(name), proto_file(filter(None, [*parts, *draft.messages.values()]))
    policy = load_stored_policy(PolicyText(text, {PROTO: proto}))
    scenarios = ScenarioWriter(draft, writer.types).scenarios()
    files = {POLICY: text, PROTO: proto}
    # A made-up value can break a tool's schema, such as its pattern for an id.
    if passing := [each for each in scenarios if _passes(each, policy)]:
        files[TEST] = _ABOUT_SCENARIOS + yaml_text({"scenarios": passing}, compact=True)
    return LearnedProject(policy, files | {SCHEMA: schema_text()})


def _passes(scenario: dict[str, Any], policy: Policy) -> bool:
    try:
        [loaded] = load_scenarios(TEST, yaml_text({"scenarios": [scenario]}), policy)
    except PolicyError:
        return False
    return not run_scenario(loaded, Coverage(policy))
