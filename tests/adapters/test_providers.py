"""The LangChain and OpenAI Agents SDK adapters, through each vendor's own client."""

import json
import re
from itertools import pairwise, product

import anthropic
import openai
import pytest
from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    SQLiteSession,
    function_tool,
)
from google import genai
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ProviderStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import SystemMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from pydantic import BaseModel

from statelatch import AsyncClient, Client, current_grant
from statelatch.langgraph import StatelatchMiddleware
from statelatch.openai_agents import guard
from tests.adapters import vendors as mocks
from tests.adapters.drivers.langgraph import langchain_tools
from tests.adapters.sidecar import spawned

UNLOCK, FIND, LEAVE = ("unlock", {}), ("find", {}), ("leave", {})
TO_A_LOCKER = {"size": 3, "locker": 12}
ANTHROPIC_GAVE_UP = ["schema_enforcement_failed", "server_timeout"]


class Summary(BaseModel):
    text: str


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with spawned(mocks.FOLDER, tmp_path_factory.mktemp("post")) as served:
        yield served


@pytest.fixture
def client(sidecar):
    with Client(sidecar.address) as client:
        yield client


@pytest.fixture
def granted():
    """The action and the params of each call that has run."""
    return []


@pytest.fixture
def functions(granted):
    def done():
        granted.append((current_grant().action, current_grant().params))
        return "done"

    def unlock() -> str:
        """Open the office."""
        return done()

    def leave() -> str:
        """Finish."""
        return done()

    def find() -> list:
        """List the free lockers."""
        return [{"number": 12}, {"number": 14}]

    def pick(number: int) -> str:
        """Take a locker."""
        return done()

    def ship(size: int, street: str = "", locker: int = 0) -> str:
        """Send a parcel."""
        return done()

    def amend(size: int, street: str = "", locker: int | None = 0) -> str:
        """Change a parcel."""
        return done()

    def declare(signed: bool, rate: float | None = None, codes: list[int] | None = None) -> str:
        """Fill in a form."""
        return done()

    return [unlock, leave, find, pick, ship, amend, declare]


@pytest.fixture
def tools(functions):
    return langchain_tools(functions)


@pytest.fixture
def claude(vendors):
    return ChatAnthropic(model="claude-opus-5-5", base_url=vendors.url, api_key="none")


@pytest.fixture
def gemini(vendors):
    return ChatGoogleGenerativeAI(model="gemini-3-pro", base_url=vendors.url, api_key="none")


@pytest.fixture
def gpt(vendors):
    return ChatOpenAI(model="gpt-5", base_url=f"{vendors.url}/v1", api_key="none")


def say(graph, config, text="hello"):
    return graph.invoke({"messages": [("user", text)]}, config)["messages"]


