"""The cards of reviews and holds, on the ordering example in headless Chromium."""

import json

import pytest
from playwright.sync_api import expect

from statelatch.v1.admin_service_pb2 import CorrectEntityRequest, ResumeAgentRequest
from statelatch.v1.agent_service_pb2 import ClaimGrantRequest
from statelatch.v1.decision_pb2 import REASON_APPROVAL_STALE
from tests.console.browsing import MARKUP, PHONE, card, press
from tests.console.harness import STAFF, Office, link_named, words, write_roster
from tests.support.policies import ORDERING

LAMP = {"product_id": "100215", "name": "Standing lamp", "price_cents": 12500}


@pytest.fixture(scope="module")
def office(portal, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    pausing = "  strikes: 3\n  agent: {trips: 1, window: 1h}\n"
    (folder / "policy.yaml").write_text(ORDERING.read_text().replace("  strikes: 3\n", pausing))
    (folder / "ordering.proto").write_text(ORDERING.with_name("ordering.proto").read_text())
    write_roster(folder, STAFF)
    with Office(portal, folder) as running:
        yield running


def shopper(office, product=LAMP, subject=""):
    session = office.session(subject)
    session.run("verify_user", {"code": "123456"}, lambda _: {"verified": True})
    session.run("search_docs", {"query": "lamp"}, lambda _: {"products": [product]})
    return session


def order(session, quantity, **options):
    return session.propose(
        "create_order", {"product_id": "100215", "quantity": quantity}, **options
    )


def claim(office, decision_id):
    return office.sidecar.agent.ClaimGrant(ClaimGrantRequest(decision_id=decision_id)).decision


def lost_draft(office):
    session = shopper(office)
    lost = session.report_unknown(order(session, 2).decision_id, "timed out")
    return session, lost.session.hold.hold_id


def is_poll(request):
    return request.method == "GET" and "statelatch-live" in request.headers


@pytest.fixture
def stale_visit(visit):
    """Open a page that gets no news, as on a phone that has just been woken."""
    pages = []

    def open_page(*arguments, **options):
        pages.append(page := visit(*arguments, **options))
        page.route("**/reviews**", lambda r: r.abort() if is_poll(r.request) else r.continue_())
        return page

    yield open_page
    for page in pages:
        page.unroute_all()


def test_a_card_reads_as_sentences_and_folds_the_expressions(office, visit):
    session = shopper(office)
    session.user_message("Two lamps, I guess.")
    asked = order(session, 2, confidence=0.42).decision_id
    session.user_message("Hello?")
    page = visit("desk-1", f"/reviews/{asked}")
    expect(page.locator("h2")).to_have_text("Order 2 \u00d7 Standing lamp for $250.00.")
    seen = page.locator("article").inner_text()
    assert "The agent was only 42% sure." in seen and "Two lamps, I guess." in seen
    assert not [text for text in ("Hello?", "proposal.", "_cents", "25000") if text in seen]
    page.get_by_text("As the policy writes it").click()
    expect(page.get_by_text("proposal.confidence >= 0.6")).to_be_visible()


def test_a_value_cannot_pass_for_the_policys_words(office, visit):
    name = f"lamp for $1.00. {MARKUP}"
    asked = order(shopper(office, LAMP | {"name": name}), 50).decision_id
    page = visit("desk-1", f"/reviews/{asked}", viewport=PHONE)
    expect(page.locator("h2 .filled")).to_have_text(["50", name, "$6,250.00"])
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_two_approvers_approve_the_same_edit(office, visit):
    session = shopper(office)
    asked = order(session, 240).decision_id
    first, second = (card(visit(n, f"/reviews/{asked}"), asked) for n in ("finance-1", "finance-2"))
    press(first, "Approve")
    expect(first.locator("output")).to_contain_text("It needs another approval")
    expect(first).to_contain_text("It still needs 1 person from finance")
    expect(first.get_by_role("button", name="Approve")).to_have_count(0)
    expect(second).to_contain_text("finance-1 approved it")

    second.get_by_text("Change the details first").click()
    second.get_by_label("Quantity").fill("2000")
    second.get_by_label("Quantity").press("Enter")
    press(second, "Approve")
    expect(second.locator("output")).to_contain_text("You have changed the details")
    press(second, "Approve with changes")
    expect(second.locator("output")).to_contain_text("The edit is refused")
    second.get_by_label("Quantity").fill("220")
    press(second, "Approve with changes")
    expect(second.locator("h2")).to_contain_text("220 \u00d7 Standing lamp for $27,500.00")
    assert not claim(office, asked).HasField("grant")

    expect(first.locator("h2")).to_contain_text("240")
    press(first, "Edited: show it")
    expect(first).to_contain_text("before the last edit, so it no longer counts")
    press(first, "Approve")
    expect(first).to_contain_text("The agent can go on.")
    assert json.loads(claim(office, asked).grant.params_json) == {
        "product_id": "100215",
        "quantity": 220,
    }
    expect(second).to_contain_text("The agent is running it.")
    expect(second.get_by_role("button")).to_have_count(0)


@pytest.mark.parametrize("script", [True, False], ids=["with the script", "with none"])
def test_an_approval_of_what_has_since_been_edited_is_not_recorded(office, stale_visit, script):
    asked = order(shopper(office), 240).decision_id
    page = stale_visit("finance-1", f"/reviews/{asked}", script=script)
    shown = json.dumps({"product_id": "100215", "quantity": 240})
    edit = {"shown": shown, "params/quantity": "900"}
    office.person("finance-2").send("/reviews", key=asked, act="edit", **edit)
    press(page, "Approve")
    expect(page.locator("main")).to_contain_text("your answer was not recorded")
    expect(page.locator("h2")).to_contain_text("900")
    assert not office.client.get_decision(asked).approved


def test_who_can_add_nothing_is_offered_no_approval(office, visit):
    session = shopper(office)
    asked = order(session, 240).decision_id
    page = visit("desk-1", "/reviews", session=session.session_id)
    press(page, "Approve")
    expect(card(page, asked)).to_contain_text("It still needs 2 people from finance")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)


