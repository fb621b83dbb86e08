"""examples/chat, with a real sidecar and a scripted OpenAI-compatible endpoint."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.policies import EXAMPLES
from tests.support.sidecars import spawned

CHAT = EXAMPLES / "chat"
PROMISE = {"content": "Your refund is on its way."}


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        known = (self.path, self.headers["Authorization"]) == ("/v1/chat/completions", "Bearer key")
        if not (known and self.server.answers):
            self.send_error(404)
            return
        self.send_response(200)
        self.end_headers()
        message = {"role": "assistant", **self.server.answers.pop(0)}
        choice = {"finish_reason": message.pop("finish_reason", "stop"), "message": message}
        self.wfile.write(json.dumps({"choices": [choice]}).encode())


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with spawned(CHAT / "policy.yaml", tmp_path_factory.mktemp("chat") / "data") as sidecar:
        yield sidecar


@pytest.fixture
def chat(sidecar):
    """Gives the agent's finished process, and the requests that the endpoint got."""
    with HTTPServer(("127.0.0.1", 0), Completions) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        env = os.environ | {
            "STATELATCH_SIDECAR": sidecar.address,
            "CHAT_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
            "CHAT_API_KEY": "key",
            "no_proxy": "*",
        }

        def chat(typed, *answers):
            server.answers, server.asked = list(answers), []
            command = [sys.executable, CHAT / "chat.py", "--model", "scripted"]
            done = subprocess.run(command, input=typed, env=env, capture_output=True, text=True)
            return done, server.asked

        yield chat
        server.shutdown()


def calling(name, **params):
    function = {"name": name, "arguments": json.dumps(params)}
    call = {"id": "0", "type": "function", "function": function}
    return {"content": "Words that no guard has seen.", "tool_calls": [call]}


def test_a_promise_reaches_the_customer_only_after_the_refund(chat):
    answers = (PROMISE, calling("refund", order_id="A-1"), PROMISE, calling("end_chat"))
    done, asked = chat("My order a-1 arrived broken.\nBye.\n", *answers)
    said = ["[refund A-1]", "desk: Your refund is on its way.", "desk: Goodbye."]
    assert (done.returncode, done.stdout.splitlines()) == (0, said)

    assert all(request["tools"] == asked[0]["tools"] for request in asked)
    first, second, third = (request["messages"] for request in asked[:3])
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    assert '`order_id` is one of ["A-1"]' in first[-1]["content"]
    *_, proposal, denial = asked[1]["messages"]
    assert denial["tool_call_id"] == proposal["tool_calls"][0]["id"]
    assert "No refund has been made" in denial["content"]


def test_a_model_that_insists_on_a_promise_is_handed_over(chat):
    done, _ = chat("Refund order A-2.\n", calling("refund", order_id="A-2"), PROMISE, PROMISE)
    assert done.stdout == "desk: A colleague will take over from here.\n"


def test_a_call_that_was_cut_off_is_not_made(chat):
    cut_off = calling("refund", order_id="A-1") | {"finish_reason": "length"}
    done, _ = chat("My order a-1 arrived broken.\n", cut_off)
    assert (done.returncode, done.stdout, "'length'" in done.stderr) == (1, "", True)


def test_a_fixed_reply_calls_no_model(chat):
    done, asked = chat("What are your opening hours?\n")
    assert (done.stdout, asked) == ("desk: We are open from 9:00 to 17:00.\n", [])


def test_a_models_text_cannot_drive_the_terminal(chat):
    done, _ = chat("Hello\n", {"content": "Hi\x1b[2J"})
    assert done.stdout == "desk: Hi[2J\n"


def test_an_endpoint_that_fails_is_named(chat):
    done, _ = chat("Hello\n")
    assert done.returncode == 1
    assert "/v1/chat/completions" in done.stderr
    assert "Traceback" not in done.stderr
