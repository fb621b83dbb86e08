"""Finding a session by its id, its subject or one of its decisions."""

from starlette.responses import RedirectResponse, Response

from statelatch.v1.audit_service_pb2 import FindSessionsRequest, ListRecordsRequest
from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.console.rendering import link
from statelatch_sidecar.console.request_context import AUDITOR, RequestContext, requires_roles
from statelatch_sidecar.domain import limits

_PAGE_SESSIONS = 25


@requires_roles(AUDITOR)
async def show(context: RequestContext) -> Response:
    wanted, token = context.query("q").strip(), context.query("page")
    values = {"wanted": wanted, "token": token, "named": [], "sessions": [], "following": ""}
    if len(wanted.encode()) > limits.ID_BYTES:
        return context.page("search.html", 200, **values)
    request = FindSessionsRequest(subject=wanted, page_size=_PAGE_SESSIONS, page_token=token)
    page = await context.sidecar.call("FindSessions", request)
    named = await _named(context, wanted) if wanted and not token else []
    if len(named) == 1 and not page.sessions:
        return RedirectResponse(link(f"/{named[0]}", id=wanted), 303)
    values |= {"named": named, "sessions": page.sessions, "following": page.next_page_token}
    return context.page("search.html", 200, **values)


async def _named(context: RequestContext, wanted: str) -> list[str]:
    """Return what has this id: a `session`, a `decision`, both or neither."""
    named = []
    by = {"session": RecordFilter(session_id=wanted), "decision": RecordFilter(decision_id=wanted)}
    for kind, selected in by.items():
        request = ListRecordsRequest(filter=selected, page_size=1)
        if (await context.sidecar.call("ListRecords", request)).records:
            named.append(kind)
    return named
