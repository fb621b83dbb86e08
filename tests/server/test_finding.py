"""`ListDecisions` and `Search`, on both stores."""

import random
from datetime import datetime

import pytest

from statelatch.v1 import audit_service_pb2 as pb
from statelatch.v1.decision_pb2 import OUTCOME_SUCCEEDED, VERDICT_ALLOW, VERDICT_REVIEW
from statelatch.v1.record_pb2 import RECORD_KIND_DECISION, RECORD_KIND_REVIEW
from statelatch_sidecar.audit_client.decision_lists import decision_filter
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.domain.times import from_datetime
from statelatch_sidecar.ledger import listing
from tests.runtime.retention.calls import close, erase, problems, round_after, sql, traces
from tests.server.calls import (
    INVALID,
    assert_intact,
    event,
    failure,
    opening,
    propose,
    records,
    report,
)
from tests.server.people import claim, correct, resolve
from tests.support.policies import policy_from
from tests.support.sidecars import served

PROTO = """
message Pay { int64 amount = 1; optional string order_id = 2; repeated Line lines = 3; }
message Line { int64 sku = 1; repeated Line parts = 2; }
message Receipt { int64 paid = 1; optional string order_id = 2; }
message Unlock { string pin = 1 [debug_redact = true]; optional string order_id = 2; }
message Parcel { string tracking = 1; }
message Case {
  string ticket = 1;
  map<string, Parcel> parcels = 2;
  map<string, Parcel> hidden = 3 [debug_redact = true];
}
"""
YAML = """
entities: {case: {type: t.Case}, customer: {type: t.Case, shared_by: "'of ' + session.subject"}}
searchable: [order_id, Line.sku, tracking, t.Case.ticket]
initial: open
states: {open: {actions: [pay, unlock, look]}}
limits: {corrections: 100, strikes: 4, review_timeout: 90d}
actions:
  look: {lookup: true}
  pay:
    params: t.Pay
    result: t.Receipt
    guards:
      - {name: positive, require: params.amount > 0}
      - {name: even, require: params.amount % 2 == 0, else: warn}
      - {name: small, require: params.amount < 100, else: review}
      - {name: round, require: params.amount % 3 == 0, mode: shadow}
    postconditions: [{name: as_asked, require: result.paid == params.amount}]
  unlock: {params: t.Unlock, result: t.Receipt}
events:
  shipped:
    data: t.Parcel
    steps: [{set: {"case.parcels['first']": data}}]
"""
CHOICES = {
    "rule": ["positive", "even", "small", "round", "as_asked", "whitelist", "absent"],
    "effect": ["deny", "warn", "review", "shadow"],
    "action": ["pay", "look", "-"],
    "verdicts": [["allow"], ["deny"], ["review", "deny"]],
    "incidents": [["review", "hold"], ["breaker_trip"], ["violation"], ["refused_result"]],
    "subject": ["user-0", "user-1", "user-10", "user"],
}


@pytest.fixture
async def sidecar(tmp_path, store_url):
    async with served(policy_from(YAML, PROTO), tmp_path / "data", store_url=store_url) as running:
        yield running


def list_page(sidecar, page_size=0, page_token="", **wanted):
    request = pb.ListDecisionsRequest(
        filter=decision_filter(**wanted), page_size=page_size, page_token=page_token
    )
    return sidecar.audit.ListDecisions(request, metadata=sidecar.admin)


async def listed(sidecar, page_size=0, **wanted):
    """Every page's rows, each of which must give their total."""
    pages = [await list_page(sidecar, page_size, **wanted)]
    while token := pages[-1].next_page_token:
        pages.append(await list_page(sidecar, page_size, token, **wanted))
    rows = [row for page in pages for row in page.decisions]
    assert {page.total_count for page in pages} == {len(rows)}
    return rows


def search(sidecar, text, **more):
    return sidecar.audit.Search(pb.SearchRequest(text=text, **more), metadata=sidecar.admin)


async def fields_with(sidecar, text):
    return [dict(match.matched_fields) for match in (await search(sidecar, text)).value_matches]


async def pay(sidecar, session_id, amount, paid=None, **params):
    decision = await propose(sidecar, "pay", {"amount": amount, **params}, session_id)
    if decision.HasField("grant"):
        result = {"paid": paid or amount, "order_id": params.get("order_id", "")}
        await sidecar.agent.Report(report(decision, result))
    return decision


