"""Options that several commands take."""

import argparse
import os
import re
from datetime import datetime
from pathlib import Path

from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.domain.times import from_datetime

DEFAULT_ADDRESS = "127.0.0.1:7433"
DEFAULT_DATA = "statelatch-data"


def variable(name: str, default: str = "") -> str:
    return os.environ.get(f"STATELATCH_{name}") or default


def add_data(parser: argparse._ActionsContainer, about: str) -> None:
    about = f"{about} (default: STATELATCH_DATA, or {DEFAULT_DATA})"
    parser.add_argument("--data", type=Path, metavar="FOLDER", help=about)


def data_folder(options: argparse.Namespace) -> Path:
    return options.data or Path(variable("DATA", DEFAULT_DATA))


def add_store(parser: argparse._ActionsContainer, about: str) -> None:
    parser.add_argument("--store", metavar="URL", help=f"{about}; also STATELATCH_STORE")


def store_url(options: argparse.Namespace) -> str:
    """For a command that takes a folder or a database. A flag outranks a variable."""
    return options.store or ("" if options.data else store_variable())


def store_variable() -> str:
    """Taken as unset, an empty one would give each pod of a fleet its own ledger and limits."""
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
    parser.add_argument("--comment", type=utf8, required=required, metavar="TEXT", help=about)


def utf8(text: str) -> str:
    """An argument may hold any bytes, and a Protobuf string may not."""
    if re.search("[\ud800-\udfff]", text):
        raise argparse.ArgumentTypeError("expected text in UTF-8")
    return text


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not `{text}`")
    return name.strip(), value


def time_us(text: str) -> int:
    """A time without an offset could mean many, so it is refused."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if time is None or time.tzinfo is None:
        example = "2024-05-15T15:00:00-05:00"
        raise argparse.ArgumentTypeError(
            f"expected a time with its offset, as {example}, not `{text}`"
        )
    return from_datetime(time)
