/** The tool that is running, for code that is not handed its grant. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { Grant } from "./decisions.js";

const running = new AsyncLocalStorage<{ grant: Grant | undefined }>();

/** The grant of the guarded tool that calls this. Its `decisionId` is the idempotency key. */
export function currentGrant(): Grant {
  const grant = running.getStore()?.grant;
  if (grant) return grant;
  throw new Error("there is no grant here: this is not a guarded tool");
}

/** Call a tool's body. An unguarded tool has no grant. */
export function asTool<T>(grant: Grant | undefined, body: () => T): T {
  return running.run({ grant }, body);
}

/** Whether the caller is within a tool, where an agent's input is another model's words. */
export function isWithinTool(): boolean {
  return running.getStore() !== undefined;
}
