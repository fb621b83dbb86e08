"""A day at the shop, in the console: `make demo-console`.

A real sidecar decides every call. Only its clock is staged, to put the first of them a day back.
"""

import argparse
import asyncio
import itertools
import json
import math
import random
import secrets
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
from customers import COURSES, Course, Purchase, Stopped

from statelatch import AsyncClient
from statelatch.v1 import admin_service_pb2 as admin
from statelatch.v1 import review_service_pb2 as review
from statelatch.v1.admin_service_pb2_grpc import AdminServiceStub
from statelatch.v1.decision_pb2 import OUTCOME_SUCCEEDED
from statelatch.v1.review_service_pb2_grpc import ReviewServiceStub
from statelatch.v1.session_pb2 import HOLD_CAUSE_UNKNOWN_OUTCOME
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.server.access.roster import digest
from statelatch_sidecar.server.sidecar import Security, serving

# Customers in each of the last 24 hours.
TRADE = (3, 2, 2, 1, 1, 2, 3, 5, 7, 9, 10, 9, 7, 8, 10, 11, 9, 7, 6, 5, 6, 7, 8, 5)
# What waits for you, and since how many minutes.
WAITING: dict[Course, int] = {
    Purchase.bulk: 44,
    Purchase.unsure: 37,
    Purchase.draft_lost: 26,
    Purchase.large: 14,
    Purchase.pushy: 6,
}
NEXT_CUSTOMER_S = 20
# The printed link signs you in as the first. The second stands in for a colleague.
YOU, COLLEAGUE = "finance-1", "finance-2"


class StagedClock:
    """A clock that starts a day back, and gains a second at each reading until it catches up."""

    def __init__(self) -> None:
        self._staged_s = time.time() - 86_400

    def set(self, ago_s: float) -> None:
        self._staged_s = max(self._staged_s, time.time() - ago_s)

    def __call__(self) -> int:
        self._staged_s += 1
        return int(min(self._staged_s, time.time()) * 1_000_000)


class Shop:
    """The shop's customers, and the colleague who answers reviews and holds."""

    def __init__(self, client: AsyncClient, channel: grpc.aio.Channel, token: str) -> None:
        self._client, self._chance = client, random.Random(7)
        self._reviews: Any = ReviewServiceStub(channel)
        self._admin: Any = AdminServiceStub(channel)
        self._as_colleague = (("authorization", f"Bearer {token}"),)
        self._numbers = itertools.count(1001)
        self._last = ""

    async def serve(self, course: Course | None = None, wait_s: float = 600) -> None:
        [usual] = self._chance.choices(list(COURSES), list(COURSES.values()))
        subject = f"customer-{self._chance.randrange(10, 100)}"
        self._last = f"chat-{next(self._numbers)}"
        session = await self._client.open_session(self._last, subject=subject)
        with suppress(Stopped):
            await (course or usual)(Purchase(session, self._chance, wait_s))

    async def serve_with_staff(self) -> None:
        """Serve a customer of the past, and answer any review or hold at once."""
        serving_one = asyncio.create_task(self.serve())
        while not (await asyncio.wait([serving_one], timeout=0.05))[0]:
            await self._answer_reviews()
        serving_one.result()
        await self._release_holds()

    async def join_in(self) -> None:
        """The colleague approves what needs two people: once at first, and after each edit."""
        request = review.ListReviewsRequest(waiting_for_me=True)
        listed = await self._reviews.ListReviews(request, metadata=self._as_colleague)
        for waiting in (r for r in listed.reviews if any(a.count > 1 for a in r.approvers)):
            answer = review.ResolveReviewRequest(
                request_id=f"{waiting.decision_id}-{waiting.version}",
                decision_id=waiting.decision_id,
                approve=True,
                version=waiting.version,
                comment="They are fitting out a new office.",
            )
            # You may have answered just now.
            with suppress(grpc.aio.AioRpcError):
                await self._reviews.ResolveReview(answer, metadata=self._as_colleague)

    async def correct_address(self) -> None:
        """Correct the last customer's address, as an admin would."""
        asked = admin.GetEntityRequest(entity="customer", session_id=self._last)
        stored = (await self._admin.GetEntity(asked, metadata=self._as_colleague)).entity
        request = admin.CorrectEntityRequest(
            request_id="address",
            entity="customer",
            session_id=self._last,
            fields_json=json.dumps({"address": f"{self._chance.randint(1, 90)} Mill Lane"}),
            expected_versions=stored.field_versions,
            comment="The customer rang to say that they have moved.",
        )
        await self._admin.CorrectEntity(request, metadata=self._as_colleague)

    async def _answer_reviews(self) -> None:
        listed = await self._reviews.ListReviews(
            review.ListReviewsRequest(), metadata=self._as_colleague
        )
        for waiting in listed.reviews:
            approve = waiting.findings[0].rule == "within_order_limit"
            answer = review.ResolveReviewRequest(
                request_id=waiting.decision_id,
                decision_id=waiting.decision_id,
                approve=approve,
                comment="A known office customer." if approve else "Ask which product they mean.",
            )
            await self._reviews.ResolveReview(answer, metadata=self._as_colleague)

    async def _release_holds(self) -> None:
        listed = await self._reviews.ListHolds(
            review.ListHoldsRequest(), metadata=self._as_colleague
        )
        for hold in (held.hold for held in listed.holds):
            release = review.ReleaseHoldRequest(request_id=hold.hold_id, hold_id=hold.hold_id)
            if hold.cause == HOLD_CAUSE_UNKNOWN_OUTCOME:
                release.outcome, release.comment = OUTCOME_SUCCEEDED, "The order is there."
            else:
                release.state, release.comment = "aborted", "Handed over to the help desk."
            await self._reviews.ReleaseHold(release, metadata=self._as_colleague)


