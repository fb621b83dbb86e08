"""The design's promises hold over random runs. A failure names its world, seed and move."""

import functools
import hashlib
import os
import subprocess
import sys
from collections import Counter

import msgspec
import pytest

from statelatch_sidecar.authoring.in_memory import InMemoryEngine
from statelatch_sidecar.domain.record import Record
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.policy.loader import load_stored_policy
from tests.engine.simulation.checker import Checker
from tests.engine.simulation.driver import Driver
from tests.engine.simulation.worlds import WORLDS
from tests.support import ROOT

SEEDS = range(int(os.environ.get("SIMULATION_SEEDS", "6")))
MOVES = 4000

COMMON_CASES = [
    *("allow", "MALFORMED_OUTPUT", "FREE_TEXT", "UNKNOWN_ACTION", "ACTION_NOT_ALLOWED"),
    *("INVALID_PARAMS", "MISSING_FACT", "GUARD_FAILED", "validate_only"),
    *("SESSION_HELD", "SESSION_FINISHED", "BUSY", "STALE_STATE"),
    *("REVIEW_EXPIRED", "REVIEW_CANCELLED", "event applied", "event INVALID_DATA"),
    *("repeat", "repeat with its grant", "REQUEST_ID_REUSED", "duplicate report", "conflict"),
    *("grant timed out", "late report", "reservation returned"),
    *("hold corrections", "hold breaker", "hold unknown_outcome", "hold bad_result"),
    *("claim granted", "claim APPROVAL_STALE", "second claim", "idle claim"),
    *("REVIEW_REJECTED", "REVIEW_WITHDRAWN", "ALREADY_RESOLVED", "NOT_UNDER_REVIEW"),
    *("released", "released to an exit", "released as succeeded", "released as failed"),
    *("write", "write by key", "FIELD_CONFLICT", "CHANGE_REFUSED", "repeat by a person"),
    *("denied for an unknown fact", "known again"),
]
CASES = {
    "ordering": ["within_credit", "within_order_limit", "hold step", "event EVENT_NOT_ALLOWED"],
    "wallet": [
        *("credit", "cap", "calm", "trial", "GUARD_ERROR", "hold guard", "event BUSY"),
        *("AGENT_PAUSED", "resumed", "denied for a lock", "unknown given", "removed"),
        *("often", "unlisted"),
    ],
}


@functools.cache
def run(name, seed):
    world = WORLDS[name]()
    checker = Checker(world)
    for number, move in enumerate(Driver(world, seed).moves(MOVES)):
        try:
            checker.check(move)
        except AssertionError as error:
            error.add_note(f"{name}, seed {seed}, move {number}: {move.command}")
            raise
    return checker


def digest(records):
    return hashlib.sha256(encode(records)).hexdigest()


def unchecked_records(name):
    moves = Driver(WORLDS[name](), 0).moves(MOVES)
    return [record for move in moves if move.reply for record in move.reply.records]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", WORLDS)
def test_the_promises_hold_after_every_move(name, seed):
    assert len(run(name, seed).records) > MOVES / 2


@pytest.mark.parametrize("name", WORLDS)
def test_the_runs_reach_the_cases_that_matter(name):
    seen = sum((run(name, seed).seen for seed in SEEDS), Counter())
    assert [case for case in COMMON_CASES + CASES[name] if seen[case] < 2] == []


@pytest.mark.parametrize("name", WORLDS)
def test_the_stored_records_alone_give_the_same_records_again(name):
    checker = run(name, 0)
    stored = [encode(record) for record in checker.records]
    engine = InMemoryEngine(load_stored_policy(checker.world.policy.text), 0)
    derived = []
    for record in (msgspec.json.decode(text, type=Record) for text in stored):
        if record.body.command:
            engine.now_us = record.header.time_us
            derived += engine.run(record.body.command, record.header.actor).records
    assert list(map(encode, derived)) == stored


def test_another_process_writes_the_same_records():
    program = "from tests.engine.simulation.test_promises import *\n"
    program += "print(digest([*map(unchecked_records, WORLDS)]))"
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)
    assert output.decode().strip() == digest([run(name, 0).records for name in WORLDS])
