"""A real sidecar's sessions, exported and then run as scenarios."""

import asyncio
import json

import pytest

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import OUTCOME_SUCCEEDED
from statelatch_sidecar.cli.main import main
from statelatch_sidecar.policy.loader import load_policy
from tests.examples.test_returns import ORDER as RETURN_STEPS
from tests.examples.test_returns import engine, execute
from tests.server.calls import event, opening, proposal, report
from tests.server.people import claim, correct, list_holds, release, resolve
from tests.support.policies import ORDERING, example, policy_from, write_policy
from tests.support.sidecars import served

DESK = {"product_id": "100200", "name": "Desk", "price_cents": 100000}
ORDER = {"order_id": "o1"}


class Visit:
    def __init__(self, sidecar, session_id):
        self.sidecar, self.id = sidecar, session_id

    async def propose(self, action, params=None, result=None, **more):
        self.sidecar.clock.advance(1.000001)
        request = proposal(action, params, self.id, **more)
        decision = (await self.sidecar.agent.Propose(request)).decision
        if result is not None:
            await self.sidecar.agent.Report(report(decision, result))
        return decision

    async def verified(self):
        await self.sidecar.agent.OpenSession(opening(self.id))
        await self.propose("verify_user", {"code": "493817"}, {"verified": True})
        await self.propose("search_docs", {"query": "desk"}, {"products": [DESK], "extra": 1})
        return self

    async def ordered(self, quantity):
        """An order over the limit, approved and confirmed. Gives the decision to place it."""
        review = await self.propose("create_order", {"product_id": "100200", "quantity": quantity})
        await self.propose("ask_for_more", {"question": "Anything else?"}, "No.")
        await resolve(self.sidecar, review.decision_id)
        granted = await claim(self.sidecar, review.decision_id)
        result = {**ORDER, "total_cents": quantity * DESK["price_cents"]}
        await self.sidecar.agent.Report(report(granted, result))
        await self.sidecar.agent.SendEvent(event("customer_confirmed", session_id=self.id))
        return await self.propose("confirm_order", ORDER)


@pytest.fixture
async def sidecar(tmp_path):
    async with served(example("ordering", credit_limit_cents="2500000"), tmp_path / "data") as it:
        yield it


@pytest.fixture
def export(sidecar, capsys):
    async def run(*arguments):
        connection = ["--sidecar", sidecar.address, "--token-file", f"{sidecar.data}/admin.token"]
        status = await asyncio.to_thread(main, ["scenario", *arguments, *connection])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def round_trip(export, tmp_path, capsys):
    async def run(session_id):
        status, text, errors = await export(session_id, "--reveal")
        assert (status, errors) == (0, ""), text
        (tmp_path / "a.test.yaml").write_text(text, encoding="utf-8")
        status = main(["test", str(ORDERING), str(tmp_path / "a.test.yaml")])
        output = capsys.readouterr().out
        assert status == 0, output
        return text

    return run


async def test_reviews_timeouts_and_shared_limits_survive_the_round_trip(sidecar, round_trip):
    first = await Visit(sidecar, "first").verified()
    placing = await first.ordered(20)
    second = await Visit(sidecar, "second").verified()
    denied = await second.ordered(6)
    assert [finding.rule for finding in denied.findings] == ["within_credit"]
    await correct(sidecar, "customer", {"tier": "vip"}, shared_key="u1")
    await sidecar.agent.Report(report(placing, error="Declined."))
    await release(sidecar, (await list_holds(sidecar)).holds[0].hold.hold_id, state="aborted")

    placing = await second.propose("confirm_order", ORDER)
    sidecar.clock.advance(31)
    await second.propose("mark_done")
    [held] = (await list_holds(sidecar)).holds
    await release(sidecar, held.hold.hold_id, outcome=OUTCOME_SUCCEEDED)
    await sidecar.agent.Report(report(placing, error="Too late."))
    await second.propose("mark_done", result="ok")

    assert "state: aborted" in await round_trip("first")
    text = await round_trip("second")
    for part in ("credit_used_cents: 2000000", "approve: ", "release: unknown_outcome", "done"):
        assert part in text


