"""Random sessions that share entities are exported as scenarios that pass."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.audit_client.scenario_export import export_session
from statelatch_sidecar.authoring.scenarios.coverage import Coverage
from statelatch_sidecar.authoring.scenarios.loader import load_scenarios
from statelatch_sidecar.authoring.scenarios.runner import run_scenario
from statelatch_sidecar.authoring.yaml_text import yaml_text
from statelatch_sidecar.ledger.chain import seal
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.ledger.store import GENESIS
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.server.audit.records import with_body
from tests.engine.simulation.driver import Driver
from tests.engine.simulation.worlds import WORLDS


def as_read(record):
    sealed, entry = seal(record, SimpleNamespace(chain=1, tip=GENESIS), None, "")
    return AuditRecord.of(with_body(entry, sealed, View(reveal=True)))


@pytest.mark.parametrize("name", ["ordering", "wallet"])
def test_a_random_session_passes_as_a_scenario(name):
    world = WORLDS[name]()
    # A scenario has one session, so it cannot repeat the strikes of others, or the agent's pause.
    yaml = world.policy.text.yaml.replace("scope: subject", "scope: session")
    yaml = yaml.replace("trips: 2", "trips: 1000")
    world.policy = load_stored_policy(replace(world.policy.text, yaml=yaml))
    replies = [move.reply for move in Driver(world, 1).moves(400) if move.reply]
    records = [as_read(record) for reply in replies for record in reply.records]
    session_ids = sorted({record.session_id for record in records} - {""})
    assert len(session_ids) > 3
    for session_id in session_ids:
        exported = export_session(session_id, records, world.policy, found=())
        text = yaml_text({"scenarios": [exported]}, compact=True)
        [scenario] = load_scenarios(session_id, text, world.policy)
        assert run_scenario(scenario, Coverage(world.policy)) == []
