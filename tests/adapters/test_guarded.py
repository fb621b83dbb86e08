"""The decorator for plain functions, called directly and by Google ADK."""

import asyncio
import inspect
import json
import sys
import threading
import typing
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from enum import Enum

import pytest
from google.adk.agents import Agent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool, ToolContext
from google.genai import types
from pydantic import BaseModel, Field, SecretStr

from statelatch import Approve, AsyncClient, Client, current_grant, guarded
from statelatch.v1.decision_pb2 import OUTCOME_FAILED, OUTCOME_SUCCEEDED, OUTCOME_UNKNOWN
from statelatch.v1.record_pb2 import RECORD_KIND_DECISION
from tests.adapters.shop import UNLOCK
from tests.adapters.shop import pay as pay_call
from tests.client.approvals import User


class Size(Enum):
    SMALL, LARGE = "small", "large"


class Address(BaseModel):
    street: str = Field(alias="streetName")
    flat: int | None = None
    door_code: SecretStr | None = None


@dataclass
class Parcel:
    size: Size
    day: date


@pytest.fixture
def session(sidecar, session_id):
    with Client(sidecar.address) as client:
        session = client.open_session(session_id)
        session.run("unlock", {}, lambda _: "unlocked")
        yield session


@pytest.fixture
def pay(session, shop):
    return guarded(session)(shop.functions()[-1])


@pytest.fixture
def proposed(sidecar, session_id):
    return lambda: json.loads(sidecar.commands(session_id, RECORD_KIND_DECISION)[-1]["params_json"])


@pytest.fixture
def last_review(sidecar, session_id):
    return lambda: sidecar.session(session_id).open_decision_ids[0]


def test_a_framework_reads_the_same_function(session):
    def note(text: "str", to: "Address | None" = None) -> dict:
        """Keep a note."""

    async def find() -> list: ...

    tool = guarded(session)(note)
    assert (tool.__name__, tool.__doc__) == ("note", "Keep a note.")
    assert inspect.signature(tool) == inspect.signature(note)
    assert typing.get_type_hints(tool) == typing.get_type_hints(note)
    assert FunctionTool(tool)._get_declaration() == FunctionTool(note)._get_declaration()
    assert list(map(inspect.iscoroutinefunction, [tool, guarded(session)(find)])) == [False, True]


def test_a_tool_runs_the_grant_and_returns_its_own_value(pay, shop, sidecar, session_id):
    assert pay("ann", 5, memo="the policy drops this") == {"cents": 5}
    assert (shop.paid, shop.keys) == ([5], [sidecar.records(session_id)[-1].decision_id])


def test_a_denial_is_text_for_the_model(session, pay, shop):
    assert "Nobody is no payee." in pay("nobody", 5)
    wrapped = guarded(session, wrap_text=lambda text: {"error": text})(pay.__wrapped__)
    assert ("Pay more than nothing." in wrapped("ann", 0)["error"], shop.paid) == (True, [])


def test_no_effect_is_text_and_any_other_exception_is_unknown(pay, outcomes):
    assert pay("closed", 5) == "The account is closed."
    with pytest.raises(ConnectionError):
        pay("flaky", 5)
    assert outcomes()[1:] == [OUTCOME_FAILED, OUTCOME_UNKNOWN]


def test_a_default_is_checked_since_it_is_what_would_run(session, proposed):
    @guarded(session)
    def pay(cents: int, payee: str = "nobody", memo: str | None = None, mark=object()):  # noqa: B008
        raise AssertionError

    assert "Nobody is no payee." in pay(5)
    assert proposed() == {"cents": 5, "payee": "nobody"}


def test_a_null_that_the_policy_takes_for_absent_does_not_become_the_default(session):
    @guarded(session)
    def tip(cents: int, payee: str | None = "the owner") -> str:
        return f"to {payee}"

    assert tip(5, None) == "to None"


def test_typed_arguments_are_proposed_whole_and_keep_their_types(session, proposed):
    @guarded(session, action="note")
    def ship(to: Address, /, parcels: list[Parcel], **more) -> Address:
        assert (parcels, more) == ([parcel], {"tags": {"fragile"}})
        return to

    address, parcel = (
        Address(streetName="High", door_code="77"),
        Parcel(Size.SMALL, date(2030, 5, 1)),
    )
    assert ship(address, [parcel], tags={"fragile"}) == address
    assert proposed() == {
        "to": {"streetName": "High", "door_code": "77"},
        "parcels": [{"size": "small", "day": "2030-05-01"}],
        "tags": ["fragile"],
    }


