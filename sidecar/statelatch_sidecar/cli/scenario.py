"""Print a session of the ledger as a scenario for `statelatch test`.

The scenario expects what happened, and is run under the session's policy to check that it passes.
"""

import argparse
from dataclasses import replace

import msgspec

from statelatch.v1.audit_service_pb2 import Moment
from statelatch.v1.record_pb2 import RECORD_KIND_POLICY, RecordFilter
from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.authoring.scenarios.coverage import Coverage
from statelatch_sidecar.authoring.scenarios.exporting import export_session
from statelatch_sidecar.authoring.scenarios.loader import load_scenarios
from statelatch_sidecar.authoring.scenarios.runner import run_scenario
from statelatch_sidecar.authoring.yaml_text import yaml_text
from statelatch_sidecar.cli.auditing.show_session import present_session
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.domain.values import REDACTED, json_text
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", help="the session's id")
    add_ledger(parser, reveal=True)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    wanted = RecordFilter(session_id=options.session, include_shared=True)
    records = [record async for record in ledger.records(wanted)] if options.session else []
    own = [record for record in records if record.session_id == options.session]
    if not own:
        advice = "`statelatch watch` prints the ids"
        raise Stop(printable(f"the ledger has no session `{options.session}`; {advice}"))
    opening = present_session(own)[0]
    if opening.body_dropped:
        raise Stop(printable(f"retention has dropped the first records of `{options.session}`"))
    if any(record.body_dropped for record in records):
        later = [record for record in records if record.number >= opening.number]
        records = [*await _standing_writes(ledger, opening), *later]
    policy = await _policy(ledger, own[-1].policy_version)
    if policy.has_secrets and not options.reveal and _is_masked(records, options.session):
        problem = "the session has masked values, and a scenario cannot run without them"
        raise Stop(f"{problem}; add --reveal, and keep the output as secret as they are")

    try:
        scenario = export_session(options.session, records, policy)
    except CallError as error:
        raise Stop(printable(f"its latest policy cannot open it: {error}"), FINDING) from None
    text = yaml_text({"scenarios": [scenario]}, compact=True)
    print(text, end="")
    if failures := _failures(text, policy):
        title = f"The scenario does not pass under policy {policy.version}, and needs an edit:"
        raise Stop("\n  ".join([title, *map(printable, failures)]), FINDING)
    return SUCCESS


async def _standing_writes(ledger: Ledger, opening: AuditRecord) -> list[AuditRecord]:
    """What a session found in the entities that it shares, as if others' records still said so."""
    diff = await ledger.diff(opening.session_id, None, Moment(number=opening.number))
    return [
        replace(cell.record, session_id="", body={"changes": [_present(vars(cell.change))]})
        for cell in WrittenCell.all_in(diff)
    ]


def _present(members: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in members.items() if value is not None}


async def _policy(ledger: Ledger, version: str) -> Policy:
    async for record in ledger.records(RecordFilter(kinds=[RECORD_KIND_POLICY])):
        if record.policy_version == version:
            return load_stored_policy(msgspec.convert(record.body["policy"], PolicyText))
    raise Stop(f"the ledger lacks the text of policy {version}; run `statelatch verify`", FINDING)


def _is_masked(records: list[AuditRecord], session_id: str) -> bool:
    """Of another session's record, only the changes are used."""
    used = [r.body if r.session_id == session_id else r.body.get("changes") for r in records]
    return json_text(REDACTED) in json_text(used)


def _failures(text: str, policy: Policy) -> list[str]:
    try:
        [scenario] = load_scenarios("output", text, policy)
    except PolicyError as error:
        return list(map(str, error.problems))
    return list(map(str, run_scenario(scenario, Coverage(policy))))
