"""Concurrent calls of one client share a batch, and none can tell."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import wait as wait_for

import pytest

from statelatch import AsyncClient, Client, FieldConflict, SidecarError, _batching
from statelatch.v1 import agent_service_pb2 as pb
from tests.client.approvals import answer
from tests.client.bank import RENT, RISKY, Teller, set_timeout
from tests.client.faults import fail, lose
from tests.support.waiting import eventually


class Callers:
    """One client, whose calls each start on a thread or in a task of their own."""

    def __init__(self, client, start, relay, session_id):
        self.client, self.start, self._relay, self._session_id = client, start, relay, session_id
        self.sessions = [self.open(number) for number in range(4)]
        self.released = threading.Event()

    def open(self, number):
        return self.start(self.client.open_session, f"{self._session_id}-{number}").result()

    def stall(self, _reply, _context):
        self.released.wait()

    def fill_the_line(self):
        """Start two calls whose replies are kept back, so that further calls gather."""
        self._relay.spoil("GetSession", [self.stall, self.stall])
        for count in (1, 2):
            self.start(self.sessions[0].get)
            eventually(lambda count=count: len(self._relay.requests("GetSession")) == count)

    def gathered(self, count):
        """Wait until the next batch has this many calls."""
        transport = self.client._transport
        connections = getattr(transport, "_connections", None)
        batcher = next(iter(connections.values())).batcher if connections else transport._batcher
        eventually(lambda: len(batcher._next.calls if batcher._next else ()) == count)

    def together(self, *calls):
        """Start calls so that they make one batch, in this order, and give their futures."""
        self.fill_the_line()
        futures = []
        for call in calls:
            futures.append(self.start(*call))
            self.gathered(len(futures))
        self.released.set()
        return futures


@pytest.fixture(params=["threads", "tasks"])
def callers(request, relay, session_id):
    with ThreadPoolExecutor(32) as threads:
        if request.param == "threads":
            client, start = Client(relay.address, timeout_s=60), threads.submit
        else:
            client, loop = AsyncClient(relay.address, timeout_s=60), asyncio.new_event_loop()
            running = threads.submit(loop.run_forever)

            def start(call, *arguments, **options):
                work = call(*arguments, **options)
                assert inspect.iscoroutine(work)
                return asyncio.run_coroutine_threadsafe(work, loop)

        callers = Callers(client, start, relay, session_id)
        yield callers
        callers.released.set()
        start(client.close).result()
        if request.param == "tasks":
            loop.call_soon_threadsafe(loop.stop)
            running.result()
            loop.close()


@pytest.fixture(autouse=True)
def patient(request, monkeypatch):
    """A call that waited for company would now wait for good."""
    if "impatient" not in request.fixturenames:
        monkeypatch.setattr(_batching, "_MAX_DELAY_S", 3600)


@pytest.fixture
def impatient():
    """Keeps the real bound on a call's wait."""


def batches(relay):
    return [[c.WhichOneof("request") for c in each.calls] for each in relay.requests("Batch")]


def test_a_lone_call_goes_at_once_and_on_its_own(callers, relay):
    result = callers.start(callers.sessions[0].run, "pay", RENT, Teller()).result()
    assert (result.outcome, batches(relay)) == ("succeeded", [])


def test_each_call_of_a_batch_gets_its_own_answer_or_error(callers, relay):
    first, second, third, fourth = callers.sessions
    allowed, denied, missing, event, conflict = callers.together(
        (first.propose, "pay", RENT),
        (second.propose, "pay", {**RENT, "payee": "nobody"}),
        (callers.client.get_decision, "none"),
        (third.send_event, "deposit", {"cents": 7}),
        (lambda: fourth.set_fields("account", {"branch": 1}, versions={"branch": 9}),),
    )
    assert (allowed.result().grant.params, allowed.result().session_id) == (RENT, first.session_id)
    assert (denied.result().reason, event.result().verdict) == ("GUARD_FAILED", "allow")
    assert (missing.exception().reason, missing.exception().code.name) == (
        "DECISION_NOT_FOUND",
        "NOT_FOUND",
    )
    assert (type(conflict.exception()), conflict.exception().field) == (FieldConflict, "branch")
    assert batches(relay) == [["propose", "propose", "get_decision", "send_event", "set_fields"]]


def test_a_full_batch_goes_at_once(callers, relay, monkeypatch):
    monkeypatch.setattr(_batching, "_MAX_CALLS", 4)
    callers.fill_the_line()
    prompts = [callers.start(session.prompt) for session in callers.sessions]
    assert all(prompt.result().actions for prompt in prompts)
    assert batches(relay) == [["get_prompt"] * 4]