def test_an_argument_that_changes_during_its_review_runs_as_it_was_checked(sidecar, session_id):
    def ask_user(review):
        parcel.size = Size.LARGE
        return Approve()

    with Client(sidecar.address, ask_user=ask_user) as client:

        @guarded(client.open_session(session_id))
        def ship(parcel: Parcel) -> Size:
            return parcel.size

        parcel = Parcel(Size.SMALL, date(2030, 5, 1))
        client.open_session(session_id).send_event("open_carefully")
        assert ship(parcel) is Size.SMALL


@pytest.mark.parametrize(
    ("edit", "has_pydantic", "said"),
    [
        ({"parcel": {"size": "large", "day": "2031-06-01"}}, True, "LARGE in June\nA person"),
        ({"parcel": {"size": "huge"}}, True, "`ship` did not run: its tool refuses `parcel`."),
        ({"parcel": {"size": "large"}}, False, "`ship` did not run: its tool refuses `parcel`."),
        ({"note": "urgent"}, False, "SMALL in May urgent\nA person"),
        ({"context": "the user's"}, True, "`ship` did not run: its tool takes no `context`."),
    ],
)
def test_an_edit_reaches_the_tool_in_its_own_types_or_not_at_all(
    sidecar, session_id, monkeypatch, edit, has_pydantic, said
):
    user = User(lambda review: Approve(params=review.params | edit))
    with Client(sidecar.address, ask_user=user) as client:

        @guarded(client.open_session(session_id), injected=["context"])
        def ship(parcel: Parcel, context: object, note: str | None = None) -> str:
            return f"{parcel.size.name} in {parcel.day:%B} {note or ''}".strip()

        client.open_session(session_id).send_event("open_carefully")
        if not has_pydantic:
            monkeypatch.setitem(sys.modules, "pydantic", None)
        assert ship(Parcel(Size.SMALL, date(2030, 5, 1)), object()).startswith(said)


def test_an_edit_cannot_leave_a_param_to_its_default(sidecar, session_id):
    with Client(sidecar.address, ask_user=lambda review: Approve(params={})) as client:

        @guarded(client.open_session(session_id))
        def ship(to: str = "everyone") -> str:
            raise AssertionError

        client.open_session(session_id).send_event("open_carefully")
        assert ship("ann").startswith("`ship` did not run: its tool needs a value for `to`.")


def test_a_repeated_call_takes_up_its_review_and_runs_once(pay, shop, sidecar, last_review):
    assert "make the same call again" in pay("ann", 5000)
    review = last_review()
    assert ("make the same call again" in pay("ann", 5000), last_review()) == (True, review)
    note = sidecar.approve(review, cents=2000)
    assert pay(cents=5000, payee="ann") == f'{{"cents": 2000}}\n{note}'
    assert ("make the same call again" in pay("ann", 5000), shop.paid) == (True, [2000])


def test_another_process_takes_up_a_review(pay, session, shop, sidecar, last_review):
    elsewhere = guarded(session)(shop.functions()[-1])
    pay("ann", 5000)
    sidecar.approve(last_review())
    assert "under review" in elsewhere("ann", 6000)
    assert elsewhere(cents=5000, payee="ann") == {"cents": 5000}
    assert ("make the same call again" in pay("ann", 5000), shop.paid) == (True, [5000])


def test_an_argument_that_is_only_named_like_a_receiver_is_proposed(session, proposed):
    class Desk:
        def note(self, cls: str) -> str:
            return cls

    for note in (Desk().note, lambda cls: cls):
        assert guarded(session, action="note")(note)("first") == "first"
        assert proposed() == {"cls": "first"}


def test_a_generator_behind_a_plain_function_never_runs(session, shop):
    def note():
        return (shop.paid.append(cents) for cents in [1])

    with pytest.raises(TypeError, match="is a generator"):
        list(guarded(session)(note)())
    assert shop.paid == []


def test_a_rejection_reaches_the_repeated_call(pay, shop, sidecar, session_id):
    pay("ann", 5000)
    sidecar.answer(session_id, approve=False)
    assert ("rejected" in pay("ann", 5000), shop.paid) == (True, [])


def test_a_call_can_wait_for_its_reviewer(session, shop, sidecar, session_id):
    threading.Thread(target=sidecar.answer, args=[session_id]).start()
    assert guarded(session, wait_s=60)(shop.functions()[-1])("ann", 5000) == {"cents": 5000}


def test_a_secret_is_masked_in_a_result_and_in_an_exception(session):
    @guarded(session, injected=["fails"])
    def card(fails: bool = False) -> dict:
        if fails:
            raise KeyError("4111111111111111")
        return {"number": "4111111111111111"}

    assert json.loads(card())["number"] == "[redacted]"
    with pytest.raises(Exception, match="is withheld") as raised:
        card(fails=True)
    assert "4111" not in str(raised.value)


