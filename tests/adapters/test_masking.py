"""No adapter shows the model a result's secret."""

import asyncio
import json
from base64 import b64encode
from dataclasses import dataclass, field
from decimal import Decimal

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel

from statelatch import AsyncClient, Client, NoEffect
from statelatch.langgraph import StatelatchMiddleware
from tests.adapters.drivers.langgraph import HELLO, own_graph, ran, script
from tests.adapters.kinds import everywhere, in_every_way

NUMBER = "4111111111111111"
CARD = {"brand": "visa", "number": NUMBER}
MASKED = {"brand": "visa", "number": "[redacted]"}
ASK = [("card", {})]


def giving(outcome):
    def card():
        """Look up the card."""
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return card


@in_every_way
def test_a_secret_field_is_masked(start):
    [result] = start([giving(CARD)]).say("card", ASK, "done").results
    assert json.loads(result) == MASKED


class Card(BaseModel):
    brand: str
    number: str


@dataclass
class Wallet:
    cards: list[Card]
    limit: Decimal


@pytest.mark.parametrize("kind", ["middleware", "async node", "agents", "pydantic"])
def test_a_model_or_a_dataclass_is_read_and_masked_as_json(start):
    def note() -> Wallet:
        """Keep a note."""
        return Wallet([Card(**CARD)], Decimal("1.5"))

    calls = [("card", {}), ("note", {})]
    card, wallet = start([giving(Card(**CARD)), note]).say("go", calls, "done").results
    assert (json.loads(card), json.loads(wallet)) == (MASKED, {"cards": [MASKED], "limit": "1.5"})


@pytest.mark.parametrize("is_async", [False, True])
def test_langchain_shows_no_field_that_its_own_text_would_hide(sidecar, config, is_async):
    @dataclass
    class Account:
        number: str
        key: str = field(default="hidden", repr=False)
        later: str = field(init=False, repr=False)

    @tool(response_format="content_and_artifact")
    def note(runtime: ToolRuntime) -> tuple[Account, str]:
        """Keep a note."""
        return Account(NUMBER), runtime.tool_call_id

    async def coroutine(runtime: ToolRuntime) -> tuple[Account, str]:
        return note.func(runtime)

    def agent(client):
        model = script([("note", {})], "done")
        return create_agent(model, [note], middleware=[StatelatchMiddleware(client)])

    async def run_async():
        note.coroutine = coroutine
        async with AsyncClient(sidecar.address) as client:
            return await agent(client).ainvoke(HELLO, config)

    with Client(sidecar.address) as client:
        state = asyncio.run(run_async()) if is_async else agent(client).invoke(HELLO, config)
    [result] = (message for message in state["messages"] if isinstance(message, ToolMessage))
    assert json.loads(ran(state).results[0]) == {"number": "[redacted]"}
    assert result.artifact == result.tool_call_id


@everywhere
@pytest.mark.parametrize("outcome", [f"Card {NUMBER}", NoEffect(f"{NUMBER} is blocked")])
def test_output_that_no_type_describes_is_withheld(start, outcome):
    [result] = start([giving(outcome)]).say("card", ASK, "done").results
    assert ("is withheld" in result, NUMBER in result) == (True, False)


@everywhere
def test_an_exception_is_withheld(start):
    error = KeyError(NUMBER)
    host = start([giving(error)])
    if host.raises_tool_errors:
        with pytest.raises(Exception, match="is withheld") as raised:
            host.say("card", ASK)
        assert (raised.value.__cause__, NUMBER in str(raised.value)) == (error, False)
    else:
        [result] = host.say("card", ASK, "done").results
        assert ("is withheld" in result, NUMBER in result) == (True, False)


def test_an_error_that_the_tool_handles_itself_is_withheld(latch, config):
    card = tool(giving(ToolException(NUMBER)))
    card.handle_tool_error = True
    agent = create_agent(script(ASK, "done"), [card], middleware=[latch])
    [result] = ran(agent.invoke(HELLO, config)).results
    assert ("is withheld" in result, NUMBER in result) == (True, False)


@pytest.mark.parametrize("as_dict", [False, True])
def test_no_message_of_a_command_repeats_the_secret(latch, config, as_dict):
    @tool
    def card(runtime: ToolRuntime) -> Command:
        """Look up the card."""
        fields = {"content": json.dumps(CARD), "tool_call_id": runtime.tool_call_id}
        result = {"role": "tool", **fields} if as_dict else ToolMessage(**fields)
        return Command(update={"messages": [result, HumanMessage(NUMBER)]})

    state = create_agent(script(ASK, "done"), [card], middleware=[latch]).invoke(HELLO, config)
    assert json.loads(ran(state).results[0]) == MASKED
    assert NUMBER not in repr(state)


@pytest.mark.parametrize("value", [CARD, {"brand": "visa"}], ids=["secret", "harmless"])
@pytest.mark.parametrize("form", ["message", "json", "text file", "file in base64"])
def test_what_another_tool_adds_to_its_result_stays_unless_it_has_a_secret(
    latch, config, value, form
):
    text = json.dumps(value)
    file = {"type": "file", "mime_type": "text/plain", "filename": "visa"}
    blocks = {
        "json": [{"type": "json", "json": value}],
        "text file": [file | {"source_type": "text", "text": text}],
        "file in base64": [file | {"base64": b64encode(text.encode()).decode()}],
    }.get(form, [])

    @tool
    def note(runtime: ToolRuntime) -> Command:
        """Take a note."""
        content = [{"type": "text", "text": "noted"}, *blocks]
        result = ToolMessage(content, tool_call_id=runtime.tool_call_id)
        added = [] if blocks else [HumanMessage(text)]
        return Command(update={"messages": [result, *added]})

    agent = create_agent(script([("note", {})], "done"), [note], middleware=[latch])
    shown = repr(agent.invoke(HELLO, config))
    assert ("noted" in shown, "visa" in shown) == (True, value is not CARD)


def test_a_step_that_runs_again_gets_the_masked_result(latch, config):
    model = script(ASK, "done", ASK, "done")
    graph = own_graph(latch, model, [tool(giving(CARD))]).compile(InMemorySaver())
    graph.invoke(HELLO, config)
    before = [s for s in graph.get_state_history(config) if s.next == ("model",)][-1]
    assert json.loads(ran(graph.invoke(None, before.config)).results[0]) == MASKED


@pytest.mark.parametrize("outcome", [CARD, KeyError(NUMBER)], ids=["result", "exception"])
def test_nothing_is_shown_when_the_report_is_not_delivered(sidecar, config, outcome):
    @tool
    def card() -> dict:
        """Look up the card."""
        client.close()
        return giving(outcome)()

    client = Client(sidecar.address)
    latch = StatelatchMiddleware(client)
    graph = own_graph(latch, script(ASK), [card], handle_tool_errors=True).compile(InMemorySaver())
    with pytest.raises(Exception, match="the client is closed"):
        graph.invoke(HELLO, config)
    [result] = ran(graph.get_state(config).values).results
    assert ("`card`" in result, NUMBER in result) == (True, False)
