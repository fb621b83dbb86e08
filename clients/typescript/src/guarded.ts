/** The wrapper that guards a plain function, for a framework that has no adapter. */

import { randomUUID } from "node:crypto";
import { checkNoOthers, checkWait } from "./checks.js";
import { asTool, isWithinTool } from "./current-grant.js";
import type { Grant } from "./decisions.js";
import { canonical, Dispatcher, digest, type ModelCall, textOf } from "./dispatcher.js";
import { Session } from "./session.js";
import { isObject, revived } from "./values.js";

const CALL_AGAIN = "Once it is approved, make the same call again.";
const KEPT_REVIEWS = 256;

/** The calls that wait for a review, by session, action and params, for a repeat to take up. */
const waiting = new Map<string, ModelCall>();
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

  async function call(this: This, ...args: Args): Promise<Awaited<Output> | string> {
    const [params = {}, ...rest] = args;
    if (!isObject(params)) {
      throw new TypeError(`the first argument of \`${action}\` must be an object of its params`);
    }
    const paramsJson = canonical(params);
    const found = typeof session === "function" ? await session(...args) : session;
    const dispatcher = new Dispatcher(found, waitS);
    const body = (grant: Grant) =>
      asTool(grant, () => Reflect.apply(tool, this, [revived(grant.params, params), ...rest]));

    const answer = await inLine(found.sessionId, async () => {
      const key = digest(found.sessionId, action, paramsJson);
      const made = waiting.get(key) ?? (await newCall(found, action, paramsJson));
      const proposed = await dispatcher.propose(made);
      waiting.delete(key);
      const settled = await dispatcher.settle(made, proposed, body);
      if (settled.decision.verdict === "review") remember(key, made);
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

async function newCall(session: Session, action: string, paramsJson: string): Promise<ModelCall> {
  const hasBackend = (await session.prompt({ toolFormat: "mcp" })).backendActions.includes(action);
  return { origin: randomUUID(), position: 0, action, paramsJson, hasBackend };
}

function remember(key: string, call: ModelCall): void {
  waiting.set(key, call);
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
