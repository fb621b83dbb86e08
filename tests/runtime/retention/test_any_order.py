"""Random traffic among rounds, expiries and erasures, beside a twin ledger that keeps everything.

The twin is erased too, but never archives or drops, so all that it knows comes from whole records.
`SEEDS="2 3 4" pytest …` tries other orders.
"""

import contextlib
import json
import os
import random
from collections import Counter
from types import SimpleNamespace

import grpc
import pytest

from statelatch.v1.decision_pb2 import OUTCOME_FAILED
from statelatch.v1.record_pb2 import RECORD_KIND_SESSION_OPENED
from statelatch_sidecar.domain.commands import GetSession
from statelatch_sidecar.runtime.retention import dropping
from tests.runtime.retention import calls
from tests.runtime.retention.calls import amend, archived, archives_of, begin, close, erase, firm
from tests.server.calls import assert_intact, event, propose, records, report, session
from tests.server.people import claim, list_holds, release, resolve, resume
from tests.support.sidecars import Clock, served

STEPS = 220
SUBJECTS = ("u1", "u12", "u2")


class Side:
    """One ledger. Decision ids differ between ledgers, so decisions go by their request ids."""

    def __init__(self, sidecars):
        self.sidecars, self.decisions = sidecars, {}

    async def play(self, turn, name, *arguments):
        sidecar = self.sidecars[turn % len(self.sidecars)]
        try:
            return await getattr(self, name)(sidecar, *arguments)
        except grpc.aio.AioRpcError as error:
            reason = error.trailing_metadata()["statelatch-reason"]
            assert reason not in ("INTERNAL", "STORE_FAILED", "BODY_DROPPED"), error
            return reason

    async def open(self, sidecar, session_id, subject, tenant):
        await begin(sidecar, session_id, subject, tenant)

    async def close(self, sidecar, session_id):
        await close(sidecar, session_id)

    async def propose(self, sidecar, session_id, request_id, action, params):
        decision = await propose(sidecar, action, params, session_id, request_id)
        self.decisions[request_id] = decision
        return decision.verdict, decision.reason, decision.state

    async def send(self, sidecar, session_id, name, data):
        return (await sidecar.agent.SendEvent(event(name, data, session_id))).decision.verdict

    async def settle(self, sidecar, request_id, how):
        return (await sidecar.agent.Report(report(self.decisions[request_id], **how))).outcome

    async def answer(self, sidecar, request_id, approve):
        decision_id = self.decisions[request_id].decision_id
        await resolve(sidecar, decision_id, approve)
        return (await claim(sidecar, decision_id)).verdict

    async def release(self, sidecar, session_id):
        for listed in (await list_holds(sidecar, session_id=session_id)).holds:
            hold_id = listed.hold.hold_id
            outcome = {"outcome": OUTCOME_FAILED} if hold_id.endswith("unknown_outcome") else {}
            await release(sidecar, hold_id, **outcome)

    async def resume(self, sidecar):
        return (await resume(sidecar)).resumed

    async def amend(self, sidecar, entity, key, used):
        return (await amend(sidecar, entity, key, used=used)).entity.value_json

    async def erase(self, sidecar, subject):
        erased = await erase(sidecar, subject)
        return list(erased.erased_entities)

    async def erase_session(self, sidecar, session_id):
        return (await erase(sidecar, session_id=session_id)).session_count

    async def adopt(self, _, credit):
        for sidecar in self.sidecars:
            await sidecar.runtime.adopt(firm(credit=credit, budget="150"), "admin")

    async def look(self, sidecar, session_id):
        found = await session(sidecar, session_id)
        entities = {
            name: (json.loads(entity.value_json), dict(entity.field_versions))
            for name, entity in found.entities.items()
        }
        return found.subject, found.state, found.finished, found.hold.cause, entities


