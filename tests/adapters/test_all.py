"""What every adapter does alike. The scripted models give every call the same id."""

import contextlib
import json

import pytest
from pydantic import TypeAdapter

from statelatch.v1.decision_pb2 import (
    OUTCOME_FAILED,
    OUTCOME_SUCCEEDED,
    OUTCOME_UNKNOWN,
    VERDICT_DENY,
)
from statelatch.v1.record_pb2 import RECORD_KIND_DECISION, RECORD_KIND_OUTCOME
from tests.adapters.drivers.host import HELD
from tests.adapters.kinds import everywhere, in_every_way
from tests.adapters.shop import FIND, UNLOCK, pay


@pytest.fixture
def status(sidecar, session_id):
    return lambda: sidecar.session(session_id)


@in_every_way
def test_each_request_only_adds_to_the_one_before(host):
    host.say("hello", "hi")
    first = host.seen
    host.say("open up", [UNLOCK], "done")
    second = host.seen
    ran = host.say("leave", [FIND], [FIND], [("leave", {})], "bye")
    assert (second[: len(first)], host.seen[: len(second)]) == (first, second)
    system, tools = host.asked[0]
    assert all(request == (None, tools) for request in host.asked)
    assert (system, "enum" in tools["pick"]["parameters"]["properties"]["id"]) == (None, False)
    # A note comes only when something has changed, and never enters the host's history.
    noted = [text.splitlines() for text in host.seen if "<statelatch>" in text]
    assert [lines[3] for lines in noted] == [
        f"State: {s}" for s in ("locked", "open", "open", "gone")
    ]
    assert (noted[0][0], noted[1][0]) == ("hello", "unlocked")
    assert not any("statelatch" in result for result in ran.results)


@everywhere
def test_a_narrow_offer_is_what_the_state_and_the_choices_allow(start):
    host = start(narrow=True)
    ran = host.say("hello", [UNLOCK], [("receipt", {}), FIND, pay(1)], "done")
    (_, locked), (context, opened), (_, seen) = host.asked
    assert "`receipt` is not possible yet" in context
    assert "First call `pay`" in ran.results[1]
    assert set(locked) == {"find", "note", "unlock"}
    assert set(seen) - set(opened) == {"pick", "receipt"}
    assert seen["pick"]["parameters"]["properties"]["id"]["enum"] == ["desk", "lamp"]
    assert seen["pay"]["description"] == "Pay someone."
    assert seen["pay"]["parameters"]["properties"] == {
        "payee": {"type": "string", "description": "Who gets the money."},
        "cents": {"type": "integer", "description": "How much."},
    }
    assert locked["note"]["parameters"]["required"] == ["text"]


@everywhere
def test_a_tool_gets_the_params_and_the_id_of_its_grant(host, shop, sidecar, session_id):
    host.say("pay", [UNLOCK], [pay(-host.large_integer, memo="the policy drops this")], "done")
    assert shop.paid == [-host.large_integer]
    assert shop.keys == [sidecar.records(session_id, RECORD_KIND_OUTCOME)[-1].decision_id]


@in_every_way
def test_parallel_calls_run_in_order_as_one_turn(host, shop, sidecar, session_id):
    ran = host.say("pay", [UNLOCK, pay(3), FIND, pay(1), pay(1)], [pay(1)], "done")
    assert (ran.text, shop.paid, len(ran.results)) == ("done", [3, 1, 1, 1], 6)
    turns = [each["turn_id"] for each in sidecar.commands(session_id, RECORD_KIND_DECISION)]
    assert turns == [turns[0]] * 5 + [turns[5]]
    assert turns[0] != turns[5]


@everywhere
def test_denials_are_tool_results_and_count_once_for_a_message(host, shop, status):
    ran = host.say("pay", [pay(1), pay(2), pay(3), pay(4)], "sorry")
    assert (ran.text, shop.paid, status().corrections) == ("sorry", [], 1)
    assert ["is not allowed in the state" in text for text in ran.results] == [True] * 4
    assert "Nobody is no payee." in host.say("go", [UNLOCK, pay(1, "nobody")], "no").results[-1]


@in_every_way
def test_each_user_message_is_told_once(host, sidecar, session_id):
    host.say("yes", [UNLOCK], [FIND], "done")
    review = host.say("yes", [pay(5000)]).review
    assert sidecar.answer(session_id) == review
    host.resume("done")
    host.say("谢谢", "bye")
    assert sidecar.user_messages(session_id) == ["yes", "yes", "谢谢"]


@in_every_way
def test_a_review_interrupts_and_no_sibling_runs_twice(host, shop, sidecar, session_id):
    ran = host.say("pay", [UNLOCK, pay(1), pay(5000), pay(2)])
    assert (shop.paid, sidecar.answer(session_id)) == ([1], ran.review)
    ran = host.resume("done")
    assert (ran.text, len(ran.results)) == ("done", 4)
    assert any("5000" in text for text in ran.results)
    if not host.runs_later_calls:
        assert shop.paid == [1, 5000]
        assert any("was not made" in text for text in ran.results)
    else:
        assert shop.paid == [1, 5000, 2]


@everywhere
def test_a_resume_is_no_approval(host, shop, status):
    review = host.say("pay", [UNLOCK, pay(5000)]).review
    ran = host.resume("sorry")
    assert shop.paid == []
    if not host.interrupts_again:
        assert "needs a reviewer's approval" in ran.results[-1]
        assert not status().open_decision_ids
    else:
        assert ran.review == host.resume().review == review


