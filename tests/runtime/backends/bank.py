"""One policy, whose backend is HTTP or gRPC, and a host that executes its actions."""

import contextlib
import json
import uuid

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2, record_pb2
from tests.server.calls import assert_intact, entity, opening, records
from tests.support.policies import policy_from
from tests.support.sidecars import served

TOKEN = "t0p/secret+token=="

PROTO = """
message Account {
  int32 spent = 1; int32 paid = 2; bool stale = 3; string name = 4;
  string phone = 5 [debug_redact = true]; map<string, string> tags = 6;
}
message Pay { int32 amount = 1; }
message Find { string key = 1; repeated string tags = 2; }
message Receipt { int32 paid = 1; string note = 2; int32 inventory = 3; }
message Card { string brand = 1; string number = 2 [debug_redact = true]; }
message Notify { Pay params = 1; Account account = 2; }
message Ask { string fingerprint = 1; string action = 2; }
message Passed { bool passed = 1; }
service Bank {
  rpc Charge(Pay) returns (Receipt);
  rpc Look(Find) returns (Receipt);
  rpc Tell(Notify) returns (Receipt);
  rpc Show(Find) returns (Card);
  rpc Check(Ask) returns (Passed);
}
"""
YAML = """
backends:
  bank:
    address: $BANK
    headers: {authorization: Bearer $TOKEN}
    circuit: {failures: 3, cool_off: 1m}
    SERVICE
  careful:
    address: $BANK
    check: CALL(Check)
    SERVICE
entities:
  account: {type: t.Account}
initial: open
states:
  open: {actions: [pay, hasty_pay, set_limit, checked_pay, look, cached, tell, text, show, own]}
limits: {strikes: 2}
actions:
  pay:
    backend: bank
    call: CALL(Charge)
    params: t.Pay
    result: t.Receipt
    guards:
      - {name: positive, require: params.amount > 0}
      - {name: small, require: params.amount < 100, else: review}
    reserve: {account.spent: params.amount}
    on_success:
      - set: {account.paid: account.paid + result.paid}
  hasty_pay: {backend: bank, call: CALL(Charge), params: t.Pay, timeout: 5s}
  set_limit:
    {backend: bank, call: CALL(Charge), params: t.Pay, idempotent: true, attempt_timeout: 5s}
  checked_pay: {backend: careful, call: CALL(Charge), params: t.Pay, attempts: 2}
  look: {lookup: true, backend: bank, call: CALL(Look), params: t.Find, result: t.Receipt}
  cached:
    lookup: true
    backend: bank
    call: CALL(Look)
    params: t.Find
    result: t.Receipt
    attempts: 1
    fallback: 10m
    on_success:
      - set: {account.stale: stale}
  tell: {backend: bank, call: CALL(Tell), params: t.Pay, reads: [account.name, account.tags]}
  text: {backend: bank, call: CALL(Tell), params: t.Pay, result: t.Receipt, reads: [account.phone]}
  show: {lookup: true, backend: bank, call: CALL(Show), params: t.Find, result: t.Card}
  own: {}
events:
  introduced:
    steps:
      - set:
          account.name: '"Ada"'
          account.phone: '"555-0100"'
          account.paid: "7"
          account.tags["tier"]: '"vip"'
"""


def yaml_for(kind):
    call = "{}" if kind == "grpc" else "POST /{}"
    text = YAML.replace("SERVICE", "service: t.Bank" if kind == "grpc" else "")
    for method in ("Charge", "Look", "Tell", "Show", "Check"):
        text = text.replace(f"CALL({method})", call.format(method))
    return text


def policy_for(kind):
    return policy_from(yaml_for(kind), PROTO)


def execution(action="pay", params=None, session_id="s1", request_id=None):
    return pb.ExecuteRequest(
        session_id=session_id,
        request_id=request_id or uuid.uuid4().hex,
        call=pb.Call(action=action, params_json=json.dumps(params or {"amount": 5})),
    )


def outcome(response):
    """The outcome or, after a denial, its reason."""
    decision = response.decision
    if decision.outcome:
        return decision_pb2.Outcome.Name(decision.outcome).removeprefix("OUTCOME_").lower()
    return decision_pb2.Reason.Name(decision.reason).removeprefix("REASON_")


def is_held(response):
    return response.session.HasField("hold")


class Host:
    def __init__(self, sidecar):
        self.sidecar, self.agent, self.clock = sidecar, sidecar.agent, sidecar.clock

    async def execute(self, *arguments, **options):
        return await self.agent.Execute(execution(*arguments, **options))

    async def look(self, action="look", key="k", **options):
        return await self.execute(action, {"key": key}, **options)

    async def account(self):
        return await entity(self.sidecar, "account")

    async def kinds(self):
        names = (record_pb2.RecordKind.Name(r.kind) for r in await records(self.sidecar))
        return [name.removeprefix("RECORD_KIND_").lower() for name in names]


@contextlib.asynccontextmanager
async def hosting(backend, data, policy=None, address=None, token=TOKEN, **options):
    """With the session `s1` open. At the end, every decision must derive again from the ledger."""
    environment = {"BANK": address or backend.address, "TOKEN": f"{token}\n"}
    policy = policy or policy_for(backend.kind)
    async with served(policy, data, environment=environment, **options) as sidecar:
        await sidecar.agent.OpenSession(opening())
        yield Host(sidecar)
        await assert_intact(sidecar)
