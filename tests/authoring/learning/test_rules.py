"""Each kind of rule, on recordings from domains that have nothing in common."""

import json
import re
from dataclasses import replace
from functools import partial

import pytest

from tests.authoring.learning.recordings import Learned, call


def ticket(number, state="open", **more):
    return {"ticketId": f"T-{number}", "state": state, "assignee": "alice"} | more


def helpdesk(number):
    """A ticket is read, and closed if it is open."""
    state = "open" if number % 2 else "solved"
    steps = [call("getTicket", ticket(number, state), ticketId=f"T-{number}")]
    closing = call("closeTicket", ticket(number, "solved"), ticketId=f"T-{number}")
    return steps + [closing] * (state == "open")


@pytest.fixture(scope="module")
def desk():
    return Learned(map(helpdesk, range(40)))


READ, CLOSE = helpdesk(101)


def test_a_record_must_be_looked_up_and_have_the_state_that_the_action_took(desk):
    assert desk.rules == {"ticket_looked_up": ["closeTicket"], "ticket_open": ["closeTicket"]}
    assert desk.stops(READ, CLOSE) == []
    assert desk.stops(CLOSE) == ["ticket_looked_up"]
    assert desk.stops(READ, CLOSE, CLOSE) == ["ticket_open"]
    assert desk.has_every_scenario()


@pytest.mark.parametrize(
    "answer",
    [
        "No such ticket.",
        "",
        "[Errno 111] Connection refused",
        '{"message": "Not found"}',
        '{"error": {"code": 404}, "ticketId": "T-101"}',
        '{"ok": false, "ticketId": "T-101"}',
        '{"state": 500}',
        '{"ticketId": "T-101", "state": "sol',
        "[]",
        "null",
    ],
)
def test_a_write_that_answers_in_a_form_never_seen_cannot_run_again(desk, answer):
    _, first, second = desk.judged(READ, replace(CLOSE, result=answer), CLOSE)
    assert first.result_findings and first.holds
    assert second.decision.verdict == "deny"
    looking = desk.judged(replace(READ, result=answer), CLOSE, policy=desk.with_suggestions())
    assert (looking[0].holds, looking[1].decision.verdict) == ((), "deny")


def test_a_write_renews_its_record_though_it_often_answers_with_a_sentence():
    refused = [[READ, replace(CLOSE, result="That cannot be done.")]] * 10
    assert Learned([*map(helpdesk, range(40)), *refused]).stops(READ, CLOSE, CLOSE) == [
        "ticket_open"
    ]


def test_a_flag_deep_in_a_good_result_is_no_failure():
    refused = replace(CLOSE, result='{"error": "locked"}')
    learned = Learned([*map(helpdesk, range(40)), [refused]])
    closed = replace(CLOSE, result=json.dumps(ticket(101, "solved", mail={"error": "bounced"})))
    assert learned.stops(READ, refused, CLOSE) == []
    assert learned.stops(READ, closed, CLOSE) == ["ticket_open"]


def test_an_answer_that_lacks_a_mark_does_not_clear_it():
    def steps(number):
        records = (json.dumps(ticket(number, done=done)) for done in (number % 2 == 0, True))
        return [replace(step, result=next(records)) for step in helpdesk(number)]

    learned = Learned(map(steps, range(40)))
    read, close = steps(101)
    assert learned.stops(read, close) == []
    assert learned.stops(read, replace(close, result="{}"), close) == ["ticket_not_done"]
    assert learned.has_every_scenario()


def test_an_honest_result_or_param_that_was_never_seen_passes(desk):
    odd = ticket(101, assignee={"id": 7}, labels=[1, "a"], error=None)
    steps = replace(READ, result=json.dumps(odd)), call("closeTicket", odd, ticketId="T-101", why=1)
    assert [(c.decision.verdict, c.holds, c.result_findings) for c in desk.judged(*steps)] == [
        ("allow", (), ())
    ] * 2


@pytest.mark.parametrize(("mistakes", "is_kept"), [(1, True), (2, False)])
def test_a_rule_survives_the_agents_rare_mistake_and_names_it(mistakes, is_kept):
    blind = [helpdesk(1001 + 2 * number)[1:] for number in range(mistakes)]
    learned = Learned([*blind, *map(helpdesk, range(80))])
    assert ("ticket_looked_up" in learned.rules) == is_kept
    evidence = "# Held in 40 of 41 calls that succeeded. Exception: conversation 1, call 0."
    assert (evidence in learned.text) == is_kept