async def a_busy_day(sidecar, chance):
    """Gives each session's subject."""
    subjects = {f"s{n}": chance.choice(["user-0", "user-1", "user-10", ""]) for n in range(12)}
    for session_id, subject in subjects.items():
        await sidecar.agent.OpenSession(opening(session_id, subject))
    for _ in range(120):
        # Several decisions have the same time.
        sidecar.clock.advance(chance.choice([0, 1]))
        session_id, amount = chance.choice([*subjects]), chance.choice([-2, -1, -1, 3, 4, 6, 101])
        if chance.random() < 0.15:
            await propose(sidecar, chance.choice(["look", "nothing"]), {}, session_id)
            continue
        decision = await pay(sidecar, session_id, amount, paid=chance.random() < 0.1 and 7)
        if decision.verdict == VERDICT_REVIEW:
            await resolve(sidecar, decision.decision_id, approve=False)
    return subjects


def time_us(record):
    return from_datetime(datetime.fromisoformat(record.time))


def incidents_of(record):
    found = {"review"} if (record.kind, record.verdict) == ("decision", "review") else set()
    if record.kind == "hold":
        found = {"hold", "breaker_trip"} if record.body.hold.cause == "breaker" else {"hold"}
    names = {"violation": "violation", "failed_postcondition": "refused_result"}
    return found | {names[sign] for sign in record.signs if sign in names}


def matches(record, subject, wanted):
    """The filter's meaning, with no index."""
    fired = [(f.rule, "shadow" if f.shadow else f.effect) for f in record.findings]
    by_rule = wanted.keys() & {"rule", "effect"}
    return (
        (record.kind == "decision" or by_rule or "incidents" in wanted)
        and (
            not by_rule
            or any(f == (wanted.get("rule", f[0]), wanted.get("effect", f[1])) for f in fired)
        )
        and wanted.get("action", record.action or "-") == (record.action or "-")
        and record.verdict in wanted.get("verdicts", [record.verdict])
        and ("incidents" not in wanted or incidents_of(record) & set(wanted["incidents"]))
        and wanted.get("subject", subject) == subject
        and wanted.get("start_us", 0) <= time_us(record) < wanted.get("end_us", 1 << 62)
    )


async def test_any_filter_lists_what_reading_every_record_gives(sidecar):
    chance = random.Random(1)
    subjects = await a_busy_day(sidecar, chance)
    everything = [AuditRecord.of(record) for record in reversed(await records(sidecar))]
    times = sorted(set(map(time_us, everything)))
    choices = CHOICES | {"start_us": times[:20], "end_us": times[-20:]}
    filters = [{}, *({name: value} for name in CHOICES for value in CHOICES[name])]
    for _ in range(80):
        names = chance.sample([*choices], chance.randint(2, 4))
        filters.append({name: chance.choice(choices[name]) for name in names})

    kinds, empty_count = set(), 0
    for wanted in filters:
        expected = [r for r in everything if matches(r, subjects.get(r.session_id), wanted)]
        found = await listed(sidecar, chance.choice([3, 7, 200]), **wanted)
        assert [row.record.number for row in found] == [r.number for r in expected], wanted
        assert all(row.subject == subjects[row.record.session_id] for row in found)
        kinds |= {record.kind for record in expected}
        empty_count += not expected
    assert kinds == {"decision", "outcome", "hold"} and 10 < empty_count < 70
    await assert_intact(sidecar)


async def test_a_row_says_what_became_of_its_decision_and_an_edit_is_found(sidecar):
    await sidecar.agent.OpenSession(opening())
    asked = await pay(sidecar, "s1", 300, order_id="A-1")
    edited = '{"amount": 201, "order_id": "A-2"}'
    await resolve(sidecar, asked.decision_id, params_json=edited)
    await sidecar.agent.Report(report(await claim(sidecar, asked.decision_id), {"paid": 201}))

    [row] = await listed(sidecar)
    assert (row.record.verdict, row.incident) == (VERDICT_REVIEW, pb.INCIDENT_REVIEW)
    assert (row.current_verdict, row.current_outcome) == (VERDICT_ALLOW, OUTCOME_SUCCEEDED)
    assert [row.record.kind for row in await listed(sidecar, rule="even")] == [RECORD_KIND_REVIEW]
    for order_id, kind in (("a-1", RECORD_KIND_DECISION), ("a-2", RECORD_KIND_REVIEW)):
        [match] = (await search(sidecar, order_id)).value_matches
        assert (match.record.decision_id, match.record.kind) == (asked.decision_id, kind)


