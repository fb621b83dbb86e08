"""Show what a policy would do to the sessions in a ledger, and do it.

`serve` and a reload do the same by themselves. `--dry-run` is safe beside a running sidecar. The
exit status is 1 when the policy would be refused.
"""

import argparse
import asyncio
from contextlib import AsyncExitStack

from statelatch_sidecar.audit_client.records import json_line
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.options import add_data, add_json, add_store, data_folder, store_url
from statelatch_sidecar.cli.policy_file import add_policy, read_policy
from statelatch_sidecar.cli.text import printable, section
from statelatch_sidecar.domain.errors import CallError, StartError
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.ledger.store import StoreError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.commit_batch import KnownPolicies
from statelatch_sidecar.runtime.migration import MigrationPlan, plan_migration
from statelatch_sidecar.runtime.runtime import Runtime


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy(parser)
    add_data(parser, "the sidecar's data folder")
    add_store(parser, "a fleet's PostgreSQL database, in place of a data folder")
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    policy = read_policy(options.policy, options.set)
    location = Location(data_folder(options), store_url(options))
    try:
        found = asyncio.run(_migrate(policy, location, dry_run=options.dry_run))
    except (StartError, StoreError, CallError) as error:
        raise Stop(error) from None
    plan = found or MigrationPlan()
    parts = {"moves": plan.moves, "notes": plan.notes, "refusals": plan.refusals}
    if options.json:
        about = {
            "version": policy.version,
            "changed": found is not None,
            "moved_count": len(plan.sessions),
        }
        print(json_line(about | parts))
    else:
        lines = [
            line
            for title, own in parts.items()
            for line in section(title.capitalize(), (f"  {printable(o)}" for o in own))
        ]
        print(_headline(policy, found, options.dry_run), *lines, sep="\n")
    return FINDING if plan.refusals else SUCCESS


async def _migrate(policy: Policy, location: Location, *, dry_run: bool) -> MigrationPlan | None:
    async with AsyncExitStack() as opened:
        reader = await location.open_reader()
        opened.push_async_callback(reader.close)
        plan = await plan_migration(reader, policy, KnownPolicies())
        if dry_run or plan is None or plan.refusals:
            return plan
        store = await location.open_store()
        opened.push_async_callback(store.close)
        return await Runtime(store, policy).adopt(policy, "migrate")


def _headline(policy: Policy, plan: MigrationPlan | None, dry_run: bool) -> str:
    if plan is None:
        return f"Version {policy.version} is in effect already."
    if plan.refusals:
        return f"Version {policy.version} is refused."
    sessions = count(len(plan.sessions), "session")
    if dry_run:
        return f"Version {policy.version} can take effect, and would move {sessions}."
    return f"Version {policy.version} is in effect, and moved {sessions}."
