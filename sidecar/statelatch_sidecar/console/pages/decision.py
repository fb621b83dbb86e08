"""One decision: what was asked, what it read, and all that followed."""

from starlette.responses import Response

from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.console.sidecar import Refused
from statelatch_sidecar.console.visits import AUDITOR, Visit, needs
from statelatch_sidecar.reading.decisions import Story
from statelatch_sidecar.reading.sessions import last_user_message


@needs(AUDITOR)
async def show(visit: Visit) -> Response:
    decision_id = visit.required("id")
    records = [r async for r in visit.ledger.records(RecordFilter(decision_id=decision_id))]
    if not records:
        raise Refused(f"the ledger has no decision `{decision_id}`", "DECISION_NOT_FOUND")
    story = await Story.read(visit.ledger, records)
    asked = last_user_message(story.earlier) if story.record.kind == "decision" else None
    return visit.page("decision.html", story=story, asked=asked)