async def test_a_total_stops_at_its_limit(sidecar, monkeypatch):
    monkeypatch.setattr(listing, "COUNTED_RECORDS", 2)
    monkeypatch.setattr(listing, "_TERMS_A_READ", 1)
    await sidecar.agent.OpenSession(opening())
    totals = []
    for _ in range(3):
        await pay(sidecar, "s1", -1)
        page = await list_page(sidecar)
        totals.append((len(page.decisions), page.total_count, page.total_exceeded))
    assert totals == [(1, 1, False), (2, 2, False), (3, 2, True)]


async def test_ids_are_found_by_their_start_in_any_case(sidecar):
    names = {
        "Chat-10": "Straße",
        "chat-1": "Straße",
        "CHAT-2": "STRAND",
        "c%t": "",
        "é" * 128: "ΐ" * 128,
    }
    for session_id, subject in names.items():
        await sidecar.agent.OpenSession(opening(session_id, subject))
    decision = await pay(sidecar, "chat-1", 6)

    async def sessions(text):
        return [session.session_id for session in (await search(sidecar, text)).sessions]

    assert await sessions(" cHAT-") == ["chat-1", "Chat-10", "CHAT-2"]
    assert await sessions("c%") == ["c%t"] and await sessions("hat") == []
    assert await sessions("E\u0301") == ["é" * 128]
    assert (await search(sidecar, "stra")).subjects == ["STRAND", "Straße"]
    assert (await search(sidecar, "STRASSE")).subjects == ["Straße"]
    short = await search(sidecar, "chat", page_size=2)
    assert (len(short.sessions), short.ids_truncated) == (2, True)
    for length in (5, 32):
        [found] = (await search(sidecar, decision.decision_id[:length].upper())).decisions
        assert (found.record.decision_id, found.record.kind) == (
            decision.decision_id,
            RECORD_KIND_DECISION,
        )


async def test_a_subject_with_many_sessions_hides_no_other(sidecar):
    for number, subject in enumerate(["ann"] * 7 + ["Ann", "anna"]):
        await sidecar.agent.OpenSession(opening(f"s{number}", subject))
    found = await search(sidecar, "an", page_size=3)
    assert (found.subjects, found.ids_truncated) == (["Ann", "ann", "anna"], False)


async def test_values_are_found_in_params_results_events_and_entities(sidecar):
    await sidecar.agent.OpenSession(opening())
    await pay(sidecar, "s1", 6, order_id="Ord-7", lines=[{"sku": 1, "parts": [{"sku": 22}]}])
    await pay(sidecar, "s1", -1, order_id="ord-70")
    await sidecar.agent.SendEvent(event("shipped", {"tracking": "T\t\0 9"}))
    await sidecar.agent.SendEvent(event("shipped", {"tracking": "T9"}))
    await correct(sidecar, "customer", {"ticket": "K-1"}, shared_key="of u1")

    assert await fields_with(sidecar, "ORD-7") == [
        {"result.order_id": "Ord-7"},
        {"params.order_id": "Ord-7"},
    ]
    assert await fields_with(sidecar, "ord-70") == [{"params.order_id": "ord-70"}]
    assert await fields_with(sidecar, "22") == [{"params.lines.parts.sku": "22"}]
    assert await fields_with(sidecar, "t9") == [
        {"data.tracking": "T9", "case.parcels.tracking": "T9"}
    ]
    assert await fields_with(sidecar, "k-1") == [{"customer.ticket": "K-1"}]
    for unmarked_or_partial in ("6", "ord", "first", "t   9"):
        assert await fields_with(sidecar, unmarked_or_partial) == []

    first = await search(sidecar, "ord-7", page_size=1)
    second = await search(sidecar, "ord-7", page_size=1, page_token=first.next_page_token)
    assert [*second.value_matches[0].matched_fields] == ["params.order_id"]
    assert not second.next_page_token
    await assert_intact(sidecar)


async def test_a_masked_value_is_never_indexed(sidecar, store_url):
    await sidecar.agent.OpenSession(opening())
    unlock = await propose(sidecar, "unlock", {"pin": "masked-1", "order_id": "shown"})
    # A tool that is given a secret might repeat it in any field.
    await sidecar.agent.Report(report(unlock, {"paid": 1, "order_id": "masked-1"}))
    await propose(sidecar, "pay", {"amount": "many", "order_id": "masked-2"})
    await correct(
        sidecar, "customer", {"hidden": {"a": {"tracking": "masked-3"}}}, shared_key="of u1"
    )

    assert not any("masked-" in record.body_json for record in await records(sidecar))
    values = sql(sidecar, store_url, "SELECT term FROM {}postings WHERE substr(term, 1, 1) = 'v'")
    assert values == [("vshown\t",)]


