/**
 * The calls of one reply, which are answered in the model's order.
 *
 * The SDK asks whether each call needs an approval before it runs any, and only then can a call
 * stop the run. But a call's verdict depends on the calls before it. So when a call would not be
 * allowed as things stand, the earlier ones are run at once, and the SDK later gets their answers.
 */

import type { Decision } from "../decisions.js";
import {
  type Answer,
  canonical,
  type Dispatcher,
  type ModelCall,
  requestIdOf,
  type ToolRunner,
} from "../dispatcher.js";
import { ReportError, SidecarError } from "../errors.js";
import { isSameJson } from "../values.js";
import type { Mark, OpenedReview } from "./marks.js";
import type { WrittenCall } from "./replies.js";

const CUT_OFF =
  "Your output was cut off or stopped early, so this call was not made. Send it in full.";
const SKIPPED =
  "This call was not made, because an earlier one had to wait for a person. Make it again.";
const ALONE = "This call was not made, because it needs an approval. Make it again, on its own.";

/** A resumed call's review has no answer yet, or the agent is paused. Resume again later. */
export class ReviewPending extends Error {
  override readonly name = "ReviewPending";

  constructor(readonly decision: Decision) {
    const approver = decision.awaitsUser ? "the user" : "a reviewer";
    const cause = decision.approved ? "the agent is paused" : `${approver} has not answered`;
    super(`the review ${decision.decisionId} is still open, because ${cause}; resume again later`);
  }
}

/** A tool's body for one call, and the signal that cancels it. */
export type Runner = () => Promise<{ tool: ToolRunner; signal: AbortSignal | undefined }>;

interface Entry {
  call: ModelCall;
  mark: Mark;
  /** Set once the SDK has parsed the call. One that it refuses never gets so far. */
  parsed?: boolean;
  /** Set if the call is to run in this step. */
  runner?: Runner;
  proposed?: Answer;
  answer?: Promise<Answer | string>;
}

export class Turn {
  /** Why the run must end: the sidecar gave no answer. The SDK would only tell the model. */
  failure: Error | undefined;
  readonly #dispatcher: Dispatcher;
  readonly #entries = new Map<string, Entry>();
  #waitsFor: "review" | "host" | undefined;

  /** A turn is `resumed` when its calls come from the conversation, with their approvals. */
  constructor(
    dispatcher: Dispatcher,
    readonly resumed: boolean,
  ) {
    this.#dispatcher = dispatcher;
  }

  has(id: string): boolean {
    return this.#entries.has(id);
  }

  add({ id, action, text, mark }: WrittenCall): void {
    const { origin, position, hasBackend, riskAssessment } = mark;
    const call = { origin, position, hasBackend, riskAssessment, action, paramsJson: text };
    this.#entries.set(id, { call, mark });
  }

  /**
   * Take a call as its tool would get it: parsed, repaired, and with the schema's defaults.
   * `isBound` says whether `action` has a backend, in case it is not the one that the model named.
   */
  parse(id: string, action: string, input: unknown, isBound: boolean): void {
    const entry = this.#entry(id);
    const { exactJson } = entry.mark;
    const isExact = exactJson !== undefined && isSameJson(JSON.parse(exactJson), input);
    const paramsJson = isExact ? exactJson : canonical(input);
    // The sidecar takes an assessment among the params or beside them, but not both.
    const isAmong = Object.hasOwn(Object(input), "risk_assessment");
    const riskAssessment = isAmong ? undefined : entry.mark.riskAssessment;
    const hasBackend = action === entry.mark.action ? entry.mark.hasBackend : isBound;
    entry.call = { ...entry.call, action, paramsJson, riskAssessment, hasBackend };
    entry.parsed = true;
  }

