"""Unknown cells, locks and reservations, in the less usual shapes that policies take."""

import pytest

from statelatch_sidecar.policy.problems import PolicyError
from tests.support.policies import example, policy_from
from tests.support.script import Script

PROTO = """
    message Ref { string id = 1; }
    message Pay { int64 cents = 1; }
    message Cost { double usd = 1; }
    message Answer { bool yes = 1; }
    message Flag { string id = 1; bool blocked = 2; }
    message Page { repeated string ids = 1; }
    message Customer { string name = 1; bool blocked = 2; }
    message Order { map<string, bool> items = 1; }
    message Book {
      bool frozen = 1; map<string, bool> blocked = 2; int64 tries = 3; Customer customer = 4;
      map<string, Order> orders = 5; int64 level = 6;
    }
    message Pot { int64 spent = 1; double usd = 2; map<string, int64> paid = 3; }
"""
A, YES, NO = {"id": "a"}, {"yes": True}, {"yes": False}


def start(actions, rest="", pot=""):
    """A session of a policy with one state. `actions` is a dict of YAML flow mappings."""
    listed = "".join(f"\n  {name}: {body}" for name, body in actions.items())
    yaml = (
        f"entities: {{book: {{type: t.Book}}, pot: {{type: t.Pot, shared_by: \"'all'\"{pot}}}}}\n"
        f"initial: s\nstates: {{s: {{actions: [{', '.join(actions)}]}}}}\n"
        f"limits: {{corrections: 50, strikes: 50}}\nactions:{listed}\n{rest}"
    )
    return Script(policy_from(yaml, PROTO))


def spoil(script, action, params=None):
    assert script.propose(action, params).verdict == "allow"
    assert script.report({"error": "upstream timeout"}).findings


# What must not be allowed


def test_a_lookup_of_something_else_does_not_count_as_the_lookup():
    s = start(
        {
            "get": """{lookup: true, params: t.Ref, result: t.Customer, on_success: [
            {when: params.id == session.subject, set: {book.customer: result}}]}""",
            "pay": """{guards: [{name: g, require: "!book.customer.blocked", from: [get]}]}""",
        }
    )
    assert s.propose("pay").reason == "MISSING_FACT"
    s.do("get", {"id": "someone else"}, {"name": "Bo", "blocked": True})
    assert s.propose("pay").reason == "MISSING_FACT"


def test_an_event_about_one_key_does_not_make_another_key_known():
    s = start(
        {"ship": """{params: t.Ref, guards: [{name: g, require: "!book.blocked[params.id]"}]}"""},
        """events: {flag: {data: t.Flag,
            steps: [{set: {"book.blocked[data.id]": data.blocked}}]}}""",
    )
    s.event("flag", {"id": "a", "blocked": False})
    assert s.event("flag", {"id": "a", "blocked": "true"}).reason == "INVALID_DATA"
    assert s.propose("ship", A).reason == "MISSING_FACT"
    s.event("flag", {"id": "b", "blocked": False})
    assert s.propose("ship", A).reason == "MISSING_FACT"


def test_a_refused_event_does_not_skip_a_restriction_under_when():
    s = start(
        {"pay": """{guards: [{name: g, require: "!book.frozen"}]}"""},
        """events: {fraud: {data: t.Answer, steps: [{when: data.yes,
            set: {book.frozen: "true"}}]}}""",
    )
    assert s.event("fraud", {"yes": True, "source": "bank"}).reason == "INVALID_DATA"
    assert s.propose("pay").reason == "MISSING_FACT"


def test_a_limit_on_wrong_guesses_holds_when_the_guesses_are_open_at_once():
    s = start(
        {
            "guess": """{lookup: true, params: t.Ref, result: t.Answer,
        guards: [{name: few, require: book.tries < 3}],
        on_success: [{when: "!result.yes", set: {book.tries: book.tries + 1}}]}"""
        }
    )
    reasons = [s.propose("guess", {"id": str(n)}).reason for n in range(20)]
    assert reasons == [None] + ["BUSY"] * 19


def test_a_limit_that_an_action_and_a_lookup_share_holds():
    body = """guards: [{name: one, require: book.tries < 1}],
        on_success: [{set: {book.tries: book.tries + 1}}]"""
    s = start({"act": f"{{{body}}}", "look": f"{{lookup: true, {body}}}"})
    assert s.propose("act").verdict == "allow"
    assert s.propose("look").reason == "BUSY"


