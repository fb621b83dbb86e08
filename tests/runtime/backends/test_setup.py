"""Mistakes in a policy's backends, and in the environment that fills them in."""

import pytest

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.policy.problems import PolicyError
from tests.runtime.backends.bank import PROTO, policy_for
from tests.support.policies import policy_from
from tests.support.sidecars import served

MORE_PROTO = """
message Nested { Pay inner = 1; optional string maybe = 2; }
service Odd { rpc Flow(Pay) returns (stream Receipt); rpc Vague(Pay) returns (Passed); }
"""
HTTP, GRPC = "address: $A", "address: $A, service: t.Bank"
POST = "backend: b, call: POST /x"


@pytest.mark.parametrize(
    ("backend", "action", "told"),
    [
        ("address: 'http://127.0.0.1'", POST, "environment"),
        ("service: t.Bank", "", "address"),
        ("address: $A, service: t.Bnak", "", "t.Bank"),
        (f"{HTTP}, headers: {{authorization: Bearer abc}}", POST, "variable"),
        (f"{HTTP}, headers: {{Idempotency-Key: a}}", POST, "idempotency-key"),
        (f"{HTTP}, headers: {{content-length: '1'}}", POST, "content-length"),
        (f"{HTTP}, headers: {{x-price: 5$}}", POST, "$$"),
        (f"{HTTP}, circuit: {{failures: 0}}", POST, "1 or more"),
        (f"{HTTP}, check: 'POST /{{id}}'", POST, "no params"),
        (f"{GRPC}, check: Charge", "", "bool passed"),
        ("address: $A, service: t.Odd, check: Vague", "", "fingerprint"),
        ("address: $A, service: t.Odd", "backend: b, call: Flow, params: t.Pay", "unary"),
        (HTTP, "backend: c, call: POST /x", "`c`"),
        (HTTP, "backend: b", "`call`"),
        (HTTP, "idempotent: true", "`backend`"),
        (HTTP, "backend: b, call: Charge", "method and a path"),
        (HTTP, "backend: b, call: 'POST /x?a=b'", "method and a path"),
        (HTTP, f"{POST}, fallback: 1m", "lookup"),
        (HTTP, f"{POST}, reads: [account.nmae]", "account.name"),
        (HTTP, "backend: b, call: GET /x, reads: [account.name]", "POST"),
        (HTTP, "backend: b, call: GET /x, params: t.Nested", "`inner`"),
        (HTTP, "backend: b, call: 'POST /{maybe}', params: t.Nested", "`maybe`"),
        (GRPC, "backend: b, call: Chrage, params: t.Pay", "`Charge`"),
        (GRPC, "backend: b, call: Charge, params: t.Find", "t.Pay"),
        (GRPC, "backend: b, call: Charge, params: t.Pay, result: t.Card", "t.Receipt"),
        (GRPC, "backend: b, call: Charge, params: t.Pay, reads: [account.name]", "t.Account"),
    ],
)
def test_a_mistake_is_one_problem_at_load(backend, action, told):
    yaml = f"""
    backends: {{b: {{{backend}}}}}
    entities: {{account: {{type: t.Account}}}}
    initial: open
    states: {{open: {{actions: [act]}}}}
    actions: {{act: {{{action}}}}}
    """
    with pytest.raises(PolicyError) as caught:
        policy_from(yaml, PROTO + MORE_PROTO)
    [problem] = caught.value.problems
    assert told in problem.message


@pytest.mark.parametrize(
    ("kind", "address", "token", "named"),
    [
        ("http", "", "hidden", "BANK"),
        ("http", "http://hidden", " ", "TOKEN"),
        ("http", "http://hidden", "hidden\nx: y", "authorization"),
        ("http", "http://hidden", "hidden-é", "authorization"),
        ("http", "hidden:80", "t", "BANK"),
        ("http", "http://hidden:99999", "t", "BANK"),
        ("http", "http://[hidden]", "t", "BANK"),
        ("http", "http://hidden☃", "t", "BANK"),
        ("http", "http://a/?key=hidden", "t", "BANK"),
        ("http", "http://user:hidden@a", "t", "BANK"),
        ("grpc", "https://hidden", "t", "BANK"),
    ],
)
async def test_a_bad_environment_stops_the_start_unquoted(data, kind, address, token, named):
    with pytest.raises(StartError, match=named) as caught:
        async with served(policy_for(kind), data, environment={"BANK": address, "TOKEN": token}):
            pass
    assert "hidden" not in str(caught.value)
