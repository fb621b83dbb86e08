"""`replay` with one policy: each call's verdict, and their sum."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator

from statelatch_sidecar.authoring.replay import JudgedCall, Replay, Start
from statelatch_sidecar.cli.exits import FINDING, SUCCESS
from statelatch_sidecar.cli.policy_file import read_policy
from statelatch_sidecar.cli.recordings import Unjudged, print_each
from statelatch_sidecar.cli.text import printable, table
from statelatch_sidecar.domain.decision import Effect, Verdict
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.formats.transcripts import Conversation


def judge(options: argparse.Namespace, start: Start) -> int:
    """Print the policy's verdicts on the recordings, and return the exit status."""
    policy, tally = read_policy(options.policy, options.set), _VerdictTotals()

    def lines_of(conversation: Conversation) -> Iterator[str]:
        replay = Replay(policy, conversation, start, dict(options.attribute))
        calls = list(replay)
        tally.add(calls, is_held=bool(replay.holds) or any(call.holds for call in calls))
        for call in calls:
            yield from (_json if options.json else _lines)(call)
        for hold in () if options.json else replay.holds:
            held = f"the session would have been held: {hold.message}"
            yield printable(f"{conversation.id} at its end: {held}")

    unjudged = print_each(options.files, lines_of)
    print(tally.summary(unjudged), file=sys.stderr if options.json else sys.stdout)
    return FINDING if unjudged.is_finding else SUCCESS


def _json(call: JudgedCall) -> Iterator[str]:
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


def _lines(call: JudgedCall) -> Iterator[str]:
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


def _rules_of(call: JudgedCall) -> set[tuple[str, str]]:
    return {(f.rule, f.effect + " (shadow)" * f.shadow) for f in call.decision.findings}


class _VerdictTotals:
    """The sums of a replay, kept as its conversations are judged."""

    def __init__(self) -> None:
        self._conversations = self._held = 0
        self._verdicts: Counter[Verdict] = Counter()
        self._shadow_verdicts: Counter[Verdict] = Counter()
        self._unapplied_by_action: Counter[str] = Counter()
        self._calls_by_rule: Counter[tuple[str, str]] = Counter()
        self._conversations_by_rule: Counter[tuple[str, str]] = Counter()

    def add(self, calls: list[JudgedCall], *, is_held: bool) -> None:
        self._conversations += 1
        self._held += is_held
        self._verdicts.update(call.decision.verdict for call in calls)
        self._shadow_verdicts.update(c.decision.shadow.verdict for c in calls if c.decision.shadow)
        self._unapplied_by_action.update(call.action for call in calls if call.result_findings)
        rules = [rule for call in calls for rule in _rules_of(call)]
        self._calls_by_rule.update(rules)
        self._conversations_by_rule.update(set(rules))

    def summary(self, unjudged: Unjudged) -> str:
        verdicts, by_rule = self._verdicts, self._calls_by_rule
        lines = [
            "",
            f"{count(verdicts.total(), 'call')} in {count(self._conversations, 'conversation')}: "
            f"{verdicts[Verdict.ALLOW]:,} allowed, {verdicts[Verdict.DENY]:,} denied, "
            f"{verdicts[Verdict.REVIEW]:,} for review.",
        ]
        if shadow := self._shadow_verdicts:
            lines.append(
                f"Of those allowed in shadow mode, enforcement would deny {shadow[Verdict.DENY]:,} "
                f"and send {shadow[Verdict.REVIEW]:,} for review."
            )
        if unapplied := self._unapplied_by_action:
            actions = ", ".join(f"{name} {number:,}" for name, number in unapplied.most_common())
            lines.append(
                f"{count(unapplied.total(), 'result')} did not apply, "
                f"so later calls were judged without the facts: {actions}."
            )
        if self._held:
            lines.append(f"{count(self._held, 'session')} would have been held.")
        lines += unjudged.lines()
        if by_rule:
            ranked = sorted(by_rule, key=lambda rule: (-by_rule[rule], rule))
            rows = [(*rule, by_rule[rule], self._conversations_by_rule[rule]) for rule in ranked]
            lines += ["", table([("rule", "effect", "calls", "conversations"), *rows])]
        return "\n".join(lines)
