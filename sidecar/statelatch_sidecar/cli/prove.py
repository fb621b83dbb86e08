"""Check a policy's `properties` over every path, whatever the model proposes.

It also finds unreachable states, dead ends and actions that are never allowed. The exit status is
1 when it finds any of these, or a property that is broken or that it cannot decide.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator

from statelatch_sidecar.authoring.model_check.properties import (
    CONFIGURATION_LIMIT,
    Conclusion,
    Proof,
    prove,
)
from statelatch_sidecar.authoring.model_check.structure import flaws
from statelatch_sidecar.cli.exits import FINDING, SUCCESS
from statelatch_sidecar.cli.options import add_json
from statelatch_sidecar.cli.policy_file import add_policy, read_policy
from statelatch_sidecar.cli.text import Colour, coloured, printable
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.policy.model import Policy, Property
from statelatch_sidecar.policy.problems import listing

_MARKS = {
    Conclusion.HOLDS: ("holds    ", Colour.GREEN),
    Conclusion.BROKEN: ("BROKEN   ", Colour.RED),
    Conclusion.UNDECIDED: ("UNDECIDED", Colour.YELLOW),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    policy = read_policy(options.policy, options.set)
    proofs, found = [prove(policy, claim) for claim in policy.properties], flaws(policy)
    conclusions = Counter(proof.conclusion for proof in proofs)
    if options.json:
        print(json.dumps({"properties": list(map(_as_json, proofs)), "flaws": found}))
    else:
        lines = [line for proof in proofs for line in _lines(policy, proof)]
        lines += [f"{coloured('FLAW     ', Colour.YELLOW)}  {flaw}" for flaw in found]
        summary = f"{_summary(conclusions)}; {count(len(found), 'flaw')} in the state machine."
        print(*lines, summary, sep="\n")
    return FINDING if conclusions[Conclusion.HOLDS] < len(proofs) or found else SUCCESS


def _summary(conclusions: Counter[Conclusion]) -> str:
    if not conclusions:
        return "No properties"
    parts = [f"{conclusions[Conclusion.HOLDS]} of {conclusions.total()} properties hold"]
    others = (Conclusion.BROKEN, Conclusion.UNDECIDED)
    parts += [f"{conclusions[other]} {other}" for other in others if conclusions[other]]
    return ", ".join(parts)


def _as_json(proof: Proof) -> dict[str, object]:
    return {
        "name": proof.claim.name,
        "holds": proof.path is None,
        "conclusion": proof.conclusion,
        "gave_up": proof.gave_up,
        "path": [{"text": move.text, "state": move.to.state} for move in proof.path or ()],
        "leans_on": proof.doubts,
    }


def _lines(policy: Policy, proof: Proof) -> Iterator[str]:
    yield f"{coloured(*_MARKS[proof.conclusion])}  {proof.claim.name}: {_in_words(proof.claim)}"
    if proof.path is None:
        return
    state = policy.initial
    yield f"           a session opens in `{state}`"
    for number, move in enumerate(proof.path, 1):
        yield f"{number:9}. {move.text}" + f" → `{move.to.state}`" * (move.to.state != state)
        state = move.to.state
    if proof.doubts:
        yield "        This path breaks it only if these allow, which could not be decided:"
        yield from (printable(f"          {doubt}") for doubt in proof.doubts)
    if proof.gave_up:
        extent = f"{CONFIGURATION_LIMIT:,} combinations of states and facts"
        yield f"        The search gave up after {extent}."


def _in_words(claim: Property) -> str:
    what = f"an action tagged `{claim.tag}`" if claim.tag else f"`{claim.action or claim.state}`"
    if claim.never_after:
        never = "is never reached" if claim.state else "never runs"
        return f"{what} {never} after `{claim.never_after}`"
    subject = f"{what} {'is reached' if claim.state else 'runs'}"
    if claim.reviewed_after:
        return f"{subject} only with a review in a session labelled {listing(claim.reviewed_after)}"
    if claim.at_most is None:
        return f"{subject} only after `{claim.only_after}`"
    return f"{subject} at most {'once' if claim.at_most == 1 else count(claim.at_most, 'time')}"
