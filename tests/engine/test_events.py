"""Events: the facts that only the host can supply."""

import pytest

from statelatch_sidecar.domain import limits
from tests.engine.policies import drafted, inline
from tests.support.script import Script

ACTIONS = """
    pay: {guards: [{name: agreed, require: "session.user_messages.last().orValue('') == 'yes'"}]}
    work: {}
    look: {lookup: true}
"""
REST = """
    events:
      add: {data: t.Args, steps: [{set: {book.small: book.small + data.n}}]}
      leave: {steps: [{set: {book.flag: "true"}, goto: other}]}
      loose: {data: json}
      user_message:
        steps:
          - set: {book.note: data.text}
          - {when: data.text == 'bye', goto: other}
"""


@pytest.fixture
def s():
    return Script(inline(ACTIONS, REST))


def test_the_model_cannot_propose_an_event_nor_the_host_send_an_action():
    s = drafted()
    assert s.propose("customer_confirmed").reason == "UNKNOWN_ACTION"
    assert s.event("abort_order", {"order_id": "o1"}).reason == "UNKNOWN_EVENT"
    assert not s.entity("purchase")["customer_confirmed"]


def test_an_event_is_refused_outside_its_states():
    s = drafted().another("s2")
    assert s.event("customer_confirmed").reason == "EVENT_NOT_ALLOWED"


@pytest.mark.parametrize("data", ['{"n": "1"}', '{"m": 1}', '{"n": 1', "[]", '{"n":1,"n":1}'])
def test_an_events_data_is_as_strict_as_params(s, data):
    assert s.event("add", data).reason == "INVALID_DATA"


@pytest.mark.parametrize("data", ["[]", "null", "1"])
def test_untyped_data_is_still_an_object(s, data):
    assert s.event("loose", data).reason == "INVALID_DATA"


def test_an_events_data_may_be_packed(s):
    s.event("add", packed=s.pack("t.Args", n=3))
    assert s.entity("book")["small"] == 3


def test_a_repeated_event_applies_once(s):
    for _ in range(2):
        assert s.event("add", {"n": 3}, decision_id="e1").verdict == "allow"
    assert s.entity("book")["small"] == 3


def test_an_event_whose_step_fails_is_refused_and_alerts(s):
    assert s.event("add", {"n": 11}).reason == "STEP_FAILED"
    assert (s.entity("book")["small"], len(s.alerts), s.holds) == (0, 1, [])


def test_an_event_may_write_but_not_move_while_an_action_runs(s):
    s.propose("work")
    assert s.event("add", {"n": 1}).verdict == "allow"
    assert s.event("leave").reason == "BUSY"
    assert not s.entity("book")["flag"]
    s.report()
    s.propose("look")
    assert s.event("leave").state == "other"


def test_an_event_may_write_but_not_move_while_the_session_is_held(s):
    s.propose("work")
    s.report(unknown="timeout")
    assert s.event("add", {"n": 1}).verdict == "allow"
    assert s.event("leave").reason == "SESSION_HELD"


def test_a_users_message_is_never_busy_and_only_its_move_is_dropped(s):
    s.propose("work")
    decision = s.event("user_message", {"text": "bye"})
    assert (decision.verdict, decision.state, s.entity("book")["note"]) == ("allow", "open", "bye")
    assert [finding.effect for finding in decision.findings] == ["warn"]
    s.report()
    assert s.event("user_message", {"text": "bye"}).state == "other"


def test_guards_see_the_users_recent_messages(s):
    for text in ["hello"] * 20 + ["yes\0, but no"]:
        s.event("user_message", {"text": text})
    assert s.propose("pay").reason == "GUARD_FAILED"
    s.event("user_message", {"text": "yes"})
    assert s.propose("pay").verdict == "allow"
    assert len(s.session.user_messages) == limits.USER_MESSAGES
