"""The optional parts of `statelatch serve`: their flags, and what those add up to."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.options import add_setting, read_secret
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.domain.limits import ID_BYTES
from statelatch_sidecar.domain.times import duration_us
from statelatch_sidecar.runtime.backups import BackupSchedule
from statelatch_sidecar.runtime.retention.schedule import ARCHIVES, RetentionSettings
from statelatch_sidecar.server.access.authentication import SsoSettings
from statelatch_sidecar.server.sidecar import Security
from statelatch_sidecar.server.webhook.notification import Topic

if TYPE_CHECKING:
    from statelatch_sidecar.server.webhook.sender import Webhook

_SWITCH = "{on,off}"
_FOREVER = "forever"
_ORIGIN = re.compile(r"(https?://(?:[a-z0-9.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?)/?")
_BACKUP_EVERY, _KEEP_BACKUPS = "24h", "7"
# By group: each flag, the name of its value, its default, and what it does.
_GROUPS = {
    "running": (
        ("watch", _SWITCH, "on", "reload the policy when its files change, as well as on SIGHUP"),
        ("close-idle", "DURATION", "", "close a session that has had no record for this long"),
        ("metrics-listen", "HOST:PORT", "", "serve Prometheus metrics, with no TLS or credentials"),
        ("health-listen", "ADDRESS", "", "also answer health here, alone and without TLS"),
    ),
    "telling people": (
        ("alert-webhook", "URL", "", "post notifications here, signed; Slack takes them too"),
        ("alert-secret-file", "FILE", "", "the signing secret; or set STATELATCH_ALERT_SECRET"),
        ("alert-topics", "LIST", ",".join(Topic), "what is posted"),
        ("alert-details", _SWITCH, "on", "whether summaries and rules' messages are posted"),
        ("console-url", "URL", "", "the address at which people reach the console, for links"),
    ),
    "a fleet": (
        ("store", "URL", "", "keep the ledger in PostgreSQL: postgresql://USER@HOST/DATABASE"),
        ("instance", "NAME", "", "this sidecar's name in that ledger (default: the host's name)"),
    ),
    "access (the files are read again when they change)": (
        ("roster", "FILE", "", "the names and roles of tokens and client certificates"),
        ("tls-cert", "FILE", "", "serve TLS on every TCP address, with this PEM certificate"),
        ("tls-key", "FILE", "", "the certificate's PEM key"),
        ("tls-client-ca", "FILE", "", "mutual TLS: accept only clients of this authority"),
        ("local-agent", _SWITCH, "on", "whether a local caller with no credentials is an agent"),
    ),
    "single sign-on (the roster gives the provider's groups their roles)": (
        ("oidc-issuer", "URL", "", "accept the ID tokens of this OpenID Connect provider"),
        ("oidc-client-id", "ID", "", "the console's client id at that provider"),
        ("oidc-name-claim", "CLAIM", "email", "the claim that names a person"),
        ("oidc-groups-claim", "CLAIM", "groups", "the claim that lists their groups"),
    ),
    "backups": (
        ("backups", "FOLDER", "", "keep backups of the ledger here, best on another disk"),
        ("backup-every", "DURATION", _BACKUP_EVERY, "how often one is made"),
        ("keep-backups", "COUNT", _KEEP_BACKUPS, "how many of the newest are kept"),
    ),
    "retention (with --store, only if --archives is given)": (
        ("archives", "FOLDER", "", f"archive records here, or `none` (default: DATA/{ARCHIVES})"),
        ("archive-every", "DURATION", "24h", "how often that is done, and old bodies are dropped"),
        ("keep-bodies", "DURATION", "30d", f"how long the store keeps a body, or `{_FOREVER}`"),
        ("keep-finished", "DURATION", _FOREVER, "how long it keeps a finished session"),
    ),
}


def add_groups(parser: argparse.ArgumentParser) -> None:
    for title, flags in _GROUPS.items():
        group = parser.add_argument_group(title)
        for flag, name, default, about in flags:
            convert = _switch if name == _SWITCH else str
            add_setting(group, f"--{flag}", name, about, default, convert)


def webhook(options: argparse.Namespace) -> "Webhook | None":
    if not options.alert_webhook:
        return None
    from statelatch_sidecar.server.webhook.composer import Contents
    from statelatch_sidecar.server.webhook.sender import Webhook

    if not (secret := read_secret(options.alert_secret_file, "ALERT_SECRET").strip()):
        raise Stop(
            "a webhook's alerts are signed; give --alert-secret-file or STATELATCH_ALERT_SECRET"
        )
    topics, console_url = _topics(options.alert_topics), _console_url(options.console_url)
    contents = Contents(topics, options.alert_details == "on", console_url)
    return Webhook(options.alert_webhook, secret, contents)


def security(options: argparse.Namespace) -> Security:
    tls = [Path(p) for p in (options.tls_cert, options.tls_key, options.tls_client_ca) if p]
    if tls and not (options.tls_cert and options.tls_key):
        raise Stop("TLS needs both --tls-cert and --tls-key")
    roster = Path(options.roster) if options.roster else None
    return Security(roster, tls, options.local_agent == "on", options.health_listen, _sso(options))


def _sso(options: argparse.Namespace) -> SsoSettings | None:
    if not (options.oidc_issuer or options.oidc_client_id):
        return None
    if not (options.oidc_issuer and options.oidc_client_id and options.roster):
        raise Stop("single sign-on needs --oidc-issuer, --oidc-client-id and --roster")
    claims = options.oidc_name_claim, options.oidc_groups_claim
    return SsoSettings(options.oidc_issuer, options.oidc_client_id, *claims)


def instance(options: argparse.Namespace) -> str:
    name: str = options.instance
    if not name.isprintable() or len(name.encode()) > ID_BYTES:
        raise Stop(f"--instance: expected at most {ID_BYTES} bytes of printable text")
    return name


def backup_schedule(options: argparse.Namespace) -> BackupSchedule | None:
    if not (options.keep_backups.isdecimal() and int(options.keep_backups)):
        raise Stop(f"--keep-backups: expected a number from 1 up, not `{options.keep_backups}`")
    every_us, folder = _duration_us("backup-every", options.backup_every), options.backups
    scheduled = (options.backup_every, options.keep_backups) != (_BACKUP_EVERY, _KEEP_BACKUPS)
    if scheduled and not folder:
        raise Stop("a schedule of backups needs --backups, the folder for them")
    if folder and options.store:
        raise Stop("--backups is for SQLite; back PostgreSQL up with its own tools")
    return BackupSchedule(Path(folder), every_us, int(options.keep_backups)) if folder else None


def retention(options: argparse.Namespace) -> RetentionSettings | None:
    every_us = _duration_us("archive-every", options.archive_every)
    bodies_us = _lifetime_us("keep-bodies", options.keep_bodies)
    finished_us = _lifetime_us("keep-finished", options.keep_finished)
    if finished_us and not bodies_us:
        raise Stop(
            "a session expires only after its bodies, so --keep-finished needs --keep-bodies"
        )
    unarchived = RetentionSettings(None, every_us, bodies_us, finished_us)
    if options.archives == "none":
        return unarchived
    if options.store and not options.archives:
        # A pod's own disk does not outlast it, and the bodies would be lost with the archives.
        if bodies_us and unarchived != RetentionSettings(None):
            raise Stop("with --store, retention needs --archives: a lasting folder, or `none`")
        return None
    folder = Path(options.archives or options.data / ARCHIVES)
    return RetentionSettings(folder, every_us, bodies_us, finished_us)


def idle_us(options: argparse.Namespace) -> int | None:
    return _duration_us("close-idle", options.close_idle) if options.close_idle else None


def _topics(text: str) -> frozenset[Topic]:
    try:
        return frozenset(map(Topic, text.replace(",", " ").split() or [text]))
    except ValueError:
        expected = f"one or more of {', '.join(Topic)}"
        raise Stop(f"--alert-topics: expected {expected}, not `{printable(text)}`") from None


def _console_url(text: str) -> str:
    if origin := _ORIGIN.fullmatch(text.lower()):
        return origin[1]
    if text:
        # It is not quoted, since it may be the webhook's URL, given here by mistake.
        raise Stop("--console-url: expected https://HOST or http://HOST, with any port and no path")
    return ""


def _duration_us(flag: str, text: str) -> int:
    try:
        return duration_us(text)
    except ValueError as error:
        raise Stop(f"--{flag}: {error}") from None


def _lifetime_us(flag: str, text: str) -> int | None:
    return None if text == _FOREVER else _duration_us(flag, text)


def _switch(text: str) -> str:
    """Check an on/off value.

    argparse's `choices` would miss a default that came from a variable.
    """
    if text not in ("on", "off"):
        raise argparse.ArgumentTypeError(f"expected on or off, not `{text}`")
    return text
