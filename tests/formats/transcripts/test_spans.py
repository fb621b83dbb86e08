"""OpenTelemetry's spans: what the samples of real instrumentations do not show."""

import json

import pytest

from statelatch_sidecar.formats.transcripts import RecordedCall, UserMessage
from tests.formats.transcripts.logs import read

START_US = 1_767_261_600_000_000
HI = {"role": "user", "parts": [{"type": "text", "content": "Hi"}]}
DONE = {"role": "assistant", "parts": [{"type": "text", "content": "Done."}]}


def at(second):
    return START_US + second * 10**6


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": key_values(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(element) for element in value]}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def key_values(members):
    return [{"key": key, "value": any_value(v)} for key, v in members.items() if v is not None]


def span(second, operation, attributes, trace="t", conversation=None, **fields):
    attributes |= {"operation.name": operation, "conversation.id": conversation}
    return {
        "traceId": trace,
        "spanId": f"{operation}{second}",
        "startTimeUnixNano": str(at(second) * 1000),
        "endTimeUnixNano": str(at(second + 2) * 1000),
        "attributes": key_values({f"gen_ai.{key}": value for key, value in attributes.items()}),
        **fields,
    }


def chat(second, sent, reply, operation="chat", **fields):
    return span(second, operation, {"input.messages": sent, "output.messages": reply}, **fields)


def tool(second, name, arguments="{}", call_id=None, **fields):
    attributes = {
        "name": name,
        "call.id": call_id,
        "call.arguments": arguments,
        "call.result": "ok",
    }
    return span(second, "execute_tool", {f"tool.{k}": v for k, v in attributes.items()}, **fields)


def asks(name, call_id=None, **arguments):
    call = {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
    return {"role": "assistant", "parts": [call]}


def exported(*spans):
    batches = ({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in spans)
    return read("\n".join(map(json.dumps, batches)))


def test_structured_messages_are_read_and_a_call_is_made_when_its_reply_ends():
    [only] = exported(chat(0, [HI], [asks("a", n=2**60)]))
    call = RecordedCall("a", f'{{"n":{2**60}}}', 0, time_us=at(2))
    assert only.steps == (UserMessage("Hi", at(0)), call)


def test_tools_spans_alone_make_a_conversation_in_which_overlapping_runs_are_one_turn():
    spans = [tool(9, "c", trace="u"), tool(1, "b"), tool(0, "a")]
    root = span(8, "invoke_agent", {}, trace="u", conversation="x")
    [only] = exported(*spans, *spans, root, span(0, "invoke_agent", {}, conversation="x"))
    assert only.id == "x"
    assert [(c.action, c.turn, c.time_us) for c in only.steps] == [
        ("a", 0, at(0)),
        ("b", 0, at(1)),
        ("c", 1, at(9)),
    ]


def test_traces_of_tools_with_no_conversation_id_stay_apart():
    assert [c.id for c in exported(tool(0, "a"), tool(0, "a", trace="u"))] == ["t", "u"]


@pytest.mark.parametrize("code", [2, "2", "STATUS_CODE_ERROR"])
def test_a_run_gives_its_call_a_time_and_an_outcome_even_from_another_trace(code):
    failed = tool(5, "a", None, "1", trace="u", status={"code": code})
    [only] = exported(failed, chat(0, [HI], [asks("a", "1")]))
    assert only.steps[1:] == (RecordedCall("a", "{}", 0, "ok", True, time_us=at(5)),)


def test_a_run_with_no_id_belongs_to_a_call_since_the_user_last_spoke():
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "response": "old"}]}
    [only] = exported(chat(0, [asks("a"), result, HI], [asks("a")]), tool(5, "a"))
    assert [(c.result, c.time_us) for c in only.steps[::2]] == [("old", at(0)), ("ok", at(5))]


def test_a_run_with_a_repeated_id_belongs_to_the_call_of_its_name():
    [only] = exported(chat(0, [asks("a", "1")], [asks("b", "1")]), tool(5, "b", call_id="1"))
    assert [(c.action, c.result) for c in only.steps] == [("a", None), ("b", "ok")]


def test_a_run_that_no_message_holds_stands_among_the_steps_by_its_time():
    first, second = (
        chat(0, [HI], [DONE], "invoke_agent"),
        chat(9, [HI, DONE, HI], [DONE], trace="u"),
    )
    [only] = exported(first, second, tool(1, "a"))
    assert [step.time_us for step in only.steps] == [at(0), at(1), at(9)]


def test_spans_without_content_are_refused_with_what_to_do():
    for spans in ([chat(0, None, None)], [chat(0, None, None), tool(3, "a", None)]):
        [bad] = exported(*spans)
        assert "capture content" in bad.problem


def test_a_run_without_arguments_is_named_unless_a_message_has_them():
    only, bad = exported(chat(0, [HI], [asks("a")]), tool(3, "a", None), tool(4, "b", None))
    assert [call.result for call in only.steps[1:]] == ["ok"]
    assert bad.place == "line 3" and "not judged" in bad.problem


def test_messages_that_an_attribute_limit_cut_are_named():
    only, bad = exported(chat(0, json.dumps([HI])[:-5], [asks("a")]))
    assert [call.action for call in only.steps] == ["a"]
    assert "`gen_ai.input.messages` is cut off" in bad.problem
