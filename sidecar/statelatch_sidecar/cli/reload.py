"""Make a running sidecar read its policy's files again, and say what came of it.

The exit status is 1 when the policy is refused. The old one then goes on serving.
"""

import argparse
import asyncio

from statelatch.v1.admin_service_pb2 import ReloadPolicyRequest, ReloadPolicyResponse
from statelatch.v1.admin_service_pb2_grpc import AdminServiceStub
from statelatch_sidecar.cli.connection import add_connection, connect
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.text import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_connection(parser, "where admin.token is")


def run(options: argparse.Namespace) -> int:
    reply = asyncio.run(_reload(options))
    moved = f", and moved {count(reply.moved_count, 'session')}" if reply.changed else " already"
    print(f"Version {reply.version} is in effect{moved}.")
    return SUCCESS


async def _reload(options: argparse.Namespace) -> ReloadPolicyResponse:
    async with connect(options) as connection:
        method = AdminServiceStub(connection.channel).ReloadPolicy
        reply: ReloadPolicyResponse = await connection.call(method, ReloadPolicyRequest())
        return reply
