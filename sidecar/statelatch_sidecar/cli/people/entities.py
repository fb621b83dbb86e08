"""What `get` and `set` share: naming an entity, and reading it."""

import argparse

from statelatch.v1.admin_service_pb2 import GetEntityRequest
from statelatch.v1.session_pb2 import Entity
from statelatch_sidecar.cli.connection import Connection


def add_entity(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("entity", metavar="ENTITY", help="its name in the policy")
    owner = parser.add_mutually_exclusive_group(required=True)
    owner.add_argument("--session", metavar="ID", help="a session that has or shares it")
    owner.add_argument("--key", help="the key under which sessions share it")


async def read_entity(sidecar: Connection, options: argparse.Namespace) -> Entity:
    request = GetEntityRequest(
        entity=options.entity,
        session_id=options.session,
        shared_key=options.key,
        reveal=options.reveal,
    )
    reply = await sidecar.call("GetEntity", request)
    entity: Entity = reply.entity
    return entity
