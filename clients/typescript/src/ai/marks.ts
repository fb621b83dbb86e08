/**
 * What the adapter keeps in a conversation, so that any process can go on with it.
 *
 * A browser may hold the conversation, so marks are sealed. A review's id is not, and serves only to
 * ask the sidecar.
 */

import type { ModelMessage } from "ai";
import type { Seal } from "./seal.js";

/** Kept in the provider metadata of a model's call, and never sent to a provider. */
export type Mark = {
  /** As in `ModelCall`. */
  origin: string;
  position: number;
  /** The tool that the model named, and whether that had a backend. */
  action: string;
  hasBackend: boolean;
  riskAssessment?: string;
  /** The reply ended early, so its calls may be incomplete. */
  cutOff?: boolean;
  /** For a backend, arguments with an integer that the SDK's parser rounds. */
  exactJson?: string;
};

/** A review that stopped a run, and the request that opened it. */
export interface OpenedReview {
  decisionId: string;
  requestId: string;
}

const REVIEW = / \[statelatch ([\w-]+) (\w+)]$/;

/** An approval request's `reason`, which is the one field of it that a host can set. */
export function reasonFor(words: string, { decisionId, requestId }: OpenedReview): string {
  return `${words} [statelatch ${decisionId} ${requestId}]`;
}

export function reviewIn(reason = ""): OpenedReview | undefined {
  const [, decisionId, requestId] = REVIEW.exec(reason) ?? [];
  return decisionId && requestId ? { decisionId, requestId } : undefined;
}

/** The last message of the model's: the marks of its calls, and the reviews that they opened. */
export function lastReply(messages: ModelMessage[], seal: Seal) {
  const content = messages.findLast((message) => message.role === "assistant")?.content;
  const marks = new Map<string, Mark | undefined>();
  const reviews = new Map<string, OpenedReview>();
  for (const part of Array.isArray(content) ? content : []) {
    if (part.type === "tool-call") {
      const sealed = part.providerOptions?.statelatch?.call;
      marks.set(part.toolCallId, seal.open(`call ${part.toolCallId}`, sealed));
    } else if (part.type === "tool-approval-request") {
      const review = reviewIn(part.reason);
      if (review) reviews.set(part.toolCallId, review);
    }
  }
  return { marks, reviews };
}
