"""Run the sidecar until SIGTERM or Ctrl-C, then finish the calls in flight and stop.

Each argument is also a variable, such as STATELATCH_POLICY or STATELATCH_ALERT_WEBHOOK. One that
takes several values separates them with spaces, quoted as in a shell.
"""

import argparse
import asyncio
import gc
import logging
import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from statelatch_sidecar.cli.exits import SUCCESS, Stop
from statelatch_sidecar.cli.options import DEFAULT_ADDRESS, DEFAULT_DATA, assignment, variable
from statelatch_sidecar.cli.policy_file import add_set, read_policy
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.faults import log
from statelatch_sidecar.server.sidecar import serving
from statelatch_sidecar.server.tracing import provider_from_environment

if TYPE_CHECKING:
    from statelatch_sidecar.server.webhook import Webhook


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
    parser.add_argument(
        "--alert-webhook",
        default=variable("ALERT_WEBHOOK"),
        metavar="URL",
        help="post each alert here, signed with the secret",
    )
    parser.add_argument(
        "--alert-secret-file",
        default=variable("ALERT_SECRET_FILE"),
        metavar="FILE",
        help="the webhook's secret; or give the secret itself in STATELATCH_ALERT_SECRET",
    )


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
        asyncio.run(_serve(policy, options.data, listen, _webhook(options)))
    except StartError as error:
        raise Stop(error) from None
    return SUCCESS


def _webhook(options: argparse.Namespace) -> "Webhook | None":
    if not options.alert_webhook:
        return None
    from statelatch_sidecar.server.webhook import Webhook

    path, secret = options.alert_secret_file, variable("ALERT_SECRET")
    try:
        secret = Path(path).read_text(encoding="utf-8-sig") if path else secret
    except UnicodeDecodeError:
        raise Stop(f"{path} must hold the secret as UTF-8 text") from None
    if not secret.strip():
        raise Stop(
            "a webhook's alerts are signed; give --alert-secret-file or STATELATCH_ALERT_SECRET"
        )
    return Webhook(options.alert_webhook, secret.strip())


async def _serve(policy: Policy, data: Path, listen: list[str], webhook: "Webhook | None") -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(
        policy, data, listen, traces=provider_from_environment(), webhook=webhook
    ) as sidecar:
        log.info("policy %s, version %s; ledger in %s", policy.name, policy.version, data)
        if policy.shadow:
            log.warning("the policy is in shadow mode: it records verdicts, and allows the calls")
        log.info("listening on %s", " ".join(sidecar.addresses))
        await stop.wait()
        log.info("stopping")
    log.info("stopped")
