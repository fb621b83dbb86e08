import json
import random
from decimal import Decimal

import pytest

from statelatch_sidecar.domain.limits import PROPOSAL_BYTES
from statelatch_sidecar.formats.model_output import (
    FreeText,
    MalformedOutput,
    ParsedCall,
    parse_model_output,
)

PARAMS = {"id": 9007199254740993, "count": 0, "gift": False, "note": "退款 ``` }"}
FUNCTION = {"name": "refund", "arguments": json.dumps(PARAMS)}
CHAT_CALL = {"id": "call_1", "type": "function", "function": FUNCTION}
RESPONSES_ITEM = {"type": "function_call", "call_id": "call_1", "status": "completed", **FUNCTION}
TOOL_USE = {"type": "tool_use", "id": "toolu_1", "name": "refund", "input": PARAMS}
GEMINI_CALL = {"name": "refund", "args": PARAMS}
BEDROCK_CALL = {"toolUseId": "tooluse_1", "name": "refund", "input": PARAMS}
MCP_PARAMS = {"name": "refund", "arguments": PARAMS}
ACTION = {"action": "refund", "params": PARAMS}
SECRET = "hunter2"


def assistant(**fields):
    return {"role": "assistant", **fields}


def completion(**fields):
    choice = {"index": 0, "message": assistant(tool_calls=[CHAT_CALL]), **fields}
    return {"object": "chat.completion", "choices": [choice]}


def response(*items, **fields):
    return {"object": "response", "output": [*items, RESPONSES_ITEM], **fields}


def gemini(**fields):
    content = {"role": "model", "parts": [{"functionCall": GEMINI_CALL}]}
    return {"candidates": [{"content": content, **fields}]}


def converse(*blocks, reason="tool_use"):
    message = assistant(content=[*blocks, {"toolUse": BEDROCK_CALL}])
    return {"ResponseMetadata": {}, "output": {"message": message}, "stopReason": reason}


def ollama(**fields):
    call = {"id": "call_1", "function": {"index": 0, "name": "refund", "arguments": PARAMS}}
    return {"model": "qwen3", "message": assistant(content="", tool_calls=[call]), **fields}


