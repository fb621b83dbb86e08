/** Statelatch for the Vercel AI SDK. */

import type {
  InferToolInput,
  InferToolOutput,
  LanguageModel,
  LanguageModelCallOptions,
  PrepareStepFunction,
  Prompt,
  Tool,
  ToolSet,
} from "ai";
import { checkNoOthers, checkWait } from "../checks.js";
import { Offer, promptAndKey } from "../offers.js";
import type { Session } from "../session.js";
import { type ApprovalHook, Gate, type GuardOptions, type Settings } from "./gate.js";
import { reviewIn } from "./marks.js";
import type { Notice } from "./notices.js";
import { Seal } from "./seal.js";

export { type GuardOptions, SessionStopped } from "./gate.js";
export { isNotice, type Notice } from "./notices.js";
export { ReviewPending } from "./turn.js";

type ContextOf<T> = T extends Tool<infer _Input, infer _Output, infer Context> ? Context : never;

/** The same tools, each of which may give a `Notice` in place of its output. */
export type GuardedTools<Tools extends ToolSet> = {
  [Name in keyof Tools]: Tool<
    InferToolInput<Tools[Name]>,
    InferToolOutput<Tools[Name]> | Notice,
    ContextOf<Tools[Name]>
  >;
};

/** Settings that pass through. Naming them keeps the literal types of those written in place. */
type Others = { model: LanguageModel } & Partial<Prompt> & LanguageModelCallOptions;

/** The settings that `guard` replaces. */
export interface Guarded<Tools extends ToolSet> {
  tools: Tools;
  prepareStep: PrepareStepFunction<Tools>;
  toolApproval: ApprovalHook<Tools>;
  toolCallConcurrency: 1;
}

/**
 * Return a guarded copy of the settings of `generateText`, `streamText` or a `ToolLoopAgent`, for
 * one session and one run at a time.
 */
export async function guard<Tools extends ToolSet, Given extends Others>(
  settings: Given & Settings<Tools>,
  session: Session,
  options: GuardOptions = {},
): Promise<Omit<Given, keyof Guarded<Tools>> & Guarded<GuardedTools<Tools>>> {
  const { unguarded = [], userMessages: _, narrow: __, waitS = 0, ...others } = options;
  checkNoOthers(others);
  checkWait(waitS);
  if (!Array.isArray(unguarded)) throw new TypeError("`unguarded` must be a list of tools' names");
  if ("generate" in settings) throw new TypeError("guard an agent's settings, and not the agent");
  if (settings.prepareStep && hooks.has(settings.prepareStep)) {
    throw new TypeError("these settings are guarded already; pass the original ones");
  }
  const { prompt, sessionKey } = await promptAndKey(session, { allTools: true });
  const gate = new Gate(session, new Seal(sessionKey), settings as Settings, options);
  await gate.addTools(new Offer(prompt));
  const { tools, prepareStep, toolApproval } = gate;
  hooks.add(prepareStep);
  return { ...settings, tools, prepareStep, toolApproval, toolCallConcurrency: 1 } as never;
}

const hooks = new WeakSet<object>();

/**
 * The id of the decision that an approval request waits for. Unset for the host's own approval.
 * It takes a `tool-approval-request` part, or the `approval` of a UI message's tool part.
 */
export function reviewId(request: { reason?: string; requestReason?: string }): string | undefined {
  return reviewIn(request.requestReason ?? request.reason)?.decisionId;
}
