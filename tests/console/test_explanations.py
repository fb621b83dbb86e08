"""What the pages and the commands say of a rule's values, a review's answers, and damage."""

import subprocess

import pytest

from statelatch.v1.agent_service_pb2 import ClaimGrantRequest
from tests.cli.running import json_lines, output, over_grpc
from tests.console.harness import ask, words
from tests.console.stories import POLICY, answer, damaged, edited_review, user_answers
from tests.support.sidecars import STATELATCH


@pytest.fixture(scope="module")
def office(open_office):
    return open_office(POLICY, masks=False)


def printed(office, *command):
    return " ".join(output(*command, *over_grpc(office.sidecar)).split())


def assert_in_order(text, *parts):
    rest = text
    for part in parts:
        assert part in rest, (part, text)
        rest = rest.partition(part)[2]


def test_a_decision_has_every_value_of_its_rule_as_it_was(office, lead):
    session = office.session()
    session.run("refund", {"cents": 70}, lambda grant: grant.params)
    asked = ask(session, 4990)
    answer(office, "desk-1", asked, approve=False)
    session.run("refund", {"cents": 5}, lambda grant: grant.params)
    assert_in_order(
        lead.read("/decision", id=asked),
        "total_cents 5060 = case.refunded_cents + params.cents",
        "case.refunded_cents 70 params.cents 4990 limit_cents constant 5000",
    )
    assert_in_order(
        printed(office, "show", asked),
        "total_cents = 5060 (case.refunded_cents + params.cents) case.refunded_cents = 70",
        "params.cents = 4990 limit_cents = 5000 (constant)",
    )
    [shown] = json_lines("show", asked, "--json", "--data", office.sidecar.data)
    [rule] = shown["rule_values"]
    assert [value["value"] for value in rule["values"]] == [5060, 70, 4990, 5000]


def test_a_review_is_approved_only_when_all_have_approved_its_last_version(office, lead):
    session = office.session()
    asked = edited_review(office, session)
    story = (
        "Needs the approval of 2 reviewers.",
        "Approved, 1 of 2 by desk-1",
        "Edited and approved, 1 of 2 by desk-2 cents 9000 → 7000",
        "No longer counted: the approval of desk-1.",
        "Less the postage.",
    )
    assert_in_order(lead.read("/session", id=session.session_id), "Waits for a review", *story)
    page = lead.read("/decision", id=asked)
    assert_in_order(page, *story[:4], "total_cents 7000", "still open, and waits for a reviewer")
    assert_in_order(
        printed(office, "show", asked),
        "Who must approve Needs the approval of 2 reviewers.",
        "approved (1 of 2), by desk-1",
        "edited and approved (1 of 2), by desk-2 edited cents: 9000 → 7000",
        "in small_refund: total_cents = 7000",
        "still open, and waits for a reviewer",
    )

    answer(office, "desk-1", asked, version=2)
    assert "Waits for a review" not in lead.read("/session", id=session.session_id)
    end = ("Approved, 2 of 2 by desk-1", "Has the approval of 2 reviewers (desk-2, desk-1).")
    assert_in_order(lead.read("/decision", id=asked), *end, "waits for the host to claim")
    open_reviews = printed(office, "show", session.session_id).partition("Its records")[0]
    assert "approved (2 of 2), by desk-1" in open_reviews
    told = office.sidecar.agent.ClaimGrant(ClaimGrantRequest(decision_id=asked)).decision.edit_note
    assert told.replace("`", "") in lead.read("/decision", id=asked)


@pytest.mark.parametrize(
    ("approve", "on_page", "in_text"),
    [(True, "Approved", "approved"), (False, "Rejected", "deny REVIEW_REJECTED")],
)
def test_the_users_answer_is_not_taken_for_the_hosts(office, lead, approve, on_page, in_text):
    asked = user_answers(office, office.session(), approve=approve)
    page = lead.read("/decision", id=asked)
    assert_in_order(page, "Needs the approval of the user.", f"{on_page} by the user")
    assert f"{in_text}, by the user, through local" in printed(office, "show", asked)


def test_watch_counts_approvals_whose_review_it_did_not_see_open(office):
    asked = ask(office.session())
    command = [*STATELATCH, "watch", "--from-now", *over_grpc(office.sidecar)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as watch:
        try:
            assert "watching" in watch.stderr.readline()
            answer(office, "desk-1", asked)
            assert "approved (1 of 2), by desk-1" in watch.stdout.readline()
        finally:
            watch.terminate()


def test_a_field_that_an_event_wrote_has_the_users_message_before_it(office, lead):
    session = office.session()
    for text in ("Hello.", "I have moved."):
        session.send_event("user_message", {"text": text})
    moved = session.send_event("moved", {"address": "1 New Road"}).decision_id
    session.send_event("user_message", {"text": "Thanks."})
    place = {"session": session.session_id, "entity": "account", "field": "address"}
    blamed = printed(office, "blame", session.session_id)
    for text in (lead.read("/field", **place), lead.read("/decision", id=moved), blamed):
        assert "I have moved." in text and "Hello." not in text and "Thanks." not in text


def test_damage_is_named_and_the_check_is_offered(office, lead):
    session = office.session()
    asked = ask(session)
    number = office.records(decision_id=asked)[0].number
    with damaged(office, number):
        for path in (f"/decision?id={asked}", f"/session?id={session.session_id}"):
            page = lead.get(path)
            assert f"The ledger is damaged Record {number} is damaged." in words(page)
            assert page.status_code == 500 and 'action="/verify"' in page.text
            assert "data-waits" not in page.text
        assert lead.get("/session", id=office.session().session_id).status_code == 200
