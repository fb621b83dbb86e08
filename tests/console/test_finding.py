"""The list of decisions, the overview's links to it, and the search."""

import re
from html import unescape

import pytest

from statelatch.v1.agent_service_pb2 import ProposeRequest
from statelatch.v1.decision_pb2 import VERDICT_DENY
from tests.console.harness import POLICY, done, link_named, words
from tests.console.same_loop import counted_overview, drop_bodies, read, shop
from tests.runtime.retention.calls import erase
from tests.server.people import claim, correct, resolve

MARKED = POLICY.replace(
    "        on_success:\n          - set: {case.refunded_cents",
    "        postconditions: [{name: as_asked, require: result.cents == params.cents}]\n"
    "        on_success:\n          - set: {case.refunded_cents",
).replace("    exits:", "    searchable: [Note.name]\n    exits:")


async def a_day(*sidecars):
    for number in range(14):
        sidecar = sidecars[number % len(sidecars)]
        session = await sidecar.client.open_session(f"chat-{number}", subject=f"User-{number % 7}")
        sidecar.clock.advance(30)
        await session.run("note", {"name": f"Ticket-{number % 12}", "text": "hello"}, done)
        if number % 4 == 0:
            for _ in range(2):
                await session.propose("refund", {"cents": -1})
        elif number == 1:
            asked = (await session.propose("refund", {"cents": 9000})).decision_id
            await resolve(sidecar, asked, params_json='{"cents": 8000}')
            # The approval rests on a fact that now changes, so its claim is refused.
            await correct(sidecar, "case", {"refunded_cents": 1}, session_id=session.session_id)
            assert (await claim(sidecar, asked)).verdict == VERDICT_DENY
        elif number == 2:
            await session.run("refund", {"cents": 5}, lambda _: {"cents": 6})
        elif number == 3:
            call = {"action": "finish"}
            stale = {"request_id": "stale", "call": call, "expected_fingerprint": "0" * 64}
            await sidecar.agent.Propose(ProposeRequest(session_id=session.session_id, **stale))
        elif number == 5:
            for _ in range(3):
                await session.propose("nothing")


async def figures_and_totals(http):
    """By address, each count on the overview that is a link, and the total of the list there."""
    page = await counted_overview(http, "?span=hour")
    figures, totals = {}, {}
    for address, figure in re.findall(r'<a href="(/decisions\?[^"]*)">([^<]*)</a>', page.text):
        text = await read(http, address := unescape(address))
        key = re.sub(r"[&?]since=[^&]*$", "", address.removeprefix("/decisions")).lstrip("?")
        totals[key] = int(found[1]) if (found := re.search(r"(\d+) found", text)) else 0
        if figure.isdecimal():
            figures[key] = int(figure)
    assert {key: totals[key] for key in figures} == figures
    return totals


async def test_each_figure_of_the_overview_leads_to_as_many_decisions(tmp_path, store_url):
    async with shop(tmp_path, MARKED, store_url, "ab" if store_url else "a") as (*sidecars, http):
        await a_day(*sidecars)
        totals = await figures_and_totals(http)
        expected = {
            "": 28,
            "verdict=deny": 12,
            "incident=person": 7,
            "incident=fault": 13,
            "incident=violation": 11,
            "incident=stale_state": 1,
            "incident=refused_result": 1,
            "incident=breaker_trip": 4,
            "rule=positive&effect=deny": 8,
            "rule=small_refund&effect=review": 2,
            "rule=as_asked&effect=deny": 1,
            "action=-&incident=hold": 1,
            "action=refund&incident=review": 1,
        }
        expected |= {"instance=a": 9, "instance=b": 4} if store_url else {}
        assert {key: totals[key] for key in expected} == expected
        assert "The host claimed refund Denied" in await read(http, "/decisions?effect=deny")


@pytest.mark.parametrize("removal", ["erasure", "retention"])
async def test_the_figures_still_agree_once_bodies_are_gone(tmp_path, removal):
    async with shop(tmp_path, MARKED) as (sidecar, http):
        await a_day(sidecar)
        await figures_and_totals(http)
        sidecar.clock.advance(170)
        await (erase(sidecar, "User-0") if removal == "erasure" else drop_bodies(sidecar))
        totals = await figures_and_totals(http)
        assert (totals[""], totals["verdict=deny"]) == (28, 12)
        assert totals["rule=positive&effect=deny"] < 8


async def test_the_list_is_paged_and_keeps_its_filters(tmp_path):
    async with shop(tmp_path, MARKED) as (sidecar, http):
        await a_day(sidecar)
        first = await http.get("/decisions?since=2000-01-01T00:00")
        second = await http.get(link_named(first, "Older"))
        ids = [re.findall(r'"/decision\?id=(\w+)', page.text) for page in (first, second)]
        assert [len(set(page)) for page in (*ids, ids[0] + ids[1])] == [25, 3, 28]
        assert link_named(second, "Newest") == "/decisions?since=2000-01-01T00%3A00"

        text = await read(http, "/decisions?subject=User-1&verdict=review&action=refund")
        assert "1 found" in text and "small_refund 9000 cents is over the limit." in text
        assert "No decision matches" in await read(http, "/decisions?rule=absent")
        for query, why in [
            ("verdict=maybe", "must be one of allow, deny, review"),
            ("since=noon", "must be a time in UTC"),
            ("since=2001-01-01T00:00&until=2000-01-01T00:00", "Swap them"),
            ("page=junk", "page_token"),
        ]:
            response = await http.get(f"/decisions?{query}")
            assert response.status_code == 400 and why in words(response)


async def test_search_takes_the_start_of_an_id_or_a_marked_value(tmp_path):
    async with shop(tmp_path, MARKED) as (sidecar, http):
        await a_day(sidecar)
        assert (await http.get("/sessions?q=CHAT-7")).headers["location"] == "/session?id=chat-7"
        text = await read(http, "/sessions?q=Chat-1")
        assert "starts like this chat-1 For User-1" in text and "chat-13" in text
        assert "More ids start like this" in await read(http, "/sessions?q=chat")
        assert "Subjects that start like this User-0 User-1" in await read(http, "/sessions?q=user")
        assert "Sessions of User-3" in await read(http, "/sessions?q=user-3")

        page = await http.get("/sessions?q=ticket-1")
        assert words(page).count("params.name Ticket-1 ") == 2
        decision_id = re.search(r'"/decision\?id=(\w+)', page.text)[1]
        found = await http.get(f"/sessions?q={decision_id[:12].upper()}")
        assert f'"/decision?id={decision_id}"' in found.text
        await erase(sidecar, "User-6")
        assert "Nothing is found" in await read(http, "/sessions?q=ticket-6")
