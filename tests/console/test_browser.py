"""The console as people use it, in headless Chromium."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from statelatch.v1.admin_service_pb2 import (
    CorrectEntityRequest,
    GetEntityRequest,
)
from statelatch.v1.record_pb2 import RECORD_KIND_RELEASE, RECORD_KIND_REVIEW
from tests.console.browsing import MARKUP, card, press
from tests.console.harness import ask, done, lose, trip
from tests.runtime.retention.calls import erase


def next_refresh(page):
    """The second request is made only after the first has been applied."""
    for _ in range(2):
        with page.expect_request(lambda request: "statelatch-live" in request.headers):
            pass


def test_a_link_signs_in_with_one_click(browser, office):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{office.url}/sign-in?secret={office.sign_ins.offer_link(office.sidecar.token)}")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Nothing is waiting")).to_be_visible()
        expect(page.locator(".who")).to_contain_text("admin")
        assert page.evaluate("document.cookie") == ""


def test_an_approval_lets_the_waiting_agent_go_on(office, visit):
    session = office.session("customer-7")
    page = visit("desk-1", "/reviews", session=session.session_id)
    with ThreadPoolExecutor() as agent:
        params = {"cents": 9000, "why": "It came broken."}
        waiting = agent.submit(session.run, "refund", params, lambda g: g.params, wait_s=60)
        review = page.locator("article")
        for shown in (
            *("The agent wants to refund", "Pay money back.", "It came broken.", "customer-7"),
            *("small_refund", "9000 cents is over the limit.", "limit_cents", "min left"),
        ):
            expect(review).to_contain_text(shown)
        assert not waiting.done()
        review.get_by_label("Comment").fill("The photo shows it.")
        press(review, "Approve")
        assert waiting.result().value == params

    expect(review.locator("output")).to_contain_text("You approved it")
    [answer] = office.records(session_id=session.session_id, kinds=[RECORD_KIND_REVIEW])
    assert (answer.actor, answer.message) == ("desk-1", "Approved. The photo shows it.")


def test_a_review_is_rejected_by_keyboard_alone(office, visit):
    session = office.session()
    asked = ask(session)
    page = visit("desk-1", "/reviews", session=session.session_id)
    for _ in range(20):
        if not page.locator("textarea:focus").count():
            page.keyboard.press("Tab")
    # In a one-line field, Enter would press the first button, which approves.
    page.keyboard.type("No proof.\nAsk for a photo.")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("output")).to_have_text("You rejected it.")
    expect(page.locator("output")).to_be_focused()
    decision = office.client.get_decision(asked)
    assert decision.reason == "REVIEW_REJECTED"
    assert r"No proof.\nAsk for a photo." in decision.message


@pytest.mark.parametrize("script", [True, False], ids=["with the script", "with none"])
def test_a_hold_is_released(office, visit, script):
    session = office.session()
    hold_id = trip(session)
    page = visit("desk-2", "/reviews", script=script)
    expect(card(page, hold_id)).to_contain_text("A refund must be positive.")
    card(page, hold_id).get_by_label("Comment").fill("Spoke to them.")
    press(card(page, hold_id), "Release")
    expect(page.get_by_text("You released it.")).to_be_visible()
    assert session.run("finish", {}, done).ran
    [release] = office.records(session_id=session.session_id, kinds=[RECORD_KIND_RELEASE])
    assert (release.actor, release.message) == ("desk-2", "Released. Spoke to them.")


@pytest.mark.parametrize("script", [True, False], ids=["with the script", "with none"])
def test_an_unknown_outcome_is_settled_and_a_refusal_keeps_what_was_typed(office, visit, script):
    session = office.session()
    page = visit("desk-1", "/reviews", script=script)
    hold = card(page, lose(session))
    page.reload()
    hold.get_by_label("It ran").check()
    hold.get_by_label("Cents").fill("many")
    hold.get_by_label("Then").select_option("dropped")
    hold.get_by_label("Comment").fill(MARKUP)
    press(hold, "Settle and release")
    expect(page.locator("output.bad, [role=alert]")).to_contain_text("whole number")
    expect(hold.get_by_label("Comment")).to_have_value(MARKUP)

    hold.get_by_label("Cents").fill("100")
    press(hold, "Settle and release")
    expect(page.get_by_text("You released it. The session is in dropped.")).to_be_visible()
    assert '"refunded_cents":100' in session.get().entities["case"].value_json


def test_news_neither_wipes_a_comment_nor_moves_a_button(office, visit):
    above, mine = ask(office.session()), ask(office.session())
    page = visit("desk-1", "/reviews")
    comment, approve = (
        card(page, mine).get_by_label("Comment"),
        card(page, mine).get_by_role("button", name="Approve", exact=True),
    )
    comment.press_sequentially("Half a tho")
    approve.hover()
    place = approve.bounding_box()

    office.client.withdraw(above)
    expect(card(page, ask(office.session()))).to_be_visible()
    expect(card(page, above).locator(".ended", has_text="Withdrawn")).to_be_visible()
    page.keyboard.type("ught")
    expect(comment).to_have_value("Half a thought")
    assert approve.bounding_box() == place

    office.client.withdraw(mine)
    expect(card(page, mine).locator(".ended", has_text="Withdrawn")).to_be_visible()
    press(page, "Clear the finished")
    expect(card(page, above)).to_have_count(0)
    expect(comment).to_have_value("Half a thought")


def test_news_waits_while_it_would_move_the_control_under_the_pointer(office, visit):
    session = office.session()
    session.run("note", {"name": "a", "text": "a"}, done)
    field = {"session": session.session_id, "entity": "case", "field": "notes"}
    page = visit("lead", "/field", viewport={"width": 375, "height": 1400}, **field)
    button = page.get_by_role("button", name="Save the correction")
    button.hover()
    place = button.bounding_box()
    session.run("note", {"name": "b", "text": "b"}, done)
    next_refresh(page)
    assert button.bounding_box() == place

    page.mouse.move(0, 0)
    expect(page.locator("#writes li")).to_have_count(2)
    assert button.bounding_box() != place


def test_a_field_is_traced_to_its_cause_and_corrected(office, visit):
    earlier, later = office.session("customer-9"), office.session("customer-9")
    earlier.user_message("I have moved to 4 New Road.")
    earlier.run("change_address", {"address": "4 New Road", "pin": "1"}, done)
    earlier.user_message("Thanks.")
    page = visit("lead", "/sessions")
    page.get_by_role("searchbox").fill("customer-9")
    press(page, "Search")
    page.get_by_role("link", name=later.session_id, exact=True).click()
    page.get_by_role("link", name="address", exact=True).click()

    why = page.locator("#why")
    expect(why).to_contain_text("The agent ran change_address, and it succeeded.")
    for shown in (
        "I have moved to 4 New Road.",
        earlier.session_id,
        "change_address.on_success[0]",
    ):
        expect(why).to_contain_text(shown)
    expect(why).not_to_contain_text("Thanks.")

    page.get_by_label("New value").fill("5 New Road")
    page.get_by_label("Why").fill("They mistyped it.")
    press(page, "Save the correction")
    expect(why).to_contain_text("lead corrected it.")
    expect(why).to_contain_text("They mistyped it.")
    assert "5 New Road" in earlier.get().entities["account"].value_json


@pytest.fixture(scope="module")
def masking_office(open_office):
    return open_office()


@pytest.fixture(scope="module")
def admins_tab(browser, masking_office):
    page = browser.new_page(base_url=masking_office.url)
    page.context.add_cookies(masking_office.person("lead").cookies())
    return page


@pytest.fixture
def correcting(admins_tab, masking_office):
    """Store a value in `account`. Gives its field's page, and a function that reads the value."""
    office, page = masking_office, admins_tab
    admin, metadata = office.sidecar.administer, office.sidecar.admin

    def open_field(field, value):
        place = {"session_id": office.session().session_id, "entity": "account"}
        fields_json = json.dumps({field: value})
        write = CorrectEntityRequest(**place, request_id="r", fields_json=fields_json, comment="c")
        admin.CorrectEntity(write, metadata=metadata)

        def stored():
            reply = admin.GetEntity(GetEntityRequest(**place, reveal=True), metadata=metadata)
            return json.loads(reply.entity.value_json).get(field)

        page.goto(f"/field?session={place['session_id']}&entity=account&field={field}")
        return page, stored

    yield open_field
    page.goto("/sign-in")


