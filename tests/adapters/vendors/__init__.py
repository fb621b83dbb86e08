"""The APIs of Anthropic, OpenAI and Gemini on loopback, with a script for the model.

Each refuses with 400 what its vendor refuses, as far as an adapter can cause it.
"""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from uuid import uuid4

FOLDER = Path(__file__).parent


class BadRequestError(Exception):
    """A request that breaks a vendor's rule."""


class Vendors(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script()

    def script(self, *steps, stop_reason=None):
        """Each step is words or a list of `(name, params)`. Calls end with `stop_reason`."""
        self.steps, self.stop_reason, self.requests = list(steps), stop_reason, []

    def next_reply(self):
        step = self.steps.pop(0)
        return (step, []) if isinstance(step, str) else (None, step)


@contextlib.contextmanager
def served():
    with Vendors() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        answer = _APIS[self.path.partition("?")[0].rpartition("/")[2].rpartition(":")[2]]
        try:
            status, reply = 200, answer(self.server, request)
        except BadRequestError as error:
            status, reply = 400, {"error": {"code": 400, "message": str(error)}}
        if isinstance(reply, list):
            events = (f"event: {e.get('type', '')}\ndata: {json.dumps(e)}\n\n" for e in reply)
            kind, body = "text/event-stream", "".join(events)
        else:
            kind, body = "application/json", json.dumps(reply)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _anthropic(vendors, request):
    """Every reply begins with a thinking block, which is bound to all that came before it."""
    messages = request["messages"]

    def signature(position):
        prefix = [request.get("system"), request.get("tools"), messages[:position]]
        return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()

    for position, message in enumerate(messages):
        is_reply = message["role"] == "assistant"
        if is_reply and message["content"][0]["signature"] != signature(position):
            raise BadRequestError("The block is bound to a different conversation.")
    text, calls = vendors.next_reply()
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": signature(len(messages))}]
    blocks += [{"type": "text", "text": text}] if text else []
    blocks += [{"type": "tool_use", "id": uuid4().hex, "name": n, "input": p} for n, p in calls]
    stop = {"stop_reason": (vendors.stop_reason or "tool_use") if calls else "end_turn"}
    usage = {"usage": {"input_tokens": 1, "output_tokens": 1}}
    reply = {"type": "message", "id": uuid4().hex, "role": "assistant", "model": request["model"]}
    if not request.get("stream"):
        return reply | {"content": blocks} | stop | usage
    return [
        {"type": "message_start", "message": reply | {"content": []} | usage},
        *(event for place, block in enumerate(blocks) for event in _block_events(place, block)),
        {"type": "message_delta", "delta": stop} | usage,
        {"type": "message_stop"},
    ]


def _block_events(index, block):
    if block["type"] == "tool_use":
        start = block | {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    else:
        texts = [key for key in block if key != "type"]
        start = block | dict.fromkeys(texts, "")
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in texts]
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
    yield {"type": "content_block_stop", "index": index}


def _chat_completions(vendors, request):
    functions = [tool["function"] for tool in request.get("tools", ())]
    text, calls = _openai_reply(vendors, request, functions, strict_by_default=False)
    message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {"index": index, "id": uuid4().hex, "type": "function", "function": call}
            for index, call in enumerate(calls)
        ]
    stop = {"finish_reason": (vendors.stop_reason or "tool_calls") if calls else "stop"}
    reply = {"id": uuid4().hex, "created": 0, "model": request["model"]}
    if not request.get("stream"):
        choice = {"index": 0, "message": message} | stop
        return reply | {"object": "chat.completion", "choices": [choice]}
    chunks = ({"delta": message, "finish_reason": None}, {"delta": {}} | stop)
    return [reply | {"choices": [{"index": 0} | chunk]} for chunk in chunks]


def _responses(vendors, request):
    if any("provider_data" in item for item in request["input"]):
        raise BadRequestError("Unknown parameter: 'provider_data'.")
    text, calls = _openai_reply(vendors, request, request.get("tools", ()), strict_by_default=True)
    output = [{"type": "function_call", "call_id": uuid4().hex} | call for call in calls]
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output = [{"type": "message", "role": "assistant", "content": content}]
    done = {"status": "completed"}
    reply = {"id": uuid4().hex, "object": "response", "created_at": 0, "model": request["model"]}
    return reply | done | {"output": [item | done | {"id": uuid4().hex} for item in output]}


def _openai_reply(vendors, request, functions, *, strict_by_default):
    for option in request.keys() & {"tool_choice", "parallel_tool_calls"}:
        if not functions:
            raise BadRequestError(f"'{option}' is only allowed when 'tools' are specified.")
    choice, names = request.get("tool_choice"), [each["name"] for each in functions]
    if isinstance(choice, dict) and choice.get("function", choice)["name"] not in names:
        raise BadRequestError("Tool choice not found in 'tools' parameter.")
    strict = {f["name"]: f["parameters"] for f in functions if f.get("strict", strict_by_default)}
    text, calls = vendors.next_reply()
    return text, [
        {"name": name, "arguments": json.dumps(_in_full(params, strict.get(name, {})))}
        for name, params in calls
    ]


def _in_full(value, schema):
    """Return what strict mode makes of a value: each param left out is null, or else invented."""
    branches = schema.get("anyOf", [schema])
    if value is None:
        if {"type": "null"} in branches:
            return None
        value = {"string": "x", "array": [], "object": {}}.get(schema["type"], 1)
    if "properties" not in branches[0]:
        return value
    return {name: _in_full(value.get(name), s) for name, s in branches[0]["properties"].items()}


def _gemini(vendors, request):
    for tool in request.get("tools", ()):
        for function in tool["functionDeclarations"]:
            if "parameters" in function:
                _check_gemini_schema(function["parameters"])
    text, calls = vendors.next_reply()
    parts = [{"functionCall": {"name": name, "args": params}} for name, params in calls]
    content = {"role": "model", "parts": parts or [{"text": text}]}
    reason = (calls and vendors.stop_reason) or "STOP"
    return {"candidates": [{"content": content, "finishReason": reason}]}


def _check_gemini_schema(schema):
    if "enum" in schema and schema.get("type") != "STRING":
        raise BadRequestError("enum: only allowed for STRING type")
    if schema.get("type") == "OBJECT" and not schema.get("properties"):
        raise BadRequestError("properties: should be non-empty for OBJECT type")
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")]
    for each in filter(None, inner):
        _check_gemini_schema(each)


_APIS = {
    "messages": _anthropic,
    "completions": _chat_completions,
    "responses": _responses,
    "generateContent": _gemini,
}
