/** The wrapper that guards a plain function, for a framework that has no adapter. */

import { randomBytes } from "node:crypto";
import { checkNoOthers, checkWait } from "./checks.js";
import { asTool, isWithinTool } from "./current-grant.js";
import type { Grant } from "./decisions.js";
import { defaultsOf, ToolDefaults } from "./defaults.js";
import {
  canonical,
  Dispatcher,
  digest,
  type ModelCall,
  requestIdOf,
  textOf,
} from "./dispatcher.js";
import { parse } from "./json.js";
import { promptAndKey } from "./offers.js";
import type { Schema } from "./schemas.js";
import { Session } from "./session.js";
import { type Prompt, ToolFormat } from "./v1.js";
import { isObject, revived } from "./values.js";

const CALL_AGAIN = "Once it is approved, make the same call again.";
const KEPT_REVIEWS = 256;
const NONCE_LENGTH = 32;

/** The review that each call opened, by session, action and params, so a repeat learns a refusal. */
const waiting = new Map<string, string>();
/** The last call in line, for each session in use. */
const lines = new Map<string, Promise<unknown>>();

export interface GuardedOptions {
  /** The action's name in the policy. Left out, the function's name. */
  action?: string;
  /** How long a call waits for a review. */
  waitS?: number;
}

/**
 * Return a function with the name and the arguments of `tool`, which runs it only under a grant.
 *
 * The first argument is the params, and the tool gets the grant's in their place. Any others, such
 * as a framework's context, are the host's and are not proposed. `session` may be a function that
 * finds each call's session from the arguments.
 *
 * A call returns what the tool did, or else text for the model: a denial, a review, a failure, or
 * the result masked or with remarks.
 */
export function guarded<This, Args extends unknown[], Output>(
  session: Session | ((...args: NoInfer<Args>) => Session | PromiseLike<Session>),
  tool: (this: This, ...args: Args) => Output,
  options: GuardedOptions = {},
): (this: This, ...args: Args) => Promise<Awaited<Output> | string> {
  if (typeof session !== "function") Session.connectionOf(session);
  // A generator's body would run after its outcome had been reported.
  if (!/^\[object (Async)?Function]$/.test(Object.prototype.toString.call(tool))) {
    throw new TypeError("the tool must be a function, and no generator");
  }
  const { action = tool.name, waitS = 0, ...others } = options;
  checkNoOthers(others);
  checkWait(waitS);
  if (!action) throw new TypeError("the function has no name, so give its action as { action }");
  if (Function.prototype.toString.call(tool).endsWith("{ [native code] }")) {
    throw new TypeError(
      "a bound function hides its defaults; guard the method, and bind the result",
    );
  }
  const ownDefaults = defaultsOf(action, tool);

  async function call(this: This, ...args: Args): Promise<Awaited<Output> | string> {
    const [params = {}, ...rest] = args;
    if (!isObject(params)) {
      throw new TypeError(`the first argument of \`${action}\` must be an object of its params`);
    }
    const paramsJson = canonical(params);
    const found = typeof session === "function" ? await session(...args) : session;
    const dispatcher = new Dispatcher(found, waitS);
    const body = (defaults: ToolDefaults) => async (grant: Grant) => {
      defaults.requireGranted(grant);
      const granted = [revived(grant.params, params), ...rest];
      const output = await asTool(grant, () => Reflect.apply(tool, this, granted));
      if (!/Generator]$/.test(Object.prototype.toString.call(output))) return output;
      throw new TypeError(`\`${action}\` returned a generator, which would run without its grant`);
    };

    const answer = await inLine(found.sessionId, async () => {
      const key = digest(found.sessionId, action, paramsJson);
      const reviewed = await dispatcher.reviewedRequests(waiting.get(key));
      // Only MCP's format takes every name that an action can have.
      const listing = { toolFormat: ToolFormat.MCP, allTools: ownDefaults.length > 0 };
      const { prompt, sessionKey } = await promptAndKey(found, listing);
      const defaults = new ToolDefaults(action, ownDefaults, prompt, schemaIn(prompt, action));
      const hasBackend = prompt.backendActions.includes(action);
      const content = { action, paramsJson: withDefaults(paramsJson, defaults), hasBackend };
      const made = callFor(content, sessionKey, reviewed);
      const proposed = await dispatcher.propose(made);
      waiting.delete(key);
      const settled = await dispatcher.settle(made, proposed, body(defaults));
      if (settled.decision.verdict === "review") remember(key, settled.decision.decisionId);
      return settled;
    });
    const { decision, message, output } = answer;
    if (decision.verdict === "review") return `${message}\n${CALL_AGAIN}`;
    const isUnchanged = output && output.maskedText === undefined && !message;
    return isUnchanged ? (output.value as Awaited<Output>) : textOf(answer);
  }
  Object.defineProperties(call, { name: { value: tool.name }, length: { value: tool.length } });
  return Object.assign(call, tool);
}

/**
 * The call that made one of the `reviewed` requests, or else a new one. Any process can tell, since
 * a request id is a nonce and a digest of it with the call and the session's key.
 */
function callFor(
  content: Pick<ModelCall, "action" | "paramsJson" | "hasBackend">,
  sessionKey: Uint8Array,
  reviewed: string[],
): ModelCall {
  const callWith = (nonce: string): ModelCall => {
    const origin = digest(Buffer.from(sessionKey).toString("hex"), nonce);
    return { ...content, origin, position: 0, nonce };
  };
  const earlier = reviewed.find((id) => requestIdOf(callWith(id.slice(0, NONCE_LENGTH))) === id);
  return callWith((earlier ?? randomBytes(NONCE_LENGTH).toString("hex")).slice(0, NONCE_LENGTH));
}

function schemaIn({ toolsJson }: Prompt, action: string): Schema | undefined {
  const tools: { name: string; inputSchema: Schema }[] = JSON.parse(toolsJson);
  return tools.find(({ name }) => name === action)?.inputSchema;
}

function withDefaults(paramsJson: string, defaults: ToolDefaults): string {
  try {
    return canonical(defaults.filled(parse(paramsJson)));
  } catch {
    // NaN or Infinity, which is for the sidecar to refuse.
    return paramsJson;
  }
}

function remember(key: string, decisionId: string): void {
  waiting.set(key, decisionId);
  const [oldest = ""] = waiting.keys();
  if (waiting.size > KEPT_REVIEWS) waiting.delete(oldest);
}

/** Make a session's calls one at a time. Those that a framework makes at once would be `BUSY`. */
async function inLine<T>(sessionId: string, work: () => Promise<T>): Promise<T> {
  // The tool that made this call may be at the head of the line, and wait for it.
  if (isWithinTool()) return work();
  const done = Promise.resolve(lines.get(sessionId)).then(work, work);
  lines.set(sessionId, done);
  try {
    return await done;
  } finally {
    if (lines.get(sessionId) === done) lines.delete(sessionId);
  }
}
