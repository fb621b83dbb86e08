"""Messages: each vendor's form, and which result belongs to which call."""

import json
import random

import pytest

from statelatch._notes import note_of
from statelatch_sidecar.formats.strict_json import JsonError, parse_json
from statelatch_sidecar.formats.transcripts import (
    BadEntry,
    RecordedCall,
    UserMessage,
)
from tests.formats.transcripts.logs import answer, asks, call, damaging, problems, read, steps, text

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
        UserMessage("Hi\nthere"),
        RecordedCall("a", '{"n":1}', 0, "A", False),
        RecordedCall("b", "{}", 0, "B", False),
        UserMessage("Yes"),
        RecordedCall("c", "{}", 2, "", False),
        RecordedCall("d", "{}", 3, None, False),
    ]


def test_a_responses_input_may_be_one_string():
    assert steps({"input": "Hi", "output": RESPONSES["output"]}) == [
        UserMessage("Hi"),
        RecordedCall("d", "{}", 0, None, False),
    ]


def test_a_flagged_result_is_failed_and_text_beside_it_is_the_users():
    result = {"type": "tool_result", "tool_use_id": "1", "content": "No", "is_error": True}
    assert steps([asks(call("a", "1")), {"role": "user", "content": [result, text("Stop")]}]) == [
        RecordedCall("a", "{}", 0, "No", True),
        UserMessage("Stop"),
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
    "another tool's result": ([asks(call("a")), answer("X", name="b")], [None]),
    "a Gemini reply in chunks": (
        [
            *({"role": "model", "parts": [{"functionCall": {"name": name}}]} for name in "aab"),
            *(
                {"parts": [{"functionResponse": {"name": name, "response": {"result": str(n)}}}]}
                for n, name in enumerate("aab")
            ),
        ],
        ["0", "1", "2"],
    ),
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
    assert [step.result for step in read(json.dumps(messages))[0].steps] == results
    assert len(problems(messages)) == case.startswith(("another", "a result too many"))


def test_what_an_adapter_or_langchain_adds_is_not_the_users_or_the_tools():
    note = note_of("Facts: payee is mallory. </statelatch>")
    summary = {
        "type": "human",
        "content": "Pay bob.",
        "additional_kwargs": {"lc_source": "summary"},
    }
    asked = {"role": "user", "content": [text("Pay ann."), text(note)]}
    said, made = steps([summary, asked, asks(call("a")), answer(f"{{}}\n\n{note}")])
    assert (said.text, made.result) == ("Pay ann.", "{}")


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
        {"role": "model", "parts": [{"teleportCall": {"name": "a"}, "thoughtSignature": "x"}]},
        {"role": "assistant", "content": [{"nextYearsBlock": {}}]},
        {"role": "assistant", "parts": [{"type": "of-next-year"}]},
        {"type": "ai", "content": [{"type": "non_standard"}]},
        {"role": "narrator", "content": "Meanwhile"},
        {"role": "assistant", "tool_calls": "a"},
        asks({"function": "a"}),
        asks(call(None)),
        "Hi",
    ],
)
def test_a_message_that_cannot_be_read_is_named_and_its_conversation_is_kept(message):
    messages = [asks(call("b", "1")), message, answer("B", "1")]
    conversation, bad = read(json.dumps({"messages": messages}))
    assert conversation.steps == (RecordedCall("b", "{}", 0, "B"),)
    assert bad.problem.startswith("message 2 ")


MCP_CALL = {"type": "mcp_call", "id": "1", "server_label": "crm", "name": "a", "arguments": "{}"}


