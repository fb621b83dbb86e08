"""`ListDecisions` and `Search`, the two RPCs that read the index."""

from google.protobuf.timestamp_pb2 import Timestamp

from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.domain.limits import KIB
from statelatch_sidecar.ledger import index, listing
from statelatch_sidecar.ledger import search as searching
from statelatch_sidecar.ledger.store import Reader, Stamp
from statelatch_sidecar.server import enums, replies
from statelatch_sidecar.server.audit import records
from statelatch_sidecar.server.checks import checked_id, checked_page_token, invalid, time_us_of

_LARGEST_PAGE = 200
# A reply has two lists of `_LARGEST_PAGE` at most, and a client takes 4 MiB by default.
_LARGEST_LISTED_BYTES = 8 * KIB


async def list_decisions(
    reader: Reader, request: pb.ListDecisionsRequest
) -> pb.ListDecisionsResponse:
    wanted, before = _filter(request.filter), _stamp_of(request.page_token)
    matching = await listing.decisions(reader, wanted)
    limit, count = min(request.page_size or 50, _LARGEST_PAGE), await matching.count()
    stamps = await matching.stamps(before, limit + 1)
    return pb.ListDecisionsResponse(
        decisions=[_listed(found) async for found in matching.read(stamps[:limit])],
        next_page_token=_next_page_token(stamps, limit),
        total_count=min(count, listing.COUNTED_RECORDS),
        total_exceeded=count > listing.COUNTED_RECORDS,
    )


async def search(reader: Reader, request: pb.SearchRequest) -> pb.SearchResponse:
    text, before = checked_id("text", request.text.strip()), _stamp_of(request.page_token)
    limit = min(request.page_size or 20, _LARGEST_PAGE)
    await listing.require_index(reader)
    response = pb.SearchResponse() if before else await _by_id(reader, text, limit)
    matching = searching.with_value(reader, text)
    stamps = await matching.stamps(before, limit + 1)
    async for found in matching.read(stamps[:limit]):
        if fields := searching.fields_with(found, text):
            response.value_matches.append(_listed(found))
            response.value_matches[-1].matched_fields.update(dict(fields))
    response.next_page_token = _next_page_token(stamps, limit)
    return response


async def _by_id(reader: Reader, text: str, limit: int) -> pb.SearchResponse:
    """Return the sessions, subjects and decisions whose ids start with the text."""
    sessions = await searching.sessions(reader, text, limit + 1)
    subjects = await searching.subjects(reader, text, limit + 1)
    decisions = await searching.decisions(reader, text, limit + 1)
    return pb.SearchResponse(
        sessions=[
            pb.SessionMatch(
                session_id=s.session_id, subject=s.subject, open_time=replies.timestamp(s.time_us)
            )
            for s in sessions[:limit]
        ],
        subjects=subjects[:limit],
        decisions=[_listed(found) async for found in listing.found_at(reader, decisions[:limit])],
        ids_truncated=max(len(sessions), len(subjects), len(decisions)) > limit,
    )


def _listed(found: listing.Found) -> pb.ListedDecision:
    record = records.with_findings(found.entry, found.record)
    if record.ByteSize() > _LARGEST_LISTED_BYTES:
        record.body_omitted, record.message = True, ""
        record.ClearField("findings")
    return pb.ListedDecision(
        record=record,
        subject=found.subject,
        incident=enums.INCIDENT[index.incident_of(found.record)],
        current_verdict=enums.VERDICT[found.verdict],
        current_outcome=enums.OUTCOME[found.outcome],
    )


def _filter(asked: pb.DecisionFilter) -> listing.DecisionFilter:
    if asked.shadow and asked.effect:
        raise invalid("set `effect` or `shadow`, not both: a rule in shadow mode has no effect")
    if asked.subject and asked.instance:
        raise invalid("set `subject` or `instance`, not both")
    [effect] = enums.members("effect", enums.EFFECT, [asked.effect]) if asked.effect else [""]
    start_us = (
        _clamped_us(asked.start_time) if asked.HasField("start_time") else listing.EARLIEST_US
    )
    end_us = _clamped_us(asked.end_time) if asked.HasField("end_time") else listing.LATEST_US
    if start_us > end_us:
        raise invalid("`start_time` comes after `end_time`; swap them")
    return listing.DecisionFilter(
        rule=asked.rule,
        effect=index.SHADOW if asked.shadow else effect,
        action=asked.action if asked.HasField("action") else None,
        verdicts=enums.members("verdicts", enums.VERDICT, asked.verdicts),
        incidents=enums.members("incidents", enums.INCIDENT, asked.incidents),
        subject=checked_id("subject", asked.subject, required=False),
        instance=asked.instance,
        start_us=start_us,
        end_us=end_us,
    )


def _clamped_us(time: Timestamp) -> int:
    return max(listing.EARLIEST_US, min(time_us_of(time), listing.LATEST_US))


def _stamp_of(token: str) -> Stamp | None:
    if not checked_page_token(token, "-?[0-9]{1,18}_[0-9]{1,4}_[0-9]{1,18}"):
        return None
    return Stamp._make(map(int, token.split("_")))


def _next_page_token(stamps: list[Stamp], limit: int) -> str:
    return "_".join(map(str, stamps[limit - 1])) if len(stamps) > limit else ""
