"""Messages: each vendor's form, and which result belongs to which call."""

import io
import json
import random

import pytest

from statelatch_sidecar.formats.strict_json import JsonError, parse_json
from statelatch_sidecar.formats.transcripts import BadEntry, ToolCall, UserTurn, read_conversations


def read(text):
    return list(read_conversations(io.BytesIO(text.encode()), "log"))


def steps(conversation):
    [only] = read(json.dumps(conversation))
    return list(only.steps)


def call(name, call_id=None, arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def asks(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def answer(content, call_id=None, **fields):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **fields}


def text(words, kind="text"):
    return {"type": kind, "text": words}


CHAT = {
    "messages": [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [text("Hi"), {"type": "image_url"}, text("there")]},
        asks(call("a", "1", '{"n":1}'), call("b", "2")),
        answer("A", "1"),
        answer([text("B")], "2"),
        {"role": "assistant", "content": "Shall I?"},
        {"role": "user", "content": "Yes"},
        {"role": "assistant", "function_call": {"name": "c", "arguments": "{}"}},
        {"role": "function", "name": "c", "content": None},
        asks(call("d", "4")),
    ]
}
RESPONSES = {
    "input": [
        {"role": "developer", "content": "Be kind."},
        {"type": "message", "role": "user", "content": [text("Hi\nthere", "input_text")]},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "id": "x", "call_id": "1", "name": "a", "arguments": '{"n":1}'},
        {"type": "function_call", "id": "y", "call_id": "2", "name": "b", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "2", "output": [text("B", "input_text")]},
        {"type": "function_call_output", "call_id": "1", "output": "A"},
        {"type": "web_search_call", "status": "completed"},
        {"type": "message", "role": "assistant", "content": [text("Shall I?", "output_text")]},
        {"role": "user", "content": "Yes"},
        {"type": "message", "role": "assistant", "content": [text("On it.", "output_text")]},
        {"type": "function_call", "call_id": "3", "name": "c", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "3", "output": ""},
    ],
    "output": [{"type": "function_call", "call_id": "4", "name": "d", "arguments": "{}"}],
}
ANTHROPIC = {
    "system": "Be kind.",
    "messages": [
        {"role": "user", "content": "Hi\nthere"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm."},
                {"type": "tool_use", "id": "1", "name": "a", "input": {"n": 1}},
                {"type": "tool_use", "id": "2", "name": "b", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "1", "content": "A"},
                {"type": "tool_result", "tool_use_id": "2", "content": [text("B")]},
            ],
        },
        {"role": "assistant", "content": [text("Shall I?")]},
        {"role": "user", "content": [text("Yes")]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "3", "name": "c"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "3"}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "4", "name": "d"}]},
    ],
}


@pytest.mark.parametrize("conversation", [CHAT, RESPONSES, ANTHROPIC])
def test_every_vendor_gives_the_same_steps(conversation):
    assert steps(conversation) == [
        UserTurn("Hi\nthere"),
        ToolCall("a", '{"n":1}', 0, "A", False),
        ToolCall("b", "{}", 0, "B", False),
        UserTurn("Yes"),
        ToolCall("c", "{}", 2, "", False),
        ToolCall("d", "{}", 3, None, False),
    ]


def test_a_responses_input_may_be_one_string():
    assert steps({"input": "Hi", "output": RESPONSES["output"]}) == [
        UserTurn("Hi"),
        ToolCall("d", "{}", 0, None, False),
    ]


def test_a_flagged_result_is_failed_and_text_beside_it_is_the_users():
    result = {"type": "tool_result", "tool_use_id": "1", "content": "No", "is_error": True}
    assert steps([asks(call("a", "1")), {"role": "user", "content": [result, text("Stop")]}]) == [
        ToolCall("a", "{}", 0, "No", True),
        UserTurn("Stop"),
    ]


