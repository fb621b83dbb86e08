"""The list of sessions, and the search by the start of an id or by a searchable value."""

from starlette.responses import RedirectResponse, Response

from statelatch.v1.audit_service_pb2 import (
    FindSessionsRequest,
    FindSessionsResponse,
    SearchRequest,
    SearchResponse,
)
from statelatch_sidecar.audit_client.decision_lists import DecisionRow
from statelatch_sidecar.console.endpoints import AUDITOR, requires_roles
from statelatch_sidecar.console.rendering import link
from statelatch_sidecar.console.request_context import RequestContext
from statelatch_sidecar.domain import limits

_PAGE_SESSIONS = 25
_PAGE_MATCHES = 10


@requires_roles(AUDITOR)
async def show(context: RequestContext) -> Response:
    # A later page is of a subject's sessions (`page`), or of the decisions with a value (`values`).
    wanted, token, value_token = (context.query(name) for name in ("q", "page", "values"))
    wanted, found, listed = wanted.strip(), SearchResponse(), FindSessionsResponse()
    if wanted and len(wanted.encode()) <= limits.ID_BYTES:
        search = SearchRequest(text=wanted, page_size=_PAGE_MATCHES, page_token=value_token)
        found = await context.sidecar.call("Search", search)
    if address := _only_match(wanted, found):
        return RedirectResponse(address, 303)
    subject = _whole_subject(wanted, found)
    if subject or not wanted:
        request = FindSessionsRequest(subject=subject, page_size=_PAGE_SESSIONS, page_token=token)
        listed = await context.sidecar.call("FindSessions", request)
    if token:
        found = SearchResponse()
    return context.page(
        "search.html",
        wanted=wanted,
        token=token,
        value_token=value_token,
        subject=subject,
        listed=listed,
        found=found,
        decisions=list(map(DecisionRow.of, found.decisions)),
        value_matches=list(map(DecisionRow.of, found.value_matches)),
    )


def _only_match(wanted: str, found: SearchResponse) -> str:
    """Return the address of the session or the decision with this id, if nothing else matches."""
    matches = [("/session", session.session_id) for session in found.sessions]
    matches += [("/decision", listed.record.decision_id) for listed in found.decisions]
    if len(matches) != 1 or found.subjects or found.value_matches:
        return ""
    [(path, id_)] = matches
    return link(path, id=id_) if id_.casefold() == wanted.casefold() else ""


def _whole_subject(wanted: str, found: SearchResponse) -> str:
    """Return the subject that is the whole text: as it is written, or else the only one like it."""
    alike = [name for name in found.subjects if name.strip().casefold() == wanted.casefold()]
    return wanted if wanted in alike else alike[0] if len(alike) == 1 else ""
