"""Hosts that race for limits, repeat what gets no answer, and note every answer that they get."""

import asyncio
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc

from statelatch.v1 import record_pb2
from statelatch.v1.decision_pb2 import VERDICT_ALLOW, Decision
from tests.server.calls import opening, proposal, report

# Eight sessions of each subject ask, and there is room for three.
LIMIT, AMOUNT, RIVALS = 100, 30, 8
_DEADLINE_S = 1.5
_PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


@dataclass
class Payment:
    """One session, which proposes one payment."""

    subject: str
    answers: list[Decision]
    ran: bool = False

    @property
    def granted(self) -> bool:
        return self.answers[0].verdict == VERDICT_ALLOW


@dataclass
class Hosts:
    agents: Sequence[Any]
    payments: dict[str, Payment] = field(default_factory=dict)
    repeats: int = 0
    stopping: bool = False

    async def run(self, count: int) -> None:
        numbers = itertools.count()

        async def host() -> None:
            while not self.stopping:
                await self._pay(next(numbers))

        async with asyncio.TaskGroup() as hosts:
            for _ in range(count):
                hosts.create_task(host())

    async def _pay(self, number: int) -> None:
        """Make a payment, proposed to two sidecars at once as by a host too eager to repeat."""
        chance = random.Random(number)
        session_id, subject = f"s{number}", f"u{number // RIVALS}"
        first, second, third = chance.sample(range(3), 3)
        await self._call(third, "OpenSession", opening(session_id, subject))
        request = proposal("pay", {"amount": AMOUNT}, session_id, request_id="pay")
        both = await asyncio.gather(*(self._call(n, "Propose", request) for n in (first, second)))
        payment = Payment(subject, [response.decision for response in both])
        if payment.granted:
            payment.ran = chance.random() < 0.8
            how = {"result_text": "{}"} if payment.ran else {"error": "declined"}
            await self._call(third, "Report", report(payment.answers[0], **how))
        self.payments[session_id] = payment

    async def _call(self, sidecar: int, method: str, request: object) -> Any:
        while True:
            try:
                return await getattr(self.agents[sidecar], method)(request, timeout=_DEADLINE_S)
            except grpc.aio.AioRpcError as error:
                if error.code() not in _PASSING:
                    raise
            self.repeats += 1
            sidecar = (sidecar + 1) % len(self.agents)
            await asyncio.sleep(0.05)


def broken_promises(
    payments: Mapping[str, Payment],
    ledger: Sequence[record_pb2.LedgerRecord],
    spent: Mapping[str, int],
) -> Iterator[str]:
    """Return where the hosts' notes disagree with the final ledger or a subject's account."""
    recorded = defaultdict(list)
    for record in ledger:
        recorded[record.session_id].append((record.kind, record.decision_id, record.verdict))
    paid: Counter[str] = Counter()
    for session_id, payment in payments.items():
        answer, other = payment.answers
        if (answer.decision_id, answer.verdict) != (other.decision_id, other.verdict):
            yield f"{session_id} got two decisions for one request"
        if not (answer.duplicate or other.duplicate):
            yield f"{session_id} was decided twice"
        answered = [
            (record_pb2.RECORD_KIND_SESSION_OPENED, "", 0),
            (record_pb2.RECORD_KIND_DECISION, answer.decision_id, answer.verdict),
            *[(record_pb2.RECORD_KIND_OUTCOME, answer.decision_id, 0)] * payment.granted,
        ]
        if recorded[session_id] != answered:
            yield f"{session_id} was told {answered}, and the ledger has {recorded[session_id]}"
        paid[payment.subject] += AMOUNT * payment.ran
    for subject, amount in paid.items():
        if amount > LIMIT or amount != spent[subject]:
            yield f"{subject} paid {amount} of at most {LIMIT}; its account has {spent[subject]}"
