"""Structured logs: the sidecar's own lines, and the header of each record that is not routine."""

import logging
from collections.abc import Sequence

from opentelemetry.context import Context
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider

from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.decision import Outcome, Verdict
from statelatch_sidecar.domain.record import Header, Kind, Record
from statelatch_sidecar.runtime.commit_batch import Answer
from statelatch_sidecar.runtime.faults import log

_SEVERITIES = {"WARNING": "WARN", "CRITICAL": "FATAL"}
_URGENT = {Kind.ALERT, Kind.HOLD, Kind.CIRCUIT}
_BY_PEOPLE = {Kind.REVIEW, Kind.RELEASE, Kind.RESUME}
_SHOWN = (
    "chain",
    "sequence",
    "session_id",
    "decision_id",
    "action",
    "verdict",
    "reason",
    "outcome",
    "actor",
    "policy_version",
)


class ExportHandler(logging.Handler):
    """A logging handler that exports the text of the sidecar's own lines.

    Exceptions are left out, since their words may quote a secret. So are the gateway's lines,
    which quote the errors of its servers.
    """

    def __init__(self, provider: LoggerProvider) -> None:
        super().__init__()
        self.addFilter(lambda line: line.name == log.name)
        self._logger = provider.get_logger("statelatch")

    def emit(self, record: logging.LogRecord) -> None:
        severity = _SEVERITIES.get(record.levelname, record.levelname)
        self._logger.emit(
            timestamp=int(record.created * 1e9),
            severity_number=SeverityNumber[severity],
            severity_text=severity,
            body=record.getMessage(),
        )


class RecordLogs:
    """The runtime's observer that logs records' headers, which hold no user's or model's words."""

    def __init__(self, provider: LoggerProvider) -> None:
        self._logger = provider.get_logger("statelatch")

    def committed(self, records: Sequence[Record]) -> None:
        for header in (record.header for record in records):
            if not _is_routine(header):
                self._emit(header)

    def answered(
        self, commands: Sequence[Command], answers: Sequence[Answer], start_ns: int, took_ns: int
    ) -> None:
        """Do nothing: only committed records are logged."""

    def _emit(self, header: Header) -> None:
        severity = SeverityNumber.WARN if header.kind in _URGENT else SeverityNumber.INFO
        shown = {f"statelatch.{name}": getattr(header, name) for name in _SHOWN}
        words = (header.kind, header.action, header.verdict, header.reason, header.outcome)
        self._logger.emit(
            timestamp=header.time_us * 1000,
            # A commit is shared by many callers, and belongs to the trace of none.
            context=Context(),
            severity_number=severity,
            severity_text=severity.name,
            event_name=f"statelatch.{header.kind}",
            body=" ".join(filter(None, words)),
            attributes={k: v if isinstance(v, int) else str(v) for k, v in shown.items() if v},
        )


def _is_routine(header: Header) -> bool:
    return (
        header.kind not in _URGENT
        and header.kind not in _BY_PEOPLE
        and header.verdict in (None, Verdict.ALLOW)
        and header.outcome in (None, Outcome.SUCCEEDED)
    )
