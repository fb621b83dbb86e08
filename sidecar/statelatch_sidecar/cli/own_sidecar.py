"""The sidecar that a gateway runs for itself, and shares with the gateways on its data folder.

One of them runs it, and another takes over when that one ends. Each gateway holds a shared lock on
`gateways.lock`, which names their policy, and the one that runs the sidecar holds `sidecar.lock`.
The system releases both however a process ends.
"""

import asyncio
import fcntl
import json
import logging
import os
import shlex
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO

from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.policy_file import read_policy
from statelatch_sidecar.domain.errors import SocketTaken, StartError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.reload import log_policy
from statelatch_sidecar.runtime.retention.schedule import ARCHIVES, RetentionSettings
from statelatch_sidecar.server.sidecar import serving
from statelatch_sidecar.server.telemetry.providers import exporting

log = logging.getLogger("statelatch")

# macOS allows the fewest.
_SOCKET_PATH_BYTES = 103
_TAKEOVER_POLL_S = 0.1
_RETRY_S = 1


@asynccontextmanager
async def own_sidecar(
    path: Path, settings: Sequence[tuple[str, str]], data: Path
) -> AsyncIterator[str]:
    """Yield the address of a sidecar that serves the policy for as long as the block lasts."""
    policy, socket = read_policy(path, settings), data.resolve() / "sidecar.sock"
    if len(bytes(socket)) > _SOCKET_PATH_BYTES:
        raise Stop(f"{socket} is too long a path for a socket; choose a shorter --data")
    socket.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The gateway needs no more than the agent's role, and that token is another sidecar's.
    os.environ.pop("STATELATCH_TOKEN_FILE", None)
    address = f"unix:{socket}"
    async with AsyncExitStack() as running:
        running.enter_context(_membership(data, policy))
        runner_lock = running.enter_context(_opened(data / "sidecar.lock"))
        if _try_lock(runner_lock):
            await running.enter_async_context(_serving(policy, data, socket))
        else:
            log.info("sharing the sidecar of another gateway on %s", data)
            leaving = asyncio.Event()
            standby = asyncio.create_task(_stand_by(runner_lock, policy, data, socket, leaving))
            running.push_async_callback(asyncio.wait, [standby])
            running.callback(leaving.set)
        flags = shlex.join(["--sidecar", address, "--data", str(socket.parent)])
        log.info("to see the reviews: statelatch reviews %s", flags)
        yield address


@contextmanager
def _membership(data: Path, policy: Policy) -> Iterator[None]:
    """Be one of the folder's gateways. The first says which policy they all run."""
    settings = [f"--set={name}={value}" for name, value in sorted(policy.text.settings.items())]
    # Only the folder is resolved, since a ConfigMap's files are links whose targets change.
    file = policy.files[0].parent.resolve() / policy.files[0].name
    own = json.dumps(shlex.join([str(file), *settings]))
    with _opened(data / "gateways.lock") as members:
        if _try_lock(members):
            members.truncate()
            members.write(own)
            members.flush()
        fcntl.flock(members, fcntl.LOCK_SH)
        members.seek(0)
        if (theirs := members.read()) != own:
            problem = f"another gateway is using the data folder {data}, with the policy {theirs}"
            raise Stop(f"{problem}; give this one the same policy, or another --data")
        yield


async def _stand_by(
    runner_lock: IO[str], first: Policy, data: Path, socket: Path, leaving: asyncio.Event
) -> None:
    """Run the sidecar from when the gateway that runs it ends, until `leaving` is set."""
    logged = ""
    while not leaving.is_set():
        pause_s = _TAKEOVER_POLL_S
        if _try_lock(runner_lock):
            try:
                # The files may have changed since the start, and an older policy may allow more.
                policy = read_policy(first.files[0], first.text.settings.items())
                async with _serving(policy, data, socket):
                    log.info("the other gateway has ended, and this one now runs the sidecar")
                    await leaving.wait()
            except (Stop, StartError, OSError) as error:
                if str(error) != logged:
                    log.error("nothing is forwarded until the sidecar can start: %s", error)
                logged, pause_s = str(error), _RETRY_S
            finally:
                fcntl.flock(runner_lock, fcntl.LOCK_UN)
        with suppress(TimeoutError):
            await asyncio.wait_for(leaving.wait(), pause_s)


@asynccontextmanager
async def _serving(policy: Policy, data: Path, socket: Path) -> AsyncIterator[None]:
    address = f"unix:{socket}"
    async with AsyncExitStack() as running:
        # Standard output may carry MCP.
        telemetry = running.enter_context(exporting(console=sys.stderr))
        try:
            await running.enter_async_context(
                serving(
                    policy,
                    data,
                    [address],
                    telemetry=telemetry,
                    watch=True,
                    retention=RetentionSettings(data / ARCHIVES),
                )
            )
        except SocketTaken:
            advice = f"choose another with --data, or share it with --sidecar {address}"
            raise Stop(f"another sidecar is using the data folder {data}; {advice}") from None
        socket.chmod(0o600)
        log_policy(policy)
        yield


def _opened(path: Path) -> IO[str]:
    return os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+", encoding="utf-8")


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
