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

from statelatch_sidecar.cli.exits import FINDING, WRONG_CALL, Stop

# Each is a module with `add_arguments` and `run`, and its last name is the command's.
COMMANDS = {
    "init": "start a policy, blank or from a list of tools or an MCP server",
    "pin": "show how MCP servers differ from a policy's pins, and accept that",
    "schema": "print the JSON Schema of the policy file",
    "operating.serve": "run the sidecar",
    "operating.token": "make a named token with roles",
    "gateway": "guard MCP servers, with no change to the agent",
    "operating.console": "serve the web console for reviewers and operators",
    "check": "report everything that is wrong with a policy",
    "test": "run a policy's scenarios, and report what they leave uncovered",
    "prove": "check a policy's properties over every path",
    "graph": "draw a policy's state machine, and list its entities",
    "replay": "judge recorded conversations by a policy",
    "operating.migrate": "move a stopped sidecar's sessions to a policy, or show the plan",
    "operating.reload": "make a running sidecar read its policy again",
    "people.reviews": "list the reviews that wait for an answer",
    "people.approve": "approve a review",
    "people.reject": "reject a review",
    "people.claim": "claim the grant of an approved review",
    "people.withdraw": "end a review that is no longer wanted",
    "people.holds": "list the sessions that wait for a person",
    "people.release": "lift a hold",
    "people.resume": "let a paused agent act again",
    "people.unlabel": "take labels off a session",
    "people.sessions": "list sessions, the newest first",
    "people.get": "show an entity",
    "people.set": "write fields of an entity",
    "auditing.verify": "check that the ledger is intact",
    "auditing.checkpoint": "sign the ledger as it stands, so that a rewrite shows",
    "operating.backup": "make a running sidecar back its ledger up",
    "operating.restore": "make a data folder of a backup",
    "operating.copy": "copy a SQLite ledger into PostgreSQL",
    "operating.erase": "remove one person's data from the ledger",
    "auditing.watch": "print records as they are written",
    "auditing.decisions": "list decisions by rule, action, verdict, subject and time",
    "auditing.search": "find ids by their start, and decisions by a searchable value",
    "auditing.show": "show a session, or a decision with all that led to it",
    "auditing.diff": "compare a session at two moments",
    "auditing.blame": "show who last wrote each field, and why",
    "scenario": "print a session as a scenario for `test`",
    "auditing.export": "print records as JSON Lines",
    "shadow": "sum up what shadow mode would have stopped",
    "auditing.scorecard": "list the lowest health scores of a day, and mail the list",
}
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
    # argparse would take the command's first word for a positional argument that was left out.
    end = arguments.index("--") if chosen in _RUN_A_SERVER and "--" in arguments else len(arguments)
    _refuse_empty(arguments[:end])
    options = _parser(chosen).parse_args(arguments[:end])
    options.command = arguments[end + 1 :]
    return options


def _refuse_empty(arguments: list[str]) -> None:
    """`--store "$UNSET"` must not pass for no `--store`, nor an empty id select every record."""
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


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="statelatch",
        description="Decide which of a language model's actions may run, and keep the record.",
        epilog="Exit status: 0 success, 1 a finding, 2 a wrong call.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the release")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for path, summary in COMMANDS.items():
        name = path.rpartition(".")[2]
        subparser = subparsers.add_parser(name, help=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"statelatch_sidecar.cli.{path}")
            subparser.description = module.__doc__
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser
