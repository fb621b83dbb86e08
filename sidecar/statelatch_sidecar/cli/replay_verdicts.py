"""`replay` with one policy: each call's verdict, and their sum."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator

from statelatch_sidecar.authoring.replay import Judged, Replay
from statelatch_sidecar.cli.exits import FINDING, SUCCESS
from statelatch_sidecar.cli.policy_file import read_policy
from statelatch_sidecar.cli.recordings import print_each
from statelatch_sidecar.cli.text import printable, table
from statelatch_sidecar.domain.decision import Effect, Verdict
from statelatch_sidecar.formats.transcripts import Conversation
from statelatch_sidecar.reading.words import count


def judge(options: argparse.Namespace, now_us: int) -> int:
    policy, tally = read_policy(options.policy, options.set), _Tally()

    def lines_of(conversation: Conversation) -> Iterator[str]:
        calls = list(Replay(policy, conversation, now_us, dict(options.attribute)))
        tally.add(calls)
        for call in calls:
            yield from (_json if options.json else _lines)(call)

    tally.unread = print_each(options.files, lines_of)
    print(tally.summary(), file=sys.stderr if options.json else sys.stdout)
    return FINDING if tally.unread else SUCCESS


def _json(call: Judged) -> Iterator[str]:
    decision, shadow = call.decision, call.decision.shadow
    findings = [f for f in decision.findings if shadow or not f.shadow]
    line = {
        "conversation": call.conversation,
        "call_index": call.call_index,
        "action": call.action,
        "verdict": decision.verdict,
        "reason": decision.reason,
        "rules": list(dict.fromkeys(f.rule for f in findings if f.effect is not Effect.WARN)),
        "warnings": list(dict.fromkeys(f.rule for f in findings if f.effect is Effect.WARN)),
        "message": decision.message,
        "shadow": {"verdict": shadow.verdict, "reason": shadow.reason} if shadow else None,
        "result_problems": [finding.message for finding in call.result_findings],
        "holds": [hold.message for hold in call.holds],
    }
    yield json.dumps(line)


def _lines(call: Judged) -> Iterator[str]:
    decision = call.decision
    start = f"{call.conversation} call {call.call_index} {call.action}:"
    ruled = decision.shadow or decision
    if ruled.verdict is not Verdict.ALLOW:
        yield printable(
            f"{start} {'would ' if decision.shadow else ''}{ruled.verdict} {ruled.reason}"
        )
        for finding in decision.findings:
            if finding.effect is not Effect.WARN:
                yield printable(f"    {finding.rule}: {finding.message}")
    for finding in call.result_findings:
        yield printable(f"{start} its result was not applied: {finding.message}")
    for hold in call.holds:
        yield printable(f"{start} the session would have been held: {hold.message}")


def _rules_of(call: Judged) -> set[tuple[str, str]]:
    return {(f.rule, f.effect + " (shadow)" * f.shadow) for f in call.decision.findings}


class _Tally:
    def __init__(self) -> None:
        self.unread = 0
        self._conversations = self._held = 0
        self._verdicts: Counter[Verdict] = Counter()
        self._calls_by_rule: Counter[tuple[str, str]] = Counter()
        self._conversations_by_rule: Counter[tuple[str, str]] = Counter()

    def add(self, calls: list[Judged]) -> None:
        self._conversations += 1
        self._held += any(call.holds for call in calls)
        self._verdicts.update(call.decision.verdict for call in calls)
        rules = [rule for call in calls for rule in _rules_of(call)]
        self._calls_by_rule.update(rules)
        self._conversations_by_rule.update(set(rules))

    def summary(self) -> str:
        verdicts, by_rule = self._verdicts, self._calls_by_rule
        lines = [
            "",
            f"{count(verdicts.total(), 'call')} in {count(self._conversations, 'conversation')}: "
            f"{verdicts[Verdict.ALLOW]:,} allowed, {verdicts[Verdict.DENY]:,} denied, "
            f"{verdicts[Verdict.REVIEW]:,} for review.",
        ]
        if self._held:
            lines.append(f"{count(self._held, 'session')} would have been held.")
        if self.unread:
            lines.append(f"{self.unread:,} could not be read; each is named on standard error.")
        if by_rule:
            ranked = sorted(by_rule, key=lambda rule: (-by_rule[rule], rule))
            rows = [(*rule, by_rule[rule], self._conversations_by_rule[rule]) for rule in ranked]
            lines += ["", table([("rule", "effect", "calls", "conversations"), *rows])]
        return "\n".join(lines)
