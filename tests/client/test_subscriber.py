"""The subscriber, against a real sidecar and against one that lies about a real ledger."""

import contextlib
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import islice

import grpc
import pytest

from statelatch import ChainBroken, Client, SidecarError, Subscriber
from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1.audit_service_pb2_grpc import (
    AuditServiceServicer,
    add_AuditServiceServicer_to_server,
)
from statelatch.v1.record_pb2 import RECORD_KIND_DECISION, LedgerRecord, RecordFilter
from tests.client.bank import RENT, Teller
from tests.support.sidecars import spawned

BODY = {"number", "body_dropped", "message", "findings", "changes", "body_json", "body_omitted"}


def work(address, session_id):
    """Writes four records."""
    with Client(address) as client:
        session = client.open_session(session_id)
        session.run("pay", {"payee": "nobody", "cents": 1}, Teller())
        session.run("pay", RENT, Teller())


def take(records, count):
    return [record.sequence for record in islice(records, count)]


@pytest.fixture(scope="module")
def honest(bank_policy, tmp_path_factory):
    with spawned(bank_policy, tmp_path_factory.mktemp("honest") / "data") as served:
        work(served.address, "一")
        work(served.address, "two")
        yield served


@pytest.fixture
def ledger(honest):
    return list(honest.audit.ListRecords(pb.ListRecordsRequest(), metadata=honest.admin).records)


@pytest.fixture
def position(tmp_path):
    return tmp_path / "position"


@pytest.fixture
def read(position):
    """Subscribes to a sidecar that streams these records, two at a time, whatever the cursor."""

    def read(records, seen=None, **options):
        class Liar(AuditServiceServicer):
            def WatchRecords(self, request, context):
                for start in range(0, len(records), 2):
                    yield pb.WatchRecordsResponse(records=records[start : start + 2], cursor="c")
                context.abort(grpc.StatusCode.OUT_OF_RANGE, "that is all")

        seen = [] if seen is None else seen
        with ThreadPoolExecutor(1) as threads:
            server = grpc.server(threads)
            add_AuditServiceServicer_to_server(Liar(), server)
            address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
            server.start()
            try:
                with (
                    Subscriber(position, address, **options) as subscriber,
                    contextlib.suppress(SidecarError),
                ):
                    for record in subscriber:
                        seen.append(record.sequence)
            finally:
                server.stop(None).wait()
        return seen

    return read


def rewrite(record, **members):
    """Change a record so that it agrees with itself."""
    record.header = json.dumps(json.loads(record.header) | members).encode()
    record.hash = hashlib.sha256(record.header).digest()
    for name, value in members.items():
        setattr(record, name, bytes.fromhex(value) if name == "previous_hash" else value)


def rechain(records, start):
    for place in range(start, len(records)):
        rewrite(records[place], sequence=place + 1, previous_hash=records[place - 1].hash.hex())


def test_it_goes_on_after_either_side_restarts(bank_policy, tmp_path, position):
    address, data = f"unix:{tmp_path}/s", tmp_path / "data"
    with contextlib.ExitStack() as stack:
        with spawned(bank_policy, data, listen=address) as sidecar:
            work(address, "one")
            records = iter(stack.enter_context(Subscriber(position, address, token=sidecar.token)))
            assert take(records, 5) == [1, 2, 3, 4, 5]
            sidecar.process.kill()
        with ThreadPoolExecutor(1) as threads:
            waiting = threads.submit(take, records, 1)
            stack.enter_context(spawned(bank_policy, data, listen=address))
            work(address, "two")
            assert waiting.result() == [6]
        # Record 6 was handed out, and nothing says that it was handled.
        with Subscriber(position, address, token=sidecar.token) as again:
            assert take(again, 4) == [6, 7, 8, 9]


def test_another_ledger_does_not_fit_the_position(honest, sidecar, position):
    with Subscriber(position, honest.address, token=honest.token) as subscriber:
        records = iter(subscriber)
        take(records, 9)
        subscriber.close()
        assert list(records) == []
    with (
        Subscriber(position, sidecar.address, token=sidecar.token) as subscriber,
        pytest.raises(ChainBroken, match="no longer holds"),
    ):
        take(subscriber, 1)


