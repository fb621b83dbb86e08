"""Find sessions, subjects and decisions by the start of an id, or by a searchable field's value.

Letter case is ignored. The exit status is 1 when nothing is found.
"""

import argparse
from collections.abc import Iterator

from statelatch.v1.audit_service_pb2 import SearchRequest, SearchResponse
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.auditing.decisions import add_paging, decision_table
from statelatch_sidecar.cli.exits import FINDING, SUCCESS
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.text import heading, printable, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="the start of an id, or a value")
    add_paging(parser)
    add_ledger(parser, reveal=False)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    request = SearchRequest(
        text=options.text, page_size=options.limit, page_token=options.page_token
    )
    found = await ledger.audit.call("Search", request)
    sections = list(_sections(found))
    print(replies.as_json(found) if options.json else "\n\n".join(sections) or "Nothing is found.")
    return SUCCESS if sections else FINDING


def _sections(found: SearchResponse) -> Iterator[str]:
    if found.sessions:
        rows = [(s.session_id, s.subject, replies.second(s.open_time)) for s in found.sessions]
        yield f"{heading('Sessions')}\n{table([('session', 'subject', 'opened'), *rows])}"
    if found.subjects:
        yield "\n".join([heading("Subjects"), *map(printable, found.subjects)])
    if found.decisions:
        yield f"{heading('Decisions')}\n{decision_table(found.decisions)}"
    if found.ids_truncated:
        yield "More ids start like this: give more of the id, or raise --limit."
    if found.value_matches:
        yield f"{heading('Decisions with this value')}\n{decision_table(found.value_matches, 'in')}"
    if found.next_page_token:
        yield f"More have this value: add --page-token {found.next_page_token}"