async def test_bad_calls_and_odd_text_survive_the_round_trip(sidecar, round_trip):
    visit, agent = await Visit(sidecar, "odd").verified(), sidecar.agent
    for text in ("yes: no\n\x1b[31m\u202e\x85 订单 😀 ", "", "007", "null", "!x", "<<", "=", "1e3"):
        await agent.SendEvent(event("user_message", {"text": text}, "odd"))
        await visit.propose("ask_for_more", {"question": text or "?"}, text)
    await visit.propose("send_notice", {"text": "Hi", "typo": 1})
    await visit.propose("send_notice", {"text": "Hi"}, expected_fingerprint="other")
    review = await visit.propose("send_notice", {"text": "Hi"}, risk={"fraud": 0.9}, confidence=1)
    await resolve(sidecar, review.decision_id, approve=False, comment="No.")
    call = pb.Call(action="search_docs")
    call.params.Pack(example("ordering").actions["search_docs"].params.message_class(query="x"))
    await agent.Propose(pb.ProposeRequest(session_id="odd", request_id="typed", call=call))
    await agent.Propose(pb.ProposeRequest(session_id="odd", request_id="raw", model_output="Hi"))
    await visit.propose("no_such_action")
    await visit.propose("send_notice", '{"text": ')
    await visit.propose("no_such_action")
    await agent.SendEvent(event("phone_verified", json.dumps({"wrong": 1}), "odd"))
    await agent.CloseSession(pb.CloseSessionRequest(session_id="odd"))

    text = await round_trip("odd")
    assert "held: true" in text and "query: x" in text
    assert all(line.isprintable() for line in text.split("\n"))


async def test_masked_values_need_reveal(sidecar, export):
    await Visit(sidecar, "s1").verified()
    status, text, errors = await export("s1")
    assert (status, text) == (2, "") and "--reveal" in errors


async def test_an_unknown_session_is_a_wrong_call(export):
    status, text, errors = await export("nobody")
    assert (status, text) == (2, "") and "nobody" in errors


async def test_a_scenario_that_cannot_repeat_its_session_says_so(sidecar, export):
    visit = await Visit(sidecar, "s1").verified()
    await visit.propose("ask_for_more", {"question": "?"}, "a\0b")
    status, text, errors = await export("s1", "--reveal")
    assert status == 1 and "scenarios:" in text and "NUL" in errors


async def test_shadow_mode_survives_a_round_trip_from_the_folder(tmp_path, capsys):
    policy = policy_from("mode: shadow\ninitial: a\nstates: {a: {}}\nactions: {look: {}}")
    async with served(policy, tmp_path / "shadow") as shadowed:
        await shadowed.agent.OpenSession(opening())
        await Visit(shadowed, "s1").propose("look", {"extra": 1}, "ok")
        await Visit(shadowed, "s1").propose("no_such_action", {"extra": 1}, "ok")
    status = await asyncio.to_thread(main, ["scenario", "s1", "--data", str(tmp_path / "shadow")])
    text, errors = capsys.readouterr()
    assert (status, errors, text.count("shadow: deny")) == (0, "", 2)


async def test_a_risk_assessment_survives_a_round_trip(tmp_path, capsys):
    yaml = "initial: a\nstates: {a: {actions: [wipe]}}\nactions: {wipe: {high_risk: true}}"
    path, data = write_policy(tmp_path, yaml), tmp_path / "risky"
    async with served(load_policy(path), data) as risky:
        await risky.agent.OpenSession(opening())
        await Visit(risky, "s1").propose("wipe")
        await Visit(risky, "s1").propose("wipe", result="ok", risk_assessment="It is final.")
    status = await asyncio.to_thread(main, ["scenario", "s1", "--data", str(data)])
    text, errors = capsys.readouterr()
    assert (status, errors) == (0, "")
    assert "risk_assessment: It is final." in text and "verdict: allow" in text
    (tmp_path / "a.test.yaml").write_text(text, encoding="utf-8")
    assert main(["test", str(path), str(tmp_path / "a.test.yaml")]) == 0


async def test_a_backends_answers_become_the_scenarios_results(tmp_path, capsys):
    async with engine(tmp_path / "returns") as returns:
        await returns.agent.Propose(proposal("validate_order", {"order_id": "A-1"}))
        for action in RETURN_STEPS:
            await execute(returns, action)
    arguments = ["scenario", "s1", "--reveal", "--data", str(tmp_path / "returns")]
    status = await asyncio.to_thread(main, arguments)
    text, errors = capsys.readouterr()
    assert (status, errors) == (0, "") and "state: confirmed" in text
