import asyncio
import json
import random

import grpc
import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2 as d
from statelatch_sidecar.domain import limits
from tests.server.calls import (
    INVALID,
    PROTO,
    YAML,
    assert_intact,
    batch,
    event,
    failure,
    note,
    opening,
    paused_commit,
    proposal,
    propose,
    raw,
    records,
    report,
    until,
)
from tests.support.policies import policy_from
from tests.support.sidecars import served

MALFORMED = [
    *["", " ", "null", "[]", "7", '"text"', "{", "\0", "\ufeff", "```json\n{", "{} {}"],
    *['{"amount": NaN}', '{"amount": 1e999}', '{"amount": 1, "amount": 2}', '{"amount": "1"}'],
    *['{"amount": "\\ud800"}', '{"\\udfff": 1}', '{"amount": "\\u0000"}', '{"": {"": null}}'],
    *['{"amount": 1e-999}', '{"amount": 1e30}', '{"amount": 18446744073709551616}'],
    '{"amount": %s}' % ("9" * 5000),
    '{"amount": %s}' % ("9" * 400),
    '{"amount": %s}' % ("[" * 50_000),
    '{"amount": %s}' % ("[" * 40 + "]" * 40),
    json.dumps({f"field{n}": n for n in range(5000)}),
]


async def test_a_malformed_proposal_is_a_recorded_denial(sidecar):
    requests = [pb.ProposeRequest(session_id="s1", request_id="nothing")]
    requests += [proposal(action) for action in ("", "\0", "\x1b[2J", "动" * 100_000)]
    for text in MALFORMED:
        wrapped = '{"action": "pay", "params": %s}' % text  # noqa: UP031
        requests += [proposal("pay", text), raw(text), raw(wrapped)]
    for request in requests:
        decision = (await sidecar.agent.Propose(request)).decision
        assert decision.verdict == d.VERDICT_DENY, str(request)[:200]
    assert len(await records(sidecar, verdicts=["VERDICT_DENY"])) == len(requests)
    await assert_intact(sidecar)


async def test_a_valid_call_cut_at_any_byte_is_denied(sidecar):
    whole = '{"action": "pay", "params": {"amount": 10, "urgent": false}}'
    cuts = [raw(whole[:size]) for size in range(len(whole) + 1)]
    results = (await sidecar.agent.Batch(batch(*cuts))).results
    verdicts = [result.propose.decision.verdict for result in results]
    assert verdicts == [d.VERDICT_DENY] * len(whole) + [d.VERDICT_ALLOW]


@pytest.mark.parametrize("mode", ["", "mode: shadow"], ids=["enforced", "shadow"])
async def test_no_text_in_params_results_or_events_fails_a_call(data, mode):
    chance = random.Random(1)
    async with served(policy_from(YAML + mode, PROTO), data) as sidecar:
        for number, text in enumerate(MALFORMED):
            session_id = f"s{number}"
            await sidecar.agent.OpenSession(opening(session_id))
            for name in ("note", "user_message"):
                await sidecar.agent.SendEvent(
                    event(name, text.replace("amount", "text"), session_id)
                )
            for call in [("look", text), ("absent", text), ("pay", text), ("pay", {"amount": 0})]:
                decision = await propose(sidecar, *call, session_id)
                if decision.HasField("grant"):
                    result = chance.choice(MALFORMED).replace("amount", "paid")
                    await sidecar.agent.Report(report(decision, result))
        await assert_intact(sidecar)


async def test_bytes_that_are_no_request_are_an_invalid_argument(sidecar):
    call = sidecar.channel.unary_unary("/statelatch.v1.AgentService/Propose")
    not_utf8 = raw("zz").SerializeToString().replace(b"zz", b"\xff\xfe")
    for data in (b"\xff\xff\xff", not_utf8):
        assert await failure(call(data)) == INVALID


async def test_content_past_its_limit_is_refused_and_not_stored(sidecar):
    text = "x" * (limits.RESULT_BYTES + 1)
    assert (await propose(sidecar, "look", {"a": text})).reason == d.REASON_MALFORMED_OUTPUT
    sent = await sidecar.agent.SendEvent(note("a", text))
    assert sent.decision.reason == d.REASON_INVALID_DATA
    assert (await sidecar.agent.Report(report(await propose(sidecar), text))).findings
    assert sum(record.ByteSize() for record in await records(sidecar)) < 100 * limits.KIB


async def test_an_entity_cannot_grow_past_its_limit(sidecar):
    notes = [note(str(n), "x" * (limits.ENTITY_BYTES // 5)) for n in range(5)]
    reasons = [(await sidecar.agent.SendEvent(sent)).decision.reason for sent in notes]
    assert reasons == [d.REASON_UNSPECIFIED] * 4 + [d.REASON_STEP_FAILED]


async def test_open_lookups_are_bounded(sidecar):
    lookups = batch(*(proposal() for _ in range(limits.OPEN_LOOKUPS + 1)))
    reasons = [r.propose.decision.reason for r in (await sidecar.agent.Batch(lookups)).results]
    assert reasons == [d.REASON_UNSPECIFIED] * limits.OPEN_LOOKUPS + [d.REASON_BUSY]


async def test_a_request_or_a_batch_past_its_limit_is_refused_whole(sidecar):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await sidecar.agent.Propose(raw("x" * limits.REQUEST_BYTES))
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    many = batch(*[proposal()] * (limits.BATCH_CALLS + 1))
    assert await failure(sidecar.agent.Batch(many)) == INVALID
    assert len(await records(sidecar)) == 2


async def test_a_call_past_the_queues_limit_is_refused_without_waiting(sidecar, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_CALLS", 3)
    with paused_commit(sidecar) as reached:
        accepted = [sidecar.agent.Propose(proposal())]
        await reached.wait()
        accepted += [sidecar.agent.Propose(proposal()) for _ in range(3)]
        await until(lambda: sidecar.runtime.queue._waiting_commands == 3)
        refused = await failure(sidecar.agent.Propose(proposal()))
    assert refused == ("RESOURCE_EXHAUSTED", "OVERLOADED")
    await asyncio.gather(*accepted)
    assert (await propose(sidecar)).verdict == d.VERDICT_ALLOW
