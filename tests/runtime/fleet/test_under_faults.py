"""The short form of `make bench-faults`."""

from dataclasses import replace

from benchmarks.faults.hosts import AMOUNT, broken_promises
from benchmarks.faults.rig import rigged
from benchmarks.faults.trial import run_trial
from statelatch.v1.decision_pb2 import Decision


async def test_nothing_is_lost_doubled_or_overspent_and_the_stream_has_no_gap():
    with rigged(outage_s=0.2) as rig:
        rig.standby.configure(wal_retrieve_retry_interval="50ms")
        trial = await run_trial(rig, payments_between=16)
    payments, ledger = trial.hosts.payments, trial.ledger
    assert trial.problems == []
    assert {payment.granted for payment in payments.values()} == {True, False}
    assert {record.instance for record in ledger} == {"a", "b", "c"} and trial.hosts.repeats

    # The same notes do show each kind of failure.
    session_id, paid = next((id_, p) for id_, p in payments.items() if p.ran)
    fresh = Decision(decision_id=paid.answers[0].decision_id, verdict=paid.answers[0].verdict)
    own = [record for record in ledger if record.session_id == session_id]
    for notes, kept, complaint in [
        ({session_id: paid}, own[:-1], "the ledger has"),
        ({session_id: replace(paid, answers=[fresh, fresh])}, own, "decided twice"),
        (dict.fromkeys("wxyz", paid), own, "paid 120 of at most 100"),
    ]:
        spent = {paid.subject: AMOUNT * len(notes)}
        assert complaint in "\n".join(broken_promises(notes, kept, spent))
