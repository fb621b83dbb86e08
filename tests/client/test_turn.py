"""The loop, in both flavours, with a scripted model."""

import json
import textwrap

import pytest

from statelatch import Client, ToolCall
from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch.v1.decision_pb2 import VERDICT_DENY
from statelatch.v1.record_pb2 import RecordFilter
from tests.client.approvals import answer
from tests.client.bank import RENT, Teller, raising
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

YAML = """
backends: {b: {address: $URL}}
entities:
  account: {type: t.Account}
initial: open
states:
  open: {actions: [pay, wire, send, say, leave]}
  auditing: {actions: [audit]}
  left: {final: true}
limits: {corrections: 1}
prompt:
  facts: {paid: session.successes.pay}
routes:
  - {name: hours, match: ^hours$, reply: Always open.}
  - {name: post, match: ^send$, action: send}
  - name: rent
    match: ^pay (?P<payee>\\w+)$
    action: pay
    params: {payee: match.payee, cents: "500"}
actions:
  pay:
    params: t.Pay
    guards: [{name: small, require: params.cents < 1000, else: review}]
  wire: {params: t.Pay, high_risk: true}
  send: {params: json, backend: b, call: POST /send}
  say:
    lookup: true
    params: t.Say
    guards:
      - name: true_word
        when: params.text.contains("paid")
        require: session.successes.pay > 0
        message: Nothing is paid yet.
    on_success: [{when: 'params.text == "Ask a person."', hold: Handed over.}]
  audit: {}
  leave: {on_success: [{goto: left}]}
events:
  summoned: {steps: [{goto: auditing}]}
  user_message:
    steps:
      - when: data.text.startsWith("#")
        set: {account.number: int(data.text.substring(1))}
"""
PROTO = """
message Account { int64 number = 1; }
message Pay { string payee = 1; int64 cents = 2; }
message Say { string text = 1; }
"""
PAY, WRONG = ToolCall("pay", RENT), ToolCall("invented")


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory, backend):
    policy = write_policy(tmp_path_factory.mktemp("loop"), YAML, PROTO)
    with spawned(policy, policy.parent / "data", env=backend.env) as it:
        yield it


class Model:
    """Gives its answers in order, and fails if it is asked for more."""

    def __init__(self, *answers):
        self.answers, self.prompts, self.exchanges = list(answers), [], ()

    def __call__(self, prompt, exchanges):
        self.prompts.append(prompt)
        self.exchanges = exchanges
        return self.answers.pop(0)


def test_a_denial_goes_back_and_each_call_gets_a_fresh_prompt(session):
    model, teller = Model([ToolCall("pay", "{}")], [PAY], "Done."), Teller()
    turn = session.turn("The rent, please.", model, {"pay": teller})
    assert (turn.stop, turn.text) == ("answered", "Done.")
    denial, result = (exchange.messages[0] for exchange in model.exchanges)
    assert "payee" in denial
    assert json.loads(result) == {"cents": 500}
    assert [grant.params for grant in teller.grants] == [RENT]
    assert ["paid: 1" in prompt.context for prompt in model.prompts] == [False, False, True]


def test_a_turn_has_every_tool_and_keeps_each_context(session):
    model = Model([PAY], "Done.")
    turn = session.turn("The rent, please.", model, {"pay": Teller()})
    first, second = model.prompts
    assert (first.tools_json, "audit" in first.tools_json) == (second.tools_json, True)
    assert turn.exchanges[0].context == first.context != second.context


def test_a_narrow_turn_has_only_the_tools_that_are_allowed(session):
    model = Model([PAY], "Done.")
    session.turn("The rent, please.", model, {"pay": Teller()}, narrow=True)
    assert ["audit" in prompt.tools_json for prompt in model.prompts] == [False, False]


def test_a_fixed_reply_needs_no_model(session):
    turn = session.turn("hours", Model(), {})
    assert (turn.stop, turn.text) == ("answered", "Always open.")


def test_a_routed_call_runs_before_the_model_is_asked(session):
    model, teller = Model("Done."), Teller()
    session.turn("pay landlord", model, {"pay": teller})
    assert [grant.params for grant in teller.grants] == [RENT]
    assert model.exchanges[0].calls[0].action == "pay"


@pytest.mark.parametrize("claim", ["It is paid.", [ToolCall("say", {"text": "It is paid."})]])
def test_words_are_guarded_as_the_reply_action(session, claim):
    turn = session.turn("Hi", Model(claim, [PAY], claim), {"pay": Teller()}, reply_action="say")
    assert "Nothing is paid yet." in turn.exchanges[0].messages[0]
    assert (turn.stop, turn.text, len(turn.exchanges)) == ("answered", "It is paid.", 3)


def test_the_models_words_never_come_from_the_cache(session):
    for words in ("Not yet.", "It has arrived."):
        assert session.turn("Any news?", Model(words), {}, reply_action="say").text == words


def test_a_reply_that_holds_the_session_is_still_said(session):
    turn = session.turn("Hi", Model("Ask a person."), {}, reply_action="say")
    assert (turn.stop, turn.text) == ("held", "Ask a person.")


