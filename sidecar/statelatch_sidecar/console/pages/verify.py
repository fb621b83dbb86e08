"""The check of the ledger: starting one, and its result."""

from contextlib import suppress

from starlette.responses import Response

from statelatch.v1.audit_service_pb2 import GetStatusRequest
from statelatch_sidecar.console.endpoints import AUDITOR, requires_roles
from statelatch_sidecar.console.request_context import RequestContext
from statelatch_sidecar.console.sidecar_client import LedgerDamaged

# The page waits this long for a check, which then goes on without it.
_WAIT_S = 1.0


@requires_roles(AUDITOR)
async def show(context: RequestContext) -> Response:
    verifier = context.console.verifier
    checks = [verifier.last] if verifier.last else []
    # This page must open whatever is damaged.
    with suppress(LedgerDamaged):
        status = await context.sidecar.call("GetStatus", GetStatusRequest())
        if status.HasField("last_verification"):
            checks.append(status.last_verification)
    latest = max(checks, key=lambda check: check.time.ToNanoseconds(), default=None)
    return context.page("verify.html", verifier=verifier, verified=latest)


@requires_roles(AUDITOR)
async def start(context: RequestContext) -> Response:
    await context.console.verifier.start(context.sidecar, context.person.name, _WAIT_S)
    return context.done("")
