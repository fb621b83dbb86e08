/** Answering a model's calls, however often a framework asks. */

import { createHash } from "node:crypto";
import { type Decision, type Grant, withEditNote, withoutGrant } from "./decisions.js";
import { hasReason, NoEffect } from "./errors.js";
import { resumeExecution } from "./execution.js";
import { parse, stringify } from "./json.js";
import { claim, withdrawIfOpen } from "./reviews.js";
import { remarks, run } from "./runner.js";
import { Session } from "./session.js";
import { agent, type Transport } from "./transport.js";
import { type AskUser, ask } from "./user-reviews.js";
import { EntityView, Verdict } from "./v1.js";
import { isObject, outputText } from "./values.js";

/** An id that every process derives alike. Content needs a random part as its salt. */
export function digest(...parts: unknown[]): string {
  return createHash("sha256").update(stringify(parts)).digest("hex").slice(0, 32);
}

/** Params as text that is the same after a store, such as `jsonb`, has reordered their keys. */
export function canonical(params: unknown): string {
  const sorted = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(sorted);
    if (!isObject(value)) return value;
    const names = Object.keys(value).sort();
    return Object.fromEntries(names.map((name) => [name, sorted(value[name])]));
  };
  const text = stringify(params);
  try {
    return stringify(sorted(parse(text)));
  } catch {
    // NaN or Infinity, which is for the sidecar to refuse.
    return text;
  }
}

/** One call of a model's message. It has the same request id however often it is answered. */
export interface ModelCall {
  /** Identifies the message. It salts the params in the request id, so it is never sent. */
  origin: string;
  position: number;
  action: string;
  paramsJson: string;
  /** As of the prompt that the model answered, so that every attempt sends the same request. */
  hasBackend: boolean;
  riskAssessment?: string;
  /** Starts the request id, for a call that no saved message identifies. */
  nonce?: string;
}

export function requestIdOf({
  origin,
  position,
  action,
  paramsJson,
  nonce = "",
}: ModelCall): string {
  return nonce + digest(origin, position, action, paramsJson);
}

/** What to hand the model: the tool's output, if it has returned, and then `message`. */
export interface Answer {
  decision: Decision;
  message: string;
  /** If `maskedText` is set, the model gets that in place of `value`. */
  output?: { value: unknown; text: string; maskedText: string | undefined };
}

/** An answer as text. */
export function textOf({ output, message }: Answer): string {
  return [output?.maskedText ?? output?.text, message].filter(Boolean).join("\n");
}

export type ToolRunner = (grant: Grant) => unknown;

/** Proposes the calls of one session's model, and runs each grant once. */
export class Dispatcher {
  readonly #session: Session;
  readonly #transport: Transport;
  readonly #askUser: AskUser | undefined;

