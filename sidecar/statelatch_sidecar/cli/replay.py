"""Judge each call in recorded conversations, then apply its recorded result whatever the verdict.

It reads JSON or JSON Lines: the messages of OpenAI, Anthropic, Gemini, Bedrock Converse, LangChain,
LangGraph and the Vercel AI SDK, logs of requests, and OpenTelemetry GenAI spans as OTLP JSON.
Recorded times drive the clock. The exit status is 1 when something that may be a call could not be
judged, or there was no call. A denial is what the command is for, and leaves it 0. With --against
or --data it lists only what POLICY changes, and the exit status is also 1 when something does.
"""

import argparse
from pathlib import Path

from statelatch_sidecar.authoring.replay import Start
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.cli.options import add_assignments, add_files, add_json, time_us
from statelatch_sidecar.cli.policy_file import add_policy
from statelatch_sidecar.cli.replay_verdicts import judge
from statelatch_sidecar.runtime.clock import system_clock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy(parser)
    add_files(parser, "recorded conversations, unless --data")
    parser.add_argument(
        "--now",
        type=time_us,
        metavar="TIME",
        help="start each conversation at this time (default: its recorded time, or now)",
    )
    add_assignments(parser, "--attribute", "NAME", "an attribute of every session; may be repeated")
    add_json(parser, "print a JSON line for each call or change, and the table on standard error")
    group = parser.add_argument_group("comparing")
    group.add_argument("--against", type=Path, metavar="OLD", help="the policy to compare with")
    group.add_argument(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="replay this sidecar's ledger; without --against, compare with what it recorded",
    )
    group.add_argument("--store", metavar="URL", help="as --data, for a ledger in PostgreSQL")
    add_assignments(group, "--set-old", "CONSTANT", "as --set, for OLD alone")
    add_assignments(group, "--set-new", "CONSTANT", "as --set, for POLICY alone")
    group.add_argument("--html", type=Path, metavar="FILE", help="also write a report with charts")


def run(options: argparse.Namespace) -> int:
    if sum(map(bool, (options.files, options.data, options.store))) != 1:
        raise Stop("name either files of conversations, or a sidecar's folder with --data")
    if not options.files and (options.now is not None or options.attribute):
        raise Stop("a ledger has its own times and attributes; leave out --now and --attribute")
    if options.set_old and not options.against:
        raise Stop("--set-old needs an old policy; name it with --against")
    start = Start(system_clock()) if options.now is None else Start(options.now, True)
    if options.against or not options.files:
        # A comparison needs the stores, which are slow to import.
        from statelatch_sidecar.cli.replay_changes import compare

        return compare(options, start)
    if options.html or options.set_new:
        raise Stop("--html and --set-new belong to a comparison; add --against OLD")
    return judge(options, start)
