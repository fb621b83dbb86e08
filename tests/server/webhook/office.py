"""A sidecar with a webhook and a roster, and what its people do."""

import contextlib
import json
import uuid

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import review_service_pb2 as review
from statelatch.v1.decision_pb2 import VERDICT_REVIEW
from statelatch_sidecar.server.access.roster import digest
from statelatch_sidecar.server.sidecar import Security
from statelatch_sidecar.server.webhook.composer import Contents
from statelatch_sidecar.server.webhook.sender import Webhook
from tests.runtime.retention.calls import erase
from tests.server.calls import bearer, event, opening, propose, until
from tests.server.people import withdraw
from tests.server.webhook.receiving import PROTO, SECRET, YAML
from tests.support.policies import policy_from
from tests.support.sidecars import Clock, served

CONSOLE = "https://console.example"
SUBJECT = "subject-4711"


class Office:
    def __init__(self, receiver, data, store_url):
        self.receiver, self.clock = receiver, Clock()
        self._data, self._store_url, self._read = data, store_url, 0

    @contextlib.asynccontextmanager
    async def open(self, yaml=YAML, **contents):
        roster = self._data.with_name("roster.yaml")
        entries = [
            {"name": name, "roles": ["reviewer"], "sha256": digest(name), "groups": ["finance"]}
            for name in ("first", "second")
        ]
        roster.write_text(json.dumps(entries))
        hook = Webhook(self.receiver.address, SECRET, Contents(console_url=CONSOLE, **contents))
        options = {"webhook": hook, "security": Security(roster), "store_url": self._store_url}
        async with served(policy_from(yaml, PROTO), self._data, self.clock, **options) as sidecar:
            self.sidecar = sidecar
            await sidecar.agent.OpenSession(opening("marks", "another"))
            yield sidecar

    async def refund(self, session_id="s1", **params):
        await self.sidecar.agent.OpenSession(opening(session_id, SUBJECT))
        decision = await propose(self.sidecar, "refund", {"amount": 200} | params, session_id)
        assert decision.verdict == VERDICT_REVIEW, decision.message
        return decision.decision_id

    async def hold(self, text="Look at this.", session_id="s1"):
        await self.sidecar.agent.OpenSession(opening(session_id, SUBJECT))
        await self.sidecar.agent.SendEvent(event("stopped", {"text": text}, session_id))

    async def answer(self, name, decision_id, approve=True, edit=None, **more):
        more |= {"request_id": uuid.uuid4().hex, "decision_id": decision_id, "approve": approve}
        more |= {"params_json": json.dumps(edit)} if edit else {}
        if name == "user":
            await self.sidecar.agent.AnswerUserReview(pb.AnswerUserReviewRequest(**more))
        else:
            request = review.ResolveReviewRequest(**more)
            await self.sidecar.review.ResolveReview(request, metadata=bearer(name))

    async def withdraw(self, decision_id):
        await withdraw(self.sidecar, decision_id)

    async def erase(self):
        await erase(self.sidecar, SUBJECT)

    async def news(self):
        """The bodies that are new since the last look, once the sender has nothing left to send.

        An alert marks the end. It takes a second one, as a reminder follows the records at hand.
        """
        for _ in range(2):
            mark = f"mark-{uuid.uuid4().hex}"
            await self.sidecar.agent.SendEvent(event("said", {"text": mark}, "marks"))
            await until(lambda m=mark: any(m.encode() in c.body for c in self.receiver.calls))
        bodies = self.receiver.bodies()
        new, self._read = bodies[self._read :], len(bodies)
        return [body for body in new if body["data"]["session_id"] != "marks"]

    async def types(self):
        return [body["type"].removeprefix("statelatch.") for body in await self.news()]

    async def told(self, type_):
        """The `data` of the one notification that is new, which must be of this type."""
        news = await self.news()
        assert [body["type"] for body in news] == [f"statelatch.{type_}"]
        return news[0]["data"]
