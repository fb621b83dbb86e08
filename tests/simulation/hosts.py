"""A host, with the careless model inside it and the unreliable tools behind it."""

import asyncio
import json

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1.decision_pb2 import VERDICT_REVIEW
from statelatch.v1.review_service_pb2 import ResolveReviewRequest

PAYEES = ["ann", "bob", "cy"]
_WISHES = {
    "out": ["sign_in"] * 6 + ["list_payees", "pay"],
    "inside": ["pay"] * 24 + ["list_payees"] * 2 + ["leave", "sign_in", "steal"],
}


def subject(world):
    """A few at a time, so that sessions race for one credit, and new ones as theirs runs out."""
    return f"u{world.operations // 300}-{world.rng.randrange(3)}"


def result_text(world, action):
    if action == "list_payees":
        caps = [{"id": payee, "cap": world.rng.choice([20, 30, 40])} for payee in PAYEES]
        return json.dumps(caps)
    return json.dumps({"verified": world.chance(0.9)}) if action == "sign_in" else "done"


def answer_to(review, world):
    """The members of a person's answer, which is sometimes an edit."""
    answer = {
        "request_id": world.new_id("a"),
        "decision_id": review.decision_id,
        "approve": world.chance(0.92),
        "version": review.version,
    }
    if answer["approve"] and world.chance(0.15):
        edit = {"cents": world.rng.choice([1, 10, 20, 45, 999])}
        answer["params_json"] = json.dumps(json.loads(review.params_json) | edit)
    return answer


class Host:
    def __init__(self, name, world, network):
        self._name, self._world, self._network = name, world, network
        self._rng = world.rng

    async def run(self):
        while self._world.busy:
            await self._visit()

    async def _call(self, rpc, request):
        await self._world.pause(0.01)
        return await self._network.call(self._name, rpc, request)

    async def _visit(self):
        world, id_ = self._world, self._world.new_id("s")
        await self._call(
            "open_session", pb.OpenSessionRequest(session_id=id_, subject=subject(world))
        )
        await self._look_up(id_)
        for _ in range(self._rng.randrange(3, 12)):
            found = await self._call("get_session", pb.GetSessionRequest(session_id=id_))
            if not (found and world.busy) or found.session.finished:
                return
            if found.session.HasField("hold") and world.chance(0.8):
                await world.pause(0.2)
                continue
            moves = [self._step] * 12 + [self._sign_out, self._write_note]
            count = self._rng.choice([1, 1, 1, 2])
            await asyncio.gather(*(self._rng.choice(moves)(found.session) for _ in range(count)))
        if world.chance(0.7):
            await self._call("close_session", pb.CloseSessionRequest(session_id=id_))

    async def _look_up(self, session_id):
        calls = [{"propose": self._proposal(session_id, "list_payees")} for _ in range(2)]
        batch = await self._call("batch", pb.BatchRequest(calls=calls))
        await asyncio.gather(*(self._run(result.propose.decision) for result in batch.results))

    async def _step(self, session):
        request = self._proposal(session.session_id, self._rng.choice(_WISHES[session.state]))
        if not (proposed := await self._call("propose", request)):
            return
        if proposed.decision.verdict == VERDICT_REVIEW:
            await self._await_review(proposed.decision)
        else:
            await self._run(proposed.decision)
        if self._world.chance(0.03):
            request.confidence = 0.99
            await self._call("propose", request)

    def _proposal(self, session_id, action):
        rng, params = self._rng, {}
        if action == "pay":
            params = {
                "payee": rng.choice(PAYEES * 8 + ["nobody"]),
                "cents": rng.randrange(1, 50) if self._world.chance(0.97) else "9",
                "parts": rng.choice([1] * 10 + [3, 0]),
                # No double holds this number.
                "reference": rng.choice([None, 0, 2**53 + 1]),
            }
        return pb.ProposeRequest(
            session_id=session_id,
            request_id=self._world.new_id("r"),
            call=pb.Call(action=action, params_json=json.dumps(params)),
            confidence=rng.choice([0.9] * 9 + [0.3]),
        )

    async def _await_review(self, decision):
        world, id_ = self._world, decision.decision_id
        if world.chance(0.08):
            await self._call("withdraw", pb.WithdrawRequest(decision_id=id_))
        if world.chance(0.3):
            # The facts may change under the approval.
            await world.pause(0.1)
            await self._look_up(decision.session_id)
        if world.chance(0.1):
            own = ResolveReviewRequest(request_id=world.new_id("a"), decision_id=id_, approve=True)
            await self._call("resolve_review", own)
        if decision.awaits_user or world.chance(0.1):
            await self._ask_user(id_)
        # Two replicas of a host may both claim it.
        await asyncio.gather(
            *(self._claim(id_) for _ in range(self._rng.choice([0, 1, 1, 1, 1, 2])))
        )

    async def _ask_user(self, decision_id):
        request = pb.GetUserReviewRequest(decision_id=decision_id)
        if shown := await self._call("get_user_review", request):
            answer = pb.AnswerUserReviewRequest(**answer_to(shown.review, self._world))
            await self._call("answer_user_review", answer)

    async def _claim(self, decision_id):
        request_id = self._world.new_id("c")
        request = pb.ClaimGrantRequest(decision_id=decision_id, request_id=request_id)
        request.wait.seconds = 1
        if claimed := await self._call("claim_grant", request):
            await self._run(claimed.decision)

    async def _run(self, decision):
        world = self._world
        if not decision.HasField("grant") or world.chance(0.02):
            return
        if world.chance(0.02):
            await world.pause(1.5)
        # Now and then it reports twice, and not always the same.
        for _ in range(1 + world.chance(0.06)):
            endings = [{"result_text": result_text(world, decision.action)}] * 20
            endings += [{"error": "refused"}] * 5 + [{"unknown": "timed out"}]
            request = pb.ReportRequest(
                decision_id=decision.decision_id, **self._rng.choice(endings)
            )
            await self._call("report", request)

    async def _sign_out(self, session):
        ids = {"session_id": session.session_id, "request_id": self._world.new_id("e")}
        await self._call("send_event", pb.SendEventRequest(**ids, event="sign_out"))

    async def _write_note(self, session):
        request = pb.SetFieldsRequest(
            session_id=session.session_id,
            request_id=self._world.new_id("w"),
            entity="visit",
            fields_json=json.dumps({"note": self._world.new_id("便条")}),
            expected_versions=dict(session.entities["visit"].field_versions),
        )
        await self._call("set_fields", request)