async def two_people(sidecar):
    for name in ("leaver", "stayer"):
        await sidecar.agent.OpenSession(opening(f"chat-{name[0]}", f"Person-{name}"))
        await pay(sidecar, f"chat-{name[0]}", 6, order_id=f"Order-{name}")
        await pay(sidecar, f"chat-{name[0]}", -6)
        await correct(
            sidecar, "customer", {"ticket": f"Ticket-{name}"}, shared_key=f"of Person-{name}"
        )


async def test_an_erased_person_is_gone_from_the_index(sidecar, store_url):
    await two_people(sidecar)
    texts = [f"{kind}-leaver" for kind in ("person", "Person", "order", "Order", "ticket")]
    assert await traces(sidecar, store_url, *texts) == set(texts)
    await erase(sidecar, "Person-leaver")

    assert not await traces(sidecar, store_url, *texts)
    for text in (*texts, "chat-l"):
        assert not (await search(sidecar, text)).ListFields()
    assert not await listed(sidecar, subject="Person-leaver")
    assert [row.subject for row in await listed(sidecar, rule="positive")] == ["Person-stayer"]
    assert [row.subject for row in await listed(sidecar, verdicts=["deny"])] == [
        "Person-stayer",
        "",
    ]
    assert len(await fields_with(sidecar, "order-stayer")) == 2
    await assert_intact(sidecar)

    # Someone else takes the session's id, and none of its records.
    await sidecar.agent.OpenSession(opening("chat-l", "Another"))
    assert not await listed(sidecar, subject="Another")
    await assert_intact(sidecar)


async def test_retention_leaves_only_what_headers_say(sidecar, store_url):
    await two_people(sidecar)
    await pay(sidecar, "chat-s", 300, order_id="Waiting")
    await close(sidecar, "chat-l")
    await round_after(sidecar, 31, finished_days=30)

    assert not await fields_with(sidecar, "order-stayer") and await fields_with(sidecar, "waiting")
    assert not await listed(sidecar, rule="positive")
    assert len(await listed(sidecar, subject="Person-stayer")) == 1
    assert len(await listed(sidecar, action="pay", verdicts=["deny"])) == 2
    assert (await search(sidecar, "person")).subjects == ["Person-stayer"]
    assert not any(
        "leaver" in term for (term,) in sql(sidecar, store_url, "SELECT term FROM {}postings")
    )
    await assert_intact(sidecar)


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("DELETE FROM {}postings WHERE term LIKE 'd%positive%'", "lacks an entry for it"),
        ("DELETE FROM {}postings WHERE term LIKE 'nperson%'", "lacks an entry for a session"),
        ("UPDATE {}postings SET term = 'vforged\t' WHERE term LIKE 'vticket%'", "false entry"),
    ],
)
async def test_an_index_that_was_changed_fails_verification(sidecar, store_url, statement, problem):
    await two_people(sidecar)
    sql(sidecar, store_url, statement)
    assert any(problem in found for found in await problems(sidecar))
    assert not await fields_with(sidecar, "forged")


async def test_a_wrong_request_is_named(sidecar):
    for wanted, why in [
        ({"page_token": "junk"}, "page_token"),
        ({"filter": {"verdicts": [0]}}, "verdicts"),
        ({"filter": {"effect": 99}}, "effect"),
        ({"filter": {"effect": 1, "shadow": True}}, "not both"),
        ({"filter": {"subject": "a", "instance": "b"}}, "not both"),
        ({"filter": {"subject": "a\tdecision"}}, "control character"),
        ({"filter": {"start_time": {"seconds": 2}, "end_time": {"seconds": 1}}}, "swap"),
    ]:
        request = pb.ListDecisionsRequest(**wanted)
        call = sidecar.audit.ListDecisions(request, metadata=sidecar.admin)
        assert await failure(call) == INVALID
        assert why in await call.details()
    for text in (" ", "a\0", "x" * 257):
        assert await failure(search(sidecar, text)) == INVALID
    odd = {"rule": "\0'", "instance": "\0", "end_time": {"seconds": (1 << 63) - 1}}
    request = pb.ListDecisionsRequest(filter=odd, page_token=f"{'9' * 18}_9999_{'9' * 18}")
    assert not (await sidecar.audit.ListDecisions(request, metadata=sidecar.admin)).decisions
