import asyncio
import json

import pytest

from statelatch.v1 import audit_service_pb2 as audit
from statelatch.v1.record_pb2 import RECORD_KIND_WRITE
from tests.server.calls import INVALID, assert_intact, batch, entity, failure, opening, records
from tests.server.people import SECRET, bank, correct, customer, get_entity, setting
from tests.support.sidecars import served


async def test_writers_of_different_fields_both_succeed(office):
    await asyncio.gather(
        office.agent.SetFields(setting("customer", {"address": "here"})),
        correct(office, "customer", {"limit": 5}, shared_key="u1"),
        correct(office, "customer", {"used": 6}, session_id="s1"),
    )
    stored = await customer(office)
    assert (stored["address"], stored["limit"], stored["used"]) == ("here", 5, 6)


async def test_writers_of_one_field_get_one_winner(office):
    await office.agent.Batch(batch(*(opening(f"s{n}") for n in range(5))))
    calls = [
        office.agent.SetFields(setting("customer", {"address": f"host {n}"}, f"s{n}"))
        for n in range(5)
    ]
    calls += [correct(office, "customer", {"address": f"{n}"}, shared_key="u1") for n in range(5)]
    answers = await asyncio.gather(*calls, return_exceptions=True)
    lost = [call for call, a in zip(calls, answers, strict=True) if isinstance(a, Exception)]
    assert [await failure(call) for call in lost] == [("ABORTED", "FIELD_CONFLICT")] * 9
    [won] = [answer.entity for answer in answers if not isinstance(answer, Exception)]
    assert json.loads(won.value_json) == await customer(office)


async def test_a_conflict_names_the_field_and_the_version_to_write_with(office):
    writes = [setting("visit", {"note": "a"}), setting("visit", {"channel": "b", "note": "b"})]
    writes.append(setting("visit", {"note": "c"}, expected_versions={"note": 1}))
    _, lost, retried = (await office.agent.Batch(batch(*writes))).results
    assert lost.error.metadata == {"field": "note", "version": "1"}
    assert "visit.note" in lost.error.message
    assert retried.set_fields.entity.field_versions == {"note": 2}


async def test_a_repeat_after_a_restart_is_a_duplicate_and_no_conflict(data):
    for duplicate in (False, True):
        async with served(bank(), data) as sidecar:
            await sidecar.agent.OpenSession(opening())
            answers = [
                await sidecar.agent.SetFields(setting("visit", {"note": "a"}, request_id="r")),
                await correct(sidecar, "customer", {"limit": 1}, shared_key="u1", request_id="r"),
            ]
            assert [answer.duplicate for answer in answers] == [duplicate] * 2
            other = correct(sidecar, "customer", {"limit": 1}, shared_key="u2", request_id="r")
            assert await failure(other) == ("ALREADY_EXISTS", "REQUEST_ID_REUSED")
            assert len(await records(sidecar, kinds=[RECORD_KIND_WRITE])) == 2
            await assert_intact(sidecar)


async def test_a_correction_by_key_reaches_later_sessions_and_their_history(office):
    assert (await customer(office, "u2"))["limit"] == 0
    await correct(office, "customer", {"limit": 7}, "Agreed in writing.", shared_key="u2")
    await office.agent.OpenSession(opening("s2", "u2"))
    assert (await entity(office, "customer", "s2"))["limit"] == 7

    [written] = await records(office, kinds=[RECORD_KIND_WRITE])
    assert written.actor == "admin" and "Agreed in writing." in written.body_json
    request = audit.DiffSessionRequest(session_id="s2")
    assert "CorrectEntity" in str(await office.audit.DiffSession(request, metadata=office.admin))


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("customer", {"shared_key": "u1", "comment": " "}),
        ("customer", {"shared_key": "u1", "request_id": ""}),
        ("customer", {}),
        ("visit", {"shared_key": "u1"}),
        ("absent", {"shared_key": "u1"}),
        ("absent", {"session_id": "s1"}),
    ],
)
async def test_a_correction_needs_a_comment_and_an_entity_that_exists(office, name, more):
    assert await failure(correct(office, name, {"limit": 1}, **more)) == INVALID


async def test_reading_needs_an_entity_that_exists(office):
    assert await failure(get_entity(office, "absent", session_id="s1")) == INVALID
    assert await failure(get_entity(office, "visit", shared_key="u1")) == INVALID
    assert (await failure(get_entity(office, "visit", session_id="s9")))[1] == "SESSION_NOT_FOUND"


async def test_the_admins_token_does_not_make_set_fields_an_admins_write(office):
    call = office.agent.SetFields(setting("customer", {"limit": 1}), metadata=office.admin)
    assert await failure(call) == ("FAILED_PRECONDITION", "CHANGE_REFUSED")


async def test_a_written_secret_is_shown_only_to_an_admin_who_asks(office):
    shown = [
        await office.agent.SetFields(setting("customer", {"pin": SECRET})),
        await correct(office, "customer", {"cards": {SECRET: 1}}, shared_key="u1"),
        await customer(office),
        await records(office),
    ]
    wrong = [{SECRET: 1}, {"used": SECRET}, {"cards": {SECRET: "x"}}, f'{{"pin": {SECRET}}}']
    wrong += [f'{{"cards": {{"{SECRET}": 1, "{SECRET}": 2}}}}', {"pin": "[redacted]"}]
    for fields in wrong:
        call = correct(office, "customer", fields, shared_key="u1")
        assert await failure(call) == INVALID
        shown.append(await call.details())
    assert SECRET not in str(shown)
    assert (await customer(office, reveal=True))["pin"] == SECRET
    assert SECRET in str(await records(office, reveal=True))
