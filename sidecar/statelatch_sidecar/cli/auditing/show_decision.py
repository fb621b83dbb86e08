"""What `show` prints for a decision: its history, as lines or as JSON."""

from collections.abc import Iterator
from itertools import zip_longest

from statelatch_sidecar.audit_client.decisions import DecisionHistory
from statelatch_sidecar.audit_client.origins import describe_sighting
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.audit_client.rule_values import RuleValue
from statelatch_sidecar.cli.auditing import timeline
from statelatch_sidecar.cli.text import heading, labelled, printable, section
from statelatch_sidecar.domain.formatting import count, literal
from statelatch_sidecar.domain.values import Json

# A list that every call appends to is one cell, and would fill the screen.
_VALUE_CHARACTERS = 1000
_SEE_ALL = "(add --all to see them)"


class DecisionReport:
    """A decision's history. Unless `whole`, its lines cut a long value short."""

    def __init__(self, history: DecisionHistory, *, whole: bool) -> None:
        self._history, self._record = history, history.record
        self._value_limit = None if whole else _VALUE_CHARACTERS

    def as_json(self) -> dict[str, Json]:
        history, reads = self._history, self._history.reads.items()
        cells = {name: [cell.as_json() for cell in read.cells] for name, read in reads}
        return {
            "decision_id": self._record.decision_id,
            "record": self._record,
            "reads": None if history.reads_lost else cells,
            "reads_omitted": {name: read.omitted for name, read in reads if read.omitted},
            "rule_values": [
                {"number": number, "rule": rule, "values": [value._asdict() for value in values]}
                for number, rules in history.rule_values.items()
                for rule, values in rules.items()
            ],
            "earlier": history.earlier.latest,
            "earlier_omitted": history.earlier.omitted,
            "followed": history.followed,
        }

    def lines(self) -> Iterator[str]:
        record = self._record
        moved = "" if record.state_after == record.state_before else f" → {record.state_after}"
        judged = record.kind in ("decision", "event")
        yield heading(f"Decision {record.decision_id}")
        yield from labelled(
            what="" if judged else timeline.headline(record),
            verdict=timeline.verdict(record) if judged else "",
            message=record.message,
            session=record.session_id,
            state=record.state_before + moved,
            labels=", ".join(record.body.labels),
            when=f"{record.short_time}, record {record.number}",
            who=f"{record.actor} (source: {record.source})",
            policy=record.policy_version,
        )
        if record.body_dropped:
            yield from section("Its body", ["  was removed by retention or an erasure"])
            yield from section("What followed", self._followed())
            return
        if judged:
            yield from section("Event" if record.kind == "event" else "Proposal", self._proposal())
        yield from section("Findings", self._findings())
        asked = record.progress.describe() if record.progress else ()
        yield from section("Who must approve", (printable(f"  {line}") for line in asked))
        yield from section("Where its values came from", self._origins())
        yield from section("Fields read, as they were then", self._reads())
        yield from section("Values computed", self._lets())
        yield from section("Fields written", self._writes())
        yield from section("Earlier in the session", self._earlier())
        yield from section("What followed", self._followed())

    def _proposal(self) -> Iterator[str]:
        """Yield the call as the sidecar read it, and its raw text where that says more."""
        record = self._record
        command, decision = record.body.command, record.body.decision
        if record.kind == "event":
            data = command.data_json if decision.params is None else decision.params
            call = {"event": record.action or command.event, "data": data}
        else:
            params = command.params_json if decision.params is None else decision.params
            call = {"action": record.action or command.action, "params": params}
        sent = call | {
            "removed": ", ".join(decision.removed),
            "model_output": command.model_output,
            "oversize_bytes": command.oversize_bytes or None,
            "confidence": decision.confidence,
            "risk": command.risk or None,
            "request_id": command.request_id,
            "turn_id": command.turn_id,
        }
        return labelled(**{label: _plain(value) for label, value in sent.items()})

    def _findings(self) -> Iterator[str]:
        findings = self._record.body.decision.findings
        values = self._history.rule_values.get(self._record.number, {})
        for finding, following in zip_longest(findings, findings[1:]):
            effect = finding.effect + ", shadow" * finding.shadow
            yield printable(f"  {finding.rule} ({effect}): {finding.message}")
            if finding.expected:
                place = f"{finding.field}: " if finding.field else ""
                yield printable(f"      {place}expected {finding.expected}")
            if following is None or following.rule != finding.rule:
                for value in values.get(finding.rule, ()):
                    yield "    " + self._value_line(_describe(value))

    def _later_values(self, record: AuditRecord) -> Iterator[str]:
        for rule, values in self._history.rule_values.get(record.number, {}).items():
            for value in values:
                yield timeline.shortened(f"in {rule}: {_describe(value)}", self._value_limit)

    def _origins(self) -> Iterator[str]:
        for sighting in self._record.body.decision.origins:
            yield printable(f"  {describe_sighting(sighting)}")

    def _reads(self) -> Iterator[str]:
        if self._history.reads_lost:
            yield "  are no longer known: retention has passed that moment"
        for name, read in self._history.reads.items():
            if not read.cells:
                yield printable(f"  {name} had never been written")
            for cell in read.cells:
                yield self._value_line(cell.describe_value())
                yield printable(f"      {cell.describe_write(self._record.session_id)}")
            if read.omitted:
                yield printable(f"  and {count(read.omitted, 'more key')} of {name} {_SEE_ALL}")

    def _lets(self) -> Iterator[str]:
        for let in self._history.lets:
            yield self._value_line(f"{let.path} = {literal(let.value)}")

    def _writes(self) -> Iterator[str]:
        for change in self._record.body.changes:
            for path, old, new in change.members():
                yield printable(f"  {path}: {timeline.transition(old, new)}")

    def _earlier(self) -> Iterator[str]:
        earlier = self._history.earlier
        if earlier.omitted:
            yield f"  {count(earlier.omitted, 'record')} before these {_SEE_ALL}"
        yield from timeline.lines(earlier.latest)

    def _followed(self) -> Iterator[str]:
        yield from timeline.lines(self._history.followed, whole=True, more=self._later_values)
        if standing := self._history.standing:
            yield printable(f"  {standing}")

    def _value_line(self, text: str) -> str:
        return printable(f"  {timeline.shortened(text, self._value_limit)}")


def _describe(found: RuleValue) -> str:
    if found.problem:
        return f"{found.name} is not known: {found.problem}"
    shown = "is not set" if found.value is None else f"= {literal(found.value)}"
    more = f" and {found.omitted_count:,} more" if found.omitted_count else ""
    note = "constant" if found.kind == "constant" else found.definition
    return f"{found.name} {shown}{more}" + f"  ({note})" * bool(note)


def _plain(value: Json) -> str:
    return "" if value is None else value if isinstance(value, str) else literal(value)
