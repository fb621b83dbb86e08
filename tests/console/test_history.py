"""Pages over a ledger that is busy, thinned by retention, or shared by a fleet."""

import json
import re
from html import unescape

from statelatch.v1.agent_service_pb2 import ClaimGrantRequest
from statelatch.v1.audit_service_pb2 import DiffSessionRequest
from statelatch.v1.decision_pb2 import VERDICT_ALLOW
from statelatch_sidecar.console import app, request_context
from statelatch_sidecar.console.activity import Activity, ActivityReader
from tests.console.harness import POLICY, done, words
from tests.console.same_loop import counted_overview, drop_bodies, send, shop
from tests.runtime.retention.calls import erase
from tests.support.postgres import sql

# Every session shares the cases.
ONE_BOOK = POLICY.replace("{type: t.Case}", """{type: t.Case, shared_by: "'all'"}""")


async def crawl(http, *paths):
    """By address, the text of each page that links lead to. None of them may fail."""
    pages, waiting = {}, [*paths]
    while waiting:
        if (path := waiting.pop()) not in pages:
            response = await http.get(path)
            assert response.status_code == 200, (path, words(response))
            pages[path] = words(response)
            found = re.findall(r'href="(/(?:session|decision|field)\?[^"#]*)', response.text)
            # Otherwise every field would be read at every moment.
            waiting += (unescape(link) for link in found if "at=" not in path)
    return pages


async def test_an_entity_with_too_many_writes_is_shown_as_it_stands(tmp_path, monkeypatch):
    monkeypatch.setattr(request_context, "MAX_SHARED_WRITES", 7)
    async with shop(tmp_path, ONE_BOOK) as (sidecar, http):
        mine, twin, other = [
            await sidecar.client.open_session(name, subject=subject)
            for name, subject in [("mine", "me"), ("twin", "me"), ("other", "them")]
        ]
        paid = await mine.run("refund", {"cents": 10}, lambda grant: grant.params)
        for address in ("Old Road", "New Road"):
            await twin.run("change_address", {"address": address}, done)
        for cents in (21, 22, 23):
            await other.run("refund", {"cents": cents}, lambda grant: grant.params)

        pages = await crawl(http, "/session?id=mine")
        now, then = pages["/session?id=mine"], pages["/session?id=mine&at=2"]
        assert "refunded_cents 23" in now and "left out, because case has too many" in now
        assert "As it is now." in then and "address not set" in then
        decision = pages[f"/decision?id={paid.decision.decision_id}"]
        assert "case.refunded_cents too many writes" in decision
        busy = pages["/field?session=mine&entity=case&field=refunded_cents"]
        assert "in session other" in busy and "0 → 10" in busy and "→ 21" not in busy
        assert "Old Road → New Road" in pages["/field?session=mine&entity=account&field=address"]


async def test_the_values_that_stand_are_those_that_all_the_writes_add_up_to(tmp_path, store_url):
    async with shop(tmp_path, ONE_BOOK, store_url) as (sidecar, _):

        async def compare():
            found = []
            for most in (0, 1):
                request = DiffSessionRequest(session_id="mine", max_shared_writes=most)
                diff = await sidecar.audit.DiffSession(request, metadata=sidecar.admin)
                assert sorted(diff.busy_entities) == ["account", "case"] * most
                assert "8642" not in "".join(d.change.new_json for d in diff.differences)
                for difference in diff.differences:
                    difference.change.ClearField("old_json")
                found.append(list(diff.differences))
            assert found[0] == found[1]
            return {d.change.key or d.change.field: json.loads(d.change.new_json) for d in found[1]}

        mine = await sidecar.client.open_session("mine", subject="me")
        other = await sidecar.client.open_session("other", subject="them")
        for text in "12":
            await mine.run("change_address", {"address": text, "pin": f"8642{text}"}, done)
            for name in "ab":
                await other.run("note", {"name": name, "text": text}, done)
        assert (await compare())["a"] == "2"
        await drop_bodies(sidecar)
        await other.run("note", {"name": "a", "text": "3"}, done)
        assert (await compare())["a"] == "3"
        await erase(sidecar, "them")
        assert (await compare())["b"] == "2"


async def test_every_page_opens_once_bodies_are_dropped_and_once_a_writer_is_erased(tmp_path):
    async with shop(tmp_path, ONE_BOOK) as (sidecar, http):
        mine = await sidecar.client.open_session("mine", subject="me")
        other = await sidecar.client.open_session("other", subject="them")
        await mine.user_message("Hello.")
        asked = (await mine.propose("refund", {"cents": 9000})).decision_id
        await other.run("note", {"name": "alert", "text": "Stays in the book"}, done)
        await other.run("change_address", {"address": "Their street"}, done)
        await drop_bodies(sidecar)
        await other.run("refund", {"cents": 7}, lambda grant: grant.params)

        pages = await crawl(http, "/reviews", "/overview", "/alerts", "/sessions")
        assert "Its details have been removed." in pages["/session?id=other"]
        assert "Their street" in pages["/field?session=other&entity=account&field=address"]
        for shown in ("9000 cents is over the limit.", "refunded_cents removed by retention"):
            assert shown in pages[f"/decision?id={asked}"]

        await erase(sidecar, "them")
        pages = await crawl(http, "/session?id=mine", "/session?id=other")
        assert "Stays in the book" in pages["/session?id=mine"]
        assert not any("Their street" in text for text in pages.values())


async def test_the_overviews_memory_holds_nothing_that_a_model_or_a_user_wrote(
    tmp_path, monkeypatch
):
    reader = ActivityReader()
    monkeypatch.setattr(app, "ActivityReader", lambda: reader)
    async with shop(tmp_path) as (sidecar, http):
        for number, (action, params) in enumerate(
            [("zed", {}), ("refund", {"zed": 1}), ("refund", {"cents": "zed"})]
        ):
            session = await sidecar.client.open_session(f"zed-{number}", subject="zed")
            await session.propose(action, params)
            await session.propose_output("zed")
        await session.run("note", {"name": "alert", "text": "zed"}, done)
        text = words(await counted_overview(http))
        assert "Decisions 7" in text
        [activity] = (held for held in vars(reader).values() if isinstance(held, Activity))
        assert "zed" not in repr(vars(activity))


async def test_one_console_serves_a_fleet(tmp_path, database):
    async with shop(tmp_path, store_url=database, names="ab") as (a, b, http):
        at_a, at_b = [await each.client.open_session("s", subject="me") for each in (a, b)]
        await at_a.run("change_address", {"address": "Old Road"}, done)
        await at_b.run("change_address", {"address": "New Road"}, done)
        # As after a transaction that was rolled back, or a failover.
        sql(database, "SELECT nextval(pg_get_serial_sequence('statelatch.records', 'number'))")
        asked = (await at_b.propose("refund", {"cents": 9000})).decision_id

        assert (await send(http, key=asked, act="approve")).status_code == 303
        late = await send(http, key=asked, act="approve")
        assert "admin has already approved it" in words(late)
        claim = await a.agent.ClaimGrant(ClaimGrantRequest(decision_id=asked))
        assert claim.decision.verdict == VERDICT_ALLOW

        pages = await crawl(http, "/sessions?q=me")
        assert "Approved by admin" in pages[f"/decision?id={asked}"]
        assert "Old Road → New Road" in pages["/field?session=s&entity=account&field=address"]
        text = words(await counted_overview(http))
        assert "Decisions 3" in text and "Score of a" in text and "Score of b" in text
