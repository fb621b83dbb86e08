"""What the pages say, and that each is paged."""

import re
import socket
import subprocess
import sys

import pytest

from tests.console.harness import POLICY, Person, ask, done, link_named, lose, trip, words
from tests.runtime.retention.calls import erase
from tests.support.policies import EXAMPLES
from tests.support.waiting import eventually


def walk(person, path, link, pattern):
    """What the pattern finds on each page, from this one on."""
    pages = []
    while path:
        response = person.get(path)
        pages.append(re.findall(pattern, response.text))
        path = link_named(response, link)
    return pages


def until_read(person, path, wanted):
    return eventually(lambda: wanted in (text := person.read(path)) and text)


def test_the_queue_is_one_list_oldest_first_whatever_leaves_it_meanwhile(office, lead):
    kinds = [trip] * 2 + [ask] * 25 + [ask, trip, lose] * 6
    keys = [wait(office.session()) for wait in kinds]
    pages = walk(lead, "/reviews", "Newer", '<article id="(.*?)"')
    assert pages == [keys[:20], keys[20:40], keys[40:]]

    second = link_named(lead.get("/reviews"), "Newer")
    for key in keys[15:22]:
        office.client.withdraw(key)
    assert walk(lead, second, "Newer", '<article id="(.*?)"') == [keys[22:42], keys[42:]]


def test_a_form_that_is_sent_twice_counts_once_and_a_late_one_names_the_first(office, lead):
    hold_id = trip(office.session())
    for _ in range(2):
        sent = lead.send("/reviews", act="release", key=hold_id, request_id="same")
        assert "You released it." in words(sent)
    assert "You released it." not in lead.read("/reviews")
    late = office.person("desk-1").send("/reviews", act="release", key=hold_id)
    assert "lead has already released it" in words(late)


def test_search_finds_a_session_a_decision_and_a_subjects_sessions(office):
    audit, sessions = office.person("audit"), [office.session("regular") for _ in range(27)]
    ids = [session.session_id for session in reversed(sessions)]
    listed = walk(audit, "/sessions?q=regular", "Older", r'href="/session\?id=(.*?)"')
    assert listed == [ids[:25], ids[25:]]
    assert audit.get("/sessions", q=f" {ids[0]} ").url.path == "/session"
    denied = sessions[0].propose("refund", {"cents": -1}).decision_id
    assert "A refund must be positive." in audit.read("/sessions", q=denied)
    for nothing in ("regulas", "x" * 300):
        assert "Nothing is found" in audit.read("/sessions", q=nothing)
    office.session(name="regular")
    assert "Sessions whose id starts like this regular" in audit.read("/sessions", q="regular")


def test_a_long_session_and_a_fields_writes_are_paged(office, lead):
    session = office.session()
    for number in range(26):
        session.run("change_address", {"address": f"House {number}"}, done)
    numbers = [str(record.number) for record in office.records(session_id=session.session_id)]
    timeline = walk(lead, f"/session?id={session.session_id}", "Earlier", r'<li id="r(\d+)"')
    assert timeline == [numbers[50:], numbers[:50]]
    assert "page 1 of 2" in lead.read("/session", id=session.session_id, at=numbers[4])

    field = f"/field?session={session.session_id}&entity=account&field=address"
    writes = walk(lead, field, "Older", r'href="/field[^"]*at=(\d+)[^"]*"><time')
    assert writes == [numbers[:12:-2], numbers[12:0:-2]]


def test_a_session_is_not_shown_anothers_own_entity(office, lead):
    mine, other = office.session("shared"), office.session("shared")
    other.run("note", {"name": "n", "text": "Their own note"}, done)
    other.run("change_address", {"address": "Our street"}, done)
    text = lead.read("/session", id=mine.session_id)
    assert f"Written in session {other.session_id}" in text and "Our street" in text
    assert "Their own note" not in text
    notes = lead.read("/field", session=mine.session_id, entity="case", field="notes")
    assert "Nothing has written this field." in notes and "belongs to one session" in notes
    unwritten = {"session": office.session().session_id, "entity": "account", "field": "address"}
    assert "Other sessions may share this field." in lead.read("/field", **unwritten)


