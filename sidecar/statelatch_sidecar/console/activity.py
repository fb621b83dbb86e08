"""The last day's activity, as counts of records. No user's or model's words are kept."""

import asyncio
import json
import time
from collections import Counter, deque
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch.v1.record_pb2 import RecordFilter, RecordKind
from statelatch_sidecar.audit_client.bodies import FindingView
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.console.sidecar_client import RequestRefused, SidecarClient, TokenRevoked

DAY_S = 86_400
BUCKET_S = 120
KEPT_ALERTS = 1000
_KINDS = ("DECISION", "REVIEW", "CLAIM", "OUTCOME", "HOLD", "ALERT", "RETENTION")
_COUNTED = RecordFilter(kinds=[RecordKind.Value(f"RECORD_KIND_{kind}") for kind in _KINDS])
# The sidecar reads a page between decisions, so one must be short.
_PAGE_RECORDS = 100
_LOST_PLACE = ("LEDGER_DIVERGED", "CURSOR_EXPIRED")


class Measure(Enum):
    """What is counted. Each comment names the rest of the count's key."""

    VERDICTS = auto()  # verdict
    PROPOSALS = auto()  # action
    RULES = auto()  # rule and effect
    REVIEWS = auto()  # action
    HOLDS = auto()  # action
    TRIPS = auto()
    ALERTS = auto()
    SIGNS = auto()  # instance and sign of health


Key = tuple[Measure, *tuple[str, ...]]


class AlertRef(NamedTuple):
    """An alert's time and record number. Its text is not kept, since it may be erased."""

    time_s: float
    number: int


class Activity:
    """The counts of the records read so far, in buckets of `BUCKET_S` seconds."""

    def __init__(self, start_s: int) -> None:
        self.start_s = start_s
        # How far the records that were read reach, and whether that was the ledger's end.
        self.reached_s = float(start_s)
        self.complete = False
        self.cursor = ""
        self.alerts: deque[AlertRef] = deque(maxlen=KEPT_ALERTS)
        # The number of the last record that took bodies away after they may have been counted.
        self.outdated_by = 0
        self._made_s = time.time()
        self._buckets: dict[int, Counter[Key]] = {}
        # By chain, the first record that was counted with its body.
        self._first_with_body: dict[int, int] = {}

    def add(self, record: AuditRecord) -> None:
        time_s = datetime.fromisoformat(record.time).timestamp()
        self.reached_s = max(self.reached_s, time_s)
        if record.kind == "retention":
            if time_s > self._made_s - BUCKET_S and self._takes_counted_bodies(record):
                self.outdated_by = record.number
            return
        if not record.body_dropped:
            self._first_with_body.setdefault(record.chain, record.sequence)
        counts = self._buckets.setdefault(int(time_s // BUCKET_S * BUCKET_S), Counter())
        counts.update((Measure.SIGNS, record.instance, sign) for sign in record.signs)
        # A rule that fails for each of ten elements has fired once.
        findings = record.body.decision.findings if record.opens == "review" else record.findings
        counts.update({_rule(finding) for finding in findings})
        if record.kind == "decision":
            counts[Measure.VERDICTS, record.verdict] += 1
            counts[Measure.PROPOSALS, record.action] += 1
            if record.verdict == "review":
                counts[Measure.REVIEWS, record.action] += 1
        elif record.kind == "hold":
            counts[Measure.HOLDS, record.action] += 1
            if record.body.hold and record.body.hold.cause == "breaker":
                counts[(Measure.TRIPS,)] += 1
        elif record.kind == "alert":
            counts[(Measure.ALERTS,)] += 1
            self.alerts.append(AlertRef(time_s, record.number))

    def forget(self, before_s: float) -> None:
        self._buckets = {start: c for start, c in self._buckets.items() if start >= before_s}

    def between(self, start_s: int, end_s: int) -> Counter[Key]:
        total = Counter[Key]()
        for bucket_s in range(start_s, end_s, BUCKET_S):
            total.update(self._buckets.get(bucket_s, ()))
        return total

    def _takes_counted_bodies(self, retention: AuditRecord) -> bool:
        """Whether a `retention` record is an erasure's, or drops a body that was counted."""
        dropped = json.loads(retention.body_json).get("retention", {}).get("dropped", {})
        passed = (first <= dropped.get(str(c), 0) for c, first in self._first_with_body.items())
        return retention.source == "person" or any(passed)


def _rule(finding: FindingView) -> Key:
    return Measure.RULES, finding.rule, "shadow" if finding.shadow else finding.effect


class ActivityReader:
    """Keeps one `Activity` up to date for all auditors, who are shown the same records.

    It reads only when someone asks, with that person's token, and keeps no token afterwards.
    """

    def __init__(self) -> None:
        self._activity = Activity(0)
        self._recounted_after = 0
        self._task: asyncio.Task[None] | None = None

    async def read(self, sidecar: SidecarClient, wait_s: float) -> Activity:
        """Return the activity after at most `wait_s` of reading. The reading goes on afterwards."""
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._catch_up(sidecar))
            # Nobody may be waiting when it fails. The next to ask meets the same failure.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        task = self._task
        if (await asyncio.wait([task], timeout=wait_s))[0]:
            task.result()
        return self._activity

    async def _catch_up(self, sidecar: SidecarClient) -> None:
        """Count the new records. Start afresh if the old counts no longer match the ledger."""
        day_ago_s = int(time.time()) - DAY_S
        if self._activity.reached_s < day_ago_s:
            self._activity = Activity(day_ago_s)
        self._activity.forget(day_ago_s)
        try:
            await self._read_to_end(sidecar)
            # A rule is named in a record's body, and the lists of decisions no longer have it.
            if self._activity.outdated_by > self._recounted_after:
                self._recounted_after = self._activity.outdated_by
                self._activity = Activity(day_ago_s)
                await self._read_to_end(sidecar)
        except TokenRevoked:
            # The token may be another person's than the one who is waiting now.
            self._activity.complete = False
        except RequestRefused as refused:
            if refused.reason in _LOST_PLACE:
                self._recounted_after, self._activity = 0, Activity(day_ago_s)
            elif refused.reason != "ROLE_REQUIRED":
                raise
            self._activity.complete = False

    async def _read_to_end(self, sidecar: SidecarClient) -> None:
        while await self._read_page(sidecar):
            pass

    async def _read_page(self, sidecar: SidecarClient) -> bool:
        """Count one page of records, and return whether more follow."""
        activity, asked_s = self._activity, time.time()
        request = ListRecordsRequest(filter=_COUNTED, page_size=_PAGE_RECORDS)
        if activity.cursor:
            request.page_token = activity.cursor
        else:
            request.start_time.FromSeconds(activity.start_s)
        page = await sidecar.call("ListRecords", request)
        for sent in page.records:
            activity.add(AuditRecord.of(sent))
        activity.cursor, activity.complete = page.cursor, not page.next_page_token
        if activity.complete:
            activity.reached_s = asked_s
        else:
            # At least half of the sidecar's time stays with its decisions.
            await asyncio.sleep(time.time() - asked_s)
        return not activity.complete