@pytest.mark.parametrize(("odd", "rule"), [(2, "ticket_open"), (12, "ticket_new_or_open")])
def test_a_second_value_is_allowed_only_if_it_is_too_common_for_a_mistake(odd, rule):
    def closed(number, state, result=None):
        read, close = helpdesk(number)
        read = replace(read, result=json.dumps(ticket(number, state)))
        return [read, replace(close, result=result or close.result)]

    # The same few tickets recur, as in a test suite, so two odd ones are many of them.
    usual = [helpdesk(number % 30) for number in range(90)]
    refused = [closed(201, "solved", "Error: it is solved")] * 3
    learned = Learned([*usual, *refused, *(closed(101 + 2 * n, "new") for n in range(odd))])
    assert list(learned.rules) == ["ticket_looked_up", rule]


def test_a_handful_of_cases_gives_no_rule_and_suggests_only_a_review():
    learned = Learned(map(helpdesk, range(14)))
    assert (learned.rules, [each.name for each in learned.draft.suggestions]) == ({}, ["ask_first"])
    assert learned.stops(READ, CLOSE) == []
    assert learned.stops(READ, CLOSE, policy=learned.with_suggestions()) == ["ask_first"]


def test_a_value_that_every_record_has_is_no_condition():
    assert list(Learned(map(helpdesk, range(1, 80, 2))).rules) == ["ticket_looked_up"]


def test_calls_that_another_conversation_counts_are_no_evidence():
    branches = [[replace(step, repeated=True) for step in helpdesk(1)] for _ in range(20)]
    assert Learned([helpdesk(1), *branches]).rules == {}


@pytest.mark.parametrize(
    ("field", "taken", "other"),
    [
        ("assignee", "alice", "bob"),
        ("stage", "Alice Moss", "Bob Hill"),
        ("stage", "alice@example.com", "bob@example.com"),
        ("stage", "acct_81", "acct_82"),
        ("stage", "Lisbon", "Porto"),
        ("destination", "lisbon", "porto"),
        ("state", "texas", "ohio"),
    ],
)
def test_a_persons_value_is_no_category_however_often_it_recurs(field, taken, other):
    def steps(number):
        record = ticket(number, zip="1") | {field: taken if number % 2 else other}
        record |= {"watchers": {taken: {"level": 1}, other: {"level": 2}}}
        return [replace(step, result=json.dumps(record)) for step in helpdesk(number)]

    learned = Learned(map(steps, range(40)))
    assert list(learned.rules) == ["ticket_looked_up"]
    assert taken not in learned.written and other not in learned.written


