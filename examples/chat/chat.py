"""A help desk in the terminal, for any OpenAI-compatible endpoint."""

import argparse
import json
import os
import sys
import urllib.request
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from statelatch import Client, Exchange, Grant, NoEffect, SidecarError, ToolCall
from statelatch.v1.prompt_pb2 import Prompt

ORDERS = {
    "A-1": {"item": "Lamp", "price_cents": 4500, "damaged": True},
    "A-2": {"item": "Rug", "price_cents": 12000, "damaged": False},
}
# The host's own words, for a turn that ends without an answer.
ENDINGS = {"finished": "Goodbye.", "held": "A colleague will take over from here."}
NO_ANSWER = "Sorry, I could not work that out."


def find_order(grant: Grant) -> object:
    if grant.params["order_id"] not in ORDERS:
        raise NoEffect("There is no such order.")
    return ORDERS[grant.params["order_id"]]


def make_good(grant: Grant) -> str:
    """A shop would call its payments or its warehouse here."""
    print(f"[{grant.action} {grant.params['order_id']}]")
    return "Done."


TOOLS = {
    "find_order": find_order,
    "refund": make_good,
    "replace": make_good,
    "end_chat": lambda _: "Done.",
}


@dataclass
class Model:
    base_url: str
    name: str
    # What the customer and the desk have said. The prompt's facts carry the rest between turns.
    history: list[dict[str, Any]] = field(default_factory=list)

    def __call__(self, prompt: Prompt, exchanges: Sequence[Exchange]) -> str | list[ToolCall]:
        messages = [{"role": "system", "content": prompt.system}, *self.history]
        for exchange in exchanges:
            messages = with_context(messages, exchange.context)
            messages += as_messages(exchange, len(messages))
        messages = with_context(messages, prompt.context)
        body = {"model": self.name, "messages": messages, "tools": json.loads(prompt.tools_json)}
        url = f"{self.base_url.rstrip('/')}/chat/completions"
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        if key := os.environ.get("CHAT_API_KEY"):
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        try:
            with urllib.request.urlopen(request, timeout=120) as response:
                choice = json.load(response)["choices"][0]
            message = choice["message"]
            functions = [call["function"] for call in message.get("tool_calls") or ()]
            calls = [ToolCall(function["name"], function["arguments"]) for function in functions]
        except (OSError, ValueError, LookupError) as error:
            sys.exit(f"no chat completion from {url}: {error!r}; check --base-url and --model")
        # A call that was cut off can look whole.
        if (reason := choice.get("finish_reason")) not in (None, "stop", "tool_calls"):
            sys.exit(f"the model stopped early, with the reason {reason!r}")
        # Words that come with calls are dropped, since no guard has seen them.
        return calls or message.get("content") or ""


def with_context(messages: list[dict[str, Any]], context: str) -> list[dict[str, Any]]:
    """Append the context to the last message, so that each request extends the one before."""
    *earlier, last = messages
    return [*earlier, last | {"content": f"{last['content']}\n\n{context}".strip()}]


def as_messages(exchange: Exchange, position: int) -> list[dict[str, Any]]:
    """Return an exchange as chat messages. A routed call has no id, so ids are made here."""
    calls: list[dict[str, Any]] = []
    messages: list[dict[str, Any]] = [{"role": "assistant", "content": None, "tool_calls": calls}]
    for call, told in zip(exchange.calls, exchange.messages, strict=True):
        call_id = f"call{position + len(messages):05}"
        arguments = call.params if isinstance(call.params, str) else json.dumps(call.params)
        function = {"name": call.action, "arguments": arguments}
        calls.append({"id": call_id, "type": "function", "function": function})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": told})
    return messages


def chat(client: Client, model: Model) -> None:
    session = client.open_session(uuid.uuid4().hex)
    for message in filter(None, map(str.strip, sys.stdin)):
        model.history.append({"role": "user", "content": message})
        turn = session.turn(message, model, TOOLS, reply_action="reply")
        text = turn.text or ENDINGS.get(turn.stop, NO_ANSWER)
        model.history.append({"role": "assistant", "content": text})
        # A model's text must not drive the terminal.
        print("desk:", "".join(c for c in text if c.isprintable() or c == "\n"), flush=True)
        if turn.stop in ENDINGS:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    base_url = os.environ.get("CHAT_BASE_URL", "http://127.0.0.1:8080/v1")
    parser.add_argument("--base-url", default=base_url, help="or $CHAT_BASE_URL")
    name = os.environ.get("CHAT_MODEL")
    parser.add_argument("--model", default=name, required=not name, help="or $CHAT_MODEL")
    arguments = parser.parse_args()
    if not arguments.base_url.startswith(("http://", "https://")):
        parser.error("--base-url must start with http:// or https://")
    try:
        with Client() as client:
            chat(client, Model(arguments.base_url, arguments.model))
    except SidecarError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
