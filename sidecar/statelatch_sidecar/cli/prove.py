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
from statelatch_sidecar.workbench.proving.properties import Proof, prove
from statelatch_sidecar.workbench.proving.structure import flaws


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> int:
    policy = read_policy(options.policy, options.set)
    proofs, found = [prove(policy, claim) for claim in policy.properties], flaws(policy)
    broken = sum(proof.path is not None for proof in proofs)
    if options.json:
        print(json.dumps({"properties": list(map(_as_json, proofs)), "flaws": found}))
    else:
        lines = [line for proof in proofs for line in _lines(policy, proof)]
        lines += [f"{tinted('FLAW  ', Colour.YELLOW)}  {flaw}" for flaw in found]
        held = (
            f"{len(proofs) - broken} of {len(proofs)} properties hold"
            if proofs
            else "No properties"
        )
        print(*lines, f"{held}; {count(len(found), 'flaw')} in the state machine.", sep="\n")
    return FINDING if broken or found else SUCCESS


def _as_json(proof: Proof) -> dict[str, object]:
    return {
        "name": proof.claim.name,
        "holds": proof.path is None,
        "path": [{"text": move.text, "state": move.to.state} for move in proof.path or ()],
        "leans_on": proof.doubts,
    }


def _lines(policy: Policy, proof: Proof) -> Iterator[str]:
    mark = tinted("holds ", Colour.GREEN) if proof.path is None else tinted("BROKEN", Colour.RED)
    yield f"{mark}  {proof.claim.name}: {_in_words(proof.claim)}"
    if proof.path is None:
        return
    state = policy.initial
    yield f"           a session opens in `{state}`"
    for number, move in enumerate(proof.path, 1):
        yield f"{number:9}. {move.text}" + f" → `{move.to.state}`" * (move.to.state != state)
        state = move.to.state
    if proof.doubts:
        yield "        This path leans on what cannot be decided here, so it may not be real:"
        yield from (printable(f"          {doubt}") for doubt in proof.doubts)


def _in_words(claim: Property) -> str:
    if claim.never_after:
        never = (
            f"`{claim.action}` never runs" if claim.action else f"`{claim.state}` is never reached"
        )
        return f"{never} after `{claim.never_after}`"
    subject = f"`{claim.action}` runs" if claim.action else f"`{claim.state}` is reached"
    if claim.at_most is None:
        return f"{subject} only after `{claim.only_after}`"
    return f"{subject} at most {'once' if claim.at_most == 1 else count(claim.at_most, 'time')}"
