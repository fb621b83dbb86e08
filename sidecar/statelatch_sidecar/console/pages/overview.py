"""How the agent is doing, its alerts, and what an operator can do about it."""

import asyncio
import time

from starlette.responses import Response

from statelatch.v1.admin_service_pb2 import ResumeAgentRequest
from statelatch.v1.audit_service_pb2 import GetStatusRequest
from statelatch_sidecar.console.figures import SPANS, Figures
from statelatch_sidecar.console.sidecar import Refused
from statelatch_sidecar.console.tally import DAY_S, KEPT_ALERTS, Tally
from statelatch_sidecar.console.visits import ADMIN, AUDITOR, Visit, needs
from statelatch_sidecar.reading.records import Record

# A page waits this long for work that then goes on without it.
_WAIT_S = 0.4
_LATEST_ALERTS = 3
_PAGE_ALERTS = 25


@needs(AUDITOR)
async def show(visit: Visit) -> Response:
    name = visit.query("span") or "day"
    if name not in SPANS:
        raise Refused(f"`span` must be {' or '.join(SPANS)}")
    tally = await visit.console.follower.tally(visit.sidecar, _WAIT_S)
    figures = Figures.of(tally, SPANS[name], time.time())
    latest = _alerts_since(tally, figures.whole.start_s)[:_LATEST_ALERTS]
    status = await visit.sidecar.call("GetStatus", GetStatusRequest())
    return visit.page(
        "overview.html",
        spans=SPANS,
        span=SPANS[name],
        tally=tally,
        figures=figures,
        alerts=await _records(visit, latest),
        verifier=visit.console.verifier,
        sidecar=status,
        policy=await visit.console.policies.get(visit.sidecar, status.policy_version),
    )


@needs(AUDITOR)
async def alerts(visit: Visit) -> Response:
    tally = await visit.console.follower.tally(visit.sidecar, _WAIT_S)
    before = visit.number("before")
    numbers = [n for n in _alerts_since(tally, time.time() - DAY_S) if not before or n < before]
    shown = numbers[:_PAGE_ALERTS]
    return visit.page(
        "alerts.html",
        tally=tally,
        alerts=await _records(visit, shown),
        before=before,
        following=shown[-1] if len(numbers) > len(shown) else 0,
        kept=KEPT_ALERTS,
    )


@needs(AUDITOR)
async def verify(visit: Visit) -> Response:
    await visit.console.verifier.start(visit.sidecar, _WAIT_S)
    return visit.done("")


@needs(ADMIN)
async def offer_resume(visit: Visit) -> Response:
    return visit.page("resume.html")


@needs(ADMIN)
async def resume(visit: Visit) -> Response:
    comment = visit.form.get("comment", "").strip()
    request = ResumeAgentRequest(request_id=visit.form.get("request_id", ""), comment=comment)
    resumed = (await visit.sidecar.call("ResumeAgent", request)).resumed
    return visit.done("You resumed the agent." if resumed else "The agent was not paused.", "/")


def _alerts_since(tally: Tally, start_s: float) -> list[int]:
    return sorted((alert.number for alert in tally.alerts if alert.time_s >= start_s), reverse=True)


async def _records(visit: Visit, numbers: list[int]) -> list[Record]:
    """Read each time, so that the text of an alert is gone as soon as it is erased."""
    return await asyncio.gather(*map(visit.ledger.record, numbers))
