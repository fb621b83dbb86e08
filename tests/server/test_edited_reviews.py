"""An edited review through a restart, retention and an erasure."""

import json

from statelatch.v1 import audit_service_pb2 as audit
from tests.runtime.retention.calls import erase, round_after
from tests.server import people
from tests.server.calls import assert_intact, opening, propose, records, report
from tests.support.policies import policy_from
from tests.support.sidecars import served

PROTO = "message Send { string payee = 1; string pin = 2 [debug_redact = true]; }"
YAML = """
initial: open
states: {open: {actions: [send]}}
limits: {review_timeout: 90d}
searchable: [payee]
actions:
  send:
    params: t.Send
    summary: Send to {params.payee} with {params.pin}.
    guards: [{name: known, require: params.payee == params.pin, else: review}]
"""
EDIT = {"payee": "second-payee", "pin": "second-pin"}


async def edited(sidecar):
    await sidecar.agent.OpenSession(opening("s1", "u1"))
    asked = await propose(sidecar, "send", {"payee": "first-payee", "pin": "first-pin"})
    await people.resolve(sidecar, asked.decision_id, params_json=json.dumps(EDIT))
    return asked.decision_id


async def found(sidecar, text):
    reply = await sidecar.audit.Search(audit.SearchRequest(text=text), metadata=sidecar.admin)
    return len(reply.value_matches)


async def test_an_edit_outlasts_a_restart_and_retention(data, store_url):
    policy = policy_from(YAML, PROTO)
    async with served(policy, data, store_url=store_url) as sidecar:
        decision_id = await edited(sidecar)
    async with served(policy, data, store_url=store_url) as sidecar:
        await round_after(sidecar, 31)
        granted = await people.claim(sidecar, decision_id)
        assert json.loads(granted.grant.params_json) == EDIT
        await assert_intact(sidecar)


async def test_an_edit_is_masked_and_erased_like_the_call(data, store_url):
    async with served(policy_from(YAML, PROTO), data, store_url=store_url) as sidecar:
        await sidecar.agent.Report(report(await people.claim(sidecar, await edited(sidecar))))
        written = await records(sidecar)
        requests = (audit.ExplainRecordRequest(number=record.number) for record in written)
        explained = [await sidecar.audit.ExplainRecord(r, metadata=sidecar.admin) for r in requests]
        assert "second-payee" in str(explained) and "-pin" not in str([written, explained])
        assert await found(sidecar, "second-payee") == 1

        await erase(sidecar, "u1")
        assert "-payee" not in str(await records(sidecar))
        assert await found(sidecar, "second-payee") == 0
        await assert_intact(sidecar)