  constructor(
    session: Session,
    readonly waitS: number,
  ) {
    const { transport, askUser } = Session.connectionOf(session);
    // This one never asks the user, so that a review can be opened and left unclaimed.
    this.#session = new Session(transport, undefined, session.sessionId);
    [this.#transport, this.#askUser] = [transport, askUser];
  }

  /** The verdict that a call would get now. Nothing is recorded. */
  async trial(call: ModelCall) {
    const options = { validateOnly: true, riskAssessment: call.riskAssessment };
    return (await this.#session.propose(call.action, call.paramsJson, options)).verdict;
  }

  /** Propose a call. If it is allowed, a backend has run it, or the decision has its grant. */
  async propose(call: ModelCall): Promise<{ decision: Decision; message: string }> {
    const { action, paramsJson, origin, riskAssessment } = call;
    const options = { requestId: requestIdOf(call), turnId: digest(origin), riskAssessment };
    if (call.hasBackend) return this.#session.execute(action, paramsJson, options);
    const decision = await this.#session.propose(action, paramsJson, options);
    return { decision, message: decision.message };
  }

  /** Go on with a call that was proposed: wait for its review, run its tool, and report. */
  async settle(
    call: ModelCall,
    proposed: Answer,
    tool: ToolRunner,
    signal?: AbortSignal,
  ): Promise<Answer> {
    const answer = await this.#afterReview(call, proposed, signal);
    const { decision } = answer;
    if (decision.verdict !== "allow" || call.hasBackend) return answer;
    if (!decision.grant) return this.#repeated(decision);

    let value: unknown;
    const body = async (grant: Grant) => {
      if (signal?.aborted) throw new NoEffect("The run was cancelled before this call was made.");
      value = await tool(grant);
      return outputText(value);
    };
    const result = await run(this.#transport, decision, body, { forModel: true, signal });
    if (result.value === undefined) return { decision, message: result.message };
    const output = { value, text: result.value, maskedText: result.report?.maskedText };
    return { decision, message: remarks(result), output };
  }

  /** Record a call that the host cannot run. A denial counts against it, and a grant fails. */
  async refuse(call: ModelCall): Promise<void> {
    // To propose a backend's action is to run it, and nobody should review what cannot run.
    if (call.hasBackend || (await this.trial(call)) === "review") return;
    const proposed = await this.propose(call);
    if (proposed.decision.verdict === "review") return this.withdraw(proposed.decision.decisionId);
    await this.settle(call, proposed, () => {
      throw new NoEffect(`\`${call.action}\` did not run: no tool takes these params.`);
    });
  }

  /** Ask the user if a review awaits them. Returns the review if its call must still wait. */
  async pending(decisionId: string): Promise<Decision | undefined> {
    let decision = await this.#ownDecision(decisionId);
    if (decision?.awaitsUser && this.#askUser) {
      await ask(this.#transport, await this.#session.getUserReview(decisionId), this.#askUser);
      decision = await this.#ownDecision(decisionId);
    }
    const canRun = decision?.approved && decision.reason !== "AGENT_PAUSED";
    return decision?.verdict === "review" && !canRun ? decision : undefined;
  }

  /** End a review if it is still open. Until then, other calls would be `BUSY`. */
  async withdraw(decisionId: string): Promise<void> {
    if ((await this.#ownDecision(decisionId))?.verdict !== "review") return;
    await withdrawIfOpen(this.#transport, decisionId);
  }

  /** The request ids of the open reviews, and of the review `known` even if it was refused. */
  async reviewedRequests(known?: string): Promise<string[]> {
    const request = { sessionId: this.#session.sessionId, entityView: EntityView.NONE };
    const { session } = await this.#transport.call(agent.getSession, request);
    const ids = new Set([...(session?.openDecisionIds ?? []), ...(known ? [known] : [])]);
    const decisions = await Promise.all([...ids].map((id) => this.#stored(id)));
    return decisions.flatMap((each) =>
      each && each.verdict !== Verdict.ALLOW ? each.requestId : [],
    );
  }

  async #ownDecision(decisionId: string): Promise<Decision | undefined> {
    const decision = await this.#stored(decisionId);
    return decision && withoutGrant(decision);
  }

  /** A decision of this session. Its id may come from a browser, and so be anyone's. */
  async #stored(decisionId: string) {
    try {
      const { decision } = await this.#transport.call(agent.getDecision, { decisionId });
      return decision?.sessionId === this.#session.sessionId ? decision : undefined;
    } catch (error) {
      if (hasReason(error, "DECISION_NOT_FOUND")) return undefined;
      throw error;
    }
  }

  async #afterReview(call: ModelCall, proposed: Answer, signal?: AbortSignal): Promise<Answer> {
    const { verdict, decisionId } = proposed.decision;
    if (verdict !== "review" || signal?.aborted) return proposed;
    // Withdrawing ends the wait. If the sidecar cannot be told, the claim fails too.
    const giveUp = () => withdrawIfOpen(this.#transport, decisionId).catch(() => {});
    signal?.addEventListener("abort", giveUp);
    try {
      const review = [this.#transport, decisionId, this.waitS, this.#askUser] as const;
      if (call.hasBackend) return await resumeExecution(...review);
      const decision = await claim(...review);
      return { decision, message: decision.message };
    } finally {
      signal?.removeEventListener("abort", giveUp);
    }
  }

  /** Answer a call whose grant went to an earlier attempt, so that the tool must not run. */
  async #repeated(decision: Decision): Promise<Answer> {
    const { action, outcome, decisionId } = decision;
    if (outcome === undefined) {
      // Left open, it would make every later call BUSY. A late report still settles it.
      const why = "The host was restarted, or lost the sidecar's reply, before it could report.";
      await this.#session.reportUnknown(decisionId, why);
    }
    const text =
      outcome === undefined || outcome === "unknown"
        ? `Nobody knows whether \`${action}\` took effect.`
        : `\`${action}\` has run already, and ${outcome}. Its output was not kept.`;
    return { decision, message: withEditNote(text, decision) };
  }
}
