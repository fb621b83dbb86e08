"""Let an agent that `limits.agent` has paused act again. Each session keeps its own holds."""

import argparse

from statelatch.v1.admin_service_pb2 import ResumeAgentRequest
from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, new_request_id, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.options import add_comment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_comment(parser)
    add_sidecar(parser)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    request = ResumeAgentRequest(request_id=new_request_id(), comment=options.comment)
    reply = await sidecar.call("ResumeAgent", request)
    line = "The agent is resumed." if reply.resumed else "The agent was not paused."
    print(replies.as_json(reply) if options.json else line)
    return SUCCESS
