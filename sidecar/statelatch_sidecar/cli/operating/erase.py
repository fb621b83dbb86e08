"""Remove one person's sessions, the bodies of their records, and their own shared entities.

With --session, remove that session alone. It cannot be undone, and it frees the limits that those
entities counted. The sidecar's archives lose the bodies too. Backups do not: it names those that
still have them.
"""

import argparse
from collections.abc import Iterator

from statelatch.v1.admin_service_pb2 import EraseSubjectRequest, EraseSubjectResponse
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.options import add_comment
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.formatting import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("subject", nargs="?", metavar="SUBJECT", help="as in OpenSession")
    target.add_argument("--session", metavar="ID", help="erase this session alone")
    add_comment(parser, "why, for the ledger; do not name the person", required=True)
    add_sidecar(parser)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    request = EraseSubjectRequest(
        subject=options.subject, session_id=options.session, comment=options.comment
    )
    reply = await sidecar.call("EraseSubject", request)
    lines = _lines(reply, "subject" if options.subject else "session id")
    print(replies.as_json(reply) if options.json else "\n".join(lines))
    return SUCCESS


def _lines(reply: EraseSubjectResponse, target: str) -> Iterator[str]:
    archived_count = reply.archived_record_count
    if reply.session_count or reply.record_count or reply.erased_entities or archived_count:
        sessions = count(reply.session_count, "session")
        yield f"Erased {sessions}, and the bodies of {count(reply.record_count, 'record')}."
    else:
        yield f"Nothing was erased: the ledger holds nothing under exactly that {target}."
    if archived_count:
        yield f"Erased the bodies of {count(archived_count, 'record')} in the archives."
    if reply.erased_entities:
        yield f"Erased with them: {', '.join(reply.erased_entities)}."
    if reply.kept_entities:
        yield f"Kept, since others may share them: {', '.join(reply.kept_entities)}."
    if reply.backups:
        yield "These backups still have the data. Delete them, or erase again after a restore:"
        yield from (f"  {printable(folder)}" for folder in reply.backups)
