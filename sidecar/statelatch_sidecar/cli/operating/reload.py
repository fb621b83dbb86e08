"""Make a running sidecar read its policy's files again, and say what came of it.

The exit status is 1 when the policy is refused. The old one then goes on serving.
"""

import argparse

from statelatch.v1.admin_service_pb2 import ReloadPolicyRequest
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.formatting import count

add_arguments = add_sidecar


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    reply = await sidecar.call("ReloadPolicy", ReloadPolicyRequest())
    moved = "" if reply.changed else " already"
    if reply.moved_count:
        moved = f", and moved {count(reply.moved_count, 'session')}"
    lines = [f"Version {reply.version} is in effect{moved}.", *map(printable, reply.notes)]
    print(replies.as_json(reply) if options.json else "\n".join(lines))
    return SUCCESS
