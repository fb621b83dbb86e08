"""Arguments that select records: a filter, or a moment."""

import argparse
import re

from statelatch.v1.audit_service_pb2 import Moment
from statelatch.v1.decision_pb2 import Verdict
from statelatch.v1.record_pb2 import RecordFilter, RecordKind
from statelatch_sidecar.audit_client.records import by_word
from statelatch_sidecar.cli.exits import Stop
from statelatch_sidecar.domain.times import time_us

_KINDS = by_word(RecordKind)
_VERDICTS = by_word(Verdict)


def add_filter(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "filters", "A record must match every filter, and any one value of a repeated filter."
    )
    group.add_argument("--session", metavar="ID", help="records of this session")
    group.add_argument(
        "--shared",
        action="store_true",
        help="with --session, also others' writes to the entities that it shares",
    )
    group.add_argument("--decision", metavar="ID", help="records of this decision")
    group.add_argument(
        "--kind", action="append", choices=_KINDS, metavar="KIND", help="%(choices)s"
    )
    group.add_argument(
        "--verdict", action="append", choices=_VERDICTS, metavar="VERDICT", help="%(choices)s"
    )
    group.add_argument(
        "--field", action="append", type=field, help="records that change ENTITY or ENTITY.FIELD"
    )


def add_at(parser: argparse.ArgumentParser) -> None:
    about = "the session just after the record with this number, or at this time (default: now)"
    parser.add_argument("--at", type=moment, metavar="MOMENT", help=about)


def read_filter(options: argparse.Namespace) -> RecordFilter:
    if options.shared and not options.session:
        raise Stop("--shared needs a session; name it with --session")
    return RecordFilter(
        session_id=options.session,
        include_shared=options.shared,
        decision_id=options.decision,
        kinds=[_KINDS[kind] for kind in options.kind or ()],
        verdicts=[_VERDICTS[verdict] for verdict in options.verdict or ()],
        fields=options.field,
    )


def field(text: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)?", text):
        raise argparse.ArgumentTypeError(f"expected ENTITY or ENTITY.FIELD, not `{text}`")
    return text


def moment(text: str) -> Moment:
    if re.fullmatch("[0-9]{1,18}", text):
        return Moment(number=int(text))
    found = Moment()
    try:
        found.time.FromMicroseconds(time_us(text))
    except ValueError:
        expected = "a record's number, or a time with its offset as 2024-05-15T15:00:00Z"
        raise argparse.ArgumentTypeError(f"expected {expected}, not `{text}`") from None
    return found
