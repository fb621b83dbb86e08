"""The intent classifier on a real sidecar, with the real model."""

import asyncio
import contextlib
import json
import threading
import uuid

import grpc
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import decision_pb2
from statelatch.v1.admin_service_pb2 import ReloadPolicyRequest
from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.policy.syntax.grammar import DEFAULT_MODEL
from statelatch_sidecar.prompting import embedding
from statelatch_sidecar.prompting.intent import Classifier
from tests.server.calls import assert_intact, batch, opening, proposal, propose, records
from tests.support.lacking import lacking
from tests.support.policies import write_policy
from tests.support.sidecars import served

PROTO = """
message Order { string order_id = 1; }
message Code { string code = 1 [debug_redact = true]; }
"""
PLAIN = """
initial: open
states: {open: {actions: [track, cancel, verify]}}
limits: {corrections: 1000}
actions:
  verify: {params: t.Code}
  cancel: {params: t.Order}
  track: {params: t.Order, lookup: true}
"""
TRACK = "[Let me look up the order., I will check where your order is., Fetching its status.]"
CANCEL = "[I will cancel the order., Let me process the cancellation., Cancelling it now.]"
TAUGHT = PLAIN.replace("cancel: {", f"cancel: {{phrases: {CANCEL}, ").replace(
    "track: {", f"track: {{phrases: {TRACK}, "
)
LOOKING = "Thanks, Sam. I will now look up the order."
CANCELLING = "I am going to cancel this order for you."

pytestmark = pytest.mark.usefixtures("model", "patient")


@pytest.fixture(scope="module")
def model():
    try:
        embedding.Embedder(DEFAULT_MODEL)
    except LocalEntryNotFoundError:
        lacking(f"{DEFAULT_MODEL} is not in the cache, and Hugging Face cannot be reached")


@pytest.fixture
def patient(monkeypatch):
    """A busy machine must not cost a test its hint."""
    monkeypatch.setattr(limits, "HINT_WAIT_S", 60)


@contextlib.asynccontextmanager
async def opened(folder, yaml=TAUGHT):
    async with served(load_policy(write_policy(folder, yaml, PROTO)), folder / "data") as running:
        await running.agent.OpenSession(opening())
        yield running
        await assert_intact(running)


@pytest.fixture
async def sidecar(tmp_path):
    async with opened(tmp_path) as running:
        yield running


def saying(output, request_id="", kind=pb.ProposeRequest):
    return kind(session_id="s1", request_id=request_id or uuid.uuid4().hex, model_output=output)


async def say(sidecar, *arguments):
    return (await sidecar.agent.Propose(saying(*arguments))).decision


def meant(decision):
    assert decision.verdict == decision_pb2.VERDICT_DENY
    assert decision.reason == decision_pb2.REASON_FREE_TEXT
    return decision.message.partition("If you meant `")[2].partition("`")[0]


async def test_it_names_the_action_in_any_form_of_free_text_or_abstains(sidecar):
    message = (await say(sidecar, LOOKING)).message
    assert '{"action":"track","params":{"order_id":"<order_id>"}}' in message
    thought = {"text": "Should I look up the order?", "thought": True}
    expected = {
        CANCELLING: "cancel",
        "We have much to say about tea. " * 400 + LOOKING: "track",
        json.dumps({"role": "assistant", "content": LOOKING}): "track",
        json.dumps({"role": "assistant", "content": [{"type": "text", "text": LOOKING}]}): "track",
        json.dumps({"role": "model", "parts": [thought, {"text": CANCELLING}]}): "cancel",
        json.dumps({"role": "assistant"}): "",
        "The weather in Lisbon is lovely in May.": "",
        "Shall I cancel the order?": "",
        "...": "",
        "a\0b 你好": "",
        "x" * limits.HINT_CHARACTERS + ". " + LOOKING: "",
    }
    assert {text: meant(await say(sidecar, text)) for text in expected} == expected


