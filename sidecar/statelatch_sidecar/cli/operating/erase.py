"""Remove one person's sessions, the bodies of their records, and their own shared entities.

It cannot be undone, and it frees the limits that those entities counted. Archives and backups are
not touched.
"""

import argparse

from statelatch.v1.admin_service_pb2 import EraseSubjectRequest
from statelatch.v1.admin_service_pb2_grpc import AdminServiceStub
from statelatch_sidecar.audit_client.formatting import count
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.options import add_comment, utf8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("subject", type=utf8, metavar="SUBJECT", help="as in OpenSession")
    add_comment(parser, "why, for the ledger; do not name the person", required=True)
    add_sidecar(parser)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    request = EraseSubjectRequest(subject=options.subject, comment=options.comment)
    reply = await sidecar.call(AdminServiceStub(sidecar.channel).EraseSubject, request)
    sessions, records = count(reply.session_count, "session"), count(reply.record_count, "record")
    lines = [f"Erased {sessions}, and the bodies of {records}."]
    if reply.erased_entities:
        lines.append(f"Erased with them: {', '.join(reply.erased_entities)}.")
    if reply.kept_entities:
        lines.append(f"Kept, since others may share them: {', '.join(reply.kept_entities)}.")
    if not (reply.session_count or reply.record_count or reply.erased_entities):
        lines = ["Nothing was erased: the ledger holds nothing under exactly that subject."]
    print(replies.as_json(reply) if options.json else "\n".join(lines))
    return SUCCESS