  /** Whether a call is answered without being proposed, so that it needs nobody's approval. */
  skips(id: string): boolean {
    const entry = this.#entry(id);
    if (entry.mark.cutOff) entry.answer = Promise.resolve(CUT_OFF);
    else if (this.#waitsFor === "review") entry.answer = Promise.resolve(SKIPPED);
    return entry.answer !== undefined;
  }

  /**
   * Put a new call in line, and return the review that the run must stop for, if any.
   * A call without a `runner` waits for the host's own approval.
   */
  async admit(
    id: string,
    runner?: Runner,
  ): Promise<(OpenedReview & { words: string }) | undefined> {
    const entry = this.#entry(id);
    // An open review would make an earlier call BUSY when the host approves that.
    const canStop = this.#dispatcher.waitS === 0 && !this.#waitsFor;
    const review = canStop ? await this.#openReview(entry) : undefined;
    if (review) this.#waitsFor = "review";
    else if (runner) entry.runner = runner;
    else this.#waitsFor = "host";
    const requestId = requestIdOf(entry.call);
    return review && { decisionId: review.decisionId, requestId, words: review.message };
  }

  /** Check that a resumed call can be answered. The host's approval never answers its review. */
  async readmit(id: string, review: OpenedReview | undefined): Promise<void> {
    if (!review) return;
    // An edited call is decided afresh.
    if (review.requestId !== requestIdOf(this.#entry(id).call)) {
      return this.#dispatcher.withdraw(review.decisionId);
    }
    const pending = await this.#dispatcher.pending(review.decisionId);
    if (pending && this.#dispatcher.waitS === 0) throw new ReviewPending(pending);
  }

  /** Answer a call, once. Text stands for a call that was not made. */
  async answer(id: string, runner: Runner): Promise<Answer | string> {
    const entry = this.#entry(id);
    await this.catchUp(entry);
    entry.answer ??= this.#run(entry, runner);
    return entry.answer;
  }

  /** Answer the calls before `last` that are due, and record those that the SDK refused. */
  async catchUp(last?: Entry): Promise<void> {
    for (const entry of this.#entries.values()) {
      if (entry === last) break;
      if (entry.runner) entry.answer ??= this.#run(entry, entry.runner);
      if (!entry.parsed && !entry.mark.cutOff) {
        entry.answer ??= this.#watched(async () => {
          if (this.#waitsFor !== "review") await this.#dispatcher.refuse(entry.call);
          return "";
        });
      }
      // The SDK gets a tool's error when it asks for that call's answer.
      await entry.answer?.catch(() => {});
    }
  }

  async #openReview(entry: Entry): Promise<Decision | undefined> {
    const dispatcher = this.#dispatcher;
    if ((await dispatcher.trial(entry.call)) === "allow") return undefined;
    await this.catchUp(entry);
    if (this.failure) throw this.failure;
    if ((await dispatcher.trial(entry.call)) !== "review") return undefined;
    const proposed = await dispatcher.propose(entry.call);
    const { verdict, decisionId } = proposed.decision;
    if (verdict === "review") return dispatcher.pending(decisionId);
    // The facts have changed since the trial.
    entry.proposed = proposed;
    return undefined;
  }

  #run(entry: Entry, runner: Runner): Promise<Answer | string> {
    const [{ call }, dispatcher] = [entry, this.#dispatcher];
    return this.#watched(async () => {
      if (entry.mark.cutOff) return CUT_OFF;
      const { tool, signal } = await runner();
      if (!entry.proposed) signal?.throwIfAborted();
      const proposed = entry.proposed ?? (await dispatcher.propose(call));
      const answer = await dispatcher.settle(call, proposed, tool, signal);
      if (answer.decision.verdict !== "review") return answer;
      // The run cannot stop for it any more, and an open review would make later calls BUSY.
      await dispatcher.withdraw(answer.decision.decisionId);
      if (dispatcher.waitS === 0) return ALONE;
      const approver = answer.decision.awaitsUser ? "the user" : "a reviewer";
      return `\`${call.action}\` did not run: it needs ${approver}'s approval, and has none.`;
    });
  }

  async #watched<T>(work: () => Promise<T>): Promise<T> {
    if (this.failure) throw this.failure;
    try {
      return await work();
    } catch (error) {
      if (error instanceof SidecarError || error instanceof ReportError) this.failure = error;
      throw error;
    }
  }

  #entry(id: string): Entry {
    const entry = this.#entries.get(id);
    if (entry) return entry;
    const advice =
      "give `prepareStep` and `toolApproval` to `guard`, keep each call's `providerOptions`, and resume in the same session";
    throw new Error(`the call ${id} does not come from the guarded model; ${advice}`);
  }
}
