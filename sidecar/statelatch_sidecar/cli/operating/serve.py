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

import uvloop

from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.operating import serve_options
from statelatch_sidecar.cli.options import (
    DEFAULT_ADDRESS,
    add_data,
    assignment,
    data_folder,
    store_variable,
    variable,
)
from statelatch_sidecar.cli.policy_file import add_set, read_policy
from statelatch_sidecar.domain.errors import PolicyRefused, StartError
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.faults import log
from statelatch_sidecar.runtime.reload import log_policy
from statelatch_sidecar.server.sidecar import serving
from statelatch_sidecar.server.telemetry.providers import Providers, exporting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy",
        type=str,
        nargs="?",
        default=variable("POLICY"),
        metavar="POLICY",
        help="the policy's YAML file, or a folder that holds policy.yaml",
    )
    parser.add_argument(
        "--listen",
        action="append",
        metavar="ADDRESS",
        help=f"HOST:PORT or unix:PATH; may be repeated (default: {DEFAULT_ADDRESS})",
    )
    add_data(parser, "where the ledger and admin.token are kept, on a local disk")
    add_set(parser)
    serve_options.add_groups(parser)


def run(options: argparse.Namespace) -> int:
    if not options.policy:
        raise Stop("name a policy, as in `statelatch serve policy.yaml`, or set STATELATCH_POLICY")
    try:
        listen = options.listen or shlex.split(variable("LISTEN")) or [DEFAULT_ADDRESS]
        settings = [*map(assignment, shlex.split(variable("SET"))), *options.set]
    except (ValueError, argparse.ArgumentTypeError) as error:
        raise Stop(f"STATELATCH_LISTEN or STATELATCH_SET is wrong: {error}") from None
    options.data, options.store = data_folder(options), options.store or store_variable()
    policy = read_policy(Path(options.policy), settings)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    gc.freeze()
    try:
        with exporting(options.metrics_listen) as providers:
            uvloop.run(_serve(policy, listen, options, providers))
    except PolicyRefused as error:
        raise Stop(error, FINDING) from None
    except StartError as error:
        raise Stop(error) from None
    return SUCCESS


async def _serve(
    policy: Policy, listen: list[str], options: argparse.Namespace, providers: Providers
) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    async with serving(
        policy,
        options.data,
        listen,
        telemetry=providers,
        webhook=serve_options.webhook(options),
        watch=options.watch == "on",
        security=serve_options.security(options),
        backup_schedule=serve_options.backup_schedule(options),
        retention=serve_options.retention(options),
        idle_us=serve_options.idle_us(options),
        store_url=options.store,
        instance=serve_options.instance(options),
    ) as sidecar:
        loop.add_signal_handler(signal.SIGHUP, sidecar.reloader.request)
        log_policy(policy)
        if sidecar.health_address:
            log.info("health on %s", sidecar.health_address)
        log.info("listening on %s", " ".join(sidecar.addresses))
        await stop.wait()
        log.info("stopping")
    log.info("stopped")
