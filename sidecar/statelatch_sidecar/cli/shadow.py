"""Sum up what shadow mode would have stopped, by action and by rule.

Each rule comes with a decision that `statelatch show` explains. The exit status is 0 whatever it
finds.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, field

from statelatch.v1.record_pb2 import RECORD_KIND_DECISION, RecordFilter
from statelatch_sidecar.audit_client.records import AuditRecord, json_line
from statelatch_sidecar.cli.exits import SUCCESS
from statelatch_sidecar.cli.ledger import Ledger, add_ledger, with_ledger
from statelatch_sidecar.cli.options import add_json, time_us
from statelatch_sidecar.cli.text import table
from statelatch_sidecar.domain.formatting import count

# A record's header never holds a name that the model made up.
_UNKNOWN_ACTION = "(unknown)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--since", type=time_us, metavar="TIME", help="leave out earlier calls")
    add_json(parser)
    add_ledger(parser, reveal=False)


@with_ledger
async def run(ledger: Ledger, options: argparse.Namespace) -> int:
    summary = _Summary()
    async for record in ledger.records(RecordFilter(kinds=[RECORD_KIND_DECISION])):
        if options.since is None or time_us(record.time) >= options.since:
            summary.add(record)
    print(json_line(summary.json()) if options.json else summary.text())
    return SUCCESS


@dataclass
class _StoppedCalls:
    """A count of calls, and of those among them that enforcement would have stopped."""

    calls: int = 0
    would_deny: int = 0
    would_review: int = 0
    sessions: set[str] = field(default_factory=set)
    # The latest decision that would have been stopped.
    example: str | None = None

    def add(self, record: AuditRecord, would: str | None) -> None:
        self.calls += 1
        if would:
            self.would_deny += would == "deny"
            self.would_review += would == "review"
            self.sessions.add(record.session_id)
            self.example = record.decision_id

    @property
    def stopped(self) -> tuple[int, int, int]:
        return self.would_deny, self.would_review, len(self.sessions)

    def json(self) -> dict[str, object]:
        names = ("would_deny", "would_review", "sessions_affected")
        stopped = dict(zip(names, self.stopped, strict=True))
        return {"calls": self.calls, **stopped, "example": self.example}


class _Summary:
    """The stopped calls in all, by action and by rule."""

    def __init__(self) -> None:
        self._all = _StoppedCalls()
        self._left_out = 0
        self._sessions: set[str] = set()
        self._actions: defaultdict[str, _StoppedCalls] = defaultdict(_StoppedCalls)
        self._rules: defaultdict[str, _StoppedCalls] = defaultdict(_StoppedCalls)

    def add(self, record: AuditRecord) -> None:
        if record.body_dropped:
            self._left_out += 1
            return
        decision = record.body.decision
        would = decision.shadow.verdict if decision.shadow else None
        self._sessions.add(record.session_id)
        self._all.add(record, would)
        self._actions[record.action or _UNKNOWN_ACTION].add(record, would)
        if would:
            effects = {f.rule: f.effect for f in decision.findings if f.shadow}
            for rule, effect in effects.items():
                if effect != "warn":
                    self._rules[rule].add(record, "review" if effect == "review" else "deny")

    def json(self) -> dict[str, object]:
        return {
            **self._all.json(),
            "sessions": len(self._sessions),
            "left_out": self._left_out,
            "actions": {name: tally.json() for name, tally in _ranked(self._actions)},
            "rules": {name: tally.json() for name, tally in _ranked(self._rules)},
        }

    def text(self) -> str:
        seen = f"{count(self._all.calls, 'call')} in {count(len(self._sessions), 'session')}."
        if self._left_out:
            seen += f" Left out, for lack of a body: {count(self._left_out, 'call')}."
        denied, reviewed, sessions = self._all.stopped
        if not sessions:
            return f"{seen} Shadow mode let through none that enforcement would have stopped."
        columns = ("would deny", "would review", "sessions")
        actions = [(name, t.calls, *t.stopped) for name, t in _ranked(self._actions)]
        rules = [(name, *t.stopped, t.example or "") for name, t in _ranked(self._rules)]
        return "\n\n".join(
            [
                f"{seen} Enforcement would have denied {denied:,} and sent {reviewed:,} "
                f"for review, in {count(sessions, 'session')}.",
                table([("action", "calls", *columns), *actions]),
                table([("rule", *columns, "example"), *rules]),
            ]
        )


def _ranked(tallies: dict[str, _StoppedCalls]) -> list[tuple[str, _StoppedCalls]]:
    return sorted(tallies.items(), key=lambda item: (-sum(item[1].stopped[:2]), item[0]))