class Traffic:
    def __init__(self, seed, kept, twin):
        self.random, self.kept, self.twin = random.Random(seed), kept, twin
        self.done, self.opened = Counter(), []
        self._sidecar = kept.sidecars[0]
        # The twin never expires a session, so it needs a new id where the other reopens one.
        self._twin_ids = {f"s{n}": f"s{n}" for n in range(6)}

    async def both(self, name, *arguments):
        turn = self.random.randrange(2)
        renamed = [self._twin_ids.get(a, a) if isinstance(a, str) else a for a in arguments]
        answer = await self.kept.play(turn, name, *arguments)
        assert answer == await self.twin.play(turn, name, *renamed), (name, arguments)
        succeeded = not isinstance(answer, str) or not answer.isupper()
        self.done[name] += succeeded
        if name == "open":
            self.opened.append(SimpleNamespace(names=arguments[:2], erased=False))
        for opened in self.opened if succeeded and name.startswith("erase") else ():
            opened.erased |= arguments[0] in opened.names

    async def step(self, number):
        pick, roll = self.random.choice, self.random.random()
        session_id, subject, tenant = pick(list(self._twin_ids)), pick(SUBJECTS), pick("aab")
        if roll < 0.10:
            await self._round()
        elif roll < 0.14:
            await self._erase(subject)
        elif roll < 0.16:
            await self.both("adopt", pick(["60", "100"]))
        elif roll < 0.21:
            keys = [("customer", subject), ("tenant", tenant)]
            await self.both("amend", *pick(keys), pick([0, 0, 7]))
        elif roll < 0.23:
            await self.both("resume")
        elif session_id not in await calls.session_ids(self._sidecar):
            await self.both("open", session_id, subject, tenant)
        else:
            await self._act(session_id, f"r{number}")
            await self.both("look", session_id)

    async def _act(self, session_id, request_id):
        pick, roll = self.random.choice, self.random.random()
        if roll < 0.35 and await self._end_what_waits(session_id):
            return
        if roll < 0.05:
            await self.both("erase_session", session_id)
        elif roll < 0.20:
            await self.both("send", session_id, "user_message", {"text": request_id})
        elif roll < 0.45:
            note = {"key": pick("ab"), "text": request_id}
            await self.both("send", session_id, pick(["note", "note", "forget"]), note)
        elif roll < 0.57:
            await self.both("close", session_id)
        else:
            action = pick(["pay", "pay", "pay", "pay", "look", "ask", "forbidden", "finish"])
            params = {"amount": pick([5, 20, 45])} if action == "pay" else {}
            await self.both("propose", session_id, request_id, action, params)
            if pick([True, False]):
                await self._end_what_waits(session_id)

    async def _end_what_waits(self, session_id):
        state = await self._sidecar.runtime.run(GetSession(session_id), "test")
        status, pick = state.session.status, self.random.choice
        names = {decision.decision_id: name for name, decision in self.kept.decisions.items()}
        if status.holds:
            await self.both("release", session_id)
        for pending in status.pending:
            if pending.review:
                await self.both("answer", names[pending.decision_id], pick([True, True, False]))
            else:
                how = pick([{"result_text": "ok"}] * 3 + [{"error": "no"}, {"unknown": "?"}])
                await self.both("settle", names[pending.decision_id], how)
        return bool(status.waiting_ids)

    async def _erase(self, subject):
        for session_id in await calls.session_ids(self._sidecar, subject=subject):
            for _ in range(self.random.choice([0, 3, 3, 3])):
                await self._end_what_waits(session_id)
        await self.both("erase", subject)

    async def _round(self):
        before = await calls.session_ids(self._sidecar)
        await calls.round_after(
            self.random.choice(self.kept.sidecars),
            self.random.choice([1, 1, 2]),
            bodies_days=self.random.choice([0, 2, 3, 6]),
            finished_days=self.random.choice([None, 0, 0]),
        )
        for session_id in set(before) - set(await calls.session_ids(self._sidecar)):
            self._twin_ids[session_id] += "'"
            self.done["expire"] += 1
        # A grant that has run out holds its subject's other sessions only once it is noticed.
        for own, twins in self._twin_ids.items():
            await self.kept.play(0, "look", own)
            await self.twin.play(0, "look", twins)
        if self.random.random() < 0.3:
            await assert_intact(self._sidecar)


@pytest.mark.parametrize("seed", os.environ.get("SEEDS", "1").split())
async def test_retention_changes_no_decision_and_loses_no_record(
    seed, store_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(dropping, "BATCH_RECORDS", 1 + 2 * (int(seed) % 3))
    clock, policy = Clock(), firm(credit="100", budget="150")
    async with contextlib.AsyncExitStack() as running:

        async def start(name, **options):
            sidecar = served(policy, tmp_path / name, clock, **options)
            return await running.enter_async_context(sidecar)

        names = ["one", "two"] if store_url else ["one"]
        kept = [await start(name, store_url=store_url, instance=name) for name in names]
        traffic = Traffic(
            int(seed) + 100 * bool(store_url), Side(kept), Side([await start("twin")])
        )
        for number in range(STEPS):
            await traffic.step(number)

        assert (await assert_intact(kept[0])).derived_count
        await assert_intact(traffic.twin.sidecars[0])
        stored = await records(kept[0])
        await calls.round_after(kept[0], 1, bodies_days=0)
        await assert_intact(kept[0])
        for sidecar in kept:
            # It returns once this sidecar's archives have followed every erasure.
            await erase(sidecar, "stranger")

    assert all(traffic.done[name] for name in ("erase", "expire", "settle", "open")), traffic.done
    lines = archived(*map(archives_of, kept))
    assert [line["hash"] for line in lines] == [record.hash.hex() for record in stored]
    # The archives lack the bodies of the erased sessions, expired ones too, and of no others.
    openings, is_erased = iter(traffic.opened), {}
    for line in lines:
        header = line["header"]
        if header["kind"] == "session_opened":
            is_erased[header["session_id"]] = next(openings).erased
        if "session_id" in header and header["kind"] != "erasure":
            assert (line["body"] is None) == is_erased[header["session_id"]]
    opened = Counter(r.session_id for r in stored if r.kind == RECORD_KIND_SESSION_OPENED)
    assert max(opened.values()) > 1
