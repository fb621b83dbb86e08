"""The names that each server last gave its tools, kept for a start at which it is down.

Under a policy with no pins, another server's tool could otherwise take one of those names, and with
it the rules. The names only ever keep a tool from an action.
"""

import hashlib
import logging
from pathlib import Path

import msgspec

from statelatch_sidecar.gateway.config import ServerConfig, state_folder

log = logging.getLogger("statelatch.gateway")


def remember(name: str, server: ServerConfig, tools: list[str]) -> None:
    try:
        if recall(name, server) != tools:
            path = _path(name, server)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(tools))
    except (OSError, RuntimeError) as error:
        log.warning("cannot keep the names of the tools of `%s`: %s", name, error)


def recall(name: str, server: ServerConfig) -> list[str]:
    try:
        return msgspec.json.decode(_path(name, server).read_bytes(), type=list[str])
    except (OSError, RuntimeError, msgspec.DecodeError):
        return []


def _path(name: str, server: ServerConfig) -> Path:
    identity = msgspec.json.encode([name, server.command, server.args, server.url])
    return state_folder() / f"tools-{hashlib.sha256(identity).hexdigest()[:16]}.json"
