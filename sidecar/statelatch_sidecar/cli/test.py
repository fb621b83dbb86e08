"""Run scenarios on the engine, with no server, and report what they leave uncovered."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from statelatch_sidecar.authoring.scenarios.coverage import Coverage
from statelatch_sidecar.authoring.scenarios.junit import Case, junit_xml
from statelatch_sidecar.authoring.scenarios.loader import load_scenarios
from statelatch_sidecar.authoring.scenarios.runner import run_scenario
from statelatch_sidecar.cli.exits import FINDING, SUCCESS, Stop
from statelatch_sidecar.cli.options import add_files
from statelatch_sidecar.cli.policy_file import add_policy, read_policy
from statelatch_sidecar.cli.text import Colour, coloured, printable
from statelatch_sidecar.domain.formatting import count
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.policy.syntax.sources import read_text

_PATTERN = "*.test.yaml"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy(parser)
    add_files(parser, f"files of scenarios; by default, every {_PATTERN} beside the policy")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write JUnit XML there")
    parser.add_argument(
        "--require-coverage",
        action="store_true",
        help="fail unless every transition is taken, and every guard and need passes and fails",
    )


def run(options: argparse.Namespace) -> int:
    policy = read_policy(options.policy, options.set)
    folder = policy.files[0].parent
    files = options.files or sorted(folder.glob(_PATTERN))
    if not files:
        raise Stop(f"there is no {_PATTERN} in {folder.resolve()}; write one, or name a file")

    coverage = Coverage(policy)
    cases = [case for file in files for case in _run_file(file, policy, coverage)]
    failed = [case for case in cases if case.failures]
    for case in failed:
        print(coloured("FAILED", Colour.RED), printable(case.name))
        print(*(f"  {printable(failure)}" for failure in case.failures), sep="\n", end="\n\n")
    if gaps := list(_gaps(coverage)):
        print("Not covered", *(f"  {gap}" for gap in gaps), sep="\n", end="\n\n")
    print(f"{len(cases) - len(failed):,} passed, {len(failed):,} failed; {_covered(coverage)}")

    if options.require_coverage:
        cases.append(Case(policy.name, "coverage", gaps))
    if options.junit:
        options.junit.write_bytes(junit_xml(cases))
    return FINDING if any(case.failures for case in cases) else SUCCESS


def _run_file(file: Path, policy: Policy, coverage: Coverage) -> list[Case]:
    try:
        scenarios = load_scenarios(str(file), read_text(file), policy)
    except PolicyError as error:
        return [Case(str(file), f"{file} cannot be loaded", list(map(str, error.problems)))]
    return [
        Case(str(file), scenario.name, list(map(str, run_scenario(scenario, coverage))))
        for scenario in scenarios
    ]


def _gaps(coverage: Coverage) -> Iterator[str]:
    for state, by, target in coverage.untaken:
        yield f"transition {state} -> {target} by {by}: never taken"
    for (kind, name, actions), missing in coverage.untried.items():
        yield f"{kind} {name} of {', '.join(actions) or 'every action'}: never {missing}"


def _covered(coverage: Coverage) -> str:
    transitions, rules = len(coverage.transitions), len(coverage.rules)
    taken, tried = transitions - len(coverage.untaken), rules - len(coverage.untried)
    moves = f"{taken:,} of {count(transitions, 'transition')}"
    return f"covered {moves} and {tried:,} of {count(rules, 'rule')}"
