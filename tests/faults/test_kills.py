"""The short form of `make bench-kills`."""

from pathlib import Path

from benchmarks.faults.kills import run_kills


async def test_no_answer_is_lost_no_grant_doubled_and_no_limit_exceeded(tmp_path, monkeypatch):
    # A socket's path must be short.
    monkeypatch.chdir(tmp_path)
    trial = await run_kills(Path(), kills=3)
    assert trial.problems == [] and trial.hosts.repeats
    assert {payment.granted for payment in trial.hosts.payments.values()} == {True, False}
