"""A short soak, and proof that it repeats exactly and that it can fail."""

import ast
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.__main__ import main
from tests.simulation.bugs import BUGS
from tests.simulation.checker.promises import NAMES
from tests.simulation.run import run, workers

# Operations, by seed.
LENGTHS = {0: 1200, 1: 1200, 2: 400}
# Each is common enough to survive a change to the sidecar, which gives every seed a new history.
COMMON_CASES = [
    *("crash", "error", "in a transaction", "before a commit", "after a commit"),
    *("duplicate", "lost reply", "caller gave up", "reload", "clock", "streamed"),
    *("repeat with its grant", "decision GUARD_ERROR", "claim", "REQUEST_ID_REUSED"),
    *("partial approval", "edit", "NOT_AN_APPROVER"),
    *("outcome failed", "outcome unknown", "release", "retention", "erasure", "derived again"),
]


@pytest.fixture(scope="module")
def worker():
    with workers(1) as pool:
        yield pool


@pytest.fixture(scope="module")
def results(worker):
    return list(worker.map(run, LENGTHS, LENGTHS.values()))


def test_the_promises_hold(results):
    assert {result.seed: result.failure for result in results if result.failure} == {}


def test_the_runs_meet_the_faults_and_cases_that_matter(results):
    seen = sum((result.seen for result in results), Counter())
    assert [case for case in COMMON_CASES if not any(case in name for name in seen)] == []


def test_a_seed_gives_the_same_history_alone_in_a_new_process(results, capsys):
    assert len({result.digest for result in results}) == len(LENGTHS)
    assert main(["--seed", "2", "--length", str(LENGTHS[2])]) == 0
    assert results[2].digest in capsys.readouterr().out


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_breaks_its_promise(worker, name):
    runs = (worker.submit(run, seed, 400, name).result() for seed in range(2, 40))
    caught = next(result for result in runs if result.failure)
    assert caught.promise in BUGS[name].promises, caught.failure


def test_each_promise_has_a_planted_bug():
    assert {bug.promises[0] for bug in BUGS.values()} == NAMES.keys()


def test_the_checker_imports_only_itself_and_the_standard_library():
    imported = set()
    for path in Path(__file__).with_name("checker").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    others = {name for name in imported if not name.startswith("tests.simulation.checker")}
    assert others and others <= sys.stdlib_module_names
