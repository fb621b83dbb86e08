"""What must be on the screen, and legible, in Chromium."""

import uuid

import pytest
from playwright.sync_api import expect

from tests.console.browsing import DESK, PHONE, press
from tests.console.harness import ask, done, trip
from tests.console.stories import POLICY, damaged, edited_review

SCREENS = pytest.mark.parametrize("viewport", [DESK, PHONE], ids=["desk", "phone"])
# The texts that are wrapped into a column of a few letters.
CRUSHED = """() => {
  const found = [], texts = document.createTreeWalker(document.querySelector("main"), 4);
  while (texts.nextNode()) {
    const range = new Range(), text = texts.currentNode.data.trim();
    if (texts.currentNode.parentElement.closest(".unseen")) continue;
    range.selectNode(texts.currentNode);
    const lines = new Set([...range.getClientRects()].map((box) => Math.round(box.top))).size;
    if (lines > 2 && text.length / lines < 9) found.push(text);
  }
  return found;
}"""


@pytest.fixture(scope="module")
def office(open_office):
    return open_office(POLICY, masks=False)


@SCREENS
def test_the_check_shows_its_result_under_a_pointer_that_stays(office, visit, viewport):
    page = visit("audit", "/overview", viewport=viewport)
    press(page, "Verify now")
    expect(page.get_by_text("The ledger is intact.")).to_be_in_viewport(ratio=1)

    asked = ask(office.session())
    number = office.records(decision_id=asked)[0].number
    with damaged(office, number):
        page.goto(f"/decision?id={asked}")
        press(page, "Verify now")
        expect(page.get_by_text("The ledger is not intact.")).to_be_in_viewport(ratio=1)
        expect(page.get_by_text(f"Record {number}:").first).to_be_in_viewport()
    page.get_by_role("button", name="Verify now").hover()
    office.person("lead").send("/verify")
    expect(page.get_by_text("The ledger is intact.")).to_be_in_viewport(ratio=1)


@SCREENS
def test_a_view_of_the_past_says_so_at_its_top_and_its_end(office, visit, viewport):
    session = office.session()
    for number in range(15):
        session.run("note", {"name": "n", "text": f"Note {number}"}, done)
    at = office.records(session_id=session.session_id)[14].number
    field = {"session": session.session_id, "entity": "case", "field": "notes"}
    for path, query in (("/session", {"id": session.session_id}), ("/field", field)):
        page = visit("audit", path, viewport=viewport, at=at, **query)
        back = page.get_by_role("link", name="Back to now")
        for height in (0, 10**6):
            page.evaluate(f"scrollTo(0, {height})")
            expect(back).to_be_in_viewport(ratio=1)
        assert page.evaluate("scrollY") > 200
        back.click()
        expect(back).to_have_count(0)


def test_long_ids_crush_no_list_on_a_phone(office, visit):
    subject = f"customer-{uuid.UUID(int=7)}"
    first, second = (office.session(subject, str(uuid.UUID(int=number))) for number in (1, 2))
    second.send_event("moved", {"address": "1 New Road"})
    first.run("note", {"name": subject, "text": subject}, done)
    asked = edited_review(office, first)
    trip(second)
    page = visit("lead", "/sessions", viewport=PHONE)
    field = f"/field?session={first.session_id}"
    for path in (
        *("/sessions", f"/sessions?q={subject}", "/reviews", "/overview", "/alerts"),
        *(f"/session?id={first.session_id}", f"/decision?id={asked}"),
        *(f"{field}&entity=account&field=address", f"{field}&entity=case&field=notes"),
    ):
        page.goto(path)
        assert page.evaluate(CRUSHED) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
