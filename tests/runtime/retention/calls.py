"""A policy with entities that are shared in each way, and retention's calls in few words."""

import asyncio
import contextlib
import gzip
import hashlib
import json
import re
import subprocess

import msgspec
import zstandard

from statelatch.v1 import admin_service_pb2 as admin
from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import audit_service_pb2 as audit
from statelatch_sidecar.ledger.compression import DICTIONARY
from statelatch_sidecar.runtime.retention.schedule import (
    DAY_US,
    RetentionSchedule,
    RetentionSettings,
)
from tests.ledger import files
from tests.server.calls import opening, propose, report
from tests.server.people import correct, get_entity
from tests.support import postgres
from tests.support.policies import policy_from

DAY_S = 86_400
PROTO = """
message Notes { map<string, string> texts = 1; }
message Customer { int64 used = 1; string address = 2; string pin = 3 [debug_redact = true]; }
message Tenant { int64 used = 1; map<string, string> codes = 2 [debug_redact = true]; }
message Pay { int64 amount = 1; }
message Note { string key = 1; string text = 2; }
"""
YAML = """
constants: {credit: 100, budget: 1000}
entities:
  notes: {type: t.Notes}
  customer: {type: t.Customer, shared_by: session.subject}
  member: {type: t.Customer, shared_by: "session.attributes.tenant + '/' + session.subject"}
  tenant: {type: t.Tenant, shared_by: session.attributes.tenant}
initial: open
states:
  open: {actions: [look, pay, ask, forbidden, finish]}
  done: {final: true}
limits: {scope: subject, strikes: 2, review_timeout: 90d, agent: {trips: 4, window: 10d}}
actions:
  look: {lookup: true, timeout: 90d}
  pay:
    params: t.Pay
    timeout: 90d
    guards:
      - {name: within_credit, require: customer.used + params.amount <= credit}
      - {name: within_budget, require: tenant.used + params.amount <= budget}
    reserve: {customer.used: params.amount, member.used: params.amount, tenant.used: params.amount}
  ask:
    timeout: 90d
    guards: [{name: cheap, require: "tenant.used < 0", else: review}]
  forbidden:
    guards: [{name: never, require: "false", alert: true}]
  finish:
    on_success: [{goto: done}]
events:
  note:
    data: t.Note
    steps: [{set: {"notes.texts[data.key]": data.text}}]
  forget:
    data: t.Note
    steps: [{delete: ["notes.texts[data.key]"]}]
"""


def firm(**settings):
    return policy_from(YAML, PROTO, **settings)


def begin(sidecar, session_id="s1", subject="u1", tenant="acme", **attributes):
    request = opening(session_id, subject, attributes={"tenant": tenant, **attributes})
    return sidecar.agent.OpenSession(request)


def close(sidecar, session_id="s1"):
    return sidecar.agent.CloseSession(pb.CloseSessionRequest(session_id=session_id))


async def pay(sidecar, amount, session_id="s1", **more):
    decision = await propose(sidecar, "pay", {"amount": amount}, session_id, **more)
    if decision.HasField("grant"):
        await sidecar.agent.Report(report(decision, "ok"))
    return decision


async def shared(sidecar, entity, key):
    found = await get_entity(sidecar, entity, shared_key=key, reveal=True)
    return json.loads(found.entity.value_json)


async def amend(sidecar, entity, key, **fields):
    """A correction by shared key, whatever versions the fields have reached."""
    versions = (await get_entity(sidecar, entity, shared_key=key)).entity.field_versions
    expected = {name: versions.get(name, 0) for name in fields}
    return await correct(sidecar, entity, fields, shared_key=key, expected_versions=expected)


def erase(sidecar, subject="u1", comment="request 1042", session_id=""):
    subject = "" if session_id else subject
    request = admin.EraseSubjectRequest(subject=subject, session_id=session_id, comment=comment)
    return sidecar.administer.EraseSubject(request, metadata=sidecar.admin)


