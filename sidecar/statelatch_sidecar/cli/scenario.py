"""Print a session of the ledger as a scenario for `statelatch test`.

The scenario expects what happened, and is run under the session's policy to check that it passes.
"""

import argparse
import json
from typing import NamedTuple, Self

from statelatch.v1.audit_service_pb2 import Moment
from statelatch.v1.record_pb2 import RECORD_KIND_POLICY, RecordFilter
from statelatch_sidecar.audit_client.cells import WrittenCell
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.authoring.scenarios.coverage import Coverage
from statelatch_sidecar.authoring.scenarios.export import export_session
from statelatch_sidecar.authoring.scenarios.loader import load_scenarios
from statelatch_sidecar.authoring.scenarios.runner import run_scenario
from statelatch_sidecar.authoring.yaml_text import yaml_text
from statelatch_sidecar.cli.auditing.show_session import present_session
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.values import REDACTED, Json, json_text
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError


class _Entry(NamedTuple):
    """A record with its whole body, from which the exporter builds each command again."""

    session_id: str
    decision_id: str
    time: str
    kind: str
    actor: str
    action: str
    state_after: str
    body: dict[str, Json]

    @classmethod
    def of(cls, record: AuditRecord) -> Self:
        header = (record.session_id, record.decision_id, record.time, record.kind, record.actor)
        return cls(*header, record.action, record.state_after, json.loads(record.body_json))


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
    entries = []
    if any(record.body_dropped for record in records):
        entries = await _last_writes(ledger, opening)
        records = [record for record in records if record.number >= opening.number]
    entries += map(_Entry.of, records)
    policy = await _policy(ledger, own[-1].policy_version)
    if policy.has_secrets and not options.reveal and _is_masked(entries, options.session):
        problem = "the session has masked values, and a scenario cannot run without them"
        raise Stop(f"{problem}; add --reveal, and keep the output as secret as they are")

    try:
        scenario = export_session(options.session, entries, policy)
    except CallError as error:
        raise Stop(printable(f"its latest policy cannot open it: {error}"), FINDING) from None
    text = yaml_text({"scenarios": [scenario]}, compact=True)
    print(text, end="")
    if failures := _failures(text, policy):
        title = f"The scenario does not pass under policy {policy.version}, and needs an edit:"
        if any(action.counters for action in policy.actions.values()):
            failures.append("its counters start at zero, without what other sessions had used")
        raise Stop("\n  ".join([title, *map(printable, failures)]), FINDING)
    return SUCCESS


async def _last_writes(ledger: Ledger, opening: AuditRecord) -> list[_Entry]:
    """Return an entry for each shared value that the session found when it opened."""
    diff = await ledger.diff(opening.session_id, None, Moment(number=opening.number))
    return [
        _Entry.of(cell.record)._replace(session_id="", body={"changes": [cell.change.as_json()]})
        for cell in WrittenCell.all_in(diff)
    ]


async def _policy(ledger: Ledger, version: str) -> Policy:
    async for record in ledger.records(RecordFilter(kinds=[RECORD_KIND_POLICY])):
        if record.policy_version == version and record.body.policy:
            return load_stored_policy(record.body.policy)
    raise Stop(f"the ledger lacks the text of policy {version}; run `statelatch verify`", FINDING)


def _is_masked(entries: list[_Entry], session_id: str) -> bool:
    """Return whether the scenario needs a masked value. Of others' records it takes the changes."""
    used = [e.body if e.session_id == session_id else e.body.get("changes") for e in entries]
    return json_text(REDACTED) in json_text(used)


def _failures(text: str, policy: Policy) -> list[str]:
    try:
        [scenario] = load_scenarios("output", text, policy)
    except PolicyError as error:
        return list(map(str, error.problems))
    return list(map(str, run_scenario(scenario, Coverage(policy))))
