"""Run the sidecar until SIGTERM or Ctrl-C, then finish the calls in flight and stop.

Each argument is also a variable: STATELATCH_POLICY, STATELATCH_LISTEN, STATELATCH_DATA and
STATELATCH_SET. One that takes several values separates them with spaces, quoted as in a shell.
"""

import argparse
import asyncio
import gc
import logging
import shlex
import signal
from pathlib import Path

from statelatch_sidecar.cli.exits import SUCCESS, Stop
from statelatch_sidecar.cli.options import DEFAULT_ADDRESS, DEFAULT_DATA, assignment, variable
from statelatch_sidecar.cli.policy_file import add_set, read_policy
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.faults import log
from statelatch_sidecar.server.sidecar import serving
from statelatch_sidecar.server.tracing import provider_from_environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy",
        nargs="?",
        default=variable("POLICY"),
        metavar="POLICY",
        help="the policy's YAML file",
    )
    parser.add_argument(
        "--listen",
        action="append",
        metavar="ADDRESS",
        help=f"HOST:PORT or unix:PATH; may be repeated (default: {DEFAULT_ADDRESS})",
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=variable("DATA", DEFAULT_DATA),
        metavar="FOLDER",
        help="where the ledger and admin.token are kept, on a local disk (default: %(default)s)",
    )
    add_set(parser)


def run(options: argparse.Namespace) -> int:
    if not options.policy:
        raise Stop("name a policy, as in `statelatch serve policy.yaml`, or set STATELATCH_POLICY")
    try:
        listen = options.listen or shlex.split(variable("LISTEN")) or [DEFAULT_ADDRESS]
        settings = [*map(assignment, shlex.split(variable("SET"))), *options.set]
    except (ValueError, argparse.ArgumentTypeError) as error:
        raise Stop(f"STATELATCH_LISTEN or STATELATCH_SET is wrong: {error}") from None
    policy = read_policy(Path(options.policy), settings)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    # A commit's objects outlive many default collections, and nearly none is part of a cycle.
    gc.freeze()
    gc.set_threshold(50_000)
    try:
        asyncio.run(_serve(policy, options.data, listen))
    except StartError as error:
        raise Stop(error) from None
    return SUCCESS


async def _serve(policy: Policy, data: Path, listen: list[str]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(policy, data, listen, traces=provider_from_environment()) as sidecar:
        log.info("policy %s, version %s; ledger in %s", policy.name, policy.version, data)
        if policy.shadow:
            log.warning("the policy is in shadow mode: it records verdicts, and allows the calls")
        log.info("listening on %s", " ".join(sidecar.addresses))
        await stop.wait()
        log.info("stopping")
    log.info("stopped")
