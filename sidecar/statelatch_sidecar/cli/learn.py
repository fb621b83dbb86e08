"""Draft a policy in shadow mode, with its protos and scenarios, from what an agent has done.

It reads recordings in any form that `replay` does, or a ledger. It calls no model, and the same
input gives the same files. If FOLDER has a policy, the rules that it lacks are written to
FOLDER/additions. No file is ever overwritten. The exit status is 1 if there is too little to learn
from, or if part of a recording could not be read.
"""

import argparse
import os
import shlex
import sys
import textwrap
from collections.abc import Iterator
from itertools import count as numbers
from pathlib import Path
from tempfile import TemporaryFile

from statelatch_sidecar.authoring.learning.additions import additions
from statelatch_sidecar.authoring.learning.corpus import Corpus
from statelatch_sidecar.authoring.learning.draft import Draft, learn
from statelatch_sidecar.authoring.learning.evidence import FEWEST, FEWEST_FOR_HABITS
from statelatch_sidecar.authoring.learning.policy_text import SUGGESTED
from statelatch_sidecar.authoring.learning.project import LearnedProject, learned_project
from statelatch_sidecar.authoring.learning.stops import Stops, causes
from statelatch_sidecar.authoring.scaffold.project import POLICY, TEST
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.init import policy_name, stop_unless_it_loads, tool_list, write_files
from statelatch_sidecar.cli.policy_file import read_policy
from statelatch_sidecar.cli.recordings import Progress, Unjudged, print_each
from statelatch_sidecar.cli.text import printable, section, table
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.formats.transcripts import Conversation
from statelatch_sidecar.policy.model import Policy

_ADDITIONS = "additions"
_WIDTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="where to write the policy")
    files = parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help="recorded conversations, unless --data"
    )
    # With `nargs="*"`, argparse refuses a file that follows an option.
    files.required = False
    parser.add_argument(
        "--from",
        dest="tools",
        type=Path,
        metavar="TOOLS",
        help="the agent's JSON tool list, as for `init`; without it, params are typed by their use",
    )
    parser.add_argument("--data", type=Path, help="learn from the ledger in this sidecar's folder")
    parser.add_argument("--store", metavar="URL", help="as --data, for a ledger in PostgreSQL")
    parser.add_argument("--name", help="the policy's name; default: the folder's")


def run(options: argparse.Namespace) -> int:
    folder: Path = options.folder
    if folder.exists() and not folder.is_dir():
        raise Stop(printable(f"{folder} is a file; name the folder for the policy first"))
    if sum(map(bool, (options.files, options.data, options.store))) != 1:
        raise Stop("name either files of conversations, or a ledger with --data or --store")
    tools = tool_list(options.tools.read_bytes(), options.tools).tools if options.tools else []
    existing = read_policy(folder, ()) if (folder / POLICY).exists() else None
    if existing and existing.pins and existing.pins.tools() and not tools:
        tools = existing.pins.tool_list().tools
    name, progress = policy_name(options.name, folder), Progress(sys.stderr, in_logs=False)
    with TemporaryFile() as file:
        corpus = Corpus(file)
        unjudged = _read(options, corpus, progress)
        progress.show(f"learning from {count(len(corpus), 'conversation')}")
        draft = learn(sample := corpus.sample(), tools)
        progress.clear()
        if draft.has_too_little_data:
            is_unread = unjudged.unread and not corpus
            raise Stop("Nothing was written." if is_unread else _too_little(corpus), FINDING)
        lines = list(_extent(corpus, draft, unjudged))
        if existing:
            draft = additions(draft, sample, existing)
            if not (draft.rules or draft.adds_states or _new(draft, existing)):
                print(*lines, printable(f"{folder / POLICY} has all that was found."), sep="\n")
                return FINDING if unjudged.unread else SUCCESS
            folder = _unused_folder(folder)
        with stop_unless_it_loads():
            project = learned_project(name, draft)
        write_files(project.files, folder)
        stops = Stops(draft, project.policy)
        for conversation in corpus.trial():
            stops.add(conversation)
            progress.show(f"trying the policy: {count(stops.judged, 'call')}")
        progress.clear()
    lines.append(printable(f"Wrote {', '.join(project.files)} in {folder.resolve()}"))
    lines += _found(draft, existing)
    lines += [*_holds(stops), *_stopped(stops, corpus)]
    lines += _not_found(draft, existing)
    print(*lines, "", printable(_next_step(folder, project, existing)), sep="\n")
    return FINDING if unjudged.unread else SUCCESS


def _read(options: argparse.Namespace, corpus: Corpus, progress: Progress) -> Unjudged:
    def keep(conversation: Conversation) -> list[str]:
        corpus.add(conversation)
        return []

    if options.files:
        return print_each(options.files, keep, "read", progress)
    # The stores are slow to import.
    import asyncio

    from statelatch_sidecar.authoring.learning.ledger import ledger_conversations
    from statelatch_sidecar.cli.stored_ledger import stored_ledger
    from statelatch_sidecar.ledger.locations import Location

    async def read_ledger() -> None:
        async with stored_ledger(Location(options.data or Path(), options.store or "")) as reader:
            async for conversation in ledger_conversations(reader, show_records):
                corpus.add(conversation)

    def show_records(number: int) -> None:
        progress.show(f"{count(number, 'record')} read")

    asyncio.run(read_ledger())
    return Unjudged()


def _unused_folder(parent: Path) -> Path:
    names = (f"{_ADDITIONS}-{n}" if n > 1 else _ADDITIONS for n in numbers(1))
    return next(parent / name for name in names if not os.path.lexists(parent / name))