def save(page, value=None, why="They asked."):
    if value is not None:
        page.get_by_label("New value").fill(value)
    page.get_by_label("Why").fill(why)
    with page.expect_navigation():
        press(page, "Save the correction")


def test_only_an_explicit_clear_clears_a_masked_field(correcting):
    page, stored = correcting("pin", "1234")
    save(page)
    assert stored() == "1234"
    expect(page.get_by_role("alert")).to_contain_text("The new value is empty")

    save(page, "5678", why=" ")
    expect(page.get_by_role("alert")).to_contain_text("comment is required")
    assert "5678" not in page.content()
    save(page)
    assert stored() == "1234"

    save(page, "5678")
    assert stored() == "5678"
    page.get_by_label("Clear the field instead").check()
    save(page)
    assert stored() == ""


def test_a_correction_never_drops_a_masked_member(correcting):
    before = {"holder": "A", "number": "4242"}
    page, stored = correcting("card", before)
    for typed in (None, '{"holder": "B"}', '{"holder": "B", "number": ""}', "{}", "null"):
        save(page, typed)
        assert stored() == before
        expect(page.get_by_role("alert")).to_be_visible()
    expect(page.get_by_label("New value")).to_have_value(re.compile('"holder": "A"'))
    save(page, '{"holder": "B", "number": null}')
    assert stored() == {"holder": "B", "number": ""}


