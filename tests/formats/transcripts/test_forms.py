"""Each family of forms.

The samples are one conversation, as these libraries wrote it against a mock model: google-genai
3.12, botocore 1.45, langchain-core 1.9, langgraph 1.3, ai 7.0 with @ai-sdk/otel 1.0, pydantic-ai
2.85 and opentelemetry-instrumentation-openai-v2 2.4. Spans keep only the attributes that are read.
"""

import io
import json
import random
from pathlib import Path

import pytest

from statelatch_sidecar.formats.transcripts import RecordedCall, UserMessage, read_conversations
from tests.formats.transcripts.logs import (
    asks,
    call,
    damaging,
    problems,
    read,
    steps,
    text,
)

SAMPLES = sorted((Path(__file__).parent / "samples").iterdir())
# 2026-01-01T10:00:00Z, in microseconds.
TEN = 1_767_261_600_000_000


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_every_library_gives_the_same_steps(path, order):
    [conversation] = read("\n".join(order(path.read_text().splitlines())))
    first, found, missing, refund, second, again = conversation.steps
    assert (first.text, second.text) == (
        "Refund A1 or B2, whichever is lost.",
        "Once more, please.",
    )
    assert [
        (c.turn, c.action, json.loads(c.params_json)) for c in (found, missing, refund, again)
    ] == [
        (0, "get_order", {"order_id": "A1"}),
        (0, "get_order", {"order_id": "B2"}),
        (1, "refund", {"order_id": "A1", "cents": 2500}),
        (3, "refund", {"order_id": "A1", "cents": 900}),
    ]
    assert json.loads(found.result) == {"status": "lost"}
    assert missing.result.endswith("No such order")
    assert refund.result == again.result == "refunded"
    # OpenAI's messages cannot flag an error, and its instrumentation sees no tool run.
    assert missing.failed == (path.name != "otlp-openai.json")
    assert not (found.failed or refund.failed or again.failed)
    if path.name.startswith(("otlp", "langgraph-history")):
        assert first.time_us < found.time_us < refund.time_us < second.time_us < again.time_us


def model(*parts, key="parts"):
    return {"role": "assistant", key: list(parts)}


def ui(state, **fields):
    return model({"type": "tool-a", "toolCallId": "1", "state": state, "input": {}, **fields})


def vercel(**result):
    return [
        model({"type": "tool-call", "toolCallId": "1", "toolName": "a", "args": {}}, key="content"),
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "1", **result}]},
    ]


def gemini(response):
    return [
        model({"functionCall": {"name": "a"}, "thoughtSignature": "x"}),
        {"parts": [{"functionResponse": {"name": "a", "response": response}}]},
    ]


def pydantic_ai(**result):
    ids = {"tool_name": "a", "tool_call_id": "1"}
    return [
        {"kind": "response", "parts": [{"part_kind": "tool-call", "args": None, **ids}]},
        {"kind": "request", "parts": [ids | result]},
    ]


OWN_CALL = {"name": "a", "args": {}, "id": "1"}
INVOCATION = {"state": "result", "toolCallId": "1", "toolName": "a", "args": {}, "result": "ok"}
OUTCOMES = {
    "gemini output": (gemini({"output": [1]}), "[1]", False),
    "gemini object": (gemini({"result": 1, "unit": "kg"}), '{"result":1,"unit":"kg"}', False),
    "gemini null error": (gemini({"error": None}), '{"error":null}', False),
    "vercel 4": (vercel(result={"n": 1}, isError=True), '{"n":1}', True),
    "vercel content": (vercel(output={"type": "content", "value": [text("ok")]}), "ok", False),
    "vercel denial": (vercel(output={"type": "execution-denied", "reason": "No"}), "No", True),
    "pydantic ai none": (pydantic_ai(part_kind="tool-return", content=None), "null", False),
    "pydantic ai retry": (pydantic_ai(part_kind="retry-prompt", content="Again"), "Again", True),
    "ui 4": ([model({"type": "tool-invocation", "toolInvocation": INVOCATION})], "ok", False),
    "ui dynamic": (
        [ui("output-available", type="dynamic-tool", toolName="a", output=0)],
        "0",
        False,
    ),
    "ui denial": ([ui("output-denied")], "The call was denied.", True),
    "ui waiting": ([ui("approval-requested"), ui("input-streaming")], None, False),
    "langchain with the vendor's copies": (
        [
            {
                "type": "ai",
                "content": [{"type": "tool_use", "id": "1", "name": "a", "input": {}}],
                "additional_kwargs": {"tool_calls": [call("a", "1")]},
                "tool_calls": [OWN_CALL],
            }
        ],
        None,
        False,
    ),
    "langchain with only the vendor's call": (
        [{"type": "ai", "content": "", "additional_kwargs": {"tool_calls": [call("a", "1")]}}],
        None,
        False,
    ),
}


