"""Show an entity as it now stands, with the version of each field."""

import argparse

from statelatch_sidecar.cli import replies
from statelatch_sidecar.cli.connection import Connection, add_sidecar, with_sidecar
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.people.entities import add_entity, read_entity


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_entity(parser)
    add_sidecar(parser, reveal=True)


@with_sidecar
async def run(sidecar: Connection, options: argparse.Namespace) -> int:
    entity = await read_entity(sidecar, options)
    lines = "\n".join(replies.entity_lines(options.entity, entity))
    print(replies.as_json(entity) if options.json else lines or "No field has a value.")
    return SUCCESS