def test_a_correction_is_checked_and_never_overwrites_a_write_that_came_between(office, lead):
    session = office.session()
    field = f"/field?session={session.session_id}&entity=case&field=refunded_cents"

    def correct(value, version=0, comment="Counted again.", **more):
        return words(lead.send(field, value=value, version=version, comment=comment, **more))

    assert "must be a whole number" in correct('1, "notes": {"a": "b"}')
    assert "a whole number" in correct('"many"').partition("Sessions /")[0]
    assert "comment is required" in correct("1", comment=" ")
    session.run("refund", {"cents": 70}, lambda grant: grant.params)
    conflict = correct("9007199254740993")
    assert "changed after you opened" in conflict and "9007199254740993" in conflict
    assert "Its value now 9007199254740993" in correct("9007199254740993", version=1)
    assert "You corrected" in correct("", version=2, clear="on")
    assert '"refunded_cents":0' in session.get().entities["case"].value_json
    tier = lead.read("/field", session=session.session_id, entity="account", field="tier")
    assert "does not let an admin write" in tier and "Correct it" not in tier


def test_a_refusal_for_another_cause_does_not_hide_a_write_that_came_between(office, lead):
    session = office.session()
    field = f"/field?session={session.session_id}&entity=case&field=refunded_cents"
    session.run("refund", {"cents": 70}, lambda grant: grant.params)
    for value, offered in (("no JSON", 0), ("5", 1)):
        refused = lead.send(field, value=value, version=0, comment="Counted again.")
        assert f'name="version" value="{offered}"' in refused.text


def test_an_erased_subject_is_gone_from_every_page(office, lead):
    session = office.session("to-forget")
    noted = session.run("note", {"name": "alert", "text": "Their words"}, done).decision.decision_id
    paths = ("/overview", "/alerts", f"/session?id={session.session_id}", f"/decision?id={noted}")
    for path in paths:
        until_read(lead, path, "Their words")
    erase(office.sidecar, "to-forget")
    for path in paths:
        text = lead.read(path)
        assert "Their words" not in text and "to-forget" not in text, path
        # Other tests' timeouts may push the alert off the overview's short list.
        assert "removed" in text or path == "/overview"


def test_alerts_are_paged_newest_first(office, lead):
    session = office.session()
    for number in range(26):
        session.run("note", {"name": "alert", "text": f"Alarm {number}"}, done)
    until_read(lead, "/alerts", "Alarm 25")
    first, second, *_ = walk(lead, "/alerts", "Older", r"Alarm (\d+)")
    assert (first, second) == ([str(number) for number in range(25, 0, -1)], ["0"])


@pytest.mark.parametrize(
    ("path", "status", "complaint"),
    [
        ("/session", 400, "lacks id"),
        ("/session?id=absent", 404, "no session absent"),
        ("/session?id=absent&at=-1", 400, "must be a whole number"),
        ("/session?id=%00", 400, "session_id"),
        ("/decision?id=absent", 404, "no decision absent"),
        ("/field?session=absent&entity=case&field=notes", 404, "no session absent"),
        ("/reviews?reviews=junk", 400, "page_token"),
        ("/sessions?page=junk", 400, "page_token"),
        ("/overview?span=year", 400, "day or hour"),
        ("/static/absent.css", 404, "no such page"),
    ],
)
def test_a_wrong_address_is_explained(lead, path, status, complaint):
    response = lead.get(path)
    assert (response.status_code, complaint in words(response)) == (status, True), words(response)


def test_a_number_that_is_too_long_to_write_out_is_refused(office, lead):
    asked = ask(office.session())
    for shown in ('{"cents": 1, "x": 1e999999999}', '{"x":' * 600 + "1" + "}" * 600):
        refused = lead.send(f"/reviews/{asked}", key=asked, act="approve", shown=shown)
        assert refused.status_code == 400 and "must be the params as JSON" in words(refused)
    office.client.withdraw(asked)


