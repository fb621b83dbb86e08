"""The list of sessions, which an admin and an auditor each reach through their own service."""

from statelatch.v1.admin_service_pb2 import ListSessionsRequest
from statelatch.v1.audit_service_pb2 import FindSessionsRequest, FindSessionsResponse
from statelatch.v1.session_pb2 import ENTITY_VIEW_NONE, Session
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.ledger.loading import sessions_of
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server import replies
from statelatch_sidecar.server.access.caller import Caller
from statelatch_sidecar.server.audit.service import AuditService
from statelatch_sidecar.server.checks import checked_id, checked_page_token


class ServedAuditService(AuditService):
    """`AuditService` with `FindSessions`, which needs a running sidecar and not only its ledger."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime.store.reader, runtime.notifier)
        self._runtime = runtime

    async def find_sessions(
        self, request: FindSessionsRequest, caller: Caller
    ) -> FindSessionsResponse:
        sessions, next_token = await page_of_sessions(self._runtime, request, caller)
        return FindSessionsResponse(sessions=sessions, next_page_token=next_token)


async def page_of_sessions(
    runtime: Runtime, request: ListSessionsRequest | FindSessionsRequest, caller: Caller
) -> tuple[list[Session], str]:
    """Return a page of sessions, and the token of the next page."""
    subject = checked_id("subject", request.subject, required=False)
    limit = min(request.page_size or 50, 200)
    after = checked_page_token(request.page_token, r"[0-9]{18} [^\0]{1,256}")
    listed = await sessions_of(runtime.store.reader, subject, after, limit + 1)
    reads = [commands.GetSession(session_id) for _, session_id in listed[:limit]]
    answers = await runtime.submit(reads, caller.actor)
    sessions = []
    for answer in answers:
        if not isinstance(answer, CallError):
            sessions.append(replies.session(answer.session, ENTITY_VIEW_NONE))
        elif answer.cause is not Cause.SESSION_NOT_FOUND:
            raise answer
    return sessions, listed[len(answers) - 1][0] if len(listed) > len(answers) else ""
