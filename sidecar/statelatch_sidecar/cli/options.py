"""Options that several commands take."""

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path

from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.domain import times

DEFAULT_ADDRESS = "127.0.0.1:7433"
DEFAULT_DATA = "statelatch-data"


def variable(name: str, default: str = "") -> str:
    return os.environ.get(f"STATELATCH_{name}") or default


def add_setting(
    parser: argparse._ActionsContainer,
    flag: str,
    metavar: str,
    about: str,
    default: str = "",
    convert: Callable[[str], str] = str,
) -> None:
    """Add a flag that is also a variable, as `--tls-cert` is STATELATCH_TLS_CERT."""
    parser.add_argument(
        flag,
        type=convert,
        default=variable(flag.removeprefix("--").upper().replace("-", "_"), default),
        metavar=metavar,
        help=f"{about} (default: {default})" if default else about,
    )


def read_secret(path: str, name: str) -> str:
    """Return the text of a secret's file or, with no path, of its variable."""
    try:
        return Path(path).read_text(encoding="utf-8-sig") if path else variable(name)
    except (OSError, UnicodeDecodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise Stop(f"cannot read the secret from {path}: {why}") from None


def add_files(parser: argparse.ArgumentParser, about: str) -> None:
    """Add any number of files, as `options.files`. With none, that is None."""
    files = parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help=about)
    # With `nargs="*"`, argparse refuses a file that follows an option.
    files.required = False


def add_assignments(parser: argparse._ActionsContainer, flag: str, name: str, about: str) -> None:
    """Add a flag that takes NAME=VALUE, and may be repeated."""
    parser.add_argument(
        flag, type=assignment, action="append", default=[], metavar=f"{name}=VALUE", help=about
    )


def add_data(parser: argparse._ActionsContainer, about: str) -> None:
    about = f"{about} (default: STATELATCH_DATA, or {DEFAULT_DATA})"
    parser.add_argument("--data", type=Path, metavar="FOLDER", help=about)


def data_folder(options: argparse.Namespace) -> Path:
    return options.data or Path(variable("DATA", DEFAULT_DATA))


def add_store(parser: argparse._ActionsContainer, about: str) -> None:
    parser.add_argument("--store", metavar="URL", help=f"{about}; also STATELATCH_STORE")


def store_url(options: argparse.Namespace) -> str:
    """Return the database's URL, or "" for the data folder. A flag outranks a variable."""
    return options.store or ("" if options.data else store_variable())


def store_variable() -> str:
    """Return STATELATCH_STORE, which may be unset but not empty.

    If an empty value meant SQLite, each pod of a fleet would get its own ledger and limits.
    """
    if os.environ.get("STATELATCH_STORE") == "":
        raise Stop("STATELATCH_STORE is empty; give it a URL, or unset it to use SQLite")
    return variable("STORE")


def add_json(parser: argparse.ArgumentParser, about: str = "print one JSON object") -> None:
    parser.add_argument("--json", action="store_true", help=about)


def add_reveal(parser: argparse.ArgumentParser, *, offered: bool) -> None:
    if offered:
        parser.add_argument("--reveal", action="store_true", help="show `debug_redact` values")
    parser.set_defaults(reveal=False)


def add_comment(
    parser: argparse._ActionsContainer,
    about: str = "why, for the ledger",
    *,
    required: bool = False,
) -> None:
    parser.add_argument("--comment", required=required, metavar="TEXT", help=about)


def utf8(text: str) -> str:
    """Refuse bytes that are not UTF-8, which an argument may hold and a Protobuf string may not."""
    if re.search("[\ud800-\udfff]", text):
        raise argparse.ArgumentTypeError("expected text in UTF-8")
    return text


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = utf8(text).partition("=")
    if not equals or not name.strip():
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not `{text}`")
    return name.strip(), value


def time_us(text: str) -> int:
    try:
        return times.time_us(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}, not `{text}`") from None
