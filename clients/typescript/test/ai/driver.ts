/** Drives the Vercel AI SDK for the adapters' shared suite; see tests/adapters/drivers/node.py. */

import { createInterface } from "node:readline";
import {
  asSchema,
  type JSONSchema7,
  jsonSchema,
  type LanguageModel,
  type ModelMessage,
  tool,
} from "ai";
import { Client, currentGrant, NoEffect, type UserReview } from "statelatch-client";
import { guard, ReviewPending, reviewId } from "statelatch-client/ai";
import { z } from "zod";
import { parse, stringify } from "../../src/json.js";
import { answering, finish, type Request, resultsIn, type Step, scripted } from "./models.js";

interface Run {
  address: string;
  session_id: string;
  timeout_s: number;
  stream: boolean;
  ask_user: boolean;
  options: { unguarded?: string[]; narrow?: boolean; user_messages?: boolean };
  tools: { name: string; description: string; parameters: z.core.JSONSchema.JSONSchema }[];
  say: string | null;
  saved: { messages: ModelMessage[]; approvals: { approvalId: string }[] } | null;
  steps: Step[];
}

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
for (let line = await lines.next(); !line.done; line = await lines.next()) {
  console.log(stringify(await play(parse(line.value) as Run)));
}

async function play(run: Run) {
  const { model, requests } = scripted(run.steps);
  const client = new Client({
    address: run.address,
    timeoutS: run.timeout_s,
    askUser: run.ask_user ? askUser : undefined,
  });
  const outcome = await converse(run, client, model).then(
    (done) => ({ done: { ...done, results: resultsIn(done.saved?.messages ?? []) } }),
    (error) => ({ failed: error.message }),
  );
  await client.close();
  return { ...outcome, requests: requests.map(described) };
}

async function converse(run: Run, client: Client, model: LanguageModel) {
  const { saved, say, options } = run;
  const latest: ModelMessage =
    say === null ? answering(saved?.approvals ?? []) : { role: "user", content: say };
  const messages = [...(saved?.messages ?? []), latest];
  const tools = run.tools.map(({ name, description, parameters }) => {
    const execute = (params: unknown) => callTool(name, params, options.unguarded?.includes(name));
    const { validate } = asSchema(z.fromJSONSchema(parameters));
    const inputSchema = jsonSchema(parameters as JSONSchema7, { validate });
    return [name, tool({ description, inputSchema, execute })];
  });
  const settings = await guard(
    { model, messages, tools: Object.fromEntries(tools) },
    await client.openSession(run.session_id),
    {
      unguarded: options.unguarded,
      narrow: options.narrow,
      userMessages: options.user_messages,
    },
  );
  try {
    const { text, approvals, messages: added } = await finish(settings, run.stream);
    const review = approvals.map(reviewId).find(Boolean) ?? null;
    const kept = { messages: [...messages, ...added], approvals };
    return { text: review ? null : text, review, saved: JSON.parse(JSON.stringify(kept)) };
  } catch (error) {
    if (!(error instanceof ReviewPending)) throw error;
    return { text: null, review: error.decision.decisionId, saved };
  }
}

async function exchange(sent: object) {
  console.log(stringify(sent));
  return JSON.parse((await lines.next()).value);
}

async function callTool(name: string, params: unknown, unguarded = false) {
  const decisionId = unguarded ? null : currentGrant().decisionId;
  const reply = await exchange({ tool: name, params, decision_id: decisionId });
  if ("no_effect" in reply) throw new NoEffect(reply.no_effect);
  if ("error" in reply) throw new Error(reply.error);
  return reply.result;
}

async function askUser({ decisionId, version, params }: UserReview) {
  return (await exchange({ ask_user: { decision_id: decisionId, version, params } })).answer;
}

function described({ prompt, tools = [] }: Request) {
  const system = prompt.flatMap((message) => (message.role === "system" ? message.content : []));
  const functions = tools.filter((each) => each.type === "function");
  const listed = functions.map((each) => [
    each.name,
    { description: each.description, parameters: each.inputSchema },
  ]);
  const messages = prompt.flatMap((message) => {
    if (message.role === "system") return [];
    if (message.role === "tool") return resultsIn([message]);
    return message.content.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n\n");
  });
  return { system: system.join("\n\n") || null, tools: Object.fromEntries(listed), messages };
}
