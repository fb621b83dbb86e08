"""A record as a reader holds it, which is also how the commands print it as JSON."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC
from typing import Any, Self

from statelatch.v1.decision_pb2 import Outcome, Reason, Verdict
from statelatch.v1.record_pb2 import LedgerRecord, RecordKind, Source
from statelatch_sidecar.domain.health import Sign, signs_of


@dataclass(frozen=True)
class AuditRecord:
    """`statelatch.v1.LedgerRecord` explains each member."""

    number: int
    chain: int
    sequence: int
    time: str
    kind: str
    session_id: str
    decision_id: str
    action: str
    verdict: str
    reason: str
    outcome: str
    actor: str
    instance: str
    source: str
    policy_version: str
    state_before: str
    state_after: str
    fingerprint_before: str
    fingerprint_after: str
    message: str
    body: dict[str, Any]
    body_dropped: bool
    header: str
    hash: str
    previous_hash: str

    @classmethod
    def of(cls, sent: LedgerRecord) -> Self:
        return cls(
            number=sent.number,
            chain=sent.chain,
            sequence=sent.sequence,
            time=timestamp(sent.time),
            kind=word(RecordKind, sent.kind),
            session_id=sent.session_id,
            decision_id=sent.decision_id,
            action=sent.action,
            verdict=word(Verdict, sent.verdict),
            reason=word(Reason, sent.reason).upper(),
            outcome=word(Outcome, sent.outcome),
            actor=sent.actor,
            instance=sent.instance,
            source=word(Source, sent.source),
            policy_version=sent.policy_version,
            state_before=sent.state_before,
            state_after=sent.state_after,
            fingerprint_before=sent.fingerprint_before,
            fingerprint_after=sent.fingerprint_after,
            message=sent.message,
            body=json.loads(sent.body_json or "{}"),
            body_dropped=sent.body_dropped,
            header=sent.header.decode(),
            hash=sent.hash.hex(),
            previous_hash=sent.previous_hash.hex(),
        )

    @property
    def turns(self) -> bool:
        """Whether it opens or ends a grant or a review. An approval leaves its review open."""
        return self.kind in ("decision", "claim", "review", "outcome") and bool(
            self.verdict or self.outcome
        )

    @property
    def opens(self) -> str:
        """`grant`, `review` or nothing."""
        return next((name for name in ("grant", "review") if name in self.body), "")

    @property
    def by_person(self) -> bool:
        """An alert or a hold that follows from a person's act is not that person's doing."""
        acted = self.kind in ("review", "release", "outcome", "write", "resume")
        return self.source == "person" and acted and self.reason != "REVIEW_CANCELLED"

    @property
    def findings(self) -> list[dict[str, Any]]:
        """Those that are news. A decision's own record lists the guards that ask for a review."""
        if self.kind == "review" or (self.kind, self.verdict) == ("claim", "allow"):
            return []
        found = self.body.get("decision") or self.body.get("settlement", {})
        return list(found.get("findings", ()))

    @property
    def signs(self) -> Iterator[Sign]:
        """What it adds to the health score."""
        findings = self.body.get("settlement", {}).get("findings", ())
        return signs_of(
            self.kind,
            denial=self.reason if self.verdict == "deny" else None,
            outcome=self.outcome,
            effects=[finding.get("effect", "deny") for finding in findings],
            check_failed=self.body.get("command", {}).get("check_failed", False),
        )

    @property
    def second(self) -> str:
        """Its time, for a person."""
        return f"{self.time.partition('.')[0]}Z"


def timestamp(sent: Any) -> str:
    """Of one width and zone, so that times compare as their texts do."""
    text: str = sent.ToDatetime(UTC).isoformat(timespec="microseconds")
    return text.replace("+00:00", "Z")


def word(enum: Any, number: int) -> str:
    """`allow` for VERDICT_ALLOW, nothing for unspecified, the number for a later release's."""
    if number not in enum.values():
        return str(number)
    name: str = enum.Name(number).removeprefix(enum.Name(0).removesuffix("UNSPECIFIED"))
    return name.lower() if number else ""


def json_line(value: object) -> str:
    """All ASCII, so it is as safe in a terminal as in a file. Integers keep every digit."""
    return json.dumps(value, default=vars, separators=(",", ":"))
