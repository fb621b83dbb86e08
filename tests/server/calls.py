"""Requests in few words, and a small policy to send them to."""

import asyncio
import contextlib
import json
import threading
import uuid
from unittest import mock

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import audit_service_pb2 as audit
from statelatch.v1 import record_pb2
from tests.support.policies import policy_from
from tests.support.script import as_text

# For a call that must get somewhere before its deadline passes, even on a slow machine.
DEADLINE_S = 5
# As `failure` gives them.
INVALID = ("INVALID_ARGUMENT", "INVALID_REQUEST")
BAD_TOKEN = ("UNAUTHENTICATED", "BAD_TOKEN")
NO_ROLE = ("PERMISSION_DENIED", "ROLE_REQUIRED")

PROTO = """
message Account { int64 spent = 1; }
message Notes { map<string, string> texts = 1; int64 paid = 2; }
message Pay { int64 amount = 1 [(buf.validate.field).int64.gte = 0]; optional bool urgent = 2; }
message Receipt { int64 paid = 1; }
message Note { string key = 1; string text = 2; }
"""
YAML = """
constants: {limit: 100, bonus: 0}
entities:
  notes: {type: t.Notes}
  account: {type: t.Account, shared_by: session.subject}
initial: open
states:
  open: {actions: [look, pay, ask, finish]}
  done: {final: true}
limits: {corrections: 100000, strikes: 100000, review_timeout: 1h}
actions:
  look: {lookup: true, params: json, timeout: 10m}
  pay:
    params: t.Pay
    result: t.Receipt
    timeout: 10m
    guards:
      - name: within_limit
        require: account.spent + params.amount <= limit
    reserve: {account.spent: params.amount}
    on_success:
      - set: {notes.paid: result.paid + bonus}
  ask:
    guards:
      - {name: never, require: "false", else: review}
  finish:
    on_success:
      - goto: done
events:
  note:
    data: t.Note
    steps:
      - set:
          notes.texts[data.key]: data.text
  forget:
    data: t.Note
    steps:
      - delete: ["notes.texts[data.key]"]
"""


def shop(**settings):
    return policy_from(YAML, PROTO, **settings)


def bearer(token):
    return (("authorization", f"Bearer {token}"),)


def opening(session_id="s1", subject="u1", **more):
    return pb.OpenSessionRequest(session_id=session_id, subject=subject, **more)


def proposal(action="look", params=None, session_id="s1", request_id=None, **more):
    return pb.ProposeRequest(
        session_id=session_id,
        request_id=uuid.uuid4().hex if request_id is None else request_id,
        call=pb.Call(action=action, params_json=as_text({} if params is None else params)),
        **more,
    )


def raw(text):
    """A proposal that is the model's output, unparsed."""
    return pb.ProposeRequest(session_id="s1", request_id=uuid.uuid4().hex, model_output=text)


def event(name, data=None, session_id="s1", request_id=None):
    return pb.SendEventRequest(
        session_id=session_id,
        request_id=uuid.uuid4().hex if request_id is None else request_id,
        event=name,
        data_json=as_text(data or {}),
    )


def note(key, text, session_id="s1"):
    return event("note", {"key": key, "text": text}, session_id)


def report(decision, result="", **other):
    content = other or {"result_text": as_text(result)}
    return pb.ReportRequest(decision_id=decision.decision_id, **content)


def batch(*requests):
    names = {field.message_type.name: field.name for field in pb.BatchCall.DESCRIPTOR.fields}
    return pb.BatchRequest(calls=[{names[type(r).__name__]: r} for r in requests])


def watching(cursor="", from_now=False, **wanted):
    selection = record_pb2.RecordFilter(**wanted)
    return audit.WatchRecordsRequest(cursor=cursor, from_now=from_now, filter=selection)


async def propose(sidecar, *arguments, **options):
    return (await sidecar.agent.Propose(proposal(*arguments, **options))).decision


async def session(sidecar, session_id="s1"):
    return (await sidecar.agent.GetSession(pb.GetSessionRequest(session_id=session_id))).session


async def entity(sidecar, name, session_id="s1"):
    return json.loads((await session(sidecar, session_id)).entities[name].value_json)


async def records(sidecar, *, reveal=False, page_size=1000, **wanted):
    request = audit.ListRecordsRequest(filter=wanted, reveal=reveal, page_size=page_size)
    found = []
    while True:
        page = await sidecar.audit.ListRecords(request, metadata=sidecar.admin)
        found += page.records
        request.page_token = page.next_page_token
        if not page.next_page_token:
            return found


async def take(stream, count):
    """At least so many records of a stream, and the cursor after them."""
    found = []
    while len(found) < count:
        response = await stream.read()
        found += response.records
    return found, response.cursor


async def assert_intact(sidecar):
    request = audit.VerifyLedgerRequest(decisions=True)
    found = await sidecar.audit.VerifyLedger(request, metadata=sidecar.admin)
    assert found.intact, found.problems
    return found


async def failure(call):
    """The code and `ErrorInfo` reason of a call that fails."""
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    status = await rpc_status.aio.from_call(call)
    assert status, raised.value
    info = error_details_pb2.ErrorInfo()
    assert status.details[0].Unpack(info)
    assert info.domain == "statelatch"
    assert raised.value.trailing_metadata()["statelatch-reason"] == info.reason
    return raised.value.code().name, info.reason


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


class Writer:
    """Stands in for a SQLite sidecar's connection, so that a test can replace its methods."""

    def __init__(self, sidecar):
        self.real, sidecar.runtime.store.writer = sidecar.runtime.store.writer, self

    def __getattr__(self, name):
        return getattr(self.real, name)


@contextlib.contextmanager
def paused_commit(sidecar):
    """Stop the next commit between its writes and its end. Gives an event, set once it is there."""
    reached, resume, loop = asyncio.Event(), threading.Event(), asyncio.get_running_loop()
    store = sidecar.runtime.store

    def pause():
        loop.call_soon_threadsafe(reached.set)
        resume.wait()

    async def fetch(query, *values, **options):
        if query == "COMMIT":
            # The server would end a transaction that a slow test keeps silent for a few seconds.
            await store.connection.fetch("SET LOCAL idle_in_transaction_session_timeout = 0")
            await asyncio.to_thread(pause)
        return await type(store.connection).fetch(store.connection, query, *values, **options)

    if store.shared:
        patch = mock.patch.object(store.connection, "fetch", fetch)
    else:
        writer = Writer(sidecar)
        patch = mock.patch.object(writer, "commit", lambda: (pause(), writer.real.commit()))
    try:
        with patch:
            yield reached
    finally:
        resume.set()
