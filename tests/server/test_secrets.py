"""One process, with its log and its spans, is sent a secret in each way that one can arrive."""

import json

import grpc
import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import audit_service_pb2 as audit
from statelatch.v1 import decision_pb2 as d
from statelatch.v1 import session_pb2
from tests.ledger.files import forge, verified
from tests.server.calls import event, opening, proposal, raw, report, watching
from tests.support.policies import policy_from, write_policy
from tests.support.sidecars import served, spawned

# Not hexadecimal, so that no digest holds it by chance.
SECRET = "zq914277"
PROTO = """
message Vault {
  string pin = 1 [debug_redact = true];
  map<string, int64> uses = 2 [debug_redact = true];
  repeated Login logins = 3;
}
message Login {
  string user = 1;
  string pin = 2 [debug_redact = true, (buf.validate.field).string.max_len = 8];
}
message Checked { bool ok = 1; }
"""
YAML = """
entities:
  vault: {type: t.Vault}
initial: open
states:
  open: {actions: [login, echo, change, crash]}
  other: {actions: [elsewhere]}
limits: {corrections: 100, strikes: 100}
actions:
  login:
    params: t.Login
    result: t.Checked
    let: {pin: params.pin}
    on_success:
      - set:
          vault.pin: pin
          vault.uses[params.pin]: "1"
          vault.logins: "[params]"
  echo: {params: t.Login}
  elsewhere: {params: t.Login}
  crash:
    params: t.Login
    guards:
      - {name: number, require: "int(params.pin) > vault.uses[params.pin + 'x']"}
  change:
    params: t.Login
    let: {old: vault.pin}
    guards:
      - name: differs
        require: params.pin != old && !(params.pin in vault.uses)
        else: review
events:
  pin_set:
    data: t.Login
    steps:
      - set: {vault.pin: data.pin}
  leave:
    steps:
      - goto: other
"""
LOGIN = {"user": "u1", "pin": SECRET}
CALL = json.dumps({"action": "login", "params": LOGIN})


def converse(agent):
    """Each reply and error, and the params of the grants, which are taken out of the replies."""
    seen, granted = [agent.OpenSession(opening())], []

    def run(request, *result, **other):
        decision = agent.Propose(request).decision
        granted.append(json.loads(decision.grant.params_json))
        decision.ClearField("grant")
        seen.extend([decision, agent.Report(report(decision, *result, **other))])
        return decision

    first = run(proposal("login", LOGIN, request_id="r1"), {"ok": True, "pin": SECRET})
    run(raw(CALL), error=f"{SECRET} is wrong")
    run(proposal("echo", LOGIN), f"you said {SECRET}")
    seen.append(agent.Report(report(first, unknown=f"lost {SECRET}")))
    for request in [
        proposal("login", {"user": "u1", "pin": SECRET * 2}),
        proposal("login", {"user": "u1", "pn": SECRET}),
        proposal("login", {"user": "u1", "pin": [SECRET], SECRET: 1}),
        proposal("login", f'{{"pin": {SECRET}}}'),
        proposal("login", f'{{"{SECRET}": 1, "{SECRET}": 2}}'),
        proposal("logon", LOGIN),
        proposal("elsewhere", LOGIN),
        proposal("crash", LOGIN),
        proposal(SECRET),
        raw(CALL[:-2]),
        raw(f"Your pin is {SECRET}."),
    ]:
        seen.append(agent.Propose(request))
        assert seen[-1].decision.verdict == d.VERDICT_DENY
    for name, data in [
        ("user_message", {"text": f"It is {SECRET}."}),
        ("pin_set", LOGIN),
        ("pin_set", {"pn": SECRET}),
        ("absent", LOGIN),
    ]:
        seen.append(agent.SendEvent(event(name, data)))
    run(proposal("login", LOGIN), f"not JSON: {SECRET}")

    agent.OpenSession(opening("s2"))
    run(proposal("login", LOGIN, "s2"), {"ok": True})
    seen.append(agent.Propose(proposal("change", LOGIN, "s2")))
    assert seen[-1].decision.verdict == d.VERDICT_REVIEW
    with pytest.raises(grpc.RpcError) as raised:
        agent.Propose(proposal("echo", LOGIN, request_id="r1"))
    return [*seen, raised.value], granted


