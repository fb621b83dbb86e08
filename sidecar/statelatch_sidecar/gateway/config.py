"""Where the upstream servers are: a command, a URL, or the usual `mcpServers` file."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from statelatch_sidecar.domain.errors import StartError


class OAuthConfig(msgspec.Struct, frozen=True, rename="camel"):
    """An entry's `oauth`, for an authorization server that needs more than discovery gives."""

    client_id: str = ""
    client_secret: str = ""
    issuer: str = ""
    redirect_uri: str = ""
    scopes: list[str] | str | None = None


class ServerConfig(msgspec.Struct, frozen=True):
    """An entry of `mcpServers`. Hosts add keys of their own, which are ignored."""

    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    disabled: bool = False
    oauth: OAuthConfig | bool | None = None
    # Whether a person chose its name. Otherwise it has its command's or its host's.
    named: bool = True


class _ServersFile(msgspec.Struct, rename="camel"):
    mcp_servers: dict[str, msgspec.Raw]


def from_command(
    command: list[str], variables: Iterable[str], name: str | None = None
) -> dict[str, ServerConfig]:
    env = {variable: _variable(variable) for variable in variables}
    server = ServerConfig(command[0], command[1:], env, named=bool(name))
    return {name or Path(command[0]).name: server}


def from_url(url: str, name: str | None = None) -> dict[str, ServerConfig]:
    host = _host(url)
    return {name or host: ServerConfig(url=url, named=bool(name))}


def from_file(path: Path) -> dict[str, ServerConfig]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        entries = msgspec.json.decode(text, type=_ServersFile).mcp_servers
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StartError(f'{path}: {error}; expected {{"mcpServers": {{NAME: …}}}}') from None
    servers = {}
    for name, entry in entries.items():
        try:
            server = msgspec.json.decode(entry, type=ServerConfig)
            if not server.disabled:
                servers[name] = _checked(server)
        except (msgspec.DecodeError, StartError) as error:
            raise StartError(f"{path}: the server `{name}`: {error}") from None
    if not servers:
        raise StartError(f"{path} names no server")
    return servers


def state_folder() -> Path:
    """Return the folder of what the gateway keeps for the user, whichever policy it runs."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "statelatch"


def _checked(server: ServerConfig) -> ServerConfig:
    if bool(server.command) == bool(server.url):
        raise StartError("give either `command` or `url`")
    if server.type == "sse":
        raise StartError("the old SSE transport is not supported; name its streamable HTTP URL")
    if server.url:
        _host(server.url)
    if isinstance(oauth := server.oauth, OAuthConfig):
        oauth = replace(oauth, client_secret=_expanded(oauth.client_secret))
    env, headers = (
        {key: _expanded(value) for key, value in values.items()}
        for values in (server.env, server.headers)
    )
    return replace(server, env=env, headers=headers, oauth=oauth, named=True)


def _host(url: str) -> str:
    """Return a URL's host and port. The rest may hold a key, and is never shown."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    except ValueError:
        pass
    raise StartError("a server's URL must be as in http://127.0.0.1:8000/mcp")


def _expanded(value: str) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda match: _variable(match[1]), value)


def _variable(name: str) -> str:
    if name.startswith("STATELATCH_"):
        raise StartError(f"{name} is Statelatch's own, and is never given to a server")
    if name not in os.environ:
        raise StartError(f"the variable {name} is not set")
    return os.environ[name]
