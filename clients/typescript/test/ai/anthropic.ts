/** Anthropic's own provider, against a mock of the rule that binds a thinking block to its prefix. */

import assert from "node:assert/strict";
import { createHash, randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
import { test } from "node:test";
import { createAnthropic } from "@ai-sdk/anthropic";
import { type ModelMessage, tool } from "ai";
import type { Session } from "statelatch-client";
import { guard } from "statelatch-client/ai";
import { z } from "zod";
import { answering, finish, resultsIn, type Step } from "./models.js";
import { open, serve, sidecar } from "./shop.js";

interface Body {
  system: unknown;
  tools: { name: string }[];
  messages: { role: string; content: { type: string; signature?: string }[] }[];
  stream?: boolean;
}

function signature({ system, tools, messages }: Body, before: number): string {
  const prefix = JSON.stringify([system, tools, messages.slice(0, before)]);
  return createHash("sha256").update(prefix).digest("hex");
}

/** A model whose every reply begins with thinking. It refuses a request that changes the past. */
async function claude(steps: Step[], stopReason = "tool_use") {
  const bodies: string[] = [];
  const baseURL = await serve((text, response) => {
    const body: Body = JSON.parse(text);
    bodies.push(text);
    const isBound = body.messages.every(({ content }, place) =>
      content.every((each) => !each.signature || each.signature === signature(body, place)),
    );
    if (!isBound) {
      const error = {
        type: "invalid_request_error",
        message: "the thinking block's prefix changed",
      };
      return void response.writeHead(400).end(JSON.stringify({ type: "error", error }));
    }
    const step = steps.shift() ?? "";
    const thinking = { type: "thinking", thinking: "Hm.", signature: signature(body, Infinity) };
    const said =
      typeof step === "string"
        ? [{ type: "text", text: step }]
        : step.map(([name, input]) => ({
            type: "tool_use",
            id: `toolu_${randomUUID()}`,
            name,
            input,
          }));
    reply(response, [thinking, ...said], typeof step === "string" ? "end_turn" : stopReason, body);
  });
  return { model: createAnthropic({ baseURL, apiKey: "none" })("claude-sonnet-4-5"), bodies };
}

type Block = Partial<Record<"type" | "text" | "thinking" | "signature" | "input", unknown>>;

function reply(response: ServerResponse, content: Block[], stop_reason: string, { stream }: Body) {
  const usage = { input_tokens: 1, output_tokens: 1 };
  const message = { type: "message", id: randomUUID(), role: "assistant", usage };
  if (!stream) return void response.end(JSON.stringify({ ...message, content, stop_reason }));
  const send = (type: string, more: object = {}) =>
    response.write(`event: ${type}\ndata: ${JSON.stringify({ type, ...more })}\n\n`);
  response.setHeader("content-type", "text/event-stream");
  send("message_start", { message: { ...message, content: [] } });
  for (const [index, block] of content.entries()) {
    const { text, thinking, signature, input } = block;
    const content_block = { ...block, text: "", thinking: "", input: {} };
    send("content_block_start", { index, content_block });
    const deltas = [
      text && { type: "text_delta", text },
      thinking && { type: "thinking_delta", thinking },
      signature && { type: "signature_delta", signature },
      input && { type: "input_json_delta", partial_json: JSON.stringify(input) },
    ];
    for (const delta of deltas.filter(Boolean)) send("content_block_delta", { index, delta });
    send("content_block_stop", { index });
  }
  send("message_delta", { delta: { stop_reason }, usage });
  send("message_stop");
  response.end();
}

const Pay = z.object({ payee: z.string(), cents: z.number() });
const tools = {
  unlock: tool({ inputSchema: z.object({}), execute: () => ({ unlocked: true }) }),
  refund: tool({ inputSchema: Pay, execute: () => "refunded" }),
  pay: tool({ inputSchema: Pay, execute: () => "paid" }),
};
const UNLOCK: Step = [["unlock", {}]];
const LARGE = { payee: "ann", cents: 5000 };

for (const stream of [false, true]) {
  const how = stream ? "streamed" : "whole";

  test(`Anthropic takes a conversation through states, a review and new runs: ${how}`, async () => {
    const session = await open();
    const calls: Step = [
      ["refund", LARGE],
      ["pay", LARGE],
    ];
    const { model, bodies } = await claude(["Hello.", UNLOCK, calls, "Paid.", "Bye."]);
    let messages: ModelMessage[] = [];
    const run = async (latest: ModelMessage) => {
      const settings = { model, tools, instructions: "Serve.", messages: [...messages, latest] };
      const ran = await finish(await guard(settings, session), stream);
      messages = JSON.parse(JSON.stringify([...settings.messages, ...ran.messages]));
      return ran;
    };
    await run({ role: "user", content: "Hello." });
    const { approvals } = await run({ role: "user", content: "Pay." });
    await sidecar.answer(session);
    await run(answering(approvals));
    assert.equal((await run({ role: "user", content: "Thanks." })).text, "Bye.");
    assert.deepEqual(resultsIn(messages), ['{"unlocked":true}', "refunded", "paid"]);
    const last = bodies.at(-1) ?? "";
    assert.deepEqual(last.match(/State: \w+/g), ["State: locked", "State: open"]);
    assert.equal(last.match(/"signature"/g)?.length, 4);
  });

  test(`the mock refuses tools that are narrowed in mid-run: ${how}`, async () => {
    const { model } = await claude([UNLOCK, "Done."]);
    const settings = await guard({ model, tools, prompt: "Go." }, await open(), { narrow: true });
    await assert.rejects(finish(settings, stream), /prefix changed/);
  });

  test(`a call does not run after Anthropic's other stop reasons: ${how}`, async () => {
    for (const reason of ["schema_enforcement_failed", "server_timeout", "pause_turn"]) {
      const session: Session = await open();
      const { model } = await claude([UNLOCK, "Sorry."], reason);
      await finish(await guard({ model, tools, prompt: "Go." }, session), stream);
      assert.equal((await session.get()).state, "locked");
    }
  });
}