def _new(draft: Draft, existing: Policy) -> list[str]:
    return [name for name in draft.actions if name not in existing.actions]


def _too_little(corpus: Corpus) -> str:
    return (
        f"Too little to learn from: {count(corpus.calls, 'call')} in "
        f"{count(len(corpus), 'conversation')}. A rule needs an action that succeeded in {FEWEST} "
        f"conversations, and an order needs {FEWEST_FOR_HABITS}. Nothing was written.\n"
        "Record more, or start from the tool list: statelatch init FOLDER --from TOOLS"
    )


def _extent(corpus: Corpus, draft: Draft, unjudged: Unjudged) -> Iterator[str]:
    read = f"Read {count(corpus.calls, 'call')} in {count(len(corpus), 'conversation')}"
    is_sample = draft.conversations < len(corpus)
    yield read + (f", and learned from a sample of {draft.conversations:,}." if is_sample else ".")
    if corpus.copies:
        yield f"Left out {count(corpus.copies, 'conversation')} that had been read before."
    yield from unjudged.lines()


def _found(draft: Draft, existing: Policy | None) -> Iterator[str]:
    rows = [(rule.name, rule.evidence.fraction, len(rule.uses)) for rule in draft.rules]
    if (gate := draft.gate) and draft.adds_states:
        rows.insert(0, (f"state {gate.states[1]}", gate.evidence.fraction, len(gate.behind)))
    title = "Rules that the policy lacks" if existing else "Rules"
    yield from section(title, _indented([("rule", "held in", "actions"), *rows]) if rows else [])
    if not (rows or existing):
        yield from ["", "No rule held often enough to keep."]
    new = _new(draft, existing) if existing else []
    yield from section("Actions that the policy lacks", _wrapped(new))
    lookups = [a.name for a in draft.actions.values() if a.is_suggested_lookup]
    if existing:
        lookups = [n for n in lookups if n in new or not existing.actions[n].lookup]
    suggested = [
        *_wrapped(lookups, "lookups: "),
        *_wrapped(
            [each.name for each in draft.suggestions if each.section == "guards"], "guards: "
        ),
        *_wrapped(
            [each.name for each in draft.suggestions if each.section != "guards"], "limits: "
        ),
    ]
    yield from section(f"Suggestions, marked `{SUGGESTED.strip()}` in {POLICY}", suggested)
    yield from section("Called, but not in the tool list", _wrapped(draft.unlisted))
    renamed = _wrapped([f"{old} as {new}" for old, new in draft.renamed.items()])
    yield from section("Renamed, as no action may have the name; the host must follow", renamed)


def _stopped(stops: Stops, corpus: Corpus) -> Iterator[str]:
    title = f"It would have stopped {stops.total:,} of {count(stops.judged, 'call')}"
    title += " in a sample; `statelatch replay` judges all" * (stops.judged < corpus.calls)
    if not stops.total:
        yield from ["", f"{title}."]
        return
    totals = stops.through + stops.failed
    rows = [(name, stops.through[name], stops.failed[name]) for name, _ in totals.most_common()]
    yield from section(title, _indented([("by", "went through", "failed anyway"), *rows]))
    calls = [
        printable(f"  {c.conversation} call {c.call_index} {c.action}: {', '.join(causes(c))}")
        for c in stops.first
    ]
    if more := stops.total_through - len(calls):
        calls.append(f"  and {more:,} more, which `statelatch replay` lists")
    yield from section("These went through. Each is the agent's mistake, or the rule's", calls)


def _holds(stops: Stops) -> Iterator[str]:
    """The actions whose recorded answers would have held an enforced session, with advice."""
    for title, actions, remedy in (
        (
            "These raised errors, and their outcomes matter",
            stops.raising,
            "flag harmless errors: `gateway --no-effect`, or `report_error`",
        ),
        (
            "These gave answers that do not fit their types",
            stops.odd,
            "add to `failed_when` the answers that mean nothing was done",
        ),
    ):
        if actions:
            why = "  That holds an enforced session, as the action may have had an effect."
            advice = f"  Mark the lookups, and {remedy}."
            yield from section(title, [*_wrapped(sorted(actions)), why, advice])


def _not_found(draft: Draft, existing: Policy | None) -> Iterator[str]:
    if existing:
        return
    # A rare action may share another's rule, and still lack those of its own.
    actions = draft.actions.values()
    rare = [a.name for a in actions if a.conversations < FEWEST and not a.looks_like_lookup]
    common = [action.name for action in draft.unguarded() if action.name not in rare]
    prose = [a.name for a in actions if a.looks_like_lookup and a.answers_in_prose]
    yield from section("No rule can read these results, which are not JSON", _wrapped(prose))
    yield from section("No need or guard was found for", _wrapped(common))
    yield from section(f"Too little data, fewer than {FEWEST} conversations, for", _wrapped(rare))


def _next_step(folder: Path, project: LearnedProject, existing: Policy | None) -> str:
    policy = shlex.quote(str(folder / POLICY))
    if existing:
        return f"Your policy is unchanged. Copy what you want from {policy}."
    command = "test" if TEST in project.files else "check"
    return f"Next, read {policy}, and run: statelatch {command} {shlex.quote(str(folder))}"


def _indented(rows: list[tuple[str | int, ...]]) -> list[str]:
    return [f"  {line}" for line in table(rows).splitlines()]


def _wrapped(names: list[str], label: str = "") -> list[str]:
    text = label + printable(", ".join(names)) if names else ""
    wrapper = textwrap.TextWrapper(_WIDTH, "  ", "  " + " " * len(label), break_long_words=False)
    return wrapper.wrap(text)
