"""Logs with an entry for each request to the model, as Langfuse and LiteLLM write them."""

import json

import pytest

from statelatch_sidecar.formats.transcripts import RecordedCall, UserMessage
from tests.formats.transcripts.logs import answer, asks, call, problems, read

MESSAGES = [
    {"role": "user", "content": "Hi"},
    asks(call("a", "1"), call("b", "2")),
    answer("A", "1"),
    answer("B", "2"),
    {"role": "assistant", "content": "Shall I?"},
    {"role": "user", "content": "Yes"},
    asks(call("c", "3")),
]
STEPS = (
    UserMessage("Hi"),
    RecordedCall("a", "{}", 0, "A"),
    RecordedCall("b", "{}", 0, "B"),
    UserMessage("Yes"),
    RecordedCall("c", "{}", 2),
)


def completion(*replies):
    return {"object": "chat.completion", "choices": [{"message": reply} for reply in replies]}


LOGS = {
    "langfuse": lambda sent, reply: {"type": "GENERATION", "input": sent, "output": reply},
    "langfuse with tools": lambda sent, reply: {
        "input": {"tools": [{"type": "function"}], "messages": sent},
        "output": reply,
    },
    "langfuse as strings": lambda sent, reply: {
        "input": json.dumps(sent),
        "output": json.dumps(reply),
    },
    "litellm": lambda sent, reply: {
        "messages": sent,
        "response": completion(reply),
        "model_parameters": {"parallel_tool_calls": True},
        "proxy_server_request": {"messages": sent},
    },
    "litellm spend log": lambda sent, reply: {
        "messages": {},
        "proxy_server_request": {"messages": sent},
        "response": completion(reply),
    },
}


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("log", LOGS)
def test_the_requests_of_a_conversation_give_each_call_once(log, order):
    requests = [LOGS[log](MESSAGES[:end], MESSAGES[end]) for end in order([1, 4, 6])]
    requests.insert(1, LOGS[log]([{"role": "user", "content": "Other"}], asks(call("a", "1"))))
    for text in (json.dumps(requests, indent=1), "\n".join(map(json.dumps, requests))):
        assert sorted((conversation.steps for conversation in read(text)), key=len) == [
            (UserMessage("Other"), RecordedCall("a", "{}", 0)),
            STEPS,
        ]


@pytest.mark.parametrize(
    "rest",
    [
        {"completion": asks(call("a", "9"))},
        {"response": completion(asks(call("a", "8")), asks(call("a", "9")))},
        {"response": {"candidates": [{"content": {"parts": [{"functionCall": {"name": "a"}}]}}]}},
        {"output": json.dumps(asks(call("a", "9")))[:-9]},
        {"log": json.dumps({"content": [{"type": "tool_use", "id": "9"}]})},
        {"observations": [{"type": "TOOL", "name": "a", "input": {}}]},
    ],
)
def test_a_call_outside_the_messages_is_named(rest):
    [problem] = problems({"messages": MESSAGES, **rest})
    assert "outside its messages" in problem
