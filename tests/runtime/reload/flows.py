"""A flow of three steps, the same grown to five, and a host that walks either."""

import itertools
import json

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import VERDICT_ALLOW
from statelatch.v1.record_pb2 import RECORD_KIND_ALERT
from statelatch_sidecar.policy.loader import load_policy
from tests.server.calls import records, until
from tests.support.waiting import at_least

PROTO = """
    message Job { int64 paid_cents = 1; string note = 2; Detail detail = 3; }
    message Detail { int32 count = 1; }
    message Account { int64 spent_cents = 1; }
    message Pay { int64 cents = 1; }
"""
THREE = """
entities:
  job: {type: t.Job}
  account: {type: t.Account, shared_by: session.subject}
initial: new
states:
  new: {actions: [start]}
  started: {actions: [pay]}
  paid: {actions: [finish]}
  done: {final: true}
actions:
  start: {on_success: [{goto: started, set: {job.detail.count: "1"}}]}
  pay:
    params: t.Pay
    guards:
      - {name: small, require: params.cents < 100, else: review}
      - {name: once, require: session.successes.pay == 0}
    reserve: {account.spent_cents: params.cents}
    on_success: [{goto: paid, set: {job.paid_cents: params.cents}}]
  finish: {on_success: [{goto: done}]}
"""
FIVE = """
entities:
  job: {type: t.Job}
  account: {type: t.Account, shared_by: session.subject}
initial: new
states:
  new: {actions: [start]}
  billing: {actions: [charge], renamed_from: started}
  packing: {actions: [pack]}
  shipping: {actions: [ship]}
  shipped: {actions: [finish]}
  done: {final: true}
removed_states: {paid: packing}
actions:
  start: {on_success: [{goto: billing}]}
  charge:
    renamed_from: pay
    params: t.Pay
    guards:
      - {name: small, require: params.cents < 100, else: review}
    reserve: {account.spent_cents: params.cents}
    on_success: [{goto: packing, set: {job.paid_cents: params.cents}}]
  pack: {on_success: [{goto: shipping}]}
  ship: {on_success: [{goto: shipped}]}
  finish:
    guards: [{name: charged_once, require: session.successes.charge == 1}]
    on_success: [{goto: done}]
"""
REQUEST_IDS = map(str, itertools.count())


class Host:
    def __init__(self, sidecar, session_id):
        self.agent, self.id = sidecar.agent, session_id

    async def open(self, *actions):
        await self.agent.OpenSession(pb.OpenSessionRequest(session_id=self.id, subject=self.id))
        for action in actions:
            await self.report(await self.propose(action))
        return self

    async def session(self):
        return (await self.agent.GetSession(pb.GetSessionRequest(session_id=self.id))).session

    async def propose(self, action, cents=5):
        params = {"cents": cents} if action in ("pay", "charge") else {}
        call = pb.Call(action=action, params_json=json.dumps(params))
        request = pb.ProposeRequest(session_id=self.id, request_id=next(REQUEST_IDS), call=call)
        return (await self.agent.Propose(request)).decision

    async def report(self, decision):
        assert decision.verdict == VERDICT_ALLOW, decision.message
        report = pb.ReportRequest(decision_id=decision.decision_id, result_text="")
        assert not (await self.agent.Report(report)).findings

    async def finish(self):
        """Do whatever the session allows next. The policy may change between the two calls."""
        while not (session := await self.session()).finished:
            decision = await self.propose(session.allowed_actions[0])
            if decision.verdict == VERDICT_ALLOW:
                await self.report(decision)
        return session


async def in_effect(sidecar, path):
    version = load_policy(path).version
    await until(lambda: sidecar.runtime.policy.version == version)


def alerts(sidecar, count=1):
    """The ledger's alerts, once it has so many."""
    return at_least(count, lambda: records(sidecar, kinds=[RECORD_KIND_ALERT]))
