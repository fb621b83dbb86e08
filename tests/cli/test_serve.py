"""`statelatch serve` as a process."""

import itertools
import json
import resource
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import audit_service_pb2 as audit
from statelatch.v1 import record_pb2
from statelatch.v1.audit_service_pb2_grpc import AuditServiceStub
from statelatch_sidecar.domain.limits import KIB
from tests.cli.running import told
from tests.server.calls import PROTO, YAML, batch, note, opening, proposal, report, watching
from tests.support.policies import write_policy
from tests.support.sidecars import spawned, statelatch


@pytest.fixture
def policy(tmp_path):
    return write_policy(tmp_path, YAML, PROTO)


@pytest.fixture
def data(tmp_path, monkeypatch):
    # A socket's path must be short, so the tests name theirs from here.
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


def verified_stream(sidecar):
    request = audit.VerifyLedgerRequest(decisions=True)
    found = sidecar.audit.VerifyLedger(request, metadata=sidecar.admin)
    assert found.intact, found.problems
    stream = sidecar.audit.WatchRecords(watching(), metadata=sidecar.admin)
    streamed = (record for response in stream for record in response.records)
    records = list(itertools.islice(streamed, found.record_count))
    stream.cancel()
    return records


def signal_under_load(sidecar, number):
    """The ids of the decisions and of the outcomes that were answered before the process ended."""
    decided, settled, loaded = [], [], threading.Event()

    def work(worker):
        session_id = f"{sidecar.process.pid}-{worker}"
        try:
            sidecar.agent.OpenSession(opening(session_id))
            for _ in range(5000):
                decision = sidecar.agent.Propose(
                    proposal("pay", {"amount": 1}, session_id)
                ).decision
                decided.append(decision.decision_id)
                sidecar.agent.Report(report(decision, error="declined"))
                settled.append(decision.decision_id)
                if len(decided) >= 200:
                    loaded.set()
        except grpc.RpcError as error:
            return error.code()
        finally:
            loaded.set()

    with ThreadPoolExecutor(16) as pool:
        endings = pool.map(work, range(16))
        loaded.wait()
        sidecar.process.send_signal(number)
        assert set(endings) <= {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED}
    assert len(decided) >= 200
    return decided, settled


def counted(records, kind):
    return Counter(record.decision_id for record in records if record.kind == kind)


def test_after_sigkill_under_load_every_answer_is_in_the_stream_once(policy, data):
    decided, settled = [], []
    for _ in range(3):
        with spawned(policy, data, listen="unix:socket") as sidecar:
            decisions, outcomes = signal_under_load(sidecar, signal.SIGKILL)
        decided, settled = decided + decisions, settled + outcomes
        assert (data.parent / "socket").is_socket(), "the next start meets a stale socket"
    with spawned(policy, data, listen="unix:socket") as sidecar:
        records = verified_stream(sidecar)
    for kind, answered in [("DECISION", decided), ("OUTCOME", settled)]:
        counts = counted(records, record_pb2.RecordKind.Value(f"RECORD_KIND_{kind}"))
        assert set(counts.values()) == {1} and counts.keys() >= set(answered)


def test_after_sigterm_under_load_the_ledger_holds_just_what_was_answered(policy, data):
    with spawned(policy, data) as sidecar:
        decided, settled = signal_under_load(sidecar, signal.SIGTERM)
        assert sidecar.process.wait() == 0
    with spawned(policy, data) as sidecar:
        records = verified_stream(sidecar)
    assert counted(records, record_pb2.RECORD_KIND_DECISION) == Counter(decided)
    assert counted(records, record_pb2.RECORD_KIND_OUTCOME) == Counter(settled)


@pytest.mark.parametrize("exporter", ["none", "console"])
def test_sigterm_ends_open_and_stalled_streams_cleanly(policy, data, exporter):
    with (
        spawned(policy, data, env={"OTEL_TRACES_EXPORTER": exporter}) as sidecar,
        grpc.insecure_channel(sidecar.address, [("grpc.http2.bdp_probe", 0)]) as narrow,
    ):
        stalled = AuditServiceStub(narrow).WatchRecords(watching(), metadata=sidecar.admin)
        following = sidecar.audit.WatchRecords(watching(session_id="s2"), metadata=sidecar.admin)
        health = health_pb2_grpc.HealthStub(sidecar.channel).Watch(health_pb2.HealthCheckRequest())
        for stream in (stalled, following, health):
            next(stream)
        large = [proposal("absent", {"text": "x" * 128 * KIB}) for _ in range(20)]
        sidecar.agent.Batch(batch(opening(), *large, opening("s2")))
        sidecar.process.terminate()

        assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
        received = []
        with pytest.raises(grpc.RpcError) as raised:
            received.extend(record for response in following for record in response.records)
        assert [record.session_id for record in received] == ["s2"]
        assert ("statelatch-reason", "SHUTTING_DOWN") in raised.value.trailing_metadata()
        assert sidecar.process.wait() == 0
    log = sidecar.log.read_text()
    assert " ERROR " not in log, log
    assert not (data / "ledger.db-wal").exists()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits another process")
