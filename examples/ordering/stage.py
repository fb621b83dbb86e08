"""The demo's own sidecar, and its screen: the agent on the left, the audit stream on the right."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import grpc

from statelatch import Decision, Result
from statelatch.v1 import audit_service_pb2, decision_pb2, record_pb2
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub

PLAIN, BOLD, DIM, RED, GREEN = "0", "1", "2", "31", "32"
STREAM_COLUMNS = 35

# A text and its style.
Line = tuple[str, str]


@contextmanager
def sidecar(policy: Path) -> Iterator[tuple[str, str]]:
    """Run `statelatch serve` on a free port and a temporary folder. Yield its address and token."""
    with tempfile.TemporaryDirectory(prefix="statelatch-demo-") as data:
        serve = [sys.executable, "-m", "statelatch_sidecar", "serve", str(policy)]
        serve += ["--data", data, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(
            serve, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                yield _address(process), Path(data, "admin.token").read_text().strip()
            finally:
                process.terminate()


def _address(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    log = ""
    for line in process.stdout:
        if ready := re.search(r"listening on (\S+)", line):
            return ready[1]
        log += line
    sys.exit(f"The sidecar did not start:\n{log}")


class Screen:
    """Two columns: what the agent did, and the records that WatchRecords sent for it."""

    def __init__(self, address: str, token: str) -> None:
        self.address = address
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.audit = AuditServiceStub(self.channel)
        self.auditor = (("authorization", f"Bearer {token}"),)
        request = audit_service_pb2.WatchRecordsRequest()
        stream = self.audit.WatchRecords(request, metadata=self.auditor)
        self.records = (record for response in stream for record in response.records)
        columns = min(max(shutil.get_terminal_size().columns, 80), 100)
        self.left_columns = columns - len(" | ") - STREAM_COLUMNS

    def __enter__(self) -> Self:
        print(_paint("Statelatch: a model proposes, the policy decides, the ledger records.", BOLD))
        print(f"A sidecar is serving examples/ordering/policy.yaml on {self.address}.\n")
        self._row([("AGENT", BOLD)], [("AUDIT STREAM", BOLD)])
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def show_proposal(self, action: str, params: dict[str, Any], result: Result[Any]) -> None:
        decision = result.decision
        arguments = ", ".join(f"{name}={json.dumps(value)}" for name, value in params.items())
        if result.ran:
            answer = [("  ALLOWED", GREEN), (f"  tool: {result.message}", DIM)]
            last = record_pb2.RECORD_KIND_OUTCOME
        else:
            answer = [(f"  REFUSED {decision.reason}", RED), (f"  {result.message}", PLAIN)]
            last = record_pb2.RECORD_KIND_DECISION
        self._row([(f"model: {action}({arguments})", BOLD), *answer], self._until(last, decision))

    def show_event(self, decision: Decision) -> None:
        applied = decision.verdict == "allow"
        answer = ("  APPLIED", GREEN) if applied else (f"  REFUSED {decision.message}", RED)
        records = self._until(record_pb2.RECORD_KIND_EVENT, decision)
        self._row([(f"host: event {decision.action}", BOLD), answer], records)

    def show_verification(self) -> None:
        request = audit_service_pb2.VerifyLedgerRequest(decisions=True)
        found = self.audit.VerifyLedger(request, metadata=self.auditor)
        if not found.intact:
            sys.exit("\n".join(f"record {p.sequence}: {p.message}" for p in found.problems))
        chain = f"{found.record_count} records, chained to {found.heads[0].hash.hex()[:8]}"
        print(f"\n{_paint('Ledger intact', GREEN)}: {chain}; every decision derived again.")
        print("Read on in examples/ordering: policy.yaml has the rules, demo.py the agent.")
        print("`make demo-console` opens the web console on a day of such customers.")

    def _until(self, kind: int, decision: Decision) -> list[Line]:
        """Read the stream up to the decision's record of this kind."""
        lines: list[Line] = []
        for record in self.records:
            lines += _describe(record)
            if (record.kind, record.decision_id) == (kind, decision.decision_id):
                break
        return lines

    def _row(self, left: list[Line], right: list[Line]) -> None:
        columns = _wrap(left, self.left_columns), _wrap(right, STREAM_COLUMNS)
        for (text, style), beside in zip_longest(*columns, fillvalue=("", PLAIN)):
            print(f"{_paint(text.ljust(self.left_columns), style)} | {_paint(*beside)}".rstrip())
        print(_paint(f"{'-' * self.left_columns}-+-{'-' * STREAM_COLUMNS}", DIM), flush=True)


def _describe(record: record_pb2.LedgerRecord) -> Iterator[Line]:
    what = record_pb2.RecordKind.Name(record.kind).removeprefix("RECORD_KIND_")
    if record.outcome:
        what = decision_pb2.Outcome.Name(record.outcome).removeprefix("OUTCOME_")
    elif record.verdict:
        what = decision_pb2.Verdict.Name(record.verdict).removeprefix("VERDICT_")
    style = {"DENY": RED, "ALLOW": GREEN}.get(what, PLAIN)
    yield f"{record.sequence:2} {what.lower().replace('_', ' ')} {record.action}", style
    for finding in record.findings:
        yield f"   rule {finding.rule}", DIM
    for change in record.changes:
        yield f"   set {change.entity}.{change.field}", DIM
    if record.state_after != record.state_before:
        yield f"   state {record.state_after}", DIM


def _wrap(lines: list[Line], columns: int) -> list[Line]:
    return [
        (part, style)
        for text, style in lines
        for part in textwrap.wrap(text, columns, subsequent_indent="  ", break_on_hyphens=False)
    ]


def _paint(text: str, style: str) -> str:
    in_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{style}m{text}\x1b[0m" if in_colour else text