def list_sessions(sidecar, **request):
    asked = admin.ListSessionsRequest(**request)
    return sidecar.administer.ListSessions(asked, metadata=sidecar.admin)


async def session_ids(sidecar, **request):
    return [session.session_id for session in (await list_sessions(sidecar, **request)).sessions]


def list_records(sidecar, **request):
    return sidecar.audit.ListRecords(audit.ListRecordsRequest(**request), metadata=sidecar.admin)


async def problems(sidecar):
    request = audit.VerifyLedgerRequest(decisions=True)
    found = await sidecar.audit.VerifyLedger(request, metadata=sidecar.admin)
    return [problem.message for problem in found.problems]


def archives_of(sidecar):
    return sidecar.data / "archives"


async def round_after(sidecar, days, *, bodies_days=30, finished_days=None):
    sidecar.clock.advance(days * DAY_S)
    kept = (None if span is None else span * DAY_US for span in (bodies_days, finished_days))
    await RetentionSchedule(
        sidecar.runtime, RetentionSettings(archives_of(sidecar), DAY_US, *kept)
    ).run()


def archived(*folders):
    """Each line of each archive, oldest first, once its digests have been made again."""
    lines = []
    paths = [path for folder in folders for path in folder.glob("*.jsonl.gz")]
    for path in sorted(paths, key=lambda path: path.name):
        for text in gzip.decompress(path.read_bytes()).splitlines():
            line, raw = json.loads(text), msgspec.json.decode(text, type=dict[str, msgspec.Raw])
            assert hashlib.sha256(raw["header"]).hexdigest() == line["hash"]
            if line["body"] is not None:
                digest = hashlib.sha256(bytes.fromhex(line["salt"]) + raw["body"]).hexdigest()
                assert digest == line["header"]["body_digest"]
            lines.append(line)
    return lines


def sql(sidecar, store_url, statement):
    """`{}` stands before a table's name."""
    if store_url:
        return postgres.sql(store_url, statement.replace("{}", "statelatch."))
    return [tuple(row.values()) for row in files.sql(sidecar.data, statement.replace("{}", ""))]


def dump(url, *options):
    """With `bytea` as text, so that a person or a search can read it."""
    command = [postgres.programs() / "pg_dump", *options, f"{url}?options=-cbytea_output%3Descape"]
    return subprocess.run(command, capture_output=True, check=True).stdout


async def traces(sidecar, store_url, *texts, in_archives=True):
    """The texts that are in the data folder or the database: plain, in base64 or compressed."""
    paths = [path for path in sorted(sidecar.data.rglob("*")) if path.is_file()]
    archives = [path for path in paths if path.suffix == ".gz"]
    # Closing one of the files in this process would release SQLite's locks on it.
    others = ["cat", *(path for path in paths if path not in archives)]
    stored = subprocess.run(others, capture_output=True, check=True).stdout
    if store_url:
        stored += await asyncio.to_thread(dump, store_url)
        bodies = postgres.sql(store_url, "SELECT body FROM statelatch.records WHERE body > ''")
        stored += b"".join(body for (body,) in bodies)
    stored += b"".join(_frames(stored))
    if in_archives:
        stored += b"".join(gzip.decompress(path.read_bytes()) for path in archives)
    return {text for text in texts if any(form in stored for form in _forms(text.encode()))}


def _frames(stored):
    """The content of each zstd frame, whether or not a row still owns it."""
    words = zstandard.ZstdCompressionDict(DICTIONARY, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
    decompressor, view = zstandard.ZstdDecompressor(dict_data=words), memoryview(stored)
    for start in re.finditer(re.escape(zstandard.FRAME_HEADER), stored):
        with contextlib.suppress(zstandard.ZstdError):
            yield decompressor.decompressobj().decompress(view[start.start() :][:20_000])


def _forms(data):
    yield data
    for skipped in range(3):
        whole = data[skipped : len(data) - (len(data) - skipped) % 3]
        yield msgspec.json.encode(whole).strip(b'"')