def test_a_full_disk_fails_calls_until_there_is_room(policy, data):
    with spawned(policy, data) as sidecar:
        agent, get = sidecar.agent, pb.GetSessionRequest(session_id="s1")
        before = agent.OpenSession(opening()).session
        limit = (sidecar.process.pid, resource.RLIMIT_FSIZE)
        soft, hard = resource.prlimit(*limit)
        resource.prlimit(*limit, ((data / "ledger.db-wal").stat().st_size + 5000, hard))
        request = proposal("pay", {"amount": 30})
        for _ in range(2):
            with pytest.raises(grpc.RpcError) as raised:
                agent.Propose(request)
            assert ("statelatch-reason", "STORE_FAILED") in raised.value.trailing_metadata()
            assert agent.GetSession(get).session == before

        resource.prlimit(*limit, (soft, hard))
        decision = agent.Propose(request).decision
        assert decision.HasField("grant") and not decision.duplicate
        assert len(verified_stream(sidecar)) == 3


def test_a_second_sidecar_on_the_same_folder_port_or_socket_says_why_it_refuses(policy, data):
    with spawned(policy, data, "--listen", "unix:socket") as first:
        for folder, listen, why in [
            (data, "127.0.0.1:0", "another sidecar is using the data folder"),
            ("other", first.address, "in use"),
            ("other", "unix:socket", "another process is serving"),
        ]:
            second = statelatch("serve", policy, "--data", folder, "--listen", listen)
            assert second.returncode == 2 and why in second.stderr, second.stderr
        assert not (data.parent / "other").exists()
        with grpc.insecure_channel("unix:socket") as channel:
            request = audit.GetRecordRequest(sequence=1)
            assert AuditServiceStub(channel).GetRecord(request, metadata=first.admin).record.hash


@pytest.mark.parametrize("listen", ["7433", "a..b:7433", "unix:absent/socket", "unix:policy.yaml"])
def test_a_wrong_address_is_named(policy, data, listen):
    result = statelatch(
        "serve", env={"STATELATCH_POLICY": str(policy), "STATELATCH_LISTEN": listen}
    )
    assert result.returncode == 2 and listen in result.stderr and "Traceback" not in result.stderr
    assert policy.is_file()


def test_a_bad_policy_is_a_finding_and_nothing_starts(tmp_path, data):
    policy = write_policy(tmp_path, "initial: nowhere")
    assert "policy.yaml:" in told("serve", policy, "--data", data, status=1) and not data.exists()


def test_a_flag_outranks_its_variable(policy, data):
    settings = {"STATELATCH_SET": "limit=1 bonus=7"}
    with spawned(policy, data, "--set", "limit=500", env=settings) as sidecar:
        sidecar.agent.OpenSession(opening())
        decision = sidecar.agent.Propose(proposal("pay", {"amount": 500})).decision
        session = sidecar.agent.Report(report(decision, {"paid": 500})).session
    assert json.loads(session.entities["notes"].value_json)["paid"] == 507


ITERATING = """
entities: {notes: {type: t.Notes}}
initial: open
states: {open: {actions: [first, typed]}}
limits: {corrections: 1000, strikes: 1000}
actions:
  first:
    lookup: true
    params: t.Note
    let:
      keys: notes.texts.map(key, key)
      risks: proposal.risk.filter(kind, proposal.risk[kind] > 0.1)
    guards:
      - {name: is_first, require: "keys[0] == params.key", message: "The keys are {keys}."}
      - {name: calm, require: size(risks) == 0, else: warn, message: "The risks are {risks}."}
      - {name: numbers, require: "notes.texts.all(k, int(notes.texts[k]) > 0)", else: warn}
  typed: {params: t.Pay}
events:
  note: {data: t.Note, steps: [{set: {"notes.texts[data.key]": data.text}}]}
"""


def test_two_processes_give_the_same_verdicts_and_findings(tmp_path):
    policy, keys = write_policy(tmp_path, ITERATING, PROTO), list("qwertyuiopasdfgh")
    risk = dict.fromkeys(keys, 0.5)
    calls = batch(
        opening(),
        *(note(key, "1") for key in keys),
        *(proposal("first", {"key": key, "text": ""}, risk=risk) for key in keys),
        proposal("typed", risk),
    )

    def judged(seed):
        with spawned(policy, tmp_path / seed, env={"PYTHONHASHSEED": seed}) as sidecar:
            results = sidecar.agent.Batch(calls).results
        decisions = [result.propose.decision for result in results if result.HasField("propose")]
        return [(d.verdict, d.reason, d.message, list(d.findings)) for d in decisions]

    first = judged("1")
    assert judged("2") == first
    assert [reason for _, reason, _, _ in first].count(0) == 1
    with spawned(policy, tmp_path / "1", env={"PYTHONHASHSEED": "3"}) as sidecar:
        assert len(verified_stream(sidecar)) == len(calls.calls) + 1
