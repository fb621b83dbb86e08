"""List the three instances with the lowest health score of a day, and mail the list if asked.

The exit status is 1 when an instance could not be read, or the mail could not be sent.
"""

import argparse
import asyncio
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple

from statelatch.v1.record_pb2 import RECORD_KIND_DECISION, RECORD_KIND_OUTCOME, RecordFilter
from statelatch_sidecar.audit_client.records import json_line
from statelatch_sidecar.cli.auditing.mail import add_mail, read_mail
from statelatch_sidecar.cli.connection import is_address
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, open_audit
from statelatch_sidecar.cli.options import add_json
from statelatch_sidecar.cli.text import printable, table
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.domain.health import Health, Sign

_LISTED = 3


class _Score(NamedTuple):
    """One instance's health, and the signs that it was computed from."""

    instance: str
    health: Health
    signs: Counter[Sign]

    def json(self) -> dict[str, object]:
        signs = {sign: self.signs[sign] for sign in Sign}
        shares = self.health._asdict()
        return {"instance": self.instance, "score": self.health.score, **shares, "signs": signs}

    def row(self) -> tuple[str | int, ...]:
        shares = (f"{share:.1%}" for share in self.health)
        return self.instance, f"{self.health.score:.1f}", *shares, self.signs[Sign.PROPOSAL]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "instances",
        nargs="*",
        metavar="INSTANCE",
        help="a sidecar's HOST:PORT or unix:PATH, or a data folder (default: as for `export`)",
    )
    parser.add_argument(
        "--day",
        type=_day,
        default="today",
        help="today, yesterday or YYYY-MM-DD, in UTC (default: today)",
    )
    add_json(parser, "print every instance, as one object")
    add_ledger(parser, reveal=False)
    add_mail(parser)


def run(options: argparse.Namespace) -> int:
    mail = read_mail(options)
    scores, unread = asyncio.run(_scores(options))
    text = _text(options.day, scores, unread)
    whole = {"day": str(options.day), "instances": [s.json() for s in scores], "unread": unread}
    print(json_line(whole) if options.json else text)
    if mail:
        lowest = f": {scores[0].instance} is lowest, at {scores[0].row()[1]}" if scores else ""
        mail.send(f"Statelatch scorecard for {options.day}{lowest}", text)
    return FINDING if unread else SUCCESS


def _day(text: str) -> date:
    if text in ("today", "yesterday"):
        return datetime.now(UTC).date() - timedelta(days=text == "yesterday")
    with suppress(ValueError):
        if (day := date.fromisoformat(text)).year >= 1970:
            return day
    raise argparse.ArgumentTypeError(f"expected today, yesterday or YYYY-MM-DD, not `{text}`")


async def _scores(options: argparse.Namespace) -> tuple[list[_Score], dict[str, str]]:
    """Return the scores, lowest first, and the error of each instance that could not be read."""
    if not options.instances:
        return _lowest_first(await _read(options)), {}
    if options.sidecar or options.store:
        raise Stop("name instances, or give --sidecar or --store, but not both")
    scores, unread = [], {}
    for instance in dict.fromkeys(options.instances):
        place = {"sidecar": instance} if is_address(instance) else {"data": Path(instance)}
        try:
            scores += await _read(argparse.Namespace(**vars(options) | place))
        except Stop as stop:
            unread[instance] = str(stop)
    return _lowest_first(scores), unread


def _lowest_first(scores: list[_Score]) -> list[_Score]:
    """Sort the scores, and drop the repeats that two sidecars of one fleet give."""
    distinct = {score.instance: score for score in scores}.values()
    return sorted(distinct, key=lambda score: (score.health.score, score.instance))


async def _read(options: argparse.Namespace) -> list[_Score]:
    """Return a score for each sidecar that wrote to one ledger on the day."""
    signs: dict[str, Counter[Sign]] = defaultdict(Counter)
    left_out = 0
    wanted = RecordFilter(kinds=[RECORD_KIND_DECISION, RECORD_KIND_OUTCOME])
    # Early, since a clock may have stepped back.
    start = datetime.combine(options.day, time.min, UTC) - timedelta(hours=1)
    async with open_audit(options) as audit:
        async for record in Ledger(audit, reveal=False).records(wanted, start):
            if not record.time.startswith(f"{options.day}T"):
                continue
            if record.body_dropped:
                # Its header alone would pass a failed check for a clean outcome.
                left_out += 1
            else:
                signs[record.instance or audit.name].update(record.signs)
    if left_out:
        note = f"{audit.name}: left out, for lack of a body: {count(left_out, 'record')}"
        print(printable(f"statelatch: {note}"), file=sys.stderr)
    return [_Score(name, Health.of(own), own) for name, own in signs.items() if own]


def _text(day: date, scores: list[_Score], unread: dict[str, str]) -> str:
    parts = [f"Health on {day} (UTC), lowest first, of {count(len(scores), 'active instance')}."]
    if scores:
        columns = ("instance", "score", *Health._fields, "proposals")
        parts.append(table([columns, *(score.row() for score in scores[:_LISTED])]))
    parts += (printable(f"{instance} was not read: {why}") for instance, why in unread.items())
    return "\n\n".join(parts)