def test_denied_words_are_not_said_at_the_bound(session):
    model = Model("It is paid.", "All paid.")
    turn = session.turn("Hi", model, {}, reply_action="say", max_model_calls=2)
    assert (turn.stop, turn.text) == ("limit", "")


def test_the_calls_of_one_answer_count_once_and_a_hold_stops_every_turn(session):
    assert session.turn("Hi", Model([WRONG, WRONG], "Sorry."), {}).stop == "answered"
    assert session.turn("Hi", Model([WRONG]), {}).stop == "held"
    assert session.turn("hours", Model(), {}).stop == "held"


def test_a_final_state_stops_the_rest_of_the_answer_and_every_turn(session):
    teller = Teller()
    tools = {"leave": lambda _: "ok", "pay": teller}
    turn = session.turn("Bye", Model([ToolCall("leave"), PAY]), tools)
    assert (turn.stop, len(turn.exchanges[0].messages), teller.grants) == ("finished", 2, [])
    assert session.turn("Hi", Model(), tools).stop == "finished"


def test_the_model_of_a_paused_agent_is_not_asked(connect, tmp_path):
    yaml = """
    initial: open
    states: {open: {actions: [pay]}}
    limits: {strikes: 1, agent: {trips: 1, window: 1h}}
    actions: {pay: {guards: [{name: never, require: "false"}]}}
    """
    with spawned(write_policy(tmp_path, textwrap.dedent(yaml)), tmp_path / "data") as sidecar:
        client = connect(sidecar.address)
        client.open_session("one").propose("pay")
        assert client.open_session("another").turn("Hi", Model(), {}).stop == "held"


def test_a_review_stops_the_turn_and_can_be_resumed(sidecar, client, session):
    teller = Teller()
    turn = session.turn("Hi", Model([ToolCall("pay", RENT | {"cents": 5000})]), {"pay": teller})
    assert (turn.stop, teller.grants) == ("review", [])
    answer(sidecar, session.session_id)
    assert client.resume(turn.decision.decision_id, teller).outcome == "succeeded"


def test_a_turn_can_wait_for_a_review(sidecar, session, meanwhile):
    meanwhile(answer, sidecar, session.session_id)
    model = Model([ToolCall("pay", RENT | {"cents": 5000})], "Done.")
    assert session.turn("Hi", model, {"pay": Teller()}, wait_s=30).text == "Done."
    assert json.loads(model.exchanges[0].messages[0]) == {"cents": 5000}


def test_the_model_is_not_asked_about_a_message_that_was_refused(session):
    turn = session.turn("#x", Model(), {})
    assert (turn.stop, turn.decision.reason) == ("refused", "STEP_FAILED")


@pytest.mark.parametrize("tools", [{}, {"send": raising(AssertionError())}], ids=["none", "unused"])
def test_the_sidecar_runs_an_action_that_has_a_backend(sidecar, session, tools):
    turn = session.turn("Hi", Model([ToolCall("send")], "Sent."), tools)
    assert (turn.text, turn.decision.outcome) == ("Sent.", "succeeded")
    denied = RecordFilter(session_id=session.session_id, verdicts=[VERDICT_DENY])
    listed = sidecar.audit.ListRecords(ListRecordsRequest(filter=denied), metadata=sidecar.admin)
    assert not listed.records
    assert session.turn("send", Model("Sent."), tools).decision.outcome == "succeeded"


def test_a_missing_tool_takes_no_grant(session):
    with pytest.raises(LookupError, match="`pay`"):
        session.turn("Hi", Model([PAY]), {})
    assert not session.get().open_decision_ids
    assert not session.get().HasField("hold")


def test_a_forbidden_action_without_a_tool_gets_its_own_denial(session):
    turn = session.turn("Hi", Model([ToolCall("audit")], "Sorry."), {})
    assert turn.decision.reason == "ACTION_NOT_ALLOWED"


@pytest.mark.parametrize("wrong", [None, [], [PAY, "text"]])
def test_an_answer_of_the_wrong_type_runs_nothing(session, wrong):
    with pytest.raises(TypeError, match="ToolCall"):
        session.turn("Hi", Model(wrong), {"pay": raising(AssertionError())})


def test_the_blocking_client_refuses_an_async_tool_before_the_turn(sidecar, session_id):
    async def pay(_grant): ...

    with Client(sidecar.address) as client, pytest.raises(TypeError, match="AsyncClient"):
        client.open_session(session_id).turn("Hi", Model(), {"pay": pay})


def test_tools_come_in_the_format_that_is_asked_for(session):
    assert "input_schema" in session.prompt(tool_format="anthropic").tools_json
    assert "inputSchema" in session.route("Hi", tool_format="mcp").prompt.tools_json
    with pytest.raises(ValueError, match="gemini"):
        session.prompt(tool_format="other")


def test_a_high_risk_proposal_carries_its_assessment(session):
    assert session.propose("wire", RENT).reason == "INVALID_PARAMS"
    assert session.propose("wire", RENT, risk_assessment="A wrong payee.").verdict == "allow"