def test_a_guard_waits_for_its_lookup_when_another_has_written_a_sibling_field():
    s = start(
        {
            "name": "{lookup: true, on_success: [{set: {book.customer.name: result_text}}]}",
            "screen": """{lookup: true, result: t.Answer,
            on_success: [{set: {book.customer.blocked: result.yes}}]}""",
            "pay": """{guards: [{name: g, require: "!book.customer.blocked", from: [screen]}]}""",
        }
    )
    assert s.propose("pay").reason == "MISSING_FACT"
    s.do("name", result="Ann")
    assert s.propose("pay").reason == "MISSING_FACT"


def test_a_review_of_one_element_does_not_pass_another_that_was_never_looked_up():
    s = start(
        {
            "check": """{lookup: true, params: t.Ref, result: t.Answer,
            on_success: [{set: {"book.blocked[params.id]": result.yes}}]}""",
            "ship": """{params: t.Page, guards: [{name: g, for_each: {i: params.ids}, from: [check],
            require: "!book.blocked[?i].orValue(false)",
                message: "{i} is blocked.", else: review}]}""",
        }
    )
    s.do("check", A, YES)
    assert s.propose("ship", {"ids": ["b"]}).reason == "MISSING_FACT"
    decision = s.propose("ship", {"ids": ["a", "b"]})
    assert (decision.verdict, decision.reason) == ("deny", "MISSING_FACT")


LET_PAY = """{params: t.Pay, let: {total: pot.spent + params.cents},
    guards: [{name: limit, require: total <= 100}], on_success: [{set: {pot.spent: total}}]%s}"""


def test_a_write_through_a_let_does_not_undo_a_write_made_while_its_grant_was_open():
    fee = "{on_success: [{set: {pot.spent: pot.spent + 50}}]}"
    s = start({"pay": LET_PAY % "", "fee": fee})
    s.propose("pay", {"cents": 10})
    s.another("s2", "u2").do("fee")
    s.report()
    assert s.entity("pot")["spent"] == 60


def test_a_lookups_count_is_not_dropped_as_outdated():
    count = "on_success: [{set: {pot.spent: pot.spent + 1}}]"
    s = start({"look": f"{{lookup: true, {count}}}", "act": f"{{{count}}}"})
    s.propose("look")
    s.another("s2", "u2").do("act")
    s.report()
    assert s.entity("pot")["spent"] == 2


# The way back


@pytest.mark.parametrize(
    ("target", "require"),
    [("book.frozen", "!book.frozen"), ("book.blocked[params.id]", "!(params.id in book.blocked)")],
)
def test_a_good_result_heals_a_cell_that_its_step_writes_only_sometimes(target, require):
    s = start(
        {
            "check": f"""{{lookup: true, params: t.Ref, result: t.Answer,
            on_success: [{{when: result.yes, set: {{"{target}": "true"}}}}]}}""",
            "pay": f"""{{params: t.Ref, guards: [{{name: g, require: "{require}",
                from: [check]}}]}}""",
        }
    )
    spoil(s, "check", A)
    assert "First call `check`" in s.propose("pay", A).message
    s.do("check", A, NO)
    assert s.propose("pay", A).verdict == "allow"


def test_a_lookup_whose_when_reads_its_own_target_can_heal_it():
    s = start(
        {
            "risk": """{lookup: true, result: t.Pay,
            on_success: [{when: result.cents != book.level, set: {book.level: result.cents}}]}""",
            "pay": "{guards: [{name: g, require: book.level < 3}]}",
        }
    )
    spoil(s, "risk")
    assert "First call `risk`" in s.propose("pay").message
    s.propose("risk")
    s.report({"cents": 1})
    assert s.propose("pay").verdict == "allow"


def test_the_retail_example_can_sign_in_after_one_refused_result():
    s, email = Script(example("retail")), {"email": "a@example.com"}
    s.propose("find_user_id_by_email", email)
    s.report(oversize_bytes=2 << 20)
    s.release()
    s.propose("find_user_id_by_email", email)
    s.report("u1")
    assert s.state == "authenticated"