def test_an_honest_stream_passes(read, ledger):
    assert read(ledger) == list(range(1, 10))


def test_an_altered_header_is_caught_before_it_is_handed_out(read, ledger):
    ledger[2].header, seen = ledger[2].header.replace(b'"deny"', b'"allow"'), []
    with pytest.raises(ChainBroken, match="record 3 of chain 1 was altered"):
        read(ledger, seen)
    assert seen == [1, 2]


@pytest.mark.parametrize("field", sorted(set(LedgerRecord.DESCRIPTOR.fields_by_name) - BODY))
def test_every_field_outside_the_body_must_agree_with_the_header(read, ledger, field):
    value = getattr(ledger[2], field)
    if field == "time":
        value.seconds += 1
    else:
        setattr(ledger[2], field, value + {int: 1, str: "x", bytes: b"x"}[type(value)])
    with pytest.raises(ChainBroken, match="was altered"):
        read(ledger)


@pytest.mark.parametrize("header", [b"[]", b"\xff", b'{"chain": 1, "chain": 1}'])
def test_a_header_must_be_one_plain_object(read, header):
    record = LedgerRecord(header=header, hash=hashlib.sha256(header).digest())
    with pytest.raises(ChainBroken, match="not a JSON object"):
        read([record])


def test_a_kind_from_a_later_release_passes_only_with_a_new_number(read, ledger):
    first = ledger[0]
    first.header = first.header.replace(b'"policy"', b'"novelty"', 1)
    first.hash = hashlib.sha256(first.header).digest()
    with pytest.raises(ChainBroken, match="`kind`"):
        read([first])
    first.kind = 999
    assert read([first]) == [1]


@pytest.mark.parametrize("place", [0, 3, 4])
def test_a_dropped_record_is_caught(read, ledger, place):
    del ledger[place]
    with pytest.raises(ChainBroken, match=f"record {place + 1} is missing"):
        read(ledger)


def test_a_repeated_record_is_caught(read, ledger):
    with pytest.raises(ChainBroken, match="out of order"):
        read([*ledger[:3], ledger[2]])


def test_a_record_that_was_hashed_again_is_caught_by_the_next(read, ledger):
    rewrite(ledger[2], actor="someone")
    with pytest.raises(ChainBroken, match="record 4 of chain 1 is on a fork"):
        read(ledger)


def test_a_rechained_history_is_caught_only_by_one_who_saw_the_first(read, ledger, position):
    forged = deepcopy(ledger)
    del forged[2]
    rechain(forged, 2)
    assert read(ledger[:4]) == [1, 2, 3, 4]
    saved = position.read_bytes()
    with pytest.raises(ChainBroken, match="record 5 of chain 1 is on a fork"):
        read(forged[4:])
    assert position.read_bytes() == saved
    position.unlink()
    assert len(read(forged)) == 8


def test_a_filter_permits_gaps_and_nothing_else(honest, read, ledger, position):
    wanted = RecordFilter(kinds=[RECORD_KIND_DECISION])
    with Subscriber(None, honest.address, token=honest.token, filter=wanted) as subscriber:
        assert take(subscriber, 4) == [3, 4, 7, 8]
    rewrite(ledger[2], actor="someone")
    with pytest.raises(ChainBroken, match="fork"):
        read(ledger[2:4], filter=wanted)
    with pytest.raises(ValueError, match="saved with a filter"):
        Subscriber(position)


def test_what_goes_wrong_is_named(honest, position, tmp_path):
    with Subscriber(None, honest.address) as subscriber, pytest.raises(SidecarError) as raised:
        take(subscriber, 1)
    assert raised.value.reason == "ROLE_REQUIRED"
    absent = Subscriber(None, f"unix:{tmp_path}/absent", timeout_s=0.1)
    with absent, pytest.raises(SidecarError, match="no answer from a sidecar"):
        take(absent, 1)
    position.write_text("notes")
    with pytest.raises(ValueError, match="not a subscriber's position"):
        Subscriber(position)
    assert position.read_text() == "notes"
