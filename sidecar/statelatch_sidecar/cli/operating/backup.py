"""Make a running sidecar back its ledger up now, into the folder of its --backups."""

import argparse

from statelatch.v1.admin_service_pb2 import CreateBackupRequest
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, new_request_id, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.formatting import count

add_arguments = add_sidecar


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    request = CreateBackupRequest(request_id=new_request_id())
    reply = await sidecar.call("CreateBackup", request)
    told = f"{count(reply.record_count, 'record')} backed up in {printable(reply.folder)}"
    print(replies.as_json(reply) if options.json else told)
    return SUCCESS
