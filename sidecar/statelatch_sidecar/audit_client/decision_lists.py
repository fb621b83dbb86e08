"""Lists of decisions: a filter in words, and a row as the commands and the console show it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from statelatch.v1.audit_service_pb2 import DecisionFilter, Incident, ListedDecision
from statelatch.v1.decision_pb2 import Effect, Outcome, Verdict
from statelatch_sidecar.audit_client.records import AuditRecord, by_word, word

VERDICTS, INCIDENTS, _EFFECTS = map(by_word, (Verdict, Incident, Effect))
SHADOW = "shadow"
EFFECTS = (*_EFFECTS, SHADOW)
# Selects the proposals that named no action of the policy. No action can have this name.
NO_ACTION = "-"


def decision_filter(
    *,
    rule: str = "",
    effect: str = "",
    action: str = "",
    verdicts: Iterable[str] = (),
    incidents: Iterable[str] = (),
    subject: str = "",
    instance: str = "",
    start_us: int | None = None,
    end_us: int | None = None,
) -> DecisionFilter:
    """Make a filter of the words in `VERDICTS`, `INCIDENTS` and `EFFECTS`."""
    wanted = DecisionFilter(
        rule=rule,
        effect=_EFFECTS[effect] if effect not in ("", SHADOW) else Effect.EFFECT_UNSPECIFIED,
        shadow=effect == SHADOW,
        action="" if action == NO_ACTION else action or None,
        verdicts=[VERDICTS[verdict] for verdict in verdicts],
        incidents=[INCIDENTS[incident] for incident in incidents],
        subject=subject,
        instance=instance,
    )
    for time, time_us in ((wanted.start_time, start_us), (wanted.end_time, end_us)):
        if time_us is not None:
            time.FromMicroseconds(time_us)
    return wanted


@dataclass(frozen=True)
class DecisionRow:
    """A `statelatch.v1.ListedDecision`, with its enums as words."""

    record: AuditRecord
    subject: str
    incident: str
    # The names of the rules that failed, each once.
    rules: tuple[str, ...]
    # Their messages, or else the record's own.
    summary: str
    # What became of the decision after the record: a verdict, an outcome, or nothing.
    later: str
    matched_fields: dict[str, str]

    @classmethod
    def of(cls, sent: ListedDecision) -> Self:
        record = AuditRecord.of(sent.record)
        verdict, outcome = word(Verdict, sent.current_verdict), word(Outcome, sent.current_outcome)
        now = outcome or (verdict if record.verdict == "review" else "")
        return cls(
            record,
            sent.subject,
            word(Incident, sent.incident),
            tuple(dict.fromkeys(finding.rule for finding in sent.record.findings)),
            " ".join(finding.message for finding in sent.record.findings) or record.message,
            "" if now in (record.verdict, record.outcome) or record.kind == "hold" else now,
            dict(sorted(sent.matched_fields.items())),
        )
