"""examples/returns, with its own backend as a process."""

import contextlib
import re
import subprocess
import sys

import pytest

from statelatch.v1 import admin_service_pb2, agent_service_pb2
from tests.cli.running import told
from tests.runtime.backends.bank import is_held, outcome
from tests.server.calls import assert_intact, event, failure, opening
from tests.support.policies import EXAMPLES, example
from tests.support.sidecars import served, spawned

RETURNS = EXAMPLES / "returns"
PARAMS = {"validate_order": '{"order_id": "A-1"}', "check_eligibility": '{"defective": false}'}
ORDER = [*PARAMS, "calculate_refund", "update_inventory", "confirm_return"]


@contextlib.contextmanager
def shop(*arguments):
    """Gives the sidecar's environment, and a list that gets the backend's output at the end."""
    command = [sys.executable, RETURNS / "backend.py", "--listen", "127.0.0.1:0", *arguments]
    printed = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield {"RETURNS_ADDRESS": f"127.0.0.1:{process.stdout.readline().split()[-1]}"}, printed
        finally:
            process.terminate()
            printed += process.stdout.read().splitlines()


@contextlib.asynccontextmanager
async def engine(tmp_path, *arguments, subject="customer-1"):
    with shop(*arguments) as (environment, _):
        async with served(example("returns"), tmp_path, environment=environment) as sidecar:
            await sidecar.agent.OpenSession(opening(subject=subject))
            await sidecar.agent.SendEvent(event("sms_verified", {"phone_number": "555-0101"}))
            yield sidecar
            await assert_intact(sidecar)


def execute(sidecar, action, turn=""):
    request = agent_service_pb2.ExecuteRequest(
        session_id="s1",
        request_id=f"{turn}/{action}",
        turn_id=turn,
        call={"action": action, "params_json": PARAMS.get(action, "{}")},
    )
    return sidecar.agent.Execute(request)


def test_the_script_confirms_one_return_and_rejects_another(tmp_path):
    with (
        shop() as (env, printed),
        spawned(RETURNS / "policy.yaml", tmp_path / "data", env=env) as sidecar,
    ):
        agent = [sys.executable, RETURNS / "agent.py", sidecar.address]
        output = subprocess.check_output(agent, text=True, timeout=60)
    assert re.findall(r"^  \w+ \[(\w+)\]", output, re.MULTILINE) == [
        *("started", "validated", "validated", "eligible", "calculated"),
        *("restocked", "restocked", "confirmed"),
        *("validated", "ineligible", "ineligible", "rejected"),
    ]
    effects = [line.split(":")[0] for line in printed]
    assert effects == ["Restocked A-1", "SMS to 555-0101", "SMS to 555-0102"]
    assert "555-01" not in output
    assert "intact" in told("verify", "--data", tmp_path / "data")


async def test_each_step_allows_only_the_next(tmp_path):
    async with engine(tmp_path) as sidecar:
        for due in ORDER:
            for other in {*ORDER, "notify_rejection"} - {due}:
                assert outcome(await execute(sidecar, other, due)) == "ACTION_NOT_ALLOWED"
            response = await execute(sidecar, due)
            assert outcome(response) == "succeeded"
    assert response.session.state == "confirmed"


@pytest.mark.parametrize(
    ("arguments", "subject", "steps", "rule", "state"),
    [
        (["--vip-refund-days", "7"], "customer-1", 3, "vip_refund_time", "eligible"),
        ([], "customer-2", 1, "own_order", "started"),
    ],
)
async def test_a_broken_postcondition_holds(tmp_path, arguments, subject, steps, rule, state):
    async with engine(tmp_path, *arguments, subject=subject) as sidecar:
        *_, last = [await execute(sidecar, action) for action in ORDER[:steps]]
    assert [finding.rule for finding in last.findings] == [rule]
    assert (last.session.state, is_held(last)) == (state, True)


async def test_only_the_sms_event_writes_the_phone_number(tmp_path):
    write = {"session_id": "s1", "entity": "customer", "fields_json": '{"phone_number": "1"}'}
    async with engine(tmp_path) as sidecar:
        request = admin_service_pb2.GetEntityRequest(session_id="s1", entity="customer")
        before = await sidecar.administer.GetEntity(request, metadata=sidecar.admin)
        write["expected_versions"] = dict(before.entity.field_versions)
        by_host = agent_service_pb2.SetFieldsRequest(request_id="a", **write)
        by_admin = admin_service_pb2.CorrectEntityRequest(request_id="b", comment="c", **write)
        refusals = {
            await failure(sidecar.agent.SetFields(by_host)),
            await failure(sidecar.administer.CorrectEntity(by_admin, metadata=sidecar.admin)),
        }
        assert refusals == {("FAILED_PRECONDITION", "CHANGE_REFUSED")}
        assert await sidecar.administer.GetEntity(request, metadata=sidecar.admin) == before