def test_a_form_that_breaks_off_leaves_no_traceback(office, caplog):
    host = office.url.removeprefix("http://")
    head = f"POST /sign-in HTTP/1.1\r\nhost: {host}\r\norigin: {office.url}\r\ncontent-length: 9"
    with socket.create_connection(tuple(host.split(":"))) as connection:
        connection.sendall(f"{head}\r\n\r\ntoken".encode())
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1000)
    assert office.person().get("/sign-in").status_code == 200
    assert "ClientDisconnect" not in caplog.text


def test_the_overview_adds_the_ledger_up_and_an_admin_resumes_the_agent(open_office):
    office = open_office(POLICY.replace("trips: 1000", "trips: 2"))
    lead = office.person("lead")
    text = until_read(lead, "/overview", "has proposed nothing")
    assert "An idle agent has no score" in text and "not since the sidecar started" in text

    for _ in range(5):
        office.session().run("finish", {}, done)
    ask(office.session())
    for _ in range(2):
        trip(office.session())
    text = until_read(lead, "/overview", "Decisions 10")
    for shown in (
        "Decisions 10 Denied 40.0% Needed a person 3 Health score 60.0",
        "Times positive deny 4 small_refund review 1 ",
        "Calls refund 1 2 5 ",
        "Trips of a session's breaker 2",
        "Alerts 3 in all",
        "The agent Paused Resume",
        f"Policy test {office.records()[0].policy_version}",
    ):
        assert shown in text
    assert "Decisions 10 Denied 40.0%" in lead.read("/overview", span="hour")
    assert "The agent is paused" in office.person("desk-1").read("/reviews")

    assert "You resumed the agent." in words(lead.send("/resume", comment="Fixed."))
    office.person("audit").send("/verify")
    text = until_read(lead, "/overview", "Intact")
    assert f"{len(office.records())} records, asked by audit" in text
    assert "The agent Running" in text

    with office.sidecar_down():
        for path in ("/overview", "/alerts", "/reviews"):
            down = lead.get(path)
            assert down.status_code == 503 and "Decisions</dt>" not in down.text
        unsent = lead.send("/resume", comment="Keep this.")
        assert 'value="Keep this."' in unsent.text and "Send it again" in unsent.text
        assert office.person().http.post("/sign-in", data={"token": "lead"}).status_code == 503


def test_the_demo_opens_the_console_on_a_shop_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    demo = [sys.executable, EXAMPLES / "ordering" / "office.py", "--listen", "127.0.0.1:0"]
    with subprocess.Popen([*demo, "--hours", "1"], stdout=subprocess.PIPE, text=True) as process:
        try:
            link = next(line for line in process.stdout if "secret=" in line).strip()
            url, _, secret = link.partition("/sign-in?secret=")
            person = Person(url)
            person.http.post("/sign-in", data={"secret": secret})
            text = until_read(person, "/reviews", "5 waiting")
            assert "2 people from finance" in text and "Settle and release" in text
        finally:
            process.terminate()
    assert process.returncode == 0 and not list(tmp_path.iterdir())


def test_a_decision_names_the_fields_that_were_removed_from_its_call(office, lead):
    decision = office.session().propose("note", {"name": "a", "text": "b", "urgent": True})
    assert "Removed from the call urgent" in lead.read("/decision", id=decision.decision_id)


def test_an_admin_sees_that_a_field_is_unknown_until_it_is_corrected(office, lead):
    session = office.session()
    decision = session.propose("refund", {"cents": 100})
    session.report(decision.decision_id, '{"error": "upstream timeout"}')
    place = {"session": session.session_id, "entity": "case", "field": "refunded_cents"}
    marked = "refunded_cents not set unknown"
    assert marked in lead.read("/session", id=session.session_id)
    assert "This field is unknown" in lead.read("/field", **place)

    address = str(lead.get("/field", **place).url)
    corrected = lead.send(address, value="100", version="0", comment="The bank confirms it.")
    assert "You corrected" in words(corrected) and "is unknown" not in words(corrected)
    assert "refunded_cents 100 notes" in lead.read("/session", id=session.session_id)
