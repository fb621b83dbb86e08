"""A record of the ledger as a client of the API holds it, and its form as JSON."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC
from typing import Any, Self

import msgspec
from google.protobuf.timestamp_pb2 import Timestamp

from statelatch.v1.decision_pb2 import Outcome, Reason, Verdict
from statelatch.v1.record_pb2 import LedgerRecord, RecordKind, Source
from statelatch_sidecar.audit_client.bodies import FindingView, RecordBody
from statelatch_sidecar.audit_client.review_progress import ReviewProgress
from statelatch_sidecar.domain.commands import USER_MESSAGE
from statelatch_sidecar.domain.health import Sign, signs_of
from statelatch_sidecar.domain.values import Json

_decode_body = msgspec.json.Decoder(RecordBody).decode


@dataclass(frozen=True)
class AuditRecord:
    """One record, with its enums as words. `statelatch.v1.LedgerRecord` explains each member."""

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
    body: RecordBody
    # The whole body, with the members that `RecordBody` has no use for.
    body_json: str
    body_dropped: bool
    header: str
    hash: str
    previous_hash: str
    # For a record that opens or approves a review, if the review was read from its start.
    progress: ReviewProgress | None = None

    @classmethod
    def of(cls, sent: LedgerRecord) -> Self:
        body_json = sent.body_json or "{}"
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
            body=_decode_body(body_json),
            body_json=body_json,
            body_dropped=sent.body_dropped,
            header=sent.header.decode(),
            hash=sent.hash.hex(),
            previous_hash=sent.previous_hash.hex(),
        )

    def as_json(self) -> dict[str, Json]:
        members = dict(vars(self))
        del members["progress"]
        members["body"] = json.loads(members.pop("body_json"))
        return members

    @property
    def is_user_message(self) -> bool:
        return (self.kind, self.action) == ("event", USER_MESSAGE)

    @property
    def opens_or_ends(self) -> bool:
        """Whether it opens or ends a grant or a review. An approval leaves its review open."""
        return self.kind in ("decision", "claim", "review", "outcome") and bool(
            self.verdict or self.outcome
        )

    @property
    def opens(self) -> str:
        """What the record opens: `grant`, `review` or ""."""
        return "grant" if self.body.grant else "review" if self.body.review else ""

    @property
    def by_person(self) -> bool:
        """Whether it is a person's own act. An alert or a hold that follows the act is not."""
        acted = self.kind in ("review", "release", "outcome", "write", "resume")
        return self.source == "person" and acted and self.reason != "REVIEW_CANCELLED"

    @property
    def person(self) -> str:
        """Whose own act it is: an actor, `the user` where the host passed it on, or ""."""
        if self.body.command.by_user:
            return "the user"
        return self.actor if self.by_person else ""

    @property
    def is_approval(self) -> bool:
        """Whether it is one person's approval, which need not be the last that the review needs."""
        return self.kind == "review" and self.verdict in ("", "review")

    @property
    def is_edit(self) -> bool:
        """Whether it is an approval of other params than the review had."""
        return (self.kind, self.verdict) == ("review", "review")

    @property
    def findings(self) -> tuple[FindingView, ...]:
        """Its new findings. A review's end and its grant only repeat those that it had."""
        if (self.kind, self.verdict) in (("review", "deny"), ("claim", "allow")):
            return ()
        return self.body.decision.findings or self.body.settlement.findings

    @property
    def signs(self) -> Iterator[Sign]:
        """What the record adds to the health score."""
        return signs_of(
            self.kind,
            denial=self.reason if self.verdict == "deny" else None,
            outcome=self.outcome,
            effects=[finding.effect for finding in self.body.settlement.findings],
            check_failed=self.body.command.check_failed,
        )

    @property
    def short_time(self) -> str:
        return to_the_second(self.time)


def timestamp(sent: Timestamp) -> str:
    """Return a time as text of one width and zone, so that times compare as their texts do."""
    return sent.ToDatetime(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def to_the_second(time: str) -> str:
    """Return a `timestamp` without its fraction."""
    return f"{time.partition('.')[0]}Z"


def word(enum: Any, number: int) -> str:
    """Return an enum's value as a word, such as `allow` for VERDICT_ALLOW.

    The unspecified value gives "", and a value from a later release gives its number.
    """
    if number not in enum.values():
        return str(number)
    name: str = enum.Name(number).removeprefix(enum.Name(0).removesuffix("UNSPECIFIED"))
    return name.lower() if number else ""


def by_word(enum: Any) -> dict[str, Any]:
    """Return an enum's values by their words, without the unspecified value."""
    return {word(enum, number): number for number in enum.values() if number}


def json_line(value: object) -> str:
    """Return a value as one line of JSON. It is all ASCII, and so is safe in a terminal."""
    return json.dumps(value, default=AuditRecord.as_json, separators=(",", ":"))