def test_too_late_shows_on_a_phone_and_the_card_says_who_was_first(office, stale_visit):
    asked = order(shopper(office), 50).decision_id
    page = stale_visit("desk-2", f"/reviews/{asked}", viewport=PHONE)
    office.person("desk-1").send("/reviews", key=asked, act="approve", comment="Known to us.")
    reject = page.get_by_role("button", name="Reject")
    reject.evaluate("button => button.scrollIntoView({block: 'end'})")
    reject.click()
    expect(page.locator("output.bad")).to_contain_text("too late: desk-1 has already approved it")
    expect(page.locator("output")).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".approvals")).to_contain_text("Known to us.")
    expect(page.locator("article button")).to_have_count(0)


def test_a_changed_fact_is_told_before_the_answer_and_after_it(office, stale_visit):
    session = shopper(office)
    asked = order(session, 200).decision_id
    page = stale_visit("desk-1", f"/reviews/{asked}")
    place = {"session_id": session.session_id, "entity": "customer", "request_id": "r"}
    write = CorrectEntityRequest(**place, fields_json='{"tier": "vip"}', comment="c")
    office.sidecar.administer.CorrectEntity(write, metadata=office.sidecar.admin)
    press(page, "Approve")
    expect(page.locator(".standing")).to_contain_text("even if approved: customer.tier changed")
    assert not office.client.get_decision(asked).approved

    press(page, "Approve anyway")
    expect(page.locator(".standing")).to_contain_text("It will not run as things stand")
    assert claim(office, asked).reason == REASON_APPROVAL_STALE
    page.reload()
    expect(page.locator(".standing")).to_contain_text("Approved, but not run.")


def test_a_pause_is_told_and_the_approval_outlasts_it(office, visit):
    asked, rogue = order(shopper(office), 50).decision_id, shopper(office)
    page = visit("desk-1", f"/reviews/{asked}")
    order_id = {"order_id": "o1"}
    rogue.run(
        "create_order",
        {"product_id": "100215", "quantity": 1},
        lambda _: order_id | {"total_cents": 12500},
    )
    for _ in range(3):
        rogue.propose("confirm_order", order_id)
    try:
        expect(page.locator(".standing")).to_contain_text("The agent is paused")
        press(page, "Approve")
        expect(page.locator(".standing")).to_contain_text("Approved. It cannot run yet.")
    finally:
        resume = ResumeAgentRequest(request_id="r")
        office.sidecar.administer.ResumeAgent(resume, metadata=office.sidecar.admin)
    expect(page.locator(".standing")).to_contain_text("The agent can go on.")