def test_a_persons_value_is_not_written_where_it_is_a_key_or_follows_an_error():
    def steps(number):
        name = ("alice", "bruno")[number % 4 // 2]
        own = {"carla": True} if number < 8 else {}
        record = ticket(number, "open" if number % 2 else "solved", assignee=name, **own)
        given = {"ticketId": f"T-{number}", "shares": {name: 1}} | own
        reading = call("getTicket", record | {name: 1}, ticketId=f"T-{number}")
        return [reading, call("closeTicket", record if number % 2 else "Error for dora", **given)]

    learned = Learned(map(steps, range(40)))
    assert "ticket_open" in learned.rules
    assert [name for name in ("alice", "bruno", "carla", "dora") if name in learned.written] == []


@pytest.mark.parametrize(
    "more",
    [
        {"carla": 1},
        {"carla_moss": "yes", "Bruno": 2.5, "user_42": True},
        {"votes": {"carla": True, "bruno": 3}},
        {"carla": [{"note": "a"}], "total": 1},
    ],
)
def test_a_name_that_is_a_key_in_every_call_and_result_is_not_written(more):
    def steps(number):
        return [
            call(step.action, more | json.loads(step.result), ticketId=f"T-{number}", **more)
            for step in helpdesk(number)
        ]

    learned = Learned(map(steps, range(40)))
    assert list(learned.rules) == ["ticket_looked_up", "ticket_open"]
    assert not re.search("(?i)carla|bruno|user_42", learned.written)
    assert learned.has_every_scenario()


@pytest.mark.parametrize(
    ("said", "others", "is_read"),
    [
        ("Hello", {}, True),
        ("Hello, this is Zorbed", {}, False),
        ("Hello", {"owner": "zorbed@example.com"}, False),
        ("Hello", {"bruno": True}, False),
    ],
)
def test_a_rule_reads_an_unknown_key_only_if_nothing_makes_it_a_name(said, others, is_read):
    def steps(number):
        record = {"ticketId": f"T-{number}", "zorbed": number % 2 == 1} | others
        return [said, *(replace(step, result=json.dumps(record)) for step in helpdesk(number))]

    learned = Learned(map(steps, range(40)))
    assert ("ticket_zorbed" in learned.rules) == ("zorbed" in learned.written) == is_read


def test_ids_that_are_listed_under_a_name_do_not_bring_the_name_along():
    def steps(number):
        listing = call("list_tickets", {"dora": [{"ticketId": f"T-{number}"}]})
        return [listing, call("closeTicket", ticketId=f"T-{number}")]

    assert "dora" not in Learned(map(steps, range(20))).written


@pytest.mark.parametrize("name", ["a{b}", "a\"'\\\nmode: x */ #", "very_" * 30 + "long"])
def test_a_params_name_stays_text(name):
    lists = {f"{name}_ids": ["a", "b"], "new_ids": ["c", "d"]}
    properties = {key: {"type": "array", "items": {"type": "string"}} for key in lists}
    tools = [{"name": "swap", "description": name, "inputSchema": {"properties": properties}}]
    learned = Learned([[call("swap", **lists)]] * 8, tools)
    [rule] = learned.stops(call("swap", **lists | {"new_ids": ["c"]}))
    assert rule in learned.rules


def test_actions_with_the_longest_names_give_states_and_limits_that_load():
    def steps(number):
        names = ["ab"[number % 2], "c", "d", "e"]
        return [call(name * 64) for name in names]

    learned = Learned(map(steps, range(40)))
    assert learned.stops(*steps(1)[1:], policy=learned.with_suggestions()) == ["(out of order)"]


@pytest.mark.parametrize(
    ("error", "test"),
    [
        ("Error: no such ticket", 'startsWith("Error")'),
        ("FAILED: locked", 'startsWith("FAILED")'),
        ('{"error": "locked"}', '"error":'),
        ('{"success": false, "why": "locked"}', '"success":'),
        ('{"status": "error", "why": "locked"}', '"status":'),
    ],
)
def test_failures_are_recognised_and_are_no_exceptions(error, test):
    refused = [[replace(CLOSE, result=error)] for _ in range(5)]
    learned = Learned([*map(helpdesk, range(20)), *refused])
    assert test in learned.draft.signs.expression
    assert "Held in 10 of 10 calls that succeeded. The tool refused 5 that" in learned.text


def release(number):
    check = call("approve_by_chat" if number % 3 else "approve_by_mail")
    steps = [call("build"), call("run_tests"), check, call("deploy")]
    return [call("list_hosts", "a b c")] * (number % 2) + (steps if number % 5 else [])


def test_later_steps_become_needs_and_none_repeats_what_another_implies():
    learned = Learned(map(release, range(90)))
    assert learned.rules == {
        "build_first": ["run_tests"],
        "run_tests_first": ["approve_by_chat", "approve_by_mail"],
        "approve_first": ["deploy"],
    }
    start = call("build"), call("run_tests")
    assert learned.stops(*start, call("deploy")) == ["approve_first"]
    assert learned.stops(*start, call("approve_by_mail"), call("deploy")) == []
    assert learned.has_every_scenario()


def banking(number):
    unlock = call("unlock", {"passed": number % 8 > 0, "holder_id": number}, pin=f"{number:04}")
    if number % 8 == 0:
        return [f"It is {number:04}", unlock]
    to = f"payee{number}@example.com"
    return [
        f"It is {number:04}. Pay {to}.",
        unlock,
        call("get_balance", "12.50", holder_id=number),
        call("pay", holder_id=number, to=to, amount=number * 1.5),
    ]


def test_a_first_step_becomes_a_state_that_only_its_success_opens():
    learned = Learned(map(banking, range(40)))
    _, unlock, balance, pay = banking(41)
    assert learned.stops(balance) == ["(out of order)"]
    assert learned.stops(banking(40)[1], pay) == ["(out of order)"]
    assert learned.stops(unlock, balance, pay) == []
    assert learned.stops(unlock, balance, *banking(42)[1::2]) == ["same_holder"]
    assert learned.has_every_scenario()


def library(number, opener="find_member"):
    own = {"member_id": f"m{number}"}
    return [call(opener, f"m{number}"), call("renew", **own), call("quit", **own)]


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_first_step_that_only_reads_can_be_a_lookup_whose_errors_hold_nothing(is_listed):
    tools = [{"name": "find_member", "inputSchema": {}, "annotations": {"readOnlyHint": True}}]
    learned = Learned(map(library, range(20)), tools if is_listed else None)
    policy = learned.enforced if is_listed else learned.with_suggestions()
    find, renew, _ = library(30)
    raised, odd = replace(find, result="No such member", failed=True), replace(find, result="a b")
    for answer in (raised, odd):
        first, second = learned.judged(answer, renew, policy=policy)
        assert (first.holds, second.decision.verdict) == ((), "deny")
    assert learned.stops(renew, policy=policy) == ["find_member_first"]
    assert learned.stops(raised, find, renew, policy=policy) == []
    assert learned.stops(find, *library(31)[:2], policy=policy) == ["same_member"]
    assert learned.has_every_scenario()


def test_a_rare_call_that_takes_only_prose_does_not_wait_for_the_first_step():
    hand_over = call("hand_over", summary="wants to speak to a person")
    learned = Learned(library(number) + [hand_over] * (number < 4) for number in range(20))
    assert learned.stops(hand_over) == []
    assert learned.stops(library(30)[1]) == ["find_member_first"]


@pytest.mark.parametrize(
    ("early", "times", "waits"),
    [(slice(1, 2), 1, True), (slice(0), 1, False), (slice(1, 2), 4, False)],
)
def test_a_rare_action_waits_unless_it_came_first_in_a_good_conversation_or_mostly(
    early, times, waits
):
    listing = call("list_books", "a b c")
    usual = [library(number) + [listing] * (number < 4) for number in range(40)]
    learned = Learned([*usual, [listing] * times + library(50)[early]])
    assert learned.stops(listing) == ["find_member_first"] * waits


def invoice(number):
    """Of the account's two cards, the agent takes the one that is on the invoice."""
    cards = [{"card_id": f"c{number}"}, {"card_id": f"d{number}"}]
    return [
        call("list_cards", cards),
        call("get_invoice", {"payments": cards[:1]}, invoice_id=f"i{number}"),
        call("charge", invoice_id=f"i{number}", card_id=f"c{number}"),
    ]


@pytest.mark.parametrize(("conversations", "rules"), [(19, []), (20, ["card_in_invoice"])])
def test_an_id_is_kept_to_one_record_only_on_as_much_evidence_as_an_order(conversations, rules):
    learned, (*reads, _) = Learned(map(invoice, range(conversations))), invoice(50)
    assert learned.stops(*reads, call("charge", invoice_id="i50", card_id="d50")) == rules
    assert learned.stops(*reads, call("charge", invoice_id="i50", card_id="x"))


def test_two_rules_of_one_name_are_told_apart_by_their_actions():
    def steps(number):
        card = f"c{number}"
        return [invoice(number)[0], call("block", card_id=card), call("order", card_ids=[card])]

    learned = Learned(map(steps, range(10)))
    assert list(learned.rules) == ["card_seen_for_block", "card_seen_for_order"]


@pytest.mark.parametrize(("refused", "rules"), [({"slot_ids": []}, ["parts_paired"]), ({}, [])])
def test_lists_of_one_element_pair_up_if_the_tool_refused_unequal_sizes(refused, rules):
    good = call("fit", part_ids=["a"], slot_ids=["b"])
    bad = call("fit", "Error: no", part_ids=["a"], **refused)
    assert list(Learned([[good]] * 8 + [[bad]] * 3).rules) == rules


def test_an_amount_may_be_negative_only_where_one_was():
    def steps(number):
        line = {"lines": [{"amount": number + 1}]}
        return [call("refund", **line), call("adjust", amount=number - 5)]

    learned = Learned(map(steps, range(10)))
    assert learned.stops(call("refund", lines=[{"amount": 0}])) == []
    assert learned.stops(call("refund", lines=[{"amount": -1}])) == ["(invalid params)"]
    assert learned.stops(call("adjust", amount=-100)) == []


def test_an_id_too_large_for_an_integer_field_still_passes():
    calls = [call("post", channel_id=2**63 + number) for number in range(8)]
    assert Learned([each] for each in calls).stops(calls[0]) == []


def test_a_long_description_is_folded_and_reads_back_the_same():
    texts = ["It does: this # and - that. " * 9 + "x" * 120, "Two  spaces." * 9, "A\nB" * 40]
    tools = [{"name": f"t{n}", "description": t, "inputSchema": {}} for n, t in enumerate(texts)]
    learned = Learned([[call("t0")]], tools)
    assert [action.description for action in learned.enforced.actions.values()] == texts
    assert learned.text.count("description: >-") == 1


def test_origins_limits_and_lookups_do_nothing_until_their_marks_are_removed():
    learned = Learned(map(banking, range(40)))
    said, *calls, pay = banking(41)
    stranger = call("pay", holder_id=41, to="other@example.com", amount=1)
    large = call("pay", holder_id=41, to="payee41@example.com", amount=101)
    taken = learned.with_suggestions()
    for last, rules in ((pay, []), (stranger, ["known_to"]), (large, ["pay_amount"])):
        assert learned.stops(said, *calls, last) == []
        assert learned.stops(said, *calls, last, policy=taken) == rules
    assert not learned.enforced.actions["get_balance"].lookup
    assert [name for name, action in taken.actions.items() if action.lookup] == ["get_balance"]


def test_the_tool_list_makes_a_lookup_and_a_tool_that_only_failed_is_left_out():
    schema = {"type": "object", "properties": {"ticketId": {"type": "string"}}}
    tools = [{"name": "getTicket", "inputSchema": schema, "annotations": {"readOnlyHint": True}}]
    learned = Learned([*map(helpdesk, range(20)), [call("wipe", "Error: no such tool")]], tools)
    lookups = {name: action.lookup for name, action in learned.enforced.actions.items()}
    assert lookups == {"getTicket": True, "closeTicket": False}


def seats(number):
    rows = [{"id": 10 * number + n, "free": n < 2} for n in range(4)]
    as_yaml = "".join(f"- id: {row['id']}\n  free: {row['free']}\n" for row in rows)
    count = 1 + number % 2
    new = [row["id"] for row in rows[:count]]
    swap = call("swap_seats", seat_ids=[n + 5 for n in new], new_seat_ids=new)
    return [call("list_seats", as_yaml), swap]


def test_ids_come_from_a_list_in_yaml_and_two_lists_pair_up():
    learned = Learned(map(seats, range(1, 13)))
    listing = seats(50)[0]

    def stops(old, new):
        return learned.stops(listing, call("swap_seats", seat_ids=old, new_seat_ids=new))

    assert stops([505], [501]) == []
    assert stops([505], [777]) == ["new_seat_seen"]
    assert stops([505], [502]) == ["seat_free"]
    assert stops([505, 506], [501]) == ["seats_paired"]
    assert stops([501], [501]) == ["different_seat"]
    assert learned.has_every_scenario()


def test_names_that_are_words_of_cel_or_yaml_and_keys_with_hyphens_are_spelt_to_load():
    def steps(number):
        key = {"package-id": f"p{number}"}
        record = key | {"in": number % 2 == 1, "null": 1}
        sending = [call("ship/now", record, **key)] * (number % 2)
        return [call("null", record, **key), *sending]

    learned = Learned(map(steps, range(40)))
    assert learned.rules == {"package_looked_up": ["ship_now"], "package_in": ["ship_now"]}
    assert learned.has_every_scenario()


@pytest.mark.parametrize("more", [{"errors": 2}, {"last_sync": {"error": "slow"}}, {"ok": True}])
def test_a_record_whose_own_field_looks_like_an_error_is_still_remembered(more):
    def steps(number):
        return [
            replace(step, result=json.dumps(json.loads(step.result) | more))
            for step in helpdesk(number)
        ]

    learned = Learned(map(steps, range(40)))
    assert learned.stops(*steps(101)) == []
    assert learned.stops(*steps(101), CLOSE) == ["ticket_open"]
    refused = replace(READ, result=json.dumps(ticket(101, ok=False)))
    assert learned.stops(refused, CLOSE)


def test_a_sentence_in_place_of_an_id_does_not_open_the_conversation():
    steps = partial(library, opener="sign_in")
    learned = Learned(map(steps, range(20)))
    assert learned.stops(*steps(30)) == []
    for answer in ("Nobody has that card", '{"found":0}', "[]", ""):
        first, *rest = learned.judged(replace(steps(30)[0], result=answer), *steps(30)[1:])
        assert first.holds and {each.decision.verdict for each in rest} == {"deny"}


def test_two_params_that_name_records_of_one_kind_get_a_rule_each():
    def steps(number):
        one, other = f"a{number}", f"b{number}"
        reads = [call("get_account", {"account_id": id}, account_id=id) for id in (one, other)]
        return [*reads, call("move", from_account_id=one, to_account_id=other)]

    learned = Learned(map(steps, range(10)))
    assert learned.stops(*steps(20)[::2]) == ["to_account_looked_up"]
    assert learned.stops(*steps(20)[1:]) == ["from_account_looked_up"]


def borrower(number):
    """A member is found with their loans, and renews the one that is current."""
    own = [{"loan_id": f"L-{number}-{status}", "status": status} for status in ("active", "closed")]
    member = {"member_id": f"M-{number}", "loans": own}
    missed = [call("find_member", "null", email="nobody")] * (number % 5 == 0)
    return [
        *missed,
        call("find_member", member, email=f"member-{number}"),
        call("renew", own[0], loan_id=own[0]["loan_id"]),
    ]


@pytest.fixture(scope="module")
def loans():
    return Learned(map(borrower, range(40)))


def test_a_condition_on_an_entry_of_a_list_in_a_result(loans):
    found, renewal = borrower(101)
    assert loans.stops(found, renewal) == []
    assert loans.stops(found, call("renew", loan_id="L-101-closed")) == ["loan_active"]


def test_a_lookup_that_finds_nothing_holds_nothing_and_can_be_repeated(loans):
    judged = loans.judged(*borrower(100))
    assert [(each.decision.verdict, each.holds) for each in judged] == [("allow", ())] * 3


def test_a_tool_with_secret_params_and_odd_defaults_gets_a_draft():
    properties = {
        "ticketId": {"type": "string"},
        "notes": {"type": "array", "default": [{}, [], "a: b\nc"]},
    }
    schema = {"properties": properties, "additionalProperties": {"format": "password"}}
    tools = [{"name": name, "inputSchema": schema} for name in ("getTicket", "closeTicket")]
    action = Learned(map(helpdesk, range(40)), tools).enforced.actions["closeTicket"]
    assert "params" in action.secret_inputs
    assert [each.value for each in action.defaults] == [properties["notes"]["default"]]


def expenses(number):
    """Claims are listed. One that is not yet approved is approved, and then it is paid."""
    claim = {"claim_id": f"C-{number}", "status": "submitted" if number % 2 else "approved"}
    listed = [claim, {"claim_id": f"C-{number}-0", "status": "paid"}]
    own = {"claim_id": claim["claim_id"]}
    approval = call("approve_claim", claim | {"status": "approved"}, **own)
    payment = call("pay_claim", claim | {"status": "paid"}, **own)
    return [call("list_claims", listed), *[approval] * (number % 2), payment]


def test_a_listed_record_is_renewed_by_the_writes_that_return_it():
    learned = Learned(map(expenses, range(60)))
    listing, approval, payment = expenses(101)
    assert learned.stops(listing, approval, payment) == []
    assert learned.stops(listing, payment) == ["claim_approved"]
    assert learned.stops(listing, approval, payment, payment) == ["claim_approved"]
    assert not learned.draft.actions["approve_claim"].looks_like_lookup


def test_a_lookup_that_found_nothing_does_not_count_as_the_earlier_step():
    def steps(number):
        missed = [call("get_build", "null", branch="gone")] * (number % 5 == 0)
        return [*missed, call("get_build", {"passed": number}, branch="main"), call("deploy")]

    learned = Learned(map(steps, range(40)))
    missed, found, deployment = steps(100)
    assert learned.stops(missed, found, deployment) == []
    assert learned.stops(missed, deployment) == ["get_build_first"]