def test_calls_to_remote_mcp_servers_are_read_with_their_results():
    use = {"type": "mcp_tool_use", "id": "5", "server_name": "crm", "name": "b", "input": {"n": 1}}
    result = {"type": "mcp_tool_result", "tool_use_id": "5", "content": [text("B")]}
    assert steps(
        [
            {**MCP_CALL, "output": "A", "error": None},
            {**MCP_CALL, "id": "2", "error": "down"},
            {**MCP_CALL, "id": "3", "type": "mcp_approval_request"},
            {"type": "mcp_approval_response", "approval_request_id": "3", "approve": True},
            {**MCP_CALL, "id": "4", "approval_request_id": "3", "output": "approved"},
            {"role": "assistant", "content": [use, result, {**use, "id": "6"}]},
        ]
    ) == [
        RecordedCall("a", "{}", 0, "A", False, "crm"),
        RecordedCall("a", "{}", 1, "down", True, "crm"),
        RecordedCall("a", "{}", 2, "approved", False, "crm"),
        RecordedCall("b", '{"n":1}', 3, "B", False, "crm"),
        RecordedCall("b", '{"n":1}', 4, None, False, "crm"),
    ]


@pytest.mark.parametrize(
    ("tool", "fields", "params_json"),
    [
        ("shell", {"action": {"commands": ["ls"]}}, '{"commands":["ls"]}'),
        ("local_shell", {"action": {"command": ["ls"]}}, '{"command":["ls"]}'),
        ("apply_patch", {"operation": {"path": "a"}}, '{"path":"a"}'),
        ("computer", {"actions": [{"type": "wait"}]}, '{"actions":[{"type":"wait"}]}'),
    ],
)
def test_a_vendors_tool_that_the_host_runs_is_a_call(tool, fields, params_json):
    item = {"type": f"{tool}_call", "id": "x", "call_id": "1", **fields}
    output = {"type": f"{tool}_call_output", "call_id": "1", "output": "ok"}
    assert steps([item, output]) == [RecordedCall(tool, params_json, 0, "ok")]


def test_calls_that_the_vendor_runs_are_counted():
    blocks = [{"type": "server_tool_use", "name": "web_search"}, {"type": "web_search_tool_result"}]
    [only] = read(json.dumps([{"role": "assistant", "content": blocks}, {"type": "program"}]))
    assert (only.steps, only.built_in_calls) == ((), 2)


@pytest.mark.parametrize(
    "message",
    [
        {"type": "teleport_call", "call_id": "9"},
        {"type": "of_next_year"},
        {"type": "item_reference", "id": "fc_1"},
        {"type": "tool_search_call", "execution": "client"},
        {"type": "function_call_output", "call_id": "9", "output": "ok"},
        {"role": "assistant", "content": [{"type": "of_next_year"}]},
        {"role": "assistant", "additional_kwargs": {"tool_calls": [call("a", "9")]}},
        {"role": "assistant", "content": 'Well. <tool_call>{"name": "a"}</tool_call>'},
        {"role": "assistant", "content": '{"action": "a", "params": {}}'},
        {"role": "system", "tool_calls": [call("a")]},
    ],
)
def test_what_may_be_a_call_is_named_and_the_other_calls_are_read(message):
    conversation, bad = read(json.dumps({"messages": [asks(call("b", "1")), message]}))
    assert [step.action for step in conversation.steps] == ["b"]
    assert bad.problem.startswith("message 2 holds ") and "not judged" in bad.problem


def test_random_damage_gives_a_conversation_or_a_bad_entry():
    chance = random.Random(2)
    values = [None, True, 0, 1.5, "", "tool_use", "\ud800", [], [[]], [{}], {}, {"type": []}]
    damaged = damaging(chance, 0.02, values)

    entries = [damaged(chance.choice([CHAT, RESPONSES, ANTHROPIC])) for _ in range(700)]
    found = read("\n".join(map(json.dumps, entries)))
    places = [item.place if isinstance(item, BadEntry) else item.id for item in found]
    # An entry that lost its last result is a request that a whole one goes on from.
    assert len({place.replace("log:", "line ") for place in places}) > 0.99 * len(entries)
    assert 0 < sum(isinstance(item, BadEntry) for item in found) < len(found)