FORMS = {
    "chat completion": completion(finish_reason="tool_calls"),
    "vllm completion": completion(finish_reason="tool_calls", stop_reason=128008),
    "parsed chat call": {**CHAT_CALL, "function": {**FUNCTION, "parsed_arguments": PARAMS}},
    "parsed chat function": {**FUNCTION, "parsed_arguments": PARAMS},
    "response": response(
        {"type": "reasoning", "summary": []},
        {"type": "web_search_call", "status": "failed", "action": {"type": "search"}},
        assistant(type="message", content=[{"type": "output_text", "text": "Ok"}]),
        status="completed",
    ),
    "unset keys as null": {**RESPONSES_ITEM, "namespace": None, "status": None},
    "gemini reply": gemini(finishReason="STOP"),
    "ollama reply": ollama(done=True, done_reason="stop"),
    "anthropic message after the vendor's tools": assistant(
        content=[
            {"type": "server_tool_use", "id": "1", "name": "web_search", "input": {}},
            {"type": "web_search_tool_result", "tool_use_id": "1", "content": []},
            {"type": "mcp_tool_use", "id": "2", "name": "find", "server_name": "crm", "input": {}},
            {"type": "mcp_tool_result", "tool_use_id": "2", "content": []},
            TOOL_USE,
        ]
    ),
    "chat call": CHAT_CALL,
    "chat call with metadata": {**CHAT_CALL, "index": 0, "extra_content": {"google": {}}},
    "chat function": FUNCTION,
    "chat message": assistant(content="On it.", tool_calls=[CHAT_CALL], function_call=None),
    "legacy chat message": assistant(content=None, function_call=FUNCTION),
    "responses item": RESPONSES_ITEM,
    "anthropic block": {**TOOL_USE, "caller": {"type": "direct"}},
    "anthropic message": assistant(
        type="message",
        stop_reason="tool_use",
        content=[{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Ok"}, TOOL_USE],
    ),
    "gemini part": {"functionCall": GEMINI_CALL, "thoughtSignature": "c2ln"},
    "gemini sdk part": {"function_call": {**GEMINI_CALL, "will_continue": None}, "text": None},
    "gemini call": {**GEMINI_CALL, "id": "1"},
    "gemini content": {"role": "model", "parts": [{"text": "Ok"}, {"functionCall": GEMINI_CALL}]},
    "bedrock call": BEDROCK_CALL,
    "bedrock block": {"toolUse": {**BEDROCK_CALL, "type": "tool_use"}},
    "bedrock message": converse({"text": "Ok"})["output"]["message"],
    "bedrock output": converse()["output"],
    "bedrock reply": converse(
        {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
        {"toolUse": {**BEDROCK_CALL, "type": "server_tool_use"}},
        {"toolResult": {"toolUseId": "tooluse_1", "content": []}},
    ),
    "mcp request": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": MCP_PARAMS},
    "mcp params": MCP_PARAMS,
    "mcp params with metadata": {**MCP_PARAMS, "_meta": {"progressToken": 1}},
    "action": ACTION,
    "action with parameters": {
        "action": "refund",
        "parameters": PARAMS,
        "intent": "refund",
        "reasoning": "They asked.",
        "risk_assessment": {"fraud": 0.1},
    },
}
WRAPPINGS = ["%s", "```json\n%s\n```", "\ufeff \r\n````\r\n%s\r\n````", "~~~ JSON\n%s\n  ~~~"]

AMBIGUOUS = {
    "two chat calls": assistant(tool_calls=[CHAT_CALL, CHAT_CALL]),
    "two blocks": assistant(content=[TOOL_USE, TOOL_USE]),
    "a call and a block": assistant(content=[TOOL_USE], tool_calls=[CHAT_CALL]),
    "a call and a legacy call": assistant(function_call=FUNCTION, tool_calls=[CHAT_CALL]),
    "a message and an action": assistant(tool_calls=[CHAT_CALL], action=SECRET),
    "a user's message": {"role": "user", "content": [TOOL_USE]},
    "calls that are no list": assistant(tool_calls=CHAT_CALL),
    "a list": [ACTION],
    "no call": {SECRET: 1},
    "action and name": {**ACTION, "name": SECRET},
    "params and parameters": {**ACTION, "parameters": PARAMS},
    "args and arguments": {**GEMINI_CALL, "arguments": PARAMS},
    "input and arguments": {**TOOL_USE, "arguments": PARAMS},
    "two wrappers": {"function": FUNCTION, "functionCall": GEMINI_CALL},
    "a name beside its wrapper": {**CHAT_CALL, "name": SECRET},
    "confidence that would go unread": {**TOOL_USE, "confidence": 0.1},
    "a param beside an action": {"action": "refund", SECRET: 5},
    "a param beside a name": {"name": "refund", SECRET: 5},
    "a param beside arguments": {**FUNCTION, SECRET: 5},
    "a param in place of input": {"type": "tool_use", "name": "refund", SECRET: 5},
    "a param in an mcp request": {"method": "tools/call", "params": {"name": "refund", SECRET: 5}},
    "an id that may be a param": {"name": "refund", "id": SECRET},
    "another mcp method": {"method": "prompts/get", "params": MCP_PARAMS},
    "a vendor's own tool": {**TOOL_USE, "type": "server_tool_use"},
    "two namespaces": {**RESPONSES_ITEM, "namespace": SECRET, "toolset_name": "crm"},
    "null for arguments": {"name": "refund", "arguments": "null"},
    "two choices": {"choices": completion()["choices"] * 2},
    "two items": response(RESPONSES_ITEM),
    "an item for the host beside a call": response({"type": "shell_call", "action": {}}),
    "an unknown item beside a call": response({"type": SECRET}),
    "a reply and a call": {**completion(), **CHAT_CALL},
    "two replies": {**completion(), **gemini()},
    "a streamed chunk": {"choices": [{"delta": assistant(tool_calls=[CHAT_CALL])}]},
    "an index that may be a param": {"name": "refund", "index": 5},
    "an incomplete item": {**RESPONSES_ITEM, "status": "incomplete"},
    "a message out of tokens": assistant(content=[TOOL_USE], stop_reason="max_tokens"),
    "a gemini fragment": {"functionCall": {**GEMINI_CALL, "willContinue": True}},
    "two bedrock blocks": converse({"toolUse": BEDROCK_CALL}),
    "a bedrock reply out of tokens": converse(reason="max_tokens"),
    "a bedrock reply that a guardrail stopped": converse(reason="guardrail_intervened"),
    "a call that bedrock found malformed": converse(reason="malformed_tool_use"),
    "a tool that bedrock runs": {"toolUse": {**BEDROCK_CALL, "type": "server_tool_use"}},
    "a param beside bedrock's input": {"toolUse": {**BEDROCK_CALL, SECRET: 5}},
    "a bedrock block and a name": {"toolUse": BEDROCK_CALL, "name": SECRET},
    "an empty name": {"action": ""},
    "a name that is no string": {"name": [SECRET]},
    "a repeated key in arguments": {"name": "refund", "arguments": '{"a": 1, "a": 2}'},
    "a nul in arguments": {"name": "refund", "arguments": '{"a": "\\u0000"}'},
}
BROKEN = {
    "empty": " \n",
    "prose before": f"Sure, {SECRET}: {json.dumps(ACTION)}",
    "prose after": f"{json.dumps(ACTION)} {SECRET}",
    "prose before a fence": f"{SECRET}\n```json\n{json.dumps(ACTION)}\n```",
    "prose after a fence": f"```json\n{json.dumps(ACTION)}\n```\n{SECRET}",
    "prose on the fence": f"```do not run {SECRET}\n{json.dumps(ACTION)}\n```",
    "two objects": json.dumps(ACTION) * 2,
    "two fences": f"```\n{json.dumps(ACTION)}\n```\n" * 2,
    "single quotes": f"{{'action': '{SECRET}'}}",
    "trailing comma": f'{{"action": "{SECRET}",}}',
    "a repeated key": f'{{"action": "look", "action": "{SECRET}"}}',
    "not finite": '{"action": "refund", "params": {"amount": NaN}}',
    "half a surrogate pair": '{"action": "refund", "params": {"note": "\ud800"}}',
    "tags": f"<function=refund>{SECRET}</function>",
} | {name: json.dumps(value) for name, value in AMBIGUOUS.items()}


def outcome(text):
    try:
        return parse_model_output(text)
    except (MalformedOutput, FreeText) as error:
        return error


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("form", FORMS)
def test_a_call_is_read_whole_and_refused_when_cut_at_any_byte(form, wrapping):
    text = wrapping % json.dumps(FORMS[form], ensure_ascii=False)
    assessment = FORMS[form].get("risk_assessment")
    expected = ParsedCall("refund", PARAMS, risk_assessment=assessment)
    assert parse_model_output(text + "\r\n") == expected
    data = text.encode()
    for size in range(len(data)):
        assert isinstance(outcome(data[:size].decode(errors="ignore")), ValueError), size


def test_an_arguments_string_cut_at_any_byte_is_refused():
    for size in range(1, len(FUNCTION["arguments"])):
        with pytest.raises(MalformedOutput, match="arguments"):
            parse_model_output(json.dumps({**FUNCTION, "arguments": FUNCTION["arguments"][:size]}))


def test_an_empty_arguments_string_is_told_from_an_empty_object():
    assert parse_model_output('{"name": "look", "arguments": ""}') == ParsedCall("look", None)


STOPS = {
    "chat": (lambda why: completion(finish_reason=why), "stop", "length"),
    "chat message": (
        lambda why: assistant(tool_calls=[CHAT_CALL], finish_reason=why),
        "tool_calls",
        "content_filter",
    ),
    "chat call": (lambda why: {**CHAT_CALL, "finish_reason": why}, "tool_calls", "length"),
    "router": (
        lambda why: completion(finish_reason="tool_calls", native_finish_reason=why),
        "tool_use",
        "max_tokens",
    ),
    "response": (lambda why: response(status=why), "completed", "incomplete"),
    "responses item": (
        lambda why: {"status": "completed", "output": [{**RESPONSES_ITEM, "status": why}]},
        "completed",
        "in_progress",
    ),
    "anthropic": (
        lambda why: assistant(content=[TOOL_USE], stop_reason=why),
        "end_turn",
        "stop_sequence",
    ),
    "mcp sampling": (
        lambda why: assistant(content=[TOOL_USE], stopReason=why),
        "toolUse",
        "maxTokens",
    ),
    "langchain": (
        lambda why: assistant(content=[TOOL_USE], response_metadata={"stop_reason": why}),
        "tool_use",
        "max_tokens",
    ),
    "gemini": (lambda why: gemini(finishReason=why), "STOP", "MALFORMED_FUNCTION_CALL"),
    "gemini sdk": (lambda why: gemini(finish_reason=why), "STOP", "MAX_TOKENS"),
    "ollama": (lambda why: ollama(done=True, done_reason=why), "stop", "length"),
    "ollama stream": (lambda why: ollama(done=why), True, False),
}


@pytest.mark.parametrize("vendor", STOPS)
def test_only_a_stop_reason_that_is_known_to_be_good_gives_a_call(vendor):
    stopped_for, good, bad = STOPS[vendor]
    assert parse_model_output(json.dumps(stopped_for(good))) == ParsedCall("refund", PARAMS)
    for reason in (bad, "a_reason_of_next_year", "", [good], {"type": good}):
        with pytest.raises(MalformedOutput, match="cut off"):
            parse_model_output(json.dumps(stopped_for(reason)))


@pytest.mark.parametrize("vendor", ["anthropic", "langchain", "router"])
@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "server_timeout"])
def test_a_reply_that_anthropic_gave_up_on_gives_no_call(vendor, reason):
    with pytest.raises(MalformedOutput, match="cut off"):
        parse_model_output(json.dumps(STOPS[vendor][0](reason)))


@pytest.mark.parametrize("vendor", ["chat", "anthropic", "gemini sdk"])
def test_a_reply_that_is_still_being_streamed_gives_no_call(vendor):
    with pytest.raises(MalformedOutput, match="cut off"):
        parse_model_output(json.dumps(STOPS[vendor][0](None)))


@pytest.mark.parametrize(
    "call", [{**RESPONSES_ITEM, "namespace": "crm"}, {**TOOL_USE, "toolset_name": "crm"}]
)
@pytest.mark.parametrize(
    ("actions", "action"),
    [
        (["refund"], "refund"),
        (["refund", "crm.refund"], "crm.refund"),
        (["refund", "billing.refund"], "crm.refund"),
    ],
)
def test_a_namespace_counts_where_the_policy_tells_namesakes_apart(call, actions, action):
    assert parse_model_output(json.dumps(call)).action_among(actions) == action


def test_a_deferred_tool_is_its_own_namespace():
    call = parse_model_output(json.dumps({**RESPONSES_ITEM, "namespace": "refund"}))
    assert call.action_among(["refund", "crm.refund"]) == "refund"


@pytest.mark.parametrize(
    "envelope",
    [
        {"action": "look"},
        {"action": "look", "params": None},
        {"name": "look"},
        {"functionCall": {"name": "look", "id": "1"}},
        {"method": "tools/call", "params": {"name": "look"}},
    ],
)
def test_a_call_may_have_no_params(envelope):
    assert parse_model_output(json.dumps(envelope)) == ParsedCall("look", {})


@pytest.mark.parametrize(
    ("written", "params"), [("[]", []), ('"{}"', "{}"), ("0", 0), ("2.0", Decimal("2.0"))]
)
def test_params_are_left_for_the_engine_to_judge(written, params):
    parsed = parse_model_output(f'{{"action": "look", "params": {written}}}').params
    assert (type(parsed), parsed) == (type(params), params)


@pytest.mark.parametrize("written", ["0", "0.25", "1", "1.0"])
def test_confidence_is_a_float(written):
    confidence = parse_model_output(f'{{"action": "look", "confidence": {written}}}').confidence
    assert (type(confidence), confidence) == (float, float(written))


@pytest.mark.parametrize("written", ["-0.1", "1.01", "95", "true", '"0.9"', "[1]", "9" * 400])
def test_confidence_is_a_number_from_zero_to_one(written):
    with pytest.raises(MalformedOutput, match="confidence"):
        parse_model_output(f'{{"action": "look", "confidence": {written}}}')


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_or_ambiguous_call_is_refused_in_one_sentence_that_quotes_nothing(case):
    with pytest.raises(MalformedOutput, match=r"^Your [^.\n]+\.$") as refusal:
        parse_model_output(BROKEN[case])
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        "I have refunded your order.",
        "[1] Dear {customer}, 您好",
        json.dumps(assistant(content="Done.", tool_calls=[])),
        json.dumps(completion(message=assistant(content="Done."), finish_reason="stop")),
        json.dumps({"output": [assistant(content=[{"type": "output_text", "text": "Done."}])]}),
        json.dumps(assistant(content=[{"type": "text", "text": "Done."}])),
    ],
)
def test_prose_is_free_text(text):
    with pytest.raises(FreeText):
        parse_model_output(text)


