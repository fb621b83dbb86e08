"""A secret in a server's result stays from the model."""

import asyncio
import json
from base64 import b64encode

import pytest
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

from statelatch_sidecar.gateway.config import ServerConfig
from tests.gateway.harness import ERAS, block, in_process, on_thread, said
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

POLICY = """
initial: open
states: {open: {actions: [card, order, look, act]}}
failed_when: result_text.startsWith("Error")
actions:
  card: {lookup: true, result: t.Card}
  look: {lookup: true, params: json, result: t.Card}
  act: {params: json}
  order:
    lookup: true
    params: json
    result: json
    postconditions: [{name: own, require: "result.owner == 'ann'", message: It is another's.}]
"""
PROTO = "message Card { string brand = 1; int64 number = 2 [debug_redact = true]; }"
CARD = {"brand": "visa", "number": 4111111111111111}
MASKED = {"brand": "visa", "number": "[redacted]"}


class Card(BaseModel):
    brand: str
    number: int
    backup: int


class Order(BaseModel):
    owner: str
    address: str


@pytest.fixture(scope="module")
def vault():
    """A server whose tools have output schemas."""
    server = MCPServer("vault", log_level=None)

    @server.tool()
    def card() -> Card:
        return Card(**CARD, backup=CARD["number"])

    @server.tool()
    def order(owner: str) -> Order:
        return Order(owner=owner, address="1 Elm Street")

    with on_thread(server) as url:
        yield {"vault": ServerConfig(url=url)}


@pytest.fixture(scope="module")
def sidecar(folder):
    with spawned(write_policy(folder, POLICY, PROTO), folder / "data") as served:
        yield served


@pytest.mark.parametrize("era", ERAS)
async def test_a_host_that_checks_schemas_takes_what_is_masked_or_withheld(sidecar, vault, era):
    async with in_process(sidecar, vault, era=era) as agent:
        listed = {tool.name: tool for tool in (await agent.client.list_tools()).tools}
        card = await agent.call("card")
        own, other = [await agent.call("order", owner=owner) for owner in ("ann", "bob")]
    assert not (listed["order"].output_schema or listed["card"].output_schema)
    assert card.structured_content == json.loads(said(card)) == MASKED and not card.is_error
    assert own.structured_content == {"owner": "ann", "address": "1 Elm Street"}
    assert other.is_error and "It is another's." in said(other) and "Elm" not in str(other)


async def test_no_part_of_a_result_or_an_error_repeats_the_secret(sidecar, bank):
    text = json.dumps(CARD)
    resource = {"type": "resource", "resource": {"uri": "card://4111", "text": text}}
    masked = [
        {"content": [block(text), resource], "_meta": {"card": text}},
        {"content": [block("It is 4111 1111.")], "structuredContent": CARD},
    ]
    withheld = [
        {"content": [block(f"The card: {text}")]},
        {"content": [block(text.replace('"visa"', "[]"))]},
        {"content": [block(f"Error: {text}")]},
        {"content": [block(text)], "structuredContent": CARD, "isError": True},
    ]
    async with in_process(sidecar, {"bank": ServerConfig(url=bank)}) as agent:
        for given in masked:
            result = await agent.call("look", do="return", result=given)
            assert json.loads(said(result)) == MASKED and "4111" not in str(result)
        for given in withheld:
            result = await agent.call("look", do="return", result=given)
            assert "is withheld" in said(result) and "4111" not in str(result)
        assert "SDK's client" not in said(await agent.call("look", do="mismatch"))
        # No type declares this tool's result.
        unmarked = await agent.call("act", do="return", result=masked[0])
        assert json.loads(said(unmarked)) == MASKED and "4111" not in str(unmarked)


async def test_a_secret_in_a_part_that_the_policy_does_not_read_is_left_out(sidecar, bank):
    def results(value):
        text, done = json.dumps(value), block("done")
        blob = b64encode(text.encode()).decode()
        file = {"uri": "a://visa", "blob": blob}
        return [
            {"content": [done, {"type": "resource", "resource": file}]},
            {"content": [done, {"type": "resource", "resource": {"uri": "a://b", "text": text}}]},
            {"content": [done], "_meta": value},
            {"content": [done | {"_meta": value}]},
            {"content": [block(text)], "structuredContent": {"result": "done"}},
            {"content": [done], "structuredContent": value, "isError": True},
        ]

    async with in_process(sidecar, {"bank": ServerConfig(url=bank)}) as agent:
        for given in results(CARD):
            result = await agent.call("act", do="return", result=given)
            assert said(result).startswith("done\nThe rest") and "4111" not in str(result)
        for given in results({"brand": "visa"}):
            assert "visa" in str(await agent.call("act", do="return", result=given))
        assert "4111" not in str(await agent.call("act", do="refuse", data=CARD))


async def test_a_result_that_the_sidecar_could_not_mask_is_withheld(tmp_path, bank, log):
    go = tmp_path / "go"
    with spawned(write_policy(tmp_path, POLICY, PROTO), tmp_path / "data") as sidecar:
        async with in_process(sidecar, {"bank": ServerConfig(url=bank)}, timeout_s=3) as agent:
            running = asyncio.create_task(agent.call("act", do="wait", **{"for": str(go)}))
            await log.next_call(0)
            sidecar.process.kill()
            sidecar.process.wait()
            go.touch()
            result = await running
    assert result.is_error and "is withheld" in said(result) and "done" not in said(result)