@pytest.mark.parametrize("address", ["1 Road\r\nTown", "\n1 Road"])
def test_an_untouched_form_leaves_text_as_it_is(correcting, address):
    page, stored = correcting("address", address)
    save(page)
    assert stored() == address


def test_a_session_follows_the_agent_and_shows_any_earlier_moment(office, visit):
    session = office.session()
    session.run("change_address", {"address": "1 Old Road"}, done)
    page = visit("audit", "/session", id=session.session_id)
    session.run("change_address", {"address": "2 New Road"}, done)
    session.run("finish", {}, done)
    expect(page.get_by_role("img", name="The path taken: helping, then done")).to_be_visible()
    expect(page.locator("#entities")).to_contain_text("2 New Road")

    page.locator("a.at").nth(2).click()
    expect(page.locator("#entities")).to_contain_text("1 Old Road")
    expect(page.locator(".machine .current")).to_contain_text("helping")


def test_what_others_wrote_stays_text_and_fits_a_phone(office, visit):
    text = f"{MARKUP}\u202e{'W' * 150}"
    session = office.session(f"subject {MARKUP}", f"../?{MARKUP}")
    session.user_message(text)
    session.run("change_address", {"address": text}, done)
    for name in ("alert", MARKUP):
        session.run("note", {"name": name, "text": text}, done)
    malformed = session.propose_output(text).decision_id
    asked = ask(session, why=text)
    place = {"session": session.session_id}
    page = visit("lead", "/reviews", viewport={"width": 320, "height": 700})
    for path, query in [
        ("/reviews", place),
        ("/sessions", {"q": f"subject {MARKUP}"}),
        ("/sessions", {"q": MARKUP}),
        ("/session", {"id": session.session_id}),
        ("/session", {"id": MARKUP}),
        ("/decision", {"id": asked}),
        ("/decision", {"id": malformed}),
        ("/field", {**place, "entity": "case", "field": "notes", "key": MARKUP}),
        ("/overview", {}),
        ("/decisions", {"subject": f"subject {MARKUP}"}),
        ("/decisions", {"rule": MARKUP, "action": MARKUP}),
        ("/alerts", {}),
        ("/field", {**place, "entity": "account", "field": "address"}),
    ]:
        page.goto(f"{path}?{urlencode(query)}")
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert "\u202e" not in page.locator("main").inner_text(), path
        assert page.locator("main img, main script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
    expect(page.locator("#now")).to_contain_text(r"\u{202e}")
    expect(page.get_by_label("New value")).to_have_value(text)


def test_a_review_shows_every_digit_and_marks_what_only_looks_right(office, visit):
    session = office.session()
    call = {
        "action": "refund",
        "params": {"cents": 2**62 + 1, "why": "p\u0430y\u200d\u3164.example"},
    }
    session.propose_output(json.dumps(call))
    phone = {"width": 320, "height": 700}
    page = visit("desk-1", "/reviews", viewport=phone, session=session.session_id)
    for shown in (str(2**62 + 1), r"\u{200d}\u{3164}.example", "only looks Latin"):
        expect(page.locator(".asked")).to_contain_text(shown)
    page.locator(".asked dt").first.evaluate("name => name.append('_to_pay_back_at_once')")
    is_cut = "all => all.some(value => value.scrollWidth > value.clientWidth)"
    assert not page.locator("dd").evaluate_all(is_cut)


def test_an_open_page_lets_go_of_what_is_erased(office, visit):
    session = office.session("to-forget")
    denied = session.propose_output("Their words").decision_id
    session.run("change_address", {"address": "Their words"}, done)
    field = {"session": session.session_id, "entity": "account", "field": "address"}
    session.user_message("Their words")
    trip(session)
    pages = visit("audit", "/decision", id=denied), visit("lead", "/field", **field)
    pages += (visit("desk-1", "/reviews", session=session.session_id),)
    for page in pages:
        expect(page.locator("main")).to_contain_text("Their words")
    erase(office.sidecar, "to-forget")
    for page in pages:
        expect(page.locator("main")).not_to_contain_text("Their words")


def test_a_page_is_left_when_its_token_is_revoked_and_another_token_leads_back(office, visit):
    page = visit("audit", "/alerts")
    office.staff(audit=None)
    try:
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    finally:
        office.staff()
    page.get_by_label("Token").fill("lead")
    press(page, "Sign in")
    expect(page.get_by_role("heading", name="Alerts", exact=True)).to_be_visible()


@pytest.mark.parametrize("script", [True, False])
def test_a_rule_on_the_overview_leads_to_a_decision(office, visit, script):
    subject = f"3f2b8c1e-9d4a-4e7b-a6c5-0123456789a{script:d}"
    denied = office.session(subject).propose("refund", {"cents": -7}).decision_id
    office.session().propose("refund", {"cents": -8})
    page = visit("lead", "/overview", script=script, viewport={"width": 390, "height": 800})
    while page.get_by_text("Still counting").count():
        page.reload()
    row = page.locator("#rules tr", has_text="positive")
    times = row.get_by_role("link").last.inner_text()
    row.get_by_role("link", name="positive").click()

    expect(page.locator(".total")).to_contain_text(f"{times} found")
    expect(page.get_by_label("Rule", exact=True)).to_have_value("positive")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_label("Subject").fill(subject)
    press(page, "Filter")
    expect(page.locator(".total")).to_have_text(re.compile(r"^\s*1 found"))
    page.get_by_role("link", name="The agent proposed refund").click()
    expect(page).to_have_url(f"/decision?id={denied}")
    expect(page.locator("main")).to_contain_text("A refund must be positive.")


def test_pages_say_when_the_sidecar_is_down_and_catch_up_when_it_is_back(office, visit):
    asked = ask(office.session())
    page, other = visit("desk-1", "/reviews"), visit("lead", "/sessions")
    card(page, asked).get_by_label("Comment").fill("Fine by me.")
    with office.sidecar_down():
        expect(page.locator("#trouble")).to_contain_text("The sidecar is not answering")
        press(card(page, asked), "Approve")
        expect(card(page, asked).locator("output")).to_contain_text("safe to send it again")
        other.reload()
        expect(other.get_by_role("heading", name="The sidecar is not answering")).to_be_visible()

    expect(other.get_by_role("heading", name="Sessions")).to_be_visible()
    expect(page.locator("#trouble")).to_be_empty()
    press(card(page, asked), "Approve")
    expect(card(page, asked).locator("output")).to_contain_text("You approved it")
    assert office.records(decision_id=asked)[-1].message == "Approved. Fine by me."