async def test_execute_and_a_batch_get_hints_and_the_batch_keeps_its_order(sidecar):
    executed = await sidecar.agent.Execute(saying(LOOKING, kind=pb.ExecuteRequest))
    assert meant(executed.decision) == "track"
    calls = batch(
        saying(CANCELLING),
        pb.ProposeRequest(),
        proposal("track", {"order_id": "1"}),
        saying(LOOKING, kind=pb.ExecuteRequest),
    )
    first, refused, call, last = (await sidecar.agent.Batch(calls)).results
    decisions = [first.propose.decision, call.propose.decision, last.execute.decision]
    assert (meant(decisions[0]), meant(decisions[2])) == ("cancel", "track")
    assert refused.error.reason == "INVALID_REQUEST"
    recorded = [record.decision_id for record in await records(sidecar)]
    assert recorded[-3:] == [decision.decision_id for decision in decisions]


async def test_a_failure_costs_only_the_hint_and_a_repeat_is_a_duplicate(
    sidecar, monkeypatch, caplog
):
    hinted = await say(sidecar, LOOKING, "r")

    def broken(_self, text):
        raise RuntimeError(text)

    monkeypatch.setattr(Classifier, "guess", broken)
    assert meant(await say(sidecar, f"The code is 493817. {LOOKING}")) == ""
    assert "RuntimeError" in caplog.text and "493817" not in caplog.text
    again = await say(sidecar, LOOKING, "r")
    assert (again.duplicate, again.message) == (True, hinted.message)


async def test_a_stuck_classifier_holds_up_neither_calls_nor_text_past_its_queue(
    sidecar, monkeypatch
):
    entered, released, guess = threading.Event(), threading.Event(), Classifier.guess

    def stuck(self, text):
        entered.set()
        released.wait(60)
        return guess(self, text)

    monkeypatch.setattr(Classifier, "guess", stuck)
    monkeypatch.setattr(limits, "WAITING_HINTS", 1)
    waiting = asyncio.create_task(say(sidecar, LOOKING))
    try:
        await asyncio.to_thread(entered.wait, 60)
        call = await propose(sidecar, "track", {"order_id": "1"})
        assert call.verdict == decision_pb2.VERDICT_ALLOW
        assert meant(await say(sidecar, LOOKING)) == ""
        monkeypatch.setattr(limits, "WAITING_HINTS", 2)
        monkeypatch.setattr(limits, "HINT_WAIT_S", 0.01)
        assert meant(await say(sidecar, LOOKING)) == ""
        assert not waiting.done()
    finally:
        released.set()
    assert meant(await waiting) == "track"


async def test_a_reload_adds_changes_and_removes_phrases_and_a_bad_model_is_refused(tmp_path):
    async with opened(tmp_path, PLAIN) as sidecar:

        async def after(yaml):
            write_policy(tmp_path, yaml, PROTO)
            await sidecar.administer.ReloadPolicy(ReloadPolicyRequest(), metadata=sidecar.admin)
            return meant(await say(sidecar, LOOKING))

        assert await after(TAUGHT) == "track"
        with pytest.raises(grpc.aio.AioRpcError, match="cannot load the intent model"):
            await after(TAUGHT + "intent: {model: ./missing}")
        assert meant(await say(sidecar, LOOKING)) == "track"
        assert await after(TAUGHT + "intent: {min_similarity: 0.99}") == ""
        assert await after(TAUGHT + "intent: {min_margin: 0.9}") == ""
        assert await after(PLAIN.replace("verify: {", f"verify: {{phrases: {TRACK}, ")) == "verify"
        assert await after(PLAIN) == ""


async def test_a_model_loads_from_a_folder_beside_the_policy(tmp_path):
    yaml, folder = TAUGHT + "intent: {model: ./model}", tmp_path / "model"
    (folder / "onnx").mkdir(parents=True)
    tokenizer, weights = folder / "tokenizer.json", folder / "onnx" / "model.onnx"

    async def refusal():
        with pytest.raises(StartError, match="cannot load the intent model") as raised:
            async with opened(tmp_path, yaml):
                pass
        assert not (tmp_path / "data").exists()
        return str(raised.value)

    assert f"there is no file {tokenizer}" in await refusal()
    tokenizer.symlink_to(embedding.hf_hub_download(DEFAULT_MODEL, tokenizer.name))
    weights.write_text("not a model")
    assert str(weights) in await refusal()
    weights.unlink()
    weights.symlink_to(embedding.hf_hub_download(DEFAULT_MODEL, "onnx/model.onnx"))
    async with opened(tmp_path, yaml) as sidecar:
        assert meant(await say(sidecar, LOOKING)) == "track"
