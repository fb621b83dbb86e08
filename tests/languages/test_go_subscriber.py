"""The audit subscriber in clients/go/examples, against a real sidecar and one that lies."""

import contextlib
import hashlib
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1.agent_service_pb2 import OpenSessionRequest
from statelatch.v1.audit_service_pb2_grpc import (
    AuditServiceServicer,
    add_AuditServiceServicer_to_server,
)
from tests.languages.tools import POLICY, blocks, require, shell
from tests.support import ROOT
from tests.support.postgres import writing_to
from tests.support.sidecars import spawned


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the subscriber, built as the manual says."""
    require("go")
    folder = tmp_path_factory.mktemp("subscriber")
    shell(
        blocks("guides/languages.md", "An audit subscriber")[0],
        cwd=folder,
        env={"CLONE": str(ROOT)},
    )
    return folder


@pytest.fixture
def subscribe(folder, tmp_path):
    """Starts the subscriber as the manual says, in the folder that holds `statelatch-data`."""
    (tmp_path / "subscriber").symlink_to(folder / "subscriber")
    command = ["bash", "-c", "exec " + blocks("guides/languages.md", "An audit subscriber")[1]]
    with contextlib.ExitStack() as stack:

        def subscribe(address):
            env = {**os.environ, "STATELATCH_SIDECAR": address}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=env, **pipes))
            stack.callback(process.kill)
            return process

        yield subscribe


def open_sessions(sidecar, *ids):
    for session_id in ids:
        sidecar.agent.OpenSession(OpenSessionRequest(session_id=session_id), wait_for_ready=True)


def ledger(sidecar):
    return sidecar.audit.ListRecords(pb.ListRecordsRequest(), metadata=sidecar.admin).records


def catch_up(subscriber, sidecar, printed):
    """Read until the subscriber has printed, and then saved, the ledger's last record."""
    records = ledger(sidecar)
    while len(printed) < len(records):
        printed.append(subscriber.stdout.readline().rstrip(b"\n"))
    assert printed == [record.header for record in records]
    saved = sidecar.data.with_name("position.json")
    while not (saved.exists() and records[-1].hash.hex() in saved.read_text()):
        assert subscriber.poll() is None
        time.sleep(0.02)


def test_it_resumes_after_either_side_restarts_and_refuses_another_ledger(
    subscribe, tmp_path, kept_address
):
    data, printed = tmp_path / "statelatch-data", []
    with spawned(POLICY, data, listen=kept_address) as sidecar:
        address = sidecar.address
        subscriber = subscribe(address)
        open_sessions(sidecar, "first", "会话")
        catch_up(subscriber, sidecar, printed)

        subscriber.kill()
        subscriber.wait()
        open_sessions(sidecar, "while the subscriber was away")
        subscriber = subscribe(address)
        catch_up(subscriber, sidecar, printed)
        sidecar.process.kill()

    for session_id in ("after a crash", "after a stop"):
        with spawned(POLICY, data, listen=address) as sidecar:
            open_sessions(sidecar, session_id)
            catch_up(subscriber, sidecar, printed)

    for file in data.glob("ledger.db*"):
        file.unlink()
    with spawned(POLICY, data, listen=address):
        output, errors = subscriber.communicate()
    assert (subscriber.returncode, output) == (1, b"")
    assert b"the chain is broken" in errors


def test_it_follows_every_chain_of_a_fleet(subscribe, tmp_path, database):
    printed = []
    with spawned(POLICY, tmp_path / "statelatch-data", "--store", database) as sidecar:
        for part in ("before its restart", "after it"):
            subscriber = subscribe(sidecar.address)
            for chain in (2, 1, 3):
                with writing_to(database, chain):
                    open_sessions(sidecar, f"{part} in {chain}")
            catch_up(subscriber, sidecar, printed)
            subscriber.kill()
            subscriber.wait()
    assert [json.loads(header)["chain"] for header in printed] == [1, 2, 1, 3, 2, 1, 3]


@pytest.fixture(scope="module")
def records(scenario_sidecar):
    open_sessions(scenario_sidecar, "one", "two", "three", "four")
    return ledger(scenario_sidecar)[:5]


@pytest.fixture
def liar(tmp_path):
    """A sidecar that streams `liar.records` one at a time, from the place that its cursor names."""

    class Liar(AuditServiceServicer):
        def WatchRecords(self, request, context):
            for place in range(int(request.cursor or 0), len(self.records)):
                yield pb.WatchRecordsResponse(records=[self.records[place]], cursor=str(place + 1))
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "that was all")

    (tmp_path / "statelatch-data").mkdir()
    (tmp_path / "statelatch-data" / "admin.token").write_text("any")
    liar = Liar()
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads)
        add_AuditServiceServicer_to_server(liar, server)
        liar.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        yield liar
        server.stop(None).wait()


def forged(record, *, rehash, **members):
    header = json.dumps(json.loads(record.header) | members).encode()
    digest = hashlib.sha256(header).digest() if rehash else record.hash
    return type(record)(header=header, hash=digest, sequence=record.sequence)


LIES = {
    "a changed header": (
        lambda r: [*r[:2], forged(r[2], actor="nobody", rehash=False), *r[3:]],
        "record 3 does not match its hash",
    ),
    "a changed header with a new hash": (
        lambda r: [r[0], forged(r[1], actor="nobody", rehash=True), *r[2:]],
        "record 3 does not follow the one before it",
    ),
    "a gap": (lambda r: [*r[:2], *r[3:]], "expected record 3, got 4"),
    "a gap that was renumbered": (
        lambda r: [*r[:2], forged(r[3], sequence=3, rehash=True)],
        "record 3 does not follow the one before it",
    ),
    "a chain without its start": (
        lambda r: [*r[:2], forged(r[2], chain=2, rehash=True)],
        "in chain 2, expected record 1, got 3",
    ),
    "a repeat": (lambda r: [*r[:2], *r[1:]], "expected record 3, got 2"),
}


@pytest.mark.parametrize(("lie", "complaint"), LIES.values(), ids=LIES)
def test_it_stops_at_a_lie_also_after_a_restart(subscribe, liar, records, lie, complaint):
    liar.records = lie(list(records))
    for expected in (liar.records[:2], []):
        subscriber = subscribe(liar.address)
        output, errors = subscriber.communicate()
        assert output.splitlines() == [record.header for record in expected]
        assert subscriber.returncode == 1
        assert complaint in errors.decode()


def test_a_damaged_position_is_not_a_fresh_start(subscribe, liar, records, tmp_path):
    liar.records = records
    (tmp_path / "position.json").write_text("{}")
    subscriber = subscribe(liar.address)
    output, errors = subscriber.communicate()
    assert (subscriber.returncode, output) == (2, b"")
    assert b"position.json does not hold a saved position" in errors
