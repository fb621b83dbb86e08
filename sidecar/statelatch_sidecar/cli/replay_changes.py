"""`replay` as a comparison: each decision that changes, and the totals before and after."""

import argparse
import asyncio
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from statelatch_sidecar.audit_client.records import json_line
from statelatch_sidecar.authoring.policy_diff.history import History
from statelatch_sidecar.authoring.policy_diff.pairs import Pair, Side, conversation_pairs
from statelatch_sidecar.authoring.policy_diff.report import LISTED_CHANGES, report
from statelatch_sidecar.authoring.policy_diff.totals import BeforeAfter, Totals, label
from statelatch_sidecar.authoring.replay import Start
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.policy_file import read_policy
from statelatch_sidecar.cli.recordings import Progress, Unjudged, print_each
from statelatch_sidecar.cli.stored_ledger import stored_ledger
from statelatch_sidecar.cli.text import labelled, printable, table
from statelatch_sidecar.domain.formatting import count, literal
from statelatch_sidecar.formats.transcripts import Conversation
from statelatch_sidecar.ledger.locations import Location
from statelatch_sidecar.policy.model import Policy


def compare(options: argparse.Namespace, start: Start) -> int:
    """Print what the new policy changes, and return the exit status."""
    new = read_policy(options.policy, options.set + options.set_new)
    old = options.against and read_policy(options.against, options.set + options.set_old)
    if options.html and not options.html.parent.is_dir():
        raise Stop(f"{options.html.parent} is not a folder, so the report cannot be written")
    listing, unjudged = _Listing(as_json=options.json), Unjudged()

    def lines_of(conversation: Conversation) -> Iterator[str]:
        attributes = dict(options.attribute)
        return listing.lines(conversation_pairs(old, new, conversation, start, attributes))

    if options.files:
        unjudged = print_each(options.files, lines_of)
    else:
        location = Location(options.data or Path(), options.store or "")
        asyncio.run(_print_ledger(location, History(old, new), listing))
    totals = listing.totals
    if options.json:
        print(json_line(_json_totals(totals, unjudged)))
    print(_summary(totals, unjudged), file=sys.stderr if options.json else sys.stdout)
    if options.html:
        about = {
            "Before": _described(old) if old else "what the ledger recorded",
            "After": _described(new),
            "Replayed": f"{_extent(totals)}, from {_source(options)}",
        }
        if gaps := " ".join([*unjudged.lines(), *_unapplied(totals)]):
            about["Gaps"] = gaps
        if totals.left_out:
            about["Not replayed"] = _left_out(totals)
        page = report(_headline(totals), about, totals, listing.first)
        options.html.write_text(page, encoding="utf-8", errors="backslashreplace")
    return FINDING if totals.changes or unjudged.is_finding else SUCCESS


def _source(options: argparse.Namespace) -> str:
    paths = options.files or ([options.data] if options.data else [])
    return ", ".join(path.resolve().name for path in paths) or "a fleet's ledger"


class _Listing:
    """Formats the pairs that differ, while it sums all pairs and keeps the first for the report."""

    def __init__(self, *, as_json: bool) -> None:
        self.totals = Totals()
        self.first: list[Pair] = []
        self._show = _json if as_json else _lines

    def lines(self, pairs: Iterable[Pair]) -> Iterator[str]:
        for pair in pairs:
            self.totals.add(pair)
            if pair.differences:
                if len(self.first) < LISTED_CHANGES:
                    self.first.append(pair)
                yield from self._show(pair)


async def _print_ledger(location: Location, history: History, listing: _Listing) -> None:
    progress = Progress(sys.stderr)
    async with stored_ledger(location) as reader:
        try:
            async for pair in history.pairs(reader):
                progress.print(list(listing.lines([pair])))
                progress.show(pair.place)
        finally:
            progress.clear()
    listing.totals.left_out = history.left_out_count


def _lines(pair: Pair) -> Iterator[str]:
    subject = " ".join(filter(None, [pair.session_id, pair.place, pair.action]))
    yield printable(f"{subject}: {pair.before} → {pair.after}")
    yield from labelled(
        params=literal(pair.params) if pair.params else "", decision=pair.decision_id or ""
    )


def _json(pair: Pair) -> Iterator[str]:
    def shown(side: Side) -> dict[str, object]:
        members = ("verdict", "reason", "rules", "transitions", "holds", "error")
        return {name: getattr(side, name) for name in members}

    sides = {"before": shown(pair.before), "after": shown(pair.after)}
    yield json_line({**pair._asdict(), **sides, "differences": pair.differences})


def _json_totals(totals: Totals, unjudged: Unjudged) -> dict[str, object]:
    def shown(rows: list[BeforeAfter]) -> dict[str, object]:
        return {row.name: {"before": row.before, "after": row.after} for row in rows}

    return {
        "kind": "totals",
        "calls": totals.calls,
        "sessions": len(totals.sessions),
        "changes": totals.changes,
        "changed_sessions": len(totals.changed_sessions),
        "differences": dict(totals.differences),
        "unread": unjudged.unread,
        "built_in_calls": unjudged.built_in_calls,
        "left_out": totals.left_out,
        **shown([*totals.measures, totals.unapplied_results]),
        "rules": shown(totals.rules),
    }


def _summary(totals: Totals, unjudged: Unjudged) -> str:
    lines = ["", f"{_headline(totals)}. Replayed {_extent(totals)}."]
    if totals.differences:
        kinds = ", ".join(f"{name} {number:,}" for name, number in totals.differences.items())
        lines.append(f"What differs: {kinds}.")
    lines += [*unjudged.lines(), *_unapplied(totals)]
    if totals.left_out:
        lines.append(f"{_left_out(totals)}.")
    tables = {
        "total": [label(row) for row in totals.measures],
        "rule": [row for row in totals.rules if row.before != row.after],
        "transition": [row for row in totals.transitions if row.before != row.after],
    }
    for title, rows in tables.items():
        if rows:
            head = (title, "before", "after", "change")
            lines += ["", table([head, *((*row, row.change.rjust(6)) for row in rows)])]
    return "\n".join(lines)


def _unapplied(totals: Totals) -> Iterator[str]:
    _, before, after = totals.unapplied_results
    if before or after:
        yield f"Results that did not apply: {before:,} before, {after:,} after."


def _headline(totals: Totals) -> str:
    if not totals.changes:
        return "Nothing changes"
    return f"{count(totals.changes, 'change')} in {count(len(totals.changed_sessions), 'session')}"


def _extent(totals: Totals) -> str:
    return f"{count(totals.calls, 'call')} in {count(len(totals.sessions), 'session')}"


def _left_out(totals: Totals) -> str:
    return f"Left out, for lack of their bodies: {count(totals.left_out, 'session')}"


def _described(policy: Policy) -> str:
    settings = (f"{name}={value}" for name, value in policy.text.settings.items())
    return ", ".join([policy.name, *settings, f"version {policy.version}"])
