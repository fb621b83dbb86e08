"""Options that several commands take."""

import argparse
import os
from datetime import datetime

from statelatch_sidecar.domain.times import from_datetime

DEFAULT_ADDRESS = "127.0.0.1:7433"
DEFAULT_DATA = "statelatch-data"


def variable(name: str, default: str = "") -> str:
    return os.environ.get(f"STATELATCH_{name}") or default


def add_store(parser: argparse.ArgumentParser, about: str) -> None:
    parser.add_argument("--store", metavar="URL", help=f"{about}; also STATELATCH_STORE")


def store_url(options: argparse.Namespace) -> str:
    """For a command that takes a folder or a database. A flag outranks a variable."""
    return options.store or ("" if options.data else variable("STORE"))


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
