"""The stages of a proposal, and what each denial says."""

import pytest

from statelatch_sidecar.domain import commands, limits
from tests.engine.policies import confirming, drafted, inline, shopper
from tests.support.policies import example
from tests.support.script import Script, refused, rules

ORDER = {"order_id": "o1"}
GRADED = """
    act:
      params: t.Args
      guards:
        - {name: warns, require: params.n < 1, else: warn, message: "{params.n} is a lot."}
        - {name: reviews, require: params.n < 2, else: review}
        - {name: denies, require: params.n < 3}
        - {name: holds, require: params.n < 4, else: hold, message: Far too many.}
"""
CHOICES = """
    find:
      lookup: true
      result: list<t.Item>
      on_success: [{for_each: {item: result}, set: {"book.items[item.id]": item}}]
    pick:
      lookup: true
      params: t.Args
      choices:
        id: {values: book.items, from: [find]}
        items.id: book.items
        n: "[0, 5]"
"""


@pytest.fixture
def s():
    return Script(example("ordering"))


def test_a_purchase_runs_from_start_to_finish():
    s = confirming()
    s.report("placed")
    s.do("mark_done")
    assert s.state == "done"
    assert s.entity("customer")["credit_used_cents"] == 500_000
    decision = s.propose("search_docs", {"query": "more"})
    assert (decision.reason, decision.allowed_actions) == ("SESSION_FINISHED", ())


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("Happy to help!", "FREE_TEXT"),
        ('{"action": "verify_user", "params": {', "MALFORMED_OUTPUT"),
        ('{"action": "refund", "params": {"bad": 1}}', "UNKNOWN_ACTION"),
        ('{"action": "create_order", "params": {"bad": 1}}', "ACTION_NOT_ALLOWED"),
        ('{"action": "verify_user", "params": {"bad": 1}}', "INVALID_PARAMS"),
    ],
)
def test_the_first_stage_that_fails_gives_the_reason_and_the_way_on(s, output, reason):
    decision = s.propose(model_output=output)
    assert (decision.verdict, decision.reason) == ("deny", reason)
    assert "`verify_user`" in decision.message
    assert s.decision_state().grant is None
    assert s.kinds() == ["session_opened", "decision"]


def test_a_denial_gives_the_shortest_route_to_the_action(s):
    message = s.propose("mark_done").message
    places = [message.index(f"`{n}`") for n in ("verify_user", "create_order", "confirm_order")]
    assert places == sorted(places)


def test_a_denial_says_when_there_is_no_way_back():
    assert "cannot be reached" in shopper().propose("verify_user", {"code": "123456"}).message


def test_a_misspelt_action_is_suggested_and_not_repaired(s):
    decision = s.propose("Search_Docs", {"query": "a"})
    assert decision.reason == "UNKNOWN_ACTION"
    assert "mean `search_docs`" in decision.message


def test_a_missing_fact_names_the_action_that_supplies_it():
    decision = shopper().propose("create_order", {"product_id": "999999", "quantity": 1})
    assert (decision.reason, rules(decision)) == ("MISSING_FACT", ["product_seen"])
    assert "`search_docs`" in decision.message


def test_a_guard_that_only_an_event_can_satisfy_names_the_event():
    decision = drafted().propose("confirm_order", ORDER)
    assert "The customer has not confirmed this order yet." in decision.message
    assert "`customer_confirmed`" in decision.message


def test_all_guards_run_and_each_failure_is_listed():
    decision = drafted().propose("confirm_order", {"order_id": "other"}, confidence=0.1)
    assert rules(decision) == ["confident", "own_order", "customer_confirmed"]


@pytest.mark.parametrize(
    ("n", "verdict", "holds"),
    [
        (0, "allow", []),
        (1, "allow", []),
        (2, "review", []),
        (3, "deny", []),
        (4, "deny", ["guard"]),
    ],
)
def test_the_gravest_else_wins(n, verdict, holds):
    s = Script(inline(GRADED))
    decision = s.propose("act", {"n": n})
    assert (decision.verdict, len(decision.findings), s.holds) == (verdict, n, holds)
    assert bool(s.decision_state().grant) == (verdict == "allow")
    assert bool(s.decision_state().review) == (verdict == "review")


def test_a_warning_is_told_to_the_model():
    assert Script(inline(GRADED)).propose("act", {"n": 1}).message == "1 is a lot."


@pytest.mark.parametrize("otherwise", ["deny", "review", "hold", "warn"])
def test_a_guard_that_errors_denies_whatever_its_else(otherwise):
    guard = f"{{name: g, require: \"book.counts['absent'] > 0\", else: {otherwise}}}"
    s = Script(inline(f"act: {{guards: [{guard}]}}"))
    decision = s.propose("act")
    assert (decision.verdict, decision.reason, s.holds) == ("deny", "GUARD_ERROR", [])


@pytest.mark.parametrize("value", ["true", 1, [True], {"a": True}, None])
def test_a_guard_passes_only_on_true_itself(value):
    s = Script(inline("act: {params: json, guards: [{name: g, require: params.ok}]}"))
    assert s.propose("act", {"ok": value}).reason == "GUARD_ERROR"


def test_a_guard_may_apply_to_some_elements_of_a_list():
    s = Script(
        inline("""
        act:
          params: t.Args
          guards:
            - name: cheap
              for_each: {item: params.items}
              when: item.id != 'gift'
              require: item.price < 10
              message: "{item.id} is dear."
        """)
    )
    items = [{"id": name, "price": 10} for name in ("a", "gift", "{params}")]
    findings = s.propose("act", {"items": items}).findings
    assert [finding.message for finding in findings] == ["a is dear.", "{params} is dear."]