@pytest.mark.parametrize("fault", [lose, fail, lambda reply, _: reply.results.pop()])
def test_after_a_failed_batch_each_call_is_repeated_alone_and_runs_once(callers, relay, fault):
    relay.spoil("Batch", [fault])
    teller = Teller()
    runs = callers.together(*[(each.run, "pay", RENT, teller) for each in callers.sessions])
    assert [run.result().outcome for run in runs] == ["succeeded"] * 4
    assert (len({grant.decision_id for grant in teller.grants}), len(teller.grants)) == (4, 4)
    assert len(relay.requests("Propose")) == 4


def test_a_call_that_its_batch_had_no_room_for_is_repeated(callers, relay):
    def crowd_out(reply, _context):
        reply.results[0].error.CopyFrom(pb.BatchError(code=8, reason="OVERLOADED"))

    relay.spoil("Batch", [crowd_out])
    prompts = callers.together(*[(session.prompt,) for session in callers.sessions])
    assert all(prompt.result().actions for prompt in prompts)
    assert len(relay.requests("GetPrompt")) == 1


def test_calls_that_wait_for_a_person_delay_no_other(callers, relay, sidecar):
    *reviewed, other = callers.sessions
    waiting = [callers.start(s.run, "pay", RENT, Teller(), wait_s=60, **RISKY) for s in reviewed]
    eventually(lambda: len(relay.requests("ClaimGrant")) == 3)
    assert callers.start(other.run, "pay", RENT, Teller()).result().outcome == "succeeded"
    assert not any(run.done() for run in waiting)
    for session in reviewed:
        answer(sidecar, session.session_id)
    assert [run.result().outcome for run in waiting] == ["succeeded"] * 3


def test_replies_that_never_come_block_no_other_call(callers, impatient):
    callers.fill_the_line()
    result = callers.start(callers.sessions[1].run, "pay", RENT, Teller()).result()
    assert result.outcome == "succeeded"


def test_calls_that_may_be_slow_or_large_never_gather(callers):
    session = callers.sessions[1]
    callers.fill_the_line()
    assert callers.start(session.execute, "pay", RENT).result().decision.reason == "NO_BACKEND"
    assert callers.start(session.propose_output, "I would pay.").result().verdict == "deny"
    assert callers.start(session.user_message, "a" * 20_000).result().verdict == "allow"


def test_a_batch_that_is_never_answered_ends_at_the_deadline(callers, relay):
    answered = threading.Event()
    relay.spoil("Batch", [lambda *_: answered.wait()])
    callers.fill_the_line()
    set_timeout(callers.client, 2)
    prompts = [callers.start(session.prompt) for session in callers.sessions]
    callers.gathered(4)
    callers.released.set()
    wait_for(prompts)
    answered.set()
    assert [prompt.exception().reason for prompt in prompts] == ["UNREACHABLE"] * 4


def test_closing_the_client_ends_the_calls_that_gather(callers):
    callers.fill_the_line()
    prompts = [callers.start(session.prompt) for session in callers.sessions]
    callers.gathered(4)
    callers.start(callers.client.close).result()
    for prompt in prompts:
        with pytest.raises(SidecarError, match="the client is closed"):
            prompt.result()


@pytest.mark.parametrize("callers", ["tasks"], indirect=True)
@pytest.mark.parametrize("cancelled", [0, 1], ids=["the leader", "another"])
def test_a_call_that_is_cancelled_as_it_gathers_is_never_sent(callers, relay, cancelled):
    callers.fill_the_line()
    proposals = []
    for session in callers.sessions:
        proposals.append(callers.start(session.propose, "pay", RENT))
        callers.gathered(len(proposals))
    proposals.pop(cancelled).cancel()
    if cancelled:
        callers.gathered(3)
        callers.released.set()
    assert all(proposal.result().grant for proposal in proposals)
    [batch] = relay.requests("Batch")
    sent = [call.propose.session_id for call in batch.calls]
    assert sent == [proposal.result().session_id for proposal in proposals]


def test_under_load_every_tool_runs_once_with_its_own_params(callers, relay, impatient):
    sessions, teller = [callers.open(number) for number in range(24)], Teller()
    for _ in range(5):
        runs = [
            callers.start(session.run, "pay", {"payee": "ann", "cents": cents}, teller)
            for cents, session in enumerate(sessions)
        ]
        assert [run.result().value for run in runs] == [{"cents": n} for n in range(24)]
    assert len({grant.decision_id for grant in teller.grants}) == len(teller.grants) == 120
    assert relay.requests("Batch")