def own_graph(latch, model, tools, **options):
    bound, graph = latch.bind(model, tools, **options), StateGraph(MessagesState)
    system = SystemMessage("You are a clerk.")
    graph.add_node(
        "model", lambda state: {"messages": [bound.invoke([system, *state["messages"]])]}
    )
    graph.add_node("tools", latch.tool_node(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_conditional_edges("tools", latch.after_tools("model"))
    return graph


@pytest.mark.parametrize("kind", ["middleware", "streamed middleware", "node"])
def test_anthropic_takes_back_its_thinking_through_every_turn_and_state(
    kind, vendors, claude, client, tools, config, sidecar, session_id, granted
):
    claude.streaming, saver = "streamed" in kind, InMemorySaver()

    def restarted():
        latch = StatelatchMiddleware(client)
        if kind == "node":
            return own_graph(latch, claude, tools).compile(saver)
        options = {"system_prompt": "You are a clerk.", "checkpointer": saver}
        return create_agent(claude, tools, middleware=[latch], **options)

    denied, reviewed = ("pick", {"number": 1}), ("ship", {"size": 9, "locker": 12})
    vendors.script("Hi.", [UNLOCK, FIND], [denied], "Which?", [reviewed], [LEAVE], "Bye.", "Bye!")
    say(restarted(), config)
    say(restarted(), config, "Find a locker.")
    assert say(restarted(), config, "a" * 300_000)[-1].text == "I cannot act on that message."
    say(restarted(), config, "Ship it.")
    sidecar.answer(session_id)
    restarted().invoke(None, config)
    history = say(restarted(), config, "Thanks.")
    assert (history[-1].text, granted) == ("Bye!", [UNLOCK, reviewed, LEAVE])
    assert "`number` is one of [12, 14]" in json.dumps(vendors.requests[2]["messages"][-1])
    assert not any("<statelatch>" in message.text for message in history)
    assert "<statelatch>" not in str(sidecar.records(session_id))


def test_anthropic_refuses_a_narrow_list_of_tools(vendors, claude, client, tools, config):
    vendors.script([UNLOCK], "Open.")
    agent = create_agent(claude, tools, middleware=[StatelatchMiddleware(client, narrow=True)])
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        say(agent, config)


@pytest.mark.parametrize(
    ("model", "reason", "streamed"),
    [*product(["claude"], ANTHROPIC_GAVE_UP, [False, True]), ("gemini", "MAX_TOKENS", False)],
)
def test_langchain_makes_no_call_of_an_unfinished_reply(
    request, model, reason, streamed, vendors, latch, tools, config, granted
):
    chat_model = request.getfixturevalue(model)
    chat_model.streaming = streamed
    vendors.script([UNLOCK], "Sorry.", stop_reason=reason)
    *_, result, _ = say(create_agent(chat_model, tools, middleware=[latch]), config)
    assert ("stopped early" in result.text, granted) == (True, [])


@pytest.mark.parametrize("narrow", [False, True])
def test_gemini_is_told_each_enum_of_numbers_in_words(
    narrow, vendors, gemini, client, tools, config, granted
):
    calls = [("pick", {"number": 12}), ("ship", TO_A_LOCKER)]
    vendors.script([UNLOCK, FIND], calls, "Sent.")
    latch = StatelatchMiddleware(client, narrow=narrow)
    say(create_agent(gemini, tools, middleware=[latch]), config)
    assert granted == [UNLOCK, *calls]
    shown = json.dumps(vendors.requests[1]["tools"])
    assert all(f"Rule: enum {each}." in shown for each in ("[1,3,9]", "[0.5,1.5]", "[7,8]"))
    assert ("Rule: enum [12,14]." in shown) == narrow


@pytest.mark.parametrize("forced_by", ["create_agent", "response_format", "strict"])
def test_strict_mode_leaves_an_optional_param_out(
    forced_by, vendors, gpt, latch, tools, config, granted
):
    calls = [("ship", TO_A_LOCKER), ("amend", TO_A_LOCKER)]
    vendors.script([UNLOCK], calls, '{"text": "Sent."}')
    if forced_by == "create_agent":
        strategy = ProviderStrategy(Summary)
        agent = create_agent(gpt, tools, middleware=[latch], response_format=strategy)
    else:
        option = {forced_by: True if forced_by == "strict" else Summary}
        agent = own_graph(latch, gpt, tools, **option).compile()
    say(agent, config)
    assert all(tool["function"]["strict"] for tool in vendors.requests[1]["tools"])
    assert granted == [UNLOCK, *calls]


def test_strict_mode_keeps_a_null_that_the_tool_takes(vendors, gpt, latch, tools, config, granted):
    cleared = ("amend", {"size": 1, "street": "High Street", "locker": None})
    vendors.script([UNLOCK], [cleared], "Changed.")
    say(own_graph(latch, gpt, tools, strict=True).compile(), config)
    assert granted == [UNLOCK, cleared]


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("kind", ["middleware", "node"])
@pytest.mark.parametrize(
    ("choice", "sent"),
    [("required", [True, True, False]), ("leave", [False, True, False])],
    ids=["any", "named"],
)
def test_langchain_forces_only_a_call_that_can_run(
    narrow, kind, choice, sent, vendors, gpt, client, tools, config
):
    @wrap_model_call
    def forcing(request, handler):
        settings = {"parallel_tool_calls": False}
        return handler(request.override(tool_choice=choice, model_settings=settings))

    vendors.script([UNLOCK], [LEAVE], "Bye.")
    latch = StatelatchMiddleware(client, narrow=narrow)
    if kind == "node":
        agent = own_graph(
            latch, gpt, tools, tool_choice=choice, parallel_tool_calls=False
        ).compile()
    else:
        agent = create_agent(gpt, tools, middleware=[forcing, latch])
    assert say(agent, config)[-1].text == "Bye."
    assert ["tool_choice" in request for request in vendors.requests] == sent


@pytest.fixture
async def run(vendors, sidecar, session_id, functions):
    """Runs a newly guarded SDK agent on a conversation that the SDK stores."""
    history = SQLiteSession(session_id)
    async with (
        AsyncClient(sidecar.address) as client,
        openai.AsyncOpenAI(base_url=f"{vendors.url}/v1", api_key="none") as vendor,
    ):
        session = await client.open_session(session_id)

        async def run(api, text="hello", *, choice=None, **options):
            make = OpenAIResponsesModel if api == "responses" else OpenAIChatCompletionsModel
            agent = Agent(
                "clerk",
                instructions="You are a clerk.",
                model=make("gpt-5", vendor),
                tools=[function_tool(function) for function in functions],
                model_settings=ModelSettings(tool_choice=choice),
                reset_tool_choice=False,
            )
            guarded = await guard(agent, session, **options)
            if api != "streamed chat":
                return await Runner.run(guarded, text, session=history)
            result = Runner.run_streamed(guarded, text, session=history)
            async for _ in result.stream_events():
                pass
            return result

        yield run
    history.close()


@pytest.mark.parametrize("api", ["responses", "chat", "streamed chat"])
async def test_each_request_of_the_agents_sdk_only_adds_to_the_last(api, run, vendors, granted):
    ship = ("ship", TO_A_LOCKER)
    vendors.script("Hi.", [UNLOCK], "Open.", [ship], [LEAVE], "Bye.")
    await run(api)
    await run(api, "Open up.")
    assert (await run(api, "Ship it.")).final_output == "Bye."
    assert granted == [UNLOCK, ship, LEAVE]
    key = "input" if api == "responses" else "messages"
    for earlier, later in pairwise(vendors.requests):
        assert later[key][: len(earlier[key])] == earlier[key]
        assert all(later.get(part) == earlier.get(part) for part in ("instructions", "tools"))
    states = re.findall(r"State: (\w+)", json.dumps(vendors.requests[-1][key]))
    assert states == ["closed", "open", "gone"]


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize(
    ("api", "choice", "sent"),
    [("responses", "required", [True, True, False]), ("chat", "leave", [False, True, False])],
)
async def test_the_agents_sdk_forces_only_a_call_that_can_run(
    narrow, api, choice, sent, run, vendors
):
    vendors.script([UNLOCK], [LEAVE], "Bye.")
    assert (await run(api, choice=choice, narrow=narrow)).final_output == "Bye."
    assert ["tool_choice" in request for request in vendors.requests] == sent


@pytest.mark.parametrize("api", ["chat", "streamed chat"])
@pytest.mark.parametrize("reason", [*ANTHROPIC_GAVE_UP, "length"])
async def test_the_agents_sdk_makes_no_call_of_an_unfinished_reply(
    api, reason, run, vendors, granted
):
    vendors.script([UNLOCK], "Open.")
    await run(api)
    vendors.script([("ship", {"size": 9, "locker": 12}), LEAVE], "Sorry.", stop_reason=reason)
    result = await run(api, "Ship it.")
    outputs = [item["output"] for item in result.to_input_list() if "output" in item]
    assert ["stopped early" in output for output in outputs[-2:]] == [True, True]
    assert (result.interruptions, granted) == ([], [UNLOCK])


def test_a_prompts_tools_suit_each_vendors_own_client(vendors, client, session_id):
    session, ship = client.open_session(session_id), [("ship", TO_A_LOCKER)]
    vendors.script(ship, ship)

    def listed(form):
        return json.loads(session.prompt(tool_format=form, all_tools=True).tools_json)

    with openai.OpenAI(base_url=f"{vendors.url}/v1", api_key="none") as gpt:
        flat = [{"type": "function", **tool["function"]} for tool in listed("openai")]
        [call] = gpt.responses.create(model="gpt-5", input=[], tools=flat).output
    assert json.loads(call.arguments) == TO_A_LOCKER
    with genai.Client(api_key="none", http_options={"base_url": vendors.url}) as gemini:
        options = {"tools": [{"function_declarations": listed("gemini")}]}
        reply = gemini.models.generate_content(model="gemini-3-pro", contents="Hi", config=options)
    assert reply.function_calls[0].args == TO_A_LOCKER