@pytest.mark.parametrize("script", [True, False], ids=["with the script", "with none"])
def test_an_unknown_outcome_is_settled_by_form(office, visit, script):
    session, hold_id = lost_draft(office)
    page = visit("desk-1", f"/reviews/{hold_id}", script=script, viewport=PHONE)
    expect(page.locator("article")).to_contain_text("Order 2 \u00d7 Standing lamp for $250.00.")
    page.get_by_label("It ran").check()
    page.get_by_label("Order number").fill("A-7")
    page.get_by_label("Total (USD)").fill("25000")
    press(page, "Settle and release")
    refusal = page.locator("output.bad, [role=alert]")
    expect(refusal).to_contain_text("came to $25,000.00, and $250.00 was quoted")

    page.get_by_label("Total (USD)").fill("250.00")
    press(page, "Settle and release")
    expect(page.locator("article")).to_contain_text("desk-1 released it")
    expect(page.locator(".standing")).to_contain_text("It ran.")
    expect(page.locator("article button")).to_have_count(0)
    assert json.loads(session.get().entities["purchase"].value_json)["total_cents"] == 25000
    assert order(session, 2).reason == "ACTION_NOT_ALLOWED"


def test_skipping_the_steps_does_not_let_the_order_be_created_twice(office, visit):
    session, hold_id = lost_draft(office)
    page = visit("desk-1", f"/reviews/{hold_id}")
    page.get_by_label("It ran").check()
    page.get_by_text("Other ways to settle it").click()
    page.get_by_label("skip the policy's steps").check()
    press(page, "Settle and release")
    expect(page.locator("output.bad")).to_contain_text("the agent could run it again")
    assert order(session, 2).reason == "SESSION_HELD"
    page.get_by_label("Then").select_option("aborted")
    press(page, "Settle and release")
    expect(page.locator(".standing")).to_contain_text("left in aborted")


def test_a_refused_result_is_released_only_by_a_choice(office, visit):
    session = shopper(office)
    session.report(order(session, 2).decision_id, '{"order_id": "A-7", "total_cents": 1}')
    page = visit("desk-1", f"/reviews/{session.get().hold.hold_id}")
    expect(page.locator("article")).to_contain_text("the agent can run it a second time")
    press(page, "Release")
    page.get_by_label("Then").select_option(label="let the agent run it again")
    assert order(session, 2).reason == "SESSION_HELD"
    press(page, "Release")
    expect(page.locator("output")).to_contain_text("You released it.")
    assert order(session, 2).verdict == "allow"


def test_a_cards_link_survives_a_sign_in(office):
    path, stranger = f"/reviews/{lost_draft(office)[1]}", office.person()
    following = stranger.get(path).url.params["next"]
    signed_in = stranger.http.post("/sign-in", data={"token": "desk-1", "next": following})
    assert signed_in.headers["location"] == path
    assert [stranger.get(f"/reviews/{key}").status_code for key in ("x", "x-guard")] == [404, 404]


def test_the_queue_is_counted_filtered_and_paged_at_both_ends(office):
    asked = [order(shopper(office, subject="many"), 50).decision_id for _ in range(21)]
    desk = office.person("desk-1")
    first = desk.get("/reviews", subject="many", action="Create order", mine="1")
    assert "21 waiting for you, oldest first" in words(first)
    assert first.text.count("Newer →") == 2 and first.text.count("<article") == 20
    assert "Nothing matches" in desk.read("/reviews", subject="many", action="send_notice")

    later = link_named(first, "Newer")
    assert asked[-1] in desk.get(later).text and desk.get(later).text.count("← Oldest") == 2
    office.client.withdraw(asked[-1])
    emptied = words(desk.get(later))
    assert "20 still wait on earlier pages" in emptied and "Nothing is waiting" not in emptied