def test_the_sidecar_runs_an_action_with_a_backend(session, backend):
    @guarded(session)
    def send(payee: str, cents: int) -> str:
        raise AssertionError

    assert (send("ann", 7), backend.params) == ("sent", {"payee": "ann", "cents": 7})


def test_shadow_mode_changes_no_call(sidecar, pay, shop):
    with sidecar.in_shadow_mode():
        assert (pay("nobody", 5000, memo="kept"), shop.paid) == ({"cents": 5000}, ["kept"])


def test_nothing_runs_while_the_sidecar_is_down(relay, session, shop):
    with Client(relay.address) as client:
        pay = guarded(client.open_session(session.session_id))(shop.functions()[-1])
        relay.is_down, client._transport._timeout_s = True, 0.1
        with pytest.raises(Exception, match="no answer from a sidecar"):
            pay("ann", 5)
    assert shop.paid == []


def test_calls_from_several_threads_take_turns(pay, shop):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(pay, ["ann"] * 8, range(1, 9)))
    assert sorted(shop.paid) == list(range(1, 9))


def test_a_guarded_method_can_call_a_lookup_and_find_its_session_in_a_variable(session, proposed):
    current = ContextVar("session")

    class Clerk:
        @guarded(current.get)
        def find(self) -> list:
            return [{"id": current_grant().action}]

        @guarded(lambda self: self.session)
        def note(self, text: str) -> list:
            return self.find()

    clerk = Clerk()
    clerk.session, _ = session, current.set(session)
    assert (clerk.note("a"), proposed()) == ([{"id": "find"}], {})


async def test_mistakes_of_the_host_are_named_before_any_grant(session, sidecar, outcomes):
    def note(text, context=None): ...

    async def find(): ...

    def pages():
        yield

    for mistake, advice in [
        (lambda: guarded("session-1"), "expected a session"),
        (lambda: guarded(note)(find), "`find` has no parameter `text`"),
        (lambda: guarded(session, injected="context"), "list of names"),
        (lambda: guarded(session)(FunctionTool(note)), "below the framework's own decorator"),
        (lambda: guarded(session)(pages), "is a generator"),
        (lambda: guarded(session)(lambda *args: None), r"takes \*args"),
        (lambda: guarded(session)(note)("a", object()), "`context` cannot be .* `injected`"),
    ]:
        with pytest.raises(TypeError, match=advice):
            mistake()
    with pytest.raises(TypeError, match="session of an AsyncClient"):
        await guarded(session)(find)()
    async with AsyncClient(sidecar.address) as client:
        with pytest.raises(TypeError, match="session of a Client"):
            guarded(lambda: client.open_session(session.session_id))(note)("a")
    assert outcomes() == [OUTCOME_SUCCEEDED]


class Script(BaseLlm):
    model: str = "script"
    steps: list

    async def generate_content_async(self, llm_request, stream=False):
        step = self.steps.pop(0)
        parts = [types.Part.from_function_call(name=name, args=args) for name, args in step]
        yield LlmResponse(content=types.ModelContent(parts or "Done."))


async def test_adk_supplies_its_context_and_its_parallel_calls_take_turns(
    sidecar, session_id, proposed
):
    async with AsyncClient(sidecar.address) as client:
        guard = guarded(lambda tool_context: client.open_session(tool_context.session.id))

        @guard
        async def unlock(tool_context: ToolContext) -> str:
            return "unlocked"

        @guard
        async def pay(payee: str, cents: int, tool_context: ToolContext) -> dict:
            await asyncio.sleep(0.01)
            return {"cents": cents}

        @guard
        async def note(to: "Address", tool_context: "ToolContext") -> str:
            return f"{tool_context.user_id} lives in {to.street}"

        address = {"to": {"streetName": "High"}}
        steps = [
            [UNLOCK],
            [pay_call(1), pay_call(2), pay_call(3, "nobody")],
            [("note", address)],
            [],
        ]
        agent = Agent(name="clerk", model=Script(steps=steps), tools=[unlock, pay, note])
        run = InMemoryRunner(agent).run_debug
        events = await run("Pay.", user_id="ann", session_id=session_id, quiet=True)
    _, *paid, denied, noted = (r.response for each in events for r in each.get_function_responses())
    assert paid == [{"cents": 1}, {"cents": 2}]
    assert "Nobody is no payee." in denied["result"]
    assert (noted, proposed()) == ({"result": "ann lives in High"}, address)