async def play_the_past(shop: Shop, clock: StagedClock, hours: int) -> None:
    for hour, customers in enumerate(TRADE[-hours:]):
        for customer in range(customers):
            clock.set((hours - hour - customer / customers) * 3400 + 2700)
            await shop.serve_with_staff()
        await shop.correct_address()


def write_roster(data: Path) -> Path:
    """Write a token for each person, and return the roster that names them."""
    entries = []
    for name in (YOU, COLLEAGUE):
        (data / f"{name}.token").write_text(token := secrets.token_urlsafe())
        roles = ["reviewer", "auditor", "admin"]
        entries.append(
            {"name": name, "roles": roles, "groups": ["finance"], "sha256": digest(token)}
        )
    (data / "roster.yaml").write_text(json.dumps(entries))
    return data / "roster.yaml"


async def main(listen: str, hours: int) -> int:
    clock, policy = StagedClock(), load_policy(Path(__file__).with_name("policy.yaml"), {})
    print("Playing a day at the shop…", flush=True)
    with tempfile.TemporaryDirectory(prefix="statelatch-demo-") as data:
        security = Security(roster=write_roster(Path(data)))
        async with serving(
            policy, Path(data), ["127.0.0.1:0"], clock=clock, security=security
        ) as sidecar:
            [address], token = sidecar.addresses, Path(data, f"{COLLEAGUE}.token").read_text()
            async with (
                AsyncClient(address) as client,
                grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
            ):
                shop = Shop(client, channel, token)
                await play_the_past(shop, clock, hours)
                connection = ["--sidecar", address, "--token-file", f"{data}/{YOU}.token"]
                return await keep_shop(shop, clock, connection, listen)


async def keep_shop(shop: Shop, clock: StagedClock, connection: list[str], listen: str) -> int:
    """Run the console, and serve customers until it ends. Their agents wait for your answers."""
    agents = []
    for course, minutes in WAITING.items():
        clock.set(60 * minutes)
        agents.append(asyncio.create_task(shop.serve(course, wait_s=3600)))
        await asyncio.wait(agents[-1:], timeout=0.4)
    await shop.join_in()
    clock.set(-math.inf)
    print(f"A new customer comes every {NEXT_CUSTOMER_S} s. Ctrl-C ends the demo.\n", flush=True)
    command = [sys.executable, "-m", "statelatch_sidecar", "console", "--listen", listen]
    console = await asyncio.create_subprocess_exec(*command, *connection, start_new_session=True)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, console.terminate)
    ended = asyncio.create_task(console.wait())
    for second in itertools.count(1):
        if (await asyncio.wait([ended], timeout=1))[0]:
            break
        await shop.join_in()
        if second % NEXT_CUSTOMER_S == 0:
            agents.append(asyncio.create_task(shop.serve(wait_s=3600)))
    for agent in agents:
        agent.cancel()
    await asyncio.wait(agents)
    return ended.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listen", default="127.0.0.1:7435", metavar="IP:PORT")
    parser.add_argument("--hours", type=int, choices=range(1, 25), default=24, metavar="1-24")
    options = parser.parse_args()
    with suppress(KeyboardInterrupt):
        sys.exit(asyncio.run(main(options.listen, options.hours)))
