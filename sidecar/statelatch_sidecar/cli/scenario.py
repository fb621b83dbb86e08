"""Print a session of the ledger as a scenario for `statelatch test`.

The scenario expects what happened, and is run under the session's policy to check that it passes.
"""

import argparse

import msgspec

from statelatch.v1.audit_service_pb2 import Moment
from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.changes import CellChange
from statelatch_sidecar.audit_client.policies import PolicyCache
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.audit_client.scenario_export import export_session
from statelatch_sidecar.authoring.scenarios.coverage import Coverage
from statelatch_sidecar.authoring.scenarios.loader import load_scenarios
from statelatch_sidecar.authoring.scenarios.runner import run_scenario
from statelatch_sidecar.authoring.yaml_text import yaml_text
from statelatch_sidecar.cli.auditing.show_session import present_session
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.values import REDACTED, json_text
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", help="the session's id")
    add_ledger(parser, reveal=True)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    session_id = options.session
    own = [record async for record in ledger.records(RecordFilter(session_id=session_id))]
    opening = present_session(session_id, own)[0]
    if opening.body_dropped:
        raise Stop(printable(f"retention has dropped the first records of `{session_id}`"))
    diff = await ledger.diff(session_id, None, Moment(number=opening.number))
    found = [cell.change for cell in WrittenCell.all_in(diff)]
    wanted = RecordFilter(session_id=session_id, include_shared=True)
    records = [record async for record in ledger.records(wanted) if record.number >= opening.number]
    version = own[-1].policy_version
    if not (policy := await PolicyCache().get(ledger.audit, version)):
        raise Stop(f"this release cannot load the session's policy, {version}", FINDING)
    if policy.has_secrets and not options.reveal and _is_masked(session_id, records, found):
        problem = "the session has masked values, and a scenario cannot run without them"
        raise Stop(f"{problem}; add --reveal, and keep the output as secret as they are")

    try:
        scenario = export_session(session_id, records, policy, found)
    except CallError as error:
        raise Stop(printable(f"its latest policy cannot open it: {error}"), FINDING) from None
    except msgspec.ValidationError:
        raise Stop("one of its calls is masked, or is a later release's; try --reveal") from None
    text = yaml_text({"scenarios": [scenario]}, compact=True)
    print(text, end="")
    if failures := _failures(text, policy):
        title = f"The scenario does not pass under policy {policy.version}, and needs an edit:"
        if any(action.counters for action in policy.actions.values()):
            failures.append("its counters start at zero, without what other sessions had used")
        raise Stop("\n  ".join([title, *map(printable, failures)]), FINDING)
    return SUCCESS


def _is_masked(session_id: str, records: list[AuditRecord], found: list[CellChange]) -> bool:
    """Return whether the scenario needs a masked value. Of others' records it takes the changes."""
    texts = [
        record.body_json if record.session_id == session_id else json_text(record.body.changes)
        for record in records
    ]
    return any(json_text(REDACTED) in text for text in (*texts, json_text(found)))


def _failures(text: str, policy: Policy) -> list[str]:
    try:
        [scenario] = load_scenarios("output", text, policy)
    except PolicyError as error:
        return list(map(str, error.problems))
    return list(map(str, run_scenario(scenario, Coverage(policy))))