@pytest.mark.parametrize("case", OUTCOMES)
def test_a_call_is_read_once_with_its_outcome(case):
    messages, result, failed = OUTCOMES[case]
    assert steps(messages) == [RecordedCall("a", "{}", 0, result, failed)]


def test_a_call_that_langchain_could_not_parse_is_read_as_it_was_written():
    message = {"type": "ai", "content": "", "invalid_tool_calls": [{**OWN_CALL, "args": '{"n'}]}
    assert steps([message]) == [RecordedCall("a", '{"n', 0)]


@pytest.mark.parametrize(
    "parts",
    [
        [{"executableCode": {}}, {"codeExecutionResult": {}}],
        [{"toolUse": {"name": "a", "type": "server_tool_use"}}, {"toolResult": {"type": "a"}}],
        [{"type": "tool-call", "providerExecuted": True}, {"type": "tool-result"}],
        [{"type": "tool-a", "state": "output-available", "providerExecuted": True}],
        [{"type": "server_tool_call"}, {"type": "server_tool_call_response"}],
    ],
)
def test_a_call_that_the_vendor_ran_is_counted(parts):
    [only] = read(json.dumps([model(*parts)]))
    assert (only.steps, only.built_in_calls) == ((), 1)


def test_bedrocks_guarded_text_is_the_users_unless_it_is_a_source():
    source = {"guardContent": {"text": {"text": "Manual", "qualifiers": ["grounding_source"]}}}
    content = [source, {"guardContent": {"text": {"text": "Hi"}}}, {"cachePoint": {}}]
    assert steps([{"role": "user", "content": content}]) == [UserMessage("Hi")]


def test_bedrocks_invocation_log_is_read_with_its_time():
    use = {"toolUse": {"toolUseId": "1", "name": "a", "input": {}}}
    entry = {
        "timestamp": "2026-01-01T10:00:00Z",
        "input": {"inputBodyJson": {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}},
        "output": {"outputBodyJson": {"output": {"message": model(use, key="content")}}},
    }
    assert steps(entry) == [UserMessage("Hi", TEN), RecordedCall("a", "{}", 0, time_us=TEN)]


def test_the_calls_that_geminis_sdk_ran_are_read_from_its_response():
    contents = gemini({"result": "old"})
    response = {"automatic_function_calling_history": contents + gemini({"result": "new"})}
    found = steps({"contents": contents, "response": response})
    assert [step.result for step in found] == ["old", "new"]


@pytest.mark.parametrize(
    "fields",
    [
        {"timestamp": "2026-01-01T11:00:00+01:00"},
        {"created_at": "2026-01-01 10:00:00", "time": 3.5},
        {"metadata": {"createdAt": TEN // 1000}},
        {"ts": TEN / 1e6},
        {"startTime": str(TEN * 1000)},
    ],
)
def test_a_time_is_read_in_each_spelling(fields):
    assert steps([asks(call("a")) | fields])[0].time_us == TEN


@pytest.mark.parametrize("time", ["01/02/2026", "NaN", "0001-01-01T00:00:00Z", "1e999999"])
def test_a_time_that_cannot_be_read_is_named(time):
    [problem] = problems({"messages": [asks(call("a"))], "timestamp": time})
    assert "`timestamp` that is neither ISO 8601 nor a Unix time" in problem


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_random_damage_raises_nothing(path):
    chance = random.Random(path.name)
    values = [None, True, 0, 1.5, "", "tool-a", "\ud800", [], [[]], [{}], {}, {"type": []}]
    damaged = damaging(chance, 0.03, values)

    entries = [json.loads(line) for line in path.read_text().splitlines()]
    for _ in range(15):
        data = "\n".join(json.dumps(damaged(entry)) for entry in entries).encode()
        assert list(read_conversations(io.BytesIO(data), "log"))
