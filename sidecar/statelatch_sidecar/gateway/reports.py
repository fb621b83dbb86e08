"""Reporting outcomes to the sidecar, through cancellations and its outages."""

import logging
from collections.abc import Awaitable, Callable

import anyio
import grpc
from anyio.abc import TaskGroup

from statelatch import SidecarError
from statelatch.v1.agent_service_pb2 import ReportResponse

log = logging.getLogger("statelatch.gateway")

# One of a session's methods that take a decision's id and a text.
Reporter = Callable[[str, str], Awaitable[ReportResponse]]
_RETRYABLE_CODES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


class Reports:
    """Sends each report, and keeps those that the sidecar is not there to take."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks

    async def send(self, report: Reporter, decision_id: str, text: str) -> ReportResponse | None:
        """Report an outcome. If the sidecar has gone, return None and send the report later."""
        with anyio.CancelScope(shield=True):
            try:
                return await report(decision_id, text)
            except SidecarError as error:
                if _is_retryable(error, decision_id):
                    log.warning("the report on %s waits for the sidecar", decision_id)
                    self._tasks.start_soon(_report_until_answered, report, decision_id, text)
        return None


async def _report_until_answered(report: Reporter, decision_id: str, text: str) -> None:
    # Each attempt lasts as long as the client's own retries.
    while True:
        try:
            await report(decision_id, text)
            return
        except SidecarError as error:
            if not _is_retryable(error, decision_id):
                return


def _is_retryable(error: SidecarError, decision_id: str) -> bool:
    """Return whether another attempt at a report may help, and log the error if it cannot."""
    if error.code in _RETRYABLE_CODES or error.reason == "OVERLOADED":
        return True
    log.error("the report on %s was refused: %s", decision_id, error)
    return False