def test_the_hosts_confidence_outranks_the_models():
    output = '{"action": "abort_order", "params": {"order_id": "o1"}, "confidence": %s}'
    assert drafted().propose(model_output=output % 0.1).verdict == "review"
    assert drafted().propose(model_output=output % 1, confidence=0.1).verdict == "review"
    assert drafted().propose(model_output=output % 1).verdict == "allow"


def test_an_invented_id_is_not_among_the_choices():
    s = Script(inline(CHOICES))
    decision = s.propose("pick", {"id": "a"})
    assert decision.reason == "MISSING_FACT" and "`find`" in decision.message
    s.do("find", result=[{"id": "b"}, {"id": "a"}])
    assert s.propose("pick", {"id": "a", "n": 0}).verdict == "allow"
    assert '"a", "b"' in s.propose("pick", {"id": ""}).message
    items = [{"id": name, "price": 1} for name in "az"]
    findings = s.propose("pick", {"items": items, "n": 1}).findings
    assert [finding.field for finding in findings] == ["items[1].id", "n"]


def test_a_choice_from_a_map_does_not_list_the_map_even_for_a_review(monkeypatch):
    guard = "{name: ask, require: 'false', else: review}"
    s = Script(inline(f"pick: {{params: t.Args, choices: {{id: book.counts}}, guards: [{guard}]}}"))
    s.write("book", {"counts": {"a": 1, "b": 1}}, by_admin=True)
    monkeypatch.delattr("statelatch_sidecar.engine.choices.permitted_values")
    assert s.propose("pick", {"id": "b"}).verdict == "review"


def test_an_absent_param_needs_no_choice():
    assert Script(inline(CHOICES)).propose("pick", {}).verdict == "allow"


def test_one_action_runs_at_a_time_beside_any_lookups():
    s = confirming()
    placing = s.last_id
    assert s.propose("send_notice", {"text": "hi"}).reason == "BUSY"
    assert s.propose("confirm_order", ORDER).reason == "BUSY"
    assert {s.propose("search_docs", {"query": "a"}).verdict for _ in range(5)} == {"allow"}
    s.report("placed", of=placing)
    assert s.propose("send_notice", {"text": "hi"}).verdict == "allow"


def test_open_lookups_have_a_limit_that_stops_no_other_action(s):
    for _ in range(limits.OPEN_LOOKUPS):
        assert s.propose("ask_for_more", {"question": "?"}).verdict == "allow"
    last = s.last_id
    assert s.propose("ask_for_more", {"question": "?"}).reason == "BUSY"
    assert s.propose("verify_user", {"code": "123456"}).verdict == "allow"
    s.report("answer", of=last)
    assert s.propose("ask_for_more", {"question": "?"}).verdict == "allow"


def test_a_proposal_made_for_an_earlier_session_is_stale():
    s = drafted()
    seen = s.session.fingerprint
    s.event("customer_confirmed")
    stale = s.propose("confirm_order", ORDER, expected_fingerprint=seen)
    assert stale.reason == "STALE_STATE"
    fresh = s.propose("confirm_order", ORDER, expected_fingerprint=stale.fingerprint)
    assert fresh.verdict == "allow"


def test_validate_only_gives_the_verdict_and_leaves_no_trace():
    s = drafted()
    s.event("customer_confirmed")
    before = dict(s.engine.state.items)
    for verdict, params, confidence in [
        ("allow", ORDER, 1),
        ("review", ORDER, 0),
        ("deny", {"order_id": "other"}, 1),
        ("deny", "{", 1),
    ] * 3:
        decision = s.propose("confirm_order", params, confidence=confidence, validate_only=True)
        assert decision.verdict == verdict
        state = s.reply.decision_state
        assert (s.reply.records, state.grant, state.review) == ((), None, None)
    assert s.engine.state.items == before


def test_a_closed_session_takes_no_call_but_its_grant_settles():
    s = confirming()
    placing = s.last_id
    s.close()
    s.close()
    assert s.kinds().count("session_closed") == 1
    assert s.propose("search_docs", {"query": "a"}).reason == "SESSION_FINISHED"
    assert s.event("user_message", {"text": "hi"}).reason == "SESSION_FINISHED"
    assert s.report("placed", of=placing).outcome == "succeeded"


def test_opening_again_returns_the_session_unless_it_is_anothers():
    s = shopper()
    again = s.another("s1")
    assert (again.state, again.records) == ("user_verified", [])
    with refused("SESSION_EXISTS"):
        s.another("s1", subject="u2")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (commands.Open("s2", b"salt", subject=""), "INVALID_REQUEST"),
        (commands.Propose("s2", "d9"), "SESSION_NOT_FOUND"),
        (commands.Report("d9", error=""), "DECISION_NOT_FOUND"),
    ],
)
def test_an_empty_shared_key_or_an_unknown_id_fails_the_call(s, command, cause):
    with refused(cause):
        s.run(command)
    assert s.engine.state.session("s2") is None


@pytest.mark.parametrize(("count", "end"), [(2, " Allowed now: `t0` and `t1`."), (31, "")])
def test_a_denial_lists_no_mcp_lookup_and_no_long_list_of_actions(count, end):
    names = ["mcp_sample", *(f"t{number}" for number in range(count))]
    s = Script(inline("\n".join(f"{name}: {{lookup: true}}" for name in names)))
    assert s.propose("mcp_simple").message == f"There is no action `mcp_simple`.{end}"
    assert s.propose("mcp_sample").verdict == "allow"