@everywhere
def test_a_rejection_is_a_tool_result(host, shop, sidecar, session_id):
    host.say("pay", [UNLOCK, pay(5000)])
    sidecar.answer(session_id, approve=False)
    ran = host.resume("sorry")
    assert (ran.text, shop.paid) == ("sorry", [])
    assert "rejected" in ran.results[-1]


@pytest.mark.parametrize("old_tool", [False, True], ids=["without a tool", "with an old tool"])
@everywhere
def test_the_sidecar_runs_an_action_with_a_backend(
    start, shop, backend, sidecar, session_id, old_tool
):
    def send(payee: str, cents: int) -> str:
        """The sidecar has taken this over."""
        shop.paid.append(cents)

    host = start([*shop.functions(), send]) if old_tool else start()
    before = len(backend.keys)
    ran = host.say("send", [UNLOCK], [("send", pay(1)[1]), ("send", pay(5000)[1])])
    assert "send" in host.asked[1][1]
    sidecar.answer(session_id)
    assert host.resume("done").results == ["unlocked", "sent", "sent"]
    assert (backend.keys[before + 1 :], shop.paid) == ([ran.review], [])
    assert VERDICT_DENY not in [record.verdict for record in sidecar.records(session_id)]


@in_every_way
def test_a_hold_stops_the_run_without_the_model(host, shop):
    ran = host.say("pay", [UNLOCK, pay(1, "thief"), pay(2)])
    assert (ran.text, len(ran.results), shop.paid) == (HELD, 3, [])
    assert (host.say("hello?").text, len(host.asked)) == (HELD, 1)
    assert host.say("a" * 300_000).text == "I cannot act on that message."


@everywhere
def test_a_finished_session_lets_the_model_say_goodbye(host):
    assert host.say("leave", [UNLOCK, ("leave", {})], "bye").text == "bye"
    assert "The session is finished." in host.seen[-1]


@everywhere
def test_a_refused_message_never_reaches_the_model(host):
    host.say("first", "hi")
    assert (host.say("a" * 300_000).text, len(host.asked)) == ("I cannot act on that message.", 1)
    assert host.say("short", "hello").text == "hello"
    assert [text.splitlines()[0] for text in host.seen] == ["first", "hi", "short"]


@everywhere
def test_no_effect_is_a_failure_and_the_run_goes_on(host, outcomes):
    ran = host.say("pay", [UNLOCK, pay(1, "closed")], "sorry")
    assert (ran.text, ran.results[-1]) == ("sorry", "The account is closed.")
    assert outcomes() == [OUTCOME_SUCCEEDED, OUTCOME_FAILED]


@in_every_way
def test_any_other_exception_is_unknown_even_if_it_becomes_text(host, shop, outcomes):
    raised = pytest.raises(Exception, match="the line dropped")
    with raised if host.raises_tool_errors else contextlib.nullcontext():
        assert host.say("pay", [UNLOCK, pay(1, "flaky"), pay(2)]).text == HELD
    assert (outcomes(), shop.paid) == ([OUTCOME_SUCCEEDED, OUTCOME_UNKNOWN], [1])


@everywhere
def test_params_that_the_tool_itself_refuses_had_no_effect(host, outcomes):
    ran = host.say("note", [("note", {"txet": "hello"})], "sorry")
    assert (ran.text, outcomes()) == ("sorry", [OUTCOME_FAILED])


@everywhere
def test_a_validation_error_from_within_a_tool_is_unknown(start, outcomes):
    def note(text: str) -> str:
        """Keep a note."""
        return TypeAdapter(int).validate_python(text)

    start([note]).say("note", [("note", {"text": "hello"})], "sorry")
    assert outcomes() == [OUTCOME_UNKNOWN]


@everywhere
def test_an_error_holds_no_session_that_has_nothing_at_stake(start, sidecar, session_id, outcomes):
    def note(text: str) -> str:
        """Keep a note."""
        raise OSError("the pad is full")

    host = start([note])
    raised = pytest.raises(Exception, match="the pad is full")
    with raised if host.raises_tool_errors else contextlib.nullcontext():
        ran = host.say("note", [("note", {"text": "hello"})], "sorry")
        assert ran.text == "sorry"
    assert (outcomes(), sidecar.session(session_id).HasField("hold")) == ([OUTCOME_UNKNOWN], False)


@everywhere
def test_a_broken_result_comes_with_its_finding(host):
    ran = host.say("pay", [UNLOCK, pay(1, "garbled")])
    result, finding = ran.results[-1].split("\n")
    assert (ran.text, json.loads(result), "cents" in finding) == (HELD, {"cents": "many"}, True)


@everywhere
def test_only_an_unguarded_tool_escapes_the_policy(start, shop):
    def think() -> str:
        """Think."""
        return "thought"

    def steal() -> str:
        """Steal."""
        return shop.paid.append("all")

    host = start([think, steal], unguarded=["think"])
    ran = host.say("go", [("think", {}), ("steal", {})], "done")
    # The action with a backend needs no tool.
    assert set(host.asked[0][1]) == {"think", "send"}
    assert (ran.results[0], shop.paid) == ("thought", [])


@everywhere
def test_nothing_runs_once_the_sidecar_is_down(start, shop, relay):
    host = start(address=relay.address)
    assert host.say("pay", [UNLOCK, pay(5000)]).review
    relay.is_down = True
    host.set_timeout(0.1)
    with pytest.raises(Exception, match="no answer from a sidecar"):
        host.resume("done")
    with pytest.raises(Exception, match="no answer from a sidecar"):
        host.say("pay", [pay(1)])
    assert (shop.paid, len(host.asked)) == ([], 1)