def read_everything(sidecar, reveal):
    token, view = {"metadata": sidecar.admin}, session_pb2.ENTITY_VIEW_PACKED
    listed = sidecar.audit.ListRecords(audit.ListRecordsRequest(reveal=reveal), **token)
    assert not listed.next_page_token
    return {
        "list": listed,
        "get": [
            sidecar.audit.GetRecord(
                audit.GetRecordRequest(sequence=r.sequence, reveal=reveal), **token
            )
            for r in listed.records
        ],
        "diff": sidecar.audit.DiffSession(
            audit.DiffSessionRequest(session_id="s1", reveal=reveal), **token
        ),
        "session": sidecar.agent.GetSession(
            pb.GetSessionRequest(session_id="s1", entity_view=view, reveal=reveal), **token
        ),
    }


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    policy, tracing = write_policy(folder, YAML, PROTO), {"OTEL_TRACES_EXPORTER": "console"}
    with spawned(policy, folder / "data", env=tracing) as sidecar:
        replies, granted = converse(sidecar.agent)
        masked, revealed = read_everything(sidecar, False), read_everything(sidecar, True)
        stream = sidecar.audit.WatchRecords(watching(), metadata=sidecar.admin)
        masked["stream"] = next(stream).records
        stream.cancel()
    assert masked["stream"] == masked["list"].records
    masked |= {"replies": replies, "log and spans": sidecar.log.read_text()}
    assert "AgentService/Propose" in masked["log and spans"]
    return masked, revealed, granted


@pytest.mark.parametrize(
    "place", ["replies", "stream", "list", "get", "diff", "session", "log and spans"]
)
def test_a_secret_is_not_in(seen, place):
    masked, _, _ = seen
    assert not [line for line in str(masked[place]).splitlines() if SECRET in line]


@pytest.mark.parametrize("place", ["list", "get", "diff", "session"])
def test_reveal_shows_it_in(seen, place):
    _, revealed, _ = seen
    assert SECRET in str(revealed[place])


def test_a_grant_carries_it(seen):
    _, _, granted = seen
    assert granted == [LOGIN] * 5


def test_what_is_beside_a_secret_stays_readable(seen):
    masked, _, _ = seen
    vault = json.loads(masked["session"].session.entities["vault"].value_json)
    assert vault["logins"] == [{"user": "u1", "pin": "[redacted]"}]


def test_no_salt_is_shown_even_with_reveal(seen):
    _, revealed, _ = seen
    assert "salt" not in str(revealed)


async def test_a_repeated_report_is_masked_by_a_policy_that_only_the_ledger_has(data):
    earlier = YAML.replace("echo: {params: t.Login}", "echo: {params: t.Login, result: t.Login}")
    async with served(policy_from(earlier, PROTO), data) as sidecar:
        await sidecar.agent.OpenSession(opening())
        sent = report((await sidecar.agent.Propose(proposal("echo", LOGIN))).decision, LOGIN)
        first = await sidecar.agent.Report(sent)
    # The start that changes the policy reads the earlier one. The next start does not.
    async with served(policy_from(YAML, PROTO), data):
        pass
    async with served(policy_from(YAML, PROTO), data) as sidecar:
        again = await sidecar.agent.Report(sent)
    assert again.duplicate and again.masked_text == first.masked_text
    assert "u1" in again.masked_text and SECRET not in again.masked_text


def unmask(body):
    del body["withhold"], body["settlement"]["result"]


@pytest.mark.parametrize(
    ("action", "edit"),
    [
        ("{result: t.Login}", lambda body: body["settlement"].pop("secrets")),
        ("{result: t.Login}", unmask),
        ("{result: t.Checked}", unmask),
        ("{result: t.Checked}", lambda body: body["settlement"].update(secrets=[[]])),
    ],
)
async def test_a_record_that_masks_a_result_otherwise_than_its_policy_is_forged(data, action, edit):
    yaml = YAML.replace("echo: {params: t.Login}", f"echo: {action}")
    async with served(policy_from(yaml, PROTO), data) as sidecar:
        await sidecar.agent.OpenSession(opening())
        decision = (await sidecar.agent.Propose(proposal("echo"))).decision
        reply = await sidecar.agent.Report(report(decision, {"ok": True, "pin": SECRET}))
    assert "[redacted]" in reply.masked_text and SECRET not in reply.masked_text
    assert (await verified(data, decisions=True)).problems == []
    forge(data, 4, lambda _header, body: edit(body))
    assert "gives another" in str((await verified(data, decisions=True)).problems)