@pytest.mark.parametrize("start", ["", "a", "a{", "```", "```\n", '{"action":'])
@pytest.mark.parametrize(
    "unit", ["`", "{", "[", " ", "\n", "{ ", "{a", "9", '{"a":', "\n```", "\\"]
)
def test_the_largest_proposal_of_one_repeated_unit_is_refused(start, unit):
    assert isinstance(outcome(start + unit * (PROPOSAL_BYTES // len(unit)) + "!"), ValueError)


def test_random_damage_gives_a_call_or_one_of_the_two_errors():
    chance = random.Random(2)
    keys = sorted({key for form in FORMS.values() for key in form})
    values = [None, True, 0, 1.5, "", "tool_use", "\ud800", [], [[]], [None], {}, *FORMS.values()]

    def damaged(value):
        if chance.random() < 0.08:
            return chance.choice(values)
        if isinstance(value, list):
            return [damaged(element) for element in value]
        if isinstance(value, dict):
            extra = {chance.choice(keys): chance.choice(values)} if chance.random() < 0.3 else {}
            return {key: damaged(member) for key, member in value.items()} | extra
        return value

    kinds = set()
    for _ in range(5000):
        text = chance.choice(WRAPPINGS) % json.dumps(damaged(chance.choice([*FORMS.values()])))
        if chance.random() < 0.3:
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice('{}[]",:`\\\0\udc00\n') + text[at + 1 :]
        result = outcome(text)
        kinds.add(type(result))
        if isinstance(result, ParsedCall):
            assert isinstance(result.action, str) and result.action
    assert kinds == {ParsedCall, MalformedOutput, FreeText}
