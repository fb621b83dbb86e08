"""Judge each call in recorded conversations, then apply its recorded result whatever the verdict.

It reads OpenAI Chat, OpenAI Responses and Anthropic messages, as JSON or JSON Lines, and
tau-bench's published files. The exit status is 1 when an entry could not be read. A denial is what
the command is for, and leaves it 0.
"""

import argparse
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.options import assignment, time_us
from statelatch_sidecar.cli.policy_file import add_policy, read_policy
from statelatch_sidecar.cli.text import count, printable, table
from statelatch_sidecar.domain.decision import Effect, Verdict
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.formats.transcripts import BadEntry, Conversation, read_conversations
from statelatch_sidecar.workbench.replay import Judged, replay

_PROGRESS_INTERVAL_S = 0.1
_LOGGED_PROGRESS_INTERVAL_S = 5.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy(parser)
    parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help="recorded conversations"
    )
    parser.add_argument(
        "--now", type=time_us, metavar="TIME", help="the time that expressions see (default: now)"
    )
    parser.add_argument(
        "--attribute",
        type=assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an attribute of every session; may be repeated",
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="print a JSON line for each call, and the table on standard error",
    )


def run(options: argparse.Namespace) -> int:
    policy = read_policy(options.policy, options.set)
    now_us = time.time_ns() // 1000 if options.now is None else options.now
    for path in options.files:
        if not path.is_file():
            raise Stop(f"{path} is not a file")
    tally, progress = _Tally(), _Progress(sys.stderr)
    for path, entry in _entries(options.files, progress):
        if isinstance(entry, BadEntry):
            tally.unread += 1
            progress.clear()
            print(printable(f"{path}: {entry.place}: {entry.problem}"), file=sys.stderr)
            continue
        try:
            calls = list(replay(policy, entry, now_us, dict(options.attribute)))
        except CallError as error:
            raise Stop(f"{error}, using --attribute NAME=VALUE") from None
        tally.add(calls)
        if lines := [line for call in calls for line in (_json if options.json else _lines)(call)]:
            progress.clear()
            print(*lines, sep="\n", flush=True)
    progress.clear()
    print(tally.summary(), file=sys.stderr if options.json else sys.stdout)
    return FINDING if tally.unread else SUCCESS


def _entries(
    paths: list[Path], progress: "_Progress"
) -> Iterator[tuple[Path, Conversation | BadEntry]]:
    for path in paths:
        with path.open("rb") as stream:
            size_bytes = max(path.stat().st_size, 1)
            for number, entry in enumerate(read_conversations(stream, path.name), 1):
                yield path, entry
                progress.show(f"{path.name}: {stream.tell() / size_bytes:.0%}, {number:,} read")


def _json(call: Judged) -> Iterator[str]:
    decision = call.decision
    ruled = decision.shadow or decision
    enforced = [f for f in decision.findings if decision.shadow or not f.shadow]
    line = {
        "conversation": call.conversation,
        "call_index": call.call_index,
        "action": call.action,
        "verdict": decision.verdict,
        "reason": decision.reason,
        "rules": list(dict.fromkeys(f.rule for f in enforced if f.effect is not Effect.WARN)),
        "warnings": list(dict.fromkeys(f.rule for f in enforced if f.effect is Effect.WARN)),
        "message": decision.message,
        "shadow": {"verdict": ruled.verdict, "reason": ruled.reason} if decision.shadow else None,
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
        rules = [
            rule
            for call in calls
            for rule in {
                (f.rule, f.effect + " (shadow)" * f.shadow) for f in call.decision.findings
            }
        ]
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


class _Progress:
    """A line that rewrites itself on a terminal, and an occasional one in a log."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._live = stream.isatty()
        self._interval_s = _PROGRESS_INTERVAL_S if self._live else _LOGGED_PROGRESS_INTERVAL_S
        self._next_time = time.monotonic() + (0 if self._live else self._interval_s)

    def show(self, text: str) -> None:
        if time.monotonic() >= self._next_time:
            self._next_time = time.monotonic() + self._interval_s
            self.clear()
            print(printable(text), end="" if self._live else "\n", file=self._stream, flush=True)

    def clear(self) -> None:
        if self._live:
            print("\r\x1b[K", end="", file=self._stream, flush=True)
