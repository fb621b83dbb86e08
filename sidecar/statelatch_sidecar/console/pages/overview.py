"""How the agent is doing, its alerts, and what an operator can do about it."""

import asyncio
import time

from starlette.responses import Response

from statelatch.v1.admin_service_pb2 import ResumeAgentRequest
from statelatch.v1.audit_service_pb2 import GetStatusRequest
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.console.activity import DAY_S, KEPT_ALERTS, Activity
from statelatch_sidecar.console.endpoints import ADMIN, AUDITOR, requires_roles
from statelatch_sidecar.console.figures import SPANS, Figures
from statelatch_sidecar.console.request_context import RequestContext
from statelatch_sidecar.console.sidecar_client import RequestRefused

# A page waits this long for work that then goes on without it.
_WAIT_S = 0.4
_LATEST_ALERTS = 3
_PAGE_ALERTS = 25


@requires_roles(AUDITOR)
async def show(context: RequestContext) -> Response:
    name = context.query("span") or "day"
    if name not in SPANS:
        raise RequestRefused(f"`span` must be {' or '.join(SPANS)}")
    activity = await context.console.activity_reader.read(context.sidecar, _WAIT_S)
    figures = Figures.of(activity, SPANS[name], time.time())
    latest = _alerts_since(activity, figures.whole.start_s)[:_LATEST_ALERTS]
    status = await context.sidecar.call("GetStatus", GetStatusRequest())
    return context.page(
        "overview.html",
        spans=SPANS,
        span=SPANS[name],
        activity=activity,
        figures=figures,
        alerts=await _records(context, latest),
        verifier=context.console.verifier,
        sidecar=status,
        policy=await context.console.policies.get(context.sidecar, status.policy_version),
    )


@requires_roles(AUDITOR)
async def alerts(context: RequestContext) -> Response:
    activity = await context.console.activity_reader.read(context.sidecar, _WAIT_S)
    before = context.number("before")
    numbers = [n for n in _alerts_since(activity, time.time() - DAY_S) if not before or n < before]
    shown = numbers[:_PAGE_ALERTS]
    return context.page(
        "alerts.html",
        activity=activity,
        alerts=await _records(context, shown),
        before=before,
        following=shown[-1] if len(numbers) > len(shown) else 0,
        kept=KEPT_ALERTS,
    )


@requires_roles(ADMIN)
async def offer_resume(context: RequestContext) -> Response:
    return context.page("resume.html")


@requires_roles(ADMIN)
async def resume(context: RequestContext) -> Response:
    comment = context.form.get("comment", "").strip()
    request = ResumeAgentRequest(request_id=context.form.get("request_id", ""), comment=comment)
    resumed = (await context.sidecar.call("ResumeAgent", request)).resumed
    return context.done("You resumed the agent." if resumed else "The agent was not paused.", "/")


def _alerts_since(activity: Activity, start_s: float) -> list[int]:
    return sorted(
        (alert.number for alert in activity.alerts if alert.time_s >= start_s), reverse=True
    )


async def _records(context: RequestContext, numbers: list[int]) -> list[AuditRecord]:
    """Read the alerts' records anew, so that an alert's text is gone as soon as it is erased."""
    return await asyncio.gather(*map(context.ledger.record, numbers))