def test_an_empty_result_heals_a_map_inside_an_entry():
    s = start(
        {
            "returns": """{lookup: true, params: t.Ref, result: t.Page, on_success: [
            {for_each: {i: result.ids}, set: {"book.orders[params.id].items[i]": "true"}}]}""",
            "refund": """{params: t.Ref, guards: [{name: g,
                require: "!(params.id in book.orders)"}]}""",
        }
    )
    spoil(s, "returns", A)
    s.do("returns", A, {"ids": []})
    assert s.propose("refund", A).verdict == "allow"


def test_an_unknown_shared_cell_has_a_way_back_when_its_writers_leave_out_admin():
    pay = """{params: t.Pay, result: t.Pay,
        guards: [{name: limit, require: pot.spent + params.cents <= 100}],
        on_success: [{set: {pot.spent: pot.spent + result.cents}}]}"""
    s = start({"pay": pay}, pot=", writers: {spent: [pay]}")
    other = s.another("s2", "u2")
    spoil(s, "pay", {"cents": 10})
    s.release()
    other.write("pot", {"spent": 10}, by_admin=True)
    assert other.propose("pay", {"cents": 10}).verdict == "allow"


def test_two_calls_at_once_in_shadow_mode_do_not_spoil_the_shared_cell():
    s = start({"pay": LET_PAY % ", mode: shadow"})
    other = s.another("s2", "u2")
    s.propose("pay", {"cents": 10})
    assert other.propose("pay", {"cents": 10}).verdict == "allow"
    s.report()
    other.report()
    assert s.another("s3", "u3").propose("pay", {"cents": 10}).shadow is None


def test_an_alerts_condition_on_an_unknown_cell_does_not_spoil_a_shared_limit():
    s = start(
        {
            "risk": """{lookup: true, result: t.Pay,
                on_success: [{set: {book.level: result.cents}}]}""",
            "pay": """{params: t.Pay, guards: [{name: limit,
                require: pot.spent + params.cents <= 100}],
            on_success: [{set: {pot.spent: pot.spent + params.cents}},
                         {when: book.level > 3, alert: A risky payment.}]}""",
        }
    )
    spoil(s, "risk")
    assert s.propose("pay", {"cents": 10}).verdict == "allow"
    s.report()
    assert s.another("s2", "u2").propose("pay", {"cents": 10}).verdict == "allow"


# Reservations


def test_a_failed_reservation_is_returned_after_a_relative_write_of_doubles():
    s = start(
        {
            "hold": "{params: t.Cost, reserve: {pot.usd: params.usd}}",
            "fee": "{on_success: [{set: {pot.usd: pot.usd + 0.2}}]}",
        }
    )
    s.propose("hold", {"usd": 0.1})
    s.another("s2", "u2").do("fee")
    s.report(error="Declined.")
    assert s.entity("pot")["usd"] == pytest.approx(0.2)


@pytest.mark.parametrize("fails", ["before", "after"])
def test_a_failed_reservation_is_returned_after_a_relative_write_through_a_let(fails):
    s = start({"hold": "{params: t.Pay, reserve: {pot.spent: params.cents}}", "pay": LET_PAY % ""})
    other = s.another("s2", "u2")
    s.propose("hold", {"cents": 40})
    assert other.propose("pay", {"cents": 10}).verdict == "allow"
    if fails == "before":
        s.report(error="Declined.")
    other.report()
    if fails == "after":
        s.report(error="Declined.")
    assert s.entity("pot")["spent"] == 10


# Names


def test_a_misspelt_state_in_a_let_is_a_load_error():
    with pytest.raises(PolicyError, match="unknown state `unverifed`"):
        start(
            {
                "pay": """{let: {barred: "['unverifed']"},
            guards: [{name: g, require: "!(session.state in barred)"}]}"""
            }
        )


def test_a_loops_element_may_be_called_self():
    s = start(
        {
            "check": """{lookup: true, result: t.Answer,
                on_success: [{set: {book.frozen: result.yes}}]}""",
            "pay": """{params: t.Page, guards: [{name: g, for_each: {self: params.ids},
                require: "self != '' && !book.frozen", from: [check]}]}""",
        }
    )
    assert s.propose("pay", {"ids": ["a"]}).reason == "MISSING_FACT"
