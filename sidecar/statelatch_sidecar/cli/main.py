"""The `statelatch` command. Each subcommand's module is imported only when it runs."""

import argparse
import gc
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import NoReturn

from statelatch_sidecar.cli.commands import MODULES, overview
from statelatch_sidecar.cli.exits import FINDING, WRONG_CALL, Stop
from statelatch_sidecar.cli.options import utf8

# These take an MCP server's command after `--`, as `options.command`.
_RUN_A_SERVER = ("init", "pin", "gateway")


def program() -> int:
    """Run the process's command line.

    The garbage collector runs rarely, and not at exit. At its default pace it doubles the time of
    the imports, and walks each commit's objects many times, though nearly none is in a cycle.
    """
    gc.set_threshold(50_000)
    try:
        return main(sys.argv[1:])
    finally:
        gc.freeze()


def main(arguments: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parse(list(arguments))
        status: int = options.run(options)
        sys.stdout.flush()
    except Stop as stop:
        print(stop if stop.status == FINDING else f"statelatch: {stop}", file=sys.stderr)
        return stop.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        why = f"{error.filename}: {error.strerror}" if error.filename else error
        print(f"statelatch: {why}", file=sys.stderr)
        return WRONG_CALL
    return status


def _parse(arguments: list[str]) -> argparse.Namespace:
    chosen = arguments[0] if arguments else ""
    if chosen not in MODULES:
        _answer_without_command(arguments)
    # argparse would take the command's first word for a positional argument that was left out.
    end = arguments.index("--") if chosen in _RUN_A_SERVER and "--" in arguments else len(arguments)
    _refuse_empty(arguments[:end])
    options = _command_parser(chosen).parse_args(arguments[1:end])
    options.command = arguments[end + 1 :]
    return options


def _refuse_empty(arguments: list[str]) -> None:
    """Stop at an empty argument.

    `--store "$UNSET"` must not pass for no `--store`, nor an empty id select every record.
    """
    for before, argument in pairwise(arguments):
        if not argument or re.fullmatch("--[a-z-]+=", argument):
            flag = argument[:-1] or (before if re.fullmatch("--[a-z-]+", before) else "")
            what = f"the value of {flag}" if flag else "an argument"
            raise Stop(f"{what} is empty; is a variable of the shell unset?")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("statelatch", version("statelatch"))
        parser.exit()


def _command_parser(name: str) -> argparse.ArgumentParser:
    module = importlib.import_module(MODULES[name])
    parser = argparse.ArgumentParser(
        prog=f"statelatch {name}", description=module.__doc__, allow_abbrev=False
    )
    # The type of every argument that names no other. A `Path` may hold any bytes.
    parser.register("type", None, utf8)
    module.add_arguments(parser)
    parser.set_defaults(run=module.run)
    return parser


def _answer_without_command(arguments: list[str]) -> NoReturn:
    """Print the help or the version, or say what is wrong, and exit."""
    from statelatch_sidecar.policy.problems import closest

    parser = argparse.ArgumentParser(
        prog="statelatch",
        usage="statelatch COMMAND ...",
        description="Decide which of a language model's actions may run, and keep the record.\n"
        + overview(),
        epilog="`statelatch COMMAND --help` describes a command.\n"
        "Exit status: 0 success, 1 a finding, 2 a wrong call.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the release")
    parser.parse_known_args(["--help"] if arguments == ["help"] else arguments[:1])
    if not arguments or arguments[0].startswith("-"):
        parser.error("name a command first; `statelatch --help` lists them")
    close = closest(arguments[0], MODULES)
    hint = f"did you mean `{close}`?" if close else "`statelatch --help` lists them"
    parser.error(f"there is no command `{arguments[0]}`; {hint}")
