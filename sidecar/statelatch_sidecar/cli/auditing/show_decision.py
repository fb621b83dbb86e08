"""A decision's story, as lines or as JSON."""

from collections.abc import Iterator
from typing import Any

from statelatch_sidecar.audit_client.cells import CellChange, cell_path
from statelatch_sidecar.audit_client.decisions import DecisionHistory
from statelatch_sidecar.audit_client.formatting import literal
from statelatch_sidecar.cli.auditing import timeline
from statelatch_sidecar.cli.text import heading, labelled, printable, section


class DecisionView(DecisionHistory):
    def as_json(self) -> dict[str, Any]:
        reads = {name: [c.as_json() for c in cells] for name, cells in self.reads.items()}
        return {
            "decision_id": self.record.decision_id,
            "record": self.record,
            "reads": None if self.reads_lost else reads,
            "earlier": self.earlier,
            "followed": self.followed,
        }

    def lines(self) -> Iterator[str]:
        record = self.record
        moved = "" if record.state_after == record.state_before else f" → {record.state_after}"
        judged = record.kind in ("decision", "event")
        yield heading(f"Decision {record.decision_id}")
        yield from labelled(
            what="" if judged else timeline.headline(record),
            verdict=timeline.ruling(record) if judged else "",
            message=record.message,
            session=record.session_id,
            state=record.state_before + moved,
            when=f"{record.second}, record {record.number}",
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
        yield from section("Fields read, as they were then", self._reads())
        yield from section("Values computed", self._lets())
        yield from section("Fields written", self._writes())
        yield from section("Earlier in the session", timeline.lines(self.earlier))
        yield from section("What followed", self._followed())

    def _proposal(self) -> Iterator[str]:
        """What the sidecar made of it, and the raw text where that says more."""
        command, decision = self.record.body["command"], self.record.body["decision"]
        is_event = self.record.kind == "event"
        name, content = ("event", "data") if is_event else ("action", "params")
        sent = {
            name: self.record.action or command.get(name),
            content: decision.get("params", command.get(f"{content}_json")),
            "model_output": command.get("model_output"),
            "oversize_bytes": command.get("oversize_bytes"),
            "confidence": decision.get("confidence"),
            "risk": command.get("risk"),
            "request_id": command.get("request_id"),
            "turn_id": command.get("turn_id"),
        }
        return labelled(**{label: _plain(value) for label, value in sent.items()})

    def _findings(self) -> Iterator[str]:
        for finding in self.record.body["decision"].get("findings", ()):
            effect = finding.get("effect", "deny") + ", shadow" * finding.get("shadow", False)
            yield printable(f"  {finding['rule']} ({effect}): {finding['message']}")
            if "expected" in finding:
                place = f"{finding['field']}: " if "field" in finding else ""
                yield printable(f"      {place}expected {finding['expected']}")

    def _reads(self) -> Iterator[str]:
        if self.reads_lost:
            yield "  are no longer known: retention has passed that moment"
        for name, cells in self.reads.items():
            if not cells:
                yield printable(f"  {name} had never been written")
            for cell in cells:
                yield printable(f"  {cell.change.path} {cell.change.left}")
                yield printable(f"      {cell.origin(self.record.session_id)}")

    def _lets(self) -> Iterator[str]:
        for let in self.lets:
            yield printable(f"  {cell_path(let['name'], let.get('key'))} = {literal(let['value'])}")

    def _writes(self) -> Iterator[str]:
        for change in CellChange.all_in(self.record):
            for path, old, new in change.narrowed():
                yield printable(f"  {path}: {timeline.transition(old, new)}")

    def _followed(self) -> Iterator[str]:
        yield from timeline.lines(self.followed, whole=True)
        if self.still_open:
            yield f"  Its {self.still_open} is still open."


def _plain(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else literal(value)
