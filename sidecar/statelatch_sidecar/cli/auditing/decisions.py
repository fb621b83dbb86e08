"""List decisions, newest first.

A decision must match every filter, and any one value of a repeated filter. With --rule, --effect,
--incident or --instance, its later records are listed too, such as an outcome or a hold.
"""

import argparse
from collections.abc import Iterable
from contextlib import suppress

from statelatch.v1.audit_service_pb2 import ListDecisionsRequest, ListedDecision
from statelatch_sidecar.audit_client import decision_lists
from statelatch_sidecar.audit_client.decision_lists import DecisionRow, decision_filter
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.options import add_json
from statelatch_sidecar.cli.text import table
from statelatch_sidecar.domain.times import duration_us, time_us
from statelatch_sidecar.runtime.clock import system_clock

_LARGEST_PAGE = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("filters").add_argument
    add("--rule", metavar="NAME", help="this rule failed")
    about = "a rule failed with this effect: %(choices)s"
    add("--effect", choices=decision_lists.EFFECTS, metavar="EFFECT", help=about)
    about = f"this action, or `{decision_lists.NO_ACTION}` for none that the policy knows"
    add("--action", metavar="NAME", help=about)
    for name, words in (
        ("verdict", decision_lists.VERDICTS),
        ("incident", decision_lists.INCIDENTS),
    ):
        add(f"--{name}", action="append", choices=words, metavar=name.upper(), help="%(choices)s")
    add("--subject", help="this person's")
    add("--instance", metavar="NAME", help="what lowered this sidecar's health score")
    add("--since", type=_time_us, metavar="TIME", help="a time, or how long ago, as in 24h")
    add("--until", type=_time_us, metavar="TIME", help="before this time, written the same way")
    add_paging(parser)
    add_ledger(parser, reveal=False)


def add_paging(parser: argparse.ArgumentParser) -> None:
    about = f"how many to list, at most {_LARGEST_PAGE}"
    parser.add_argument("--limit", type=_page_size, metavar="COUNT", help=about)
    about = "as the page before printed it"
    parser.add_argument("--page-token", metavar="TOKEN", help=about)
    add_json(parser)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    wanted = decision_filter(
        rule=options.rule or "",
        effect=options.effect or "",
        action=options.action or "",
        verdicts=options.verdict or (),
        incidents=options.incident or (),
        subject=options.subject or "",
        instance=options.instance or "",
        start_us=options.since,
        end_us=options.until,
    )
    request = ListDecisionsRequest(
        filter=wanted, page_size=options.limit, page_token=options.page_token
    )
    page = await ledger.audit.call("ListDecisions", request)
    if options.json:
        print(replies.as_json(page))
        return SUCCESS
    print(decision_table(page.decisions) if page.decisions else "No decision matches.")
    if page.next_page_token:
        total = f"{'more than ' * page.total_exceeded}{page.total_count:,}"
        print(f"\nThere are {total} in all: add --page-token {page.next_page_token}")
    return SUCCESS


def decision_table(listed: Iterable[ListedDecision], last_heading: str = "rules") -> str:
    """Return a table whose last column has the fields that a search matched, or else the rules."""
    rows = [("time", "decision", "subject", "action", "result", last_heading)]
    for row in map(DecisionRow.of, listed):
        record = row.record
        result = record.verdict or record.outcome or record.kind
        result += f", then {row.later}" * bool(row.later)
        last = ", ".join(row.matched_fields or row.rules)
        rows.append(
            (record.short_time, record.decision_id, row.subject, record.action, result, last)
        )
    return table(rows)


def _time_us(text: str) -> int:
    with suppress(ValueError):
        return system_clock() - duration_us(text)
    with suppress(ValueError):
        return time_us(text)
    expected = "a time with its offset as 2024-05-15T15:00:00Z, or a duration as 24h"
    raise argparse.ArgumentTypeError(f"expected {expected}, not `{text}`")


def _page_size(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _LARGEST_PAGE):
        raise argparse.ArgumentTypeError(f"expected 1 to {_LARGEST_PAGE}, not `{text}`")
    return int(text)
