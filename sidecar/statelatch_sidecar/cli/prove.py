"""Check a policy's `properties` over every path, whatever the model proposes.

It also finds unreachable states, dead ends and actions that are never allowed. The exit status is
1 when it finds any of these, or a path that breaks a property.
"""

import argparse
import json
from collections.abc import Iterator

from statelatch_sidecar.cli.exits import FINDING, SUCCESS
from statelatch_sidecar.cli.policy_file import add_policy, read_policy
from statelatch_sidecar.cli.text import Colour, printable, tinted
from statelatch_sidecar.policy.model import Policy, Property
from statelatch_sidecar.reading.words import count
from statelatch_sidecar.workbench.proving.properties import Verdict, prove
from statelatch_sidecar.workbench.proving.structure import flaws


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> int:
    policy = read_policy(options.policy, options.set)
    verdicts, found = [prove(policy, claim) for claim in policy.properties], flaws(policy)
    broken = sum(verdict.path is not None for verdict in verdicts)
    if options.json:
        print(json.dumps({"properties": list(map(_as_json, verdicts)), "flaws": found}))
    else:
        lines = [line for verdict in verdicts for line in _lines(policy, verdict)]
        lines += [f"{tinted('FLAW  ', Colour.YELLOW)}  {flaw}" for flaw in found]
        held = (
            f"{len(verdicts) - broken} of {len(verdicts)} properties hold"
            if verdicts
            else "No properties"
        )
        print(*lines, f"{held}; {count(len(found), 'flaw')} in the state machine.", sep="\n")
    return FINDING if broken or found else SUCCESS


def _as_json(verdict: Verdict) -> dict[str, object]:
    return {
        "name": verdict.claim.name,
        "holds": verdict.path is None,
        "path": [{"text": move.text, "state": move.to.state} for move in verdict.path or ()],
        "leans_on": verdict.doubts,
    }


def _lines(policy: Policy, verdict: Verdict) -> Iterator[str]:
    mark = tinted("holds ", Colour.GREEN) if verdict.path is None else tinted("BROKEN", Colour.RED)
    yield f"{mark}  {verdict.claim.name}: {_in_words(verdict.claim)}"
    if verdict.path is None:
        return
    state = policy.initial
    yield f"           a session opens in `{state}`"
    for number, move in enumerate(verdict.path, 1):
        yield f"{number:9}. {move.text}" + f" → `{move.to.state}`" * (move.to.state != state)
        state = move.to.state
    if verdict.doubts:
        yield "        This path leans on what cannot be decided here, so it may not be real:"
        yield from (printable(f"          {doubt}") for doubt in verdict.doubts)


def _in_words(claim: Property) -> str:
    subject = f"`{claim.action}` runs" if claim.action else f"`{claim.state}` is reached"
    if claim.at_most is not None:
        return f"{subject} at most {'once' if claim.at_most == 1 else count(claim.at_most, 'time')}"
    return (
        f"{subject} only after `{claim.only_after}`"
        if claim.only_after
        else f"{subject} never after `{claim.never_after}`"
    )
