"""Write a working policy, its protos and a first test. No file is ever overwritten."""

import argparse
import os
import shlex
from pathlib import Path

from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.text import printable
from statelatch_sidecar.formats.tool_lists import ToolListError, read_tool_list
from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.workbench.starting.project import (
    POLICY,
    Project,
    blank_project,
    imported_project,
)

_PLACES_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path(), metavar="FOLDER", help="default: this one"
    )
    parser.add_argument(
        "--from",
        dest="tools",
        type=Path,
        metavar="FILE",
        help="a JSON tool list in OpenAI, Anthropic or MCP form, to import in shadow mode",
    )
    parser.add_argument("--name", help="the policy's name; default: the folder's")


def run(options: argparse.Namespace) -> int:
    folder: Path = options.folder
    name = printable((options.name or "").strip() or folder.resolve().name.strip() or "policy")
    project = _imported(name, options.tools) if options.tools else blank_project(name)
    _write(project, folder)
    print(printable(f"Wrote {', '.join(project.files)} in {folder.resolve()}"))
    for text, places in project.notes.items():
        shown, more = ", ".join(places[:_PLACES_SHOWN]), len(places) - _PLACES_SHOWN
        rest = f" and {more} more, listed in {POLICY}" if more > 0 else ""
        print(f"\n{printable(text)}:\n  {printable(shown)}{rest}")
    policy = printable(shlex.quote(str(folder / POLICY)))
    print(f"\nNext: statelatch {'serve' if options.tools else 'test'} {policy}")
    return SUCCESS


def _imported(name: str, tools: Path) -> Project:
    try:
        return imported_project(name, read_tool_list(tools.read_bytes()))
    except ToolListError as error:
        raise Stop(printable(f"{tools}: {error}"), FINDING) from None
    except PolicyError as error:
        problem = f"{tools}: nothing was written, as its policy would not load: {error}"
        raise Stop(printable(problem), FINDING) from None


def _write(project: Project, folder: Path) -> None:
    if present := [file for file in project.files if os.path.lexists(folder / file)]:
        raise Stop(printable(f"{folder} already has {', '.join(present)}; name another folder"))
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in project.files.items():
        with (folder / file).open("x", encoding="utf-8") as output:
            output.write(text)