PAIRINGS = {
    "one id for twelve calls": (
        [asks(*[call("a", "1")] * 12), *(answer(str(n), "1") for n in range(12))],
        [str(n) for n in range(12)],
    ),
    "an id used again after a call with no result": (
        [asks(call("a", "1")), asks(call("b", "1")), answer("B", "1")],
        [None, "B"],
    ),
    "a result that comes a turn late": (
        [asks(call("a", "1")), asks(call("b", "2")), answer("A", "1"), answer("B", "2")],
        ["A", "B"],
    ),
    "no ids": ([asks(call("a"), call("b")), answer("A"), answer("B")], ["A", "B"]),
    "ids on the calls alone": ([asks(call("a", "1"), call("b", "2")), answer("A")], ["A", None]),
    "ids on the results alone": ([asks(call("a"), call("b")), answer("A", "1")], ["A", None]),
    "names and no ids": ([asks(call("a"), call("b")), answer("B", name="b")], [None, "B"]),
    "another call's result": ([asks(call("a", "1")), answer("X", "2")], [None]),
    "a result too many": (
        [asks(call("a")), asks(call("b")), answer("B"), answer("X")],
        [None, "B"],
    ),
    "data for a result": ([asks(call("a")), answer([{"type": "bus"}])], ['[{"type":"bus"}]']),
}


@pytest.mark.parametrize("case", PAIRINGS)
def test_results_pair_with_their_calls(case):
    messages, results = PAIRINGS[case]
    assert [step.result for step in steps(messages)] == results


@pytest.mark.parametrize("arguments", ["", '{"a": ', ' { "a" : 1.50 } ', "not JSON", '"\\\\"'])
def test_an_arguments_string_is_passed_on_verbatim(arguments):
    assert steps([asks(call("a", arguments=arguments))])[0].params_json == arguments


@pytest.mark.parametrize("copies", [1, 2], ids=["json", "json lines"])
@pytest.mark.parametrize(
    "params",
    [
        '{"id":9007199254740993,"big":123456789012345678901234567890,"x":9007199254740993.0}',
        '{"zero":0,"no":false,"none":null,"list":[0.10,"退款"]}',
        '{"a":1,"a":2}',
        '{"a":"\\u0000","b":"\\ud800x","\\udc00":"\\\\\\ud800"}',
    ],
)
def test_object_params_keep_every_digit_and_flaw(params, copies):
    block = f'{{"type": "tool_use", "name": "a", "input": {params}}}'
    found = read(f'[{{"role": "assistant", "content": [{block}]}}]\n' * copies)
    assert [conversation.steps[0].params_json for conversation in found] == [params] * copies


@pytest.mark.parametrize("unsafe", ["\0", "\ud800", "\\\0", "\\\\\udc00"])
def test_unsafe_characters_are_replaced_in_text_and_stay_an_error_in_params(unsafe):
    user, made = steps(
        [
            {"role": "user", "content": unsafe},
            asks(call(unsafe, arguments=f'{{"a": "{unsafe}"}}')),
            answer(unsafe),
        ]
    )
    assert user.text == made.action == made.result == unsafe[:-1] + "\ufffd"
    with pytest.raises(JsonError, match="NUL or half a surrogate pair"):
        parse_json(made.params_json.encode().decode())


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "toolCalls": [call("a")]},
        {"role": "assistant", "tool_calls": [], "invalid_tool_calls": [call("a")]},
        {"role": "model", "parts": [{"functionCall": {"name": "a"}}]},
        {"role": "assistant", "content": [{"toolUse": {"name": "a"}}]},
        {"role": "assistant", "content": [{"type": "tool-call", "toolName": "a"}]},
        {"role": "assistant", "tool_calls": "a"},
        asks({"function": "a"}),
        asks(call(None)),
        "Hi",
    ],
)
def test_a_message_that_may_hide_a_call_is_named(message):
    [bad] = read(json.dumps({"messages": [{"role": "user", "content": "Hi"}, message]}))
    assert bad.problem.startswith("message 2 ")


def test_random_damage_gives_a_conversation_or_a_bad_entry():
    chance = random.Random(2)
    values = [None, True, 0, 1.5, "", "tool_use", "\ud800", [], [[]], [{}], {}, {"type": []}]

    def damaged(value):
        if chance.random() < 0.02:
            return chance.choice(values)
        if isinstance(value, list):
            return [damaged(element) for element in value]
        if isinstance(value, dict):
            return {key: damaged(member) for key, member in value.items()}
        return value

    entries = [damaged(chance.choice([CHAT, RESPONSES, ANTHROPIC])) for _ in range(2000)]
    found = read("\n".join(map(json.dumps, entries)))
    assert len(found) == len(entries)
    assert 0 < sum(isinstance(item, BadEntry) for item in found) < len(found)
