"""One decision: what was asked, what it read, and all that followed."""

from starlette.responses import Response

from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.audit_client.causes import follows_user
from statelatch_sidecar.audit_client.decisions import DecisionHistory
from statelatch_sidecar.console.endpoints import AUDITOR, requires_roles
from statelatch_sidecar.console.request_context import RequestContext
from statelatch_sidecar.console.sidecar_client import RequestRefused


@requires_roles(AUDITOR)
async def show(context: RequestContext) -> Response:
    decision_id = context.required("id")
    records = [r async for r in context.ledger.records(RecordFilter(decision_id=decision_id))]
    if not records:
        raise RequestRefused(f"the ledger has no decision `{decision_id}`", "DECISION_NOT_FOUND")
    history = await DecisionHistory.read(context.ledger, records)
    asked = history.earlier.user_message if follows_user(history.record) else None
    return context.page("decision.html", history=history, asked=asked)
