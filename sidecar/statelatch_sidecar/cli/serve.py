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

from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.options import DEFAULT_ADDRESS, DEFAULT_DATA, assignment, variable
from statelatch_sidecar.cli.policy_file import add_set, read_policy
from statelatch_sidecar.domain.errors import PolicyRefused, StartError
from statelatch_sidecar.domain.times import duration_us
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.runtime.backups import Schedule
from statelatch_sidecar.runtime.faults import log
from statelatch_sidecar.runtime.reload import log_policy
from statelatch_sidecar.server.sidecar import Security, serving
from statelatch_sidecar.server.telemetry.providers import Providers, exporting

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
        "--watch",
        choices=("on", "off"),
        type=_switch,
        default=variable("WATCH", "on"),
        help="reload the policy when its files change, as well as on SIGHUP (default: on)",
    )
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
    parser.add_argument(
        "--metrics-listen",
        default=variable("METRICS_LISTEN"),
        metavar="HOST:PORT",
        help="serve Prometheus metrics here, without TLS or credentials",
    )
    _add_security(parser)
    _add_backups(parser)


def _add_security(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("access", "These files are read again when they change.")
    for flag, about in {
        "roster": "the names and roles of tokens and client certificates; see `statelatch token`",
        "tls-cert": "serve TLS on every TCP address, with this PEM certificate and its chain",
        "tls-key": "the certificate's PEM key",
        "tls-client-ca": "mutual TLS: accept only clients with a certificate of this authority",
    }.items():
        default = variable(flag.upper().replace("-", "_")) or None
        group.add_argument(f"--{flag}", type=Path, default=default, metavar="FILE", help=about)
    group.add_argument(
        "--local-agent",
        choices=("on", "off"),
        type=_switch,
        default=variable("LOCAL_AGENT", "on"),
        help="whether a local caller with no credentials is an agent (default: on)",
    )
    group.add_argument(
        "--health-listen",
        default=variable("HEALTH_LISTEN"),
        metavar="ADDRESS",
        help="also answer health here, alone and without TLS",
    )


def _add_backups(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("backups")
    for flag, name, default, about in (
        ("backups", "FOLDER", "", "keep backups of the ledger here, best on another disk"),
        ("backup-every", "DURATION", "24h", "how often one is made (default: %(default)s)"),
        ("backup-keep", "COUNT", "7", "how many of the newest are kept (default: %(default)s)"),
    ):
        default = variable(flag.upper().replace("-", "_"), default)
        group.add_argument(f"--{flag}", default=default, metavar=name, help=about)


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
        with exporting(options.metrics_listen) as providers:
            asyncio.run(_serve(policy, listen, options, providers))
    except PolicyRefused as error:
        raise Stop(error, FINDING) from None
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


def _security(options: argparse.Namespace) -> Security:
    tls = [path for path in (options.tls_cert, options.tls_key, options.tls_client_ca) if path]
    if tls and not (options.tls_cert and options.tls_key):
        raise Stop("TLS needs both --tls-cert and --tls-key")
    return Security(options.roster, tls, options.local_agent == "on", options.health_listen)


def _backup_schedule(options: argparse.Namespace) -> Schedule | None:
    if not (options.backup_keep.isdecimal() and int(options.backup_keep)):
        raise Stop(f"--backup-keep: expected a number from 1 up, not `{options.backup_keep}`")
    try:
        every_us = duration_us(options.backup_every)
    except ValueError as error:
        raise Stop(f"--backup-every: {error}") from None
    folder = options.backups
    return Schedule(Path(folder), every_us, int(options.backup_keep)) if folder else None


def _switch(text: str) -> str:
    """argparse checks `choices` on a flag, but not on a default that came from a variable."""
    if text not in ("on", "off"):
        raise argparse.ArgumentTypeError(f"expected on or off, not `{text}`")
    return text


async def _serve(
    policy: Policy, listen: list[str], options: argparse.Namespace, providers: Providers
) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    webhook, watch = _webhook(options), options.watch == "on"
    security = _security(options)
    async with serving(
        policy,
        options.data,
        listen,
        traces=providers.traces,
        metrics=providers.metrics,
        logs=providers.logs,
        webhook=webhook,
        watch=watch,
        security=security,
        backup_schedule=_backup_schedule(options),
    ) as sidecar:
        loop.add_signal_handler(signal.SIGHUP, sidecar.reloader.request)
        log_policy(policy)
        log.info("ledger in %s", options.data)
        if sidecar.health_address:
            log.info("health on %s", sidecar.health_address)
        log.info("listening on %s", " ".join(sidecar.addresses))
        await stop.wait()
        log.info("stopping")
    log.info("stopped")
