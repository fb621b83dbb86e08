/** A review from the host's side: wait for its answers, and claim its grant. */

import { randomUUID } from "node:crypto";
import { type Decision, withGrant } from "./decisions.js";
import { hasReason } from "./errors.js";
import { agent, nowS, type Transport } from "./transport.js";
import { type AskUser, ask, getReview } from "./user-reviews.js";
import * as pb from "./v1.js";

const LONGEST_WAIT_S = 3600;
// While the user leaves a review open, no claim can tell when it is edited, so the client looks.
const EDIT_POLL_S = 2;

/** Whether a claim could get a grant. A repeated proposal may find its review approved already. */
export function isWorthClaiming(decision: pb.Decision, waitS: number, askUser?: AskUser): boolean {
  if (decision.verdict !== pb.Verdict.REVIEW) return false;
  return waitS > 0 || decision.approved || (decision.awaitsUser && askUser !== undefined);
}

/** Claim a review's grant. It goes to one request id, which only this call knows. */
export async function claim(
  transport: Transport,
  decisionId: string,
  waitS: number,
  askUser?: AskUser,
): Promise<Decision> {
  const request = { decisionId, requestId: randomUUID() };
  const { decision } = await untilAnswered(transport, waitS, askUser, (asksUser, ...times) =>
    transport.claim(agent.claimGrant, { ...request, asksUser }, ...times),
  );
  return withGrant(decision, { own: true });
}

/**
 * Repeat a claim until the review ends or `waitS` is up.
 *
 * The user is asked once about each version that awaits them. Their time is not part of `waitS`.
 */
export async function untilAnswered<Reply extends { decision?: pb.Decision }>(
  transport: Transport,
  waitS: number,
  askUser: AskUser | undefined,
  claimOnce: (asksUser: boolean, endS: number, longestS: number) => Promise<Reply>,
): Promise<Reply> {
  let [endS, askedVersion, leftOpen] = [nowS() + waitS, 0, false];
  // The sidecar ends one wait after an hour, or when it stops, so there may be several.
  for (;;) {
    const asksUser = askUser !== undefined && !leftOpen;
    const reply = await claimOnce(asksUser, endS, leftOpen ? EDIT_POLL_S : LONGEST_WAIT_S);
    const { decision } = reply;
    leftOpen = false;
    if (askUser && decision?.awaitsUser) {
      const review = await getReview(transport, decision.sessionId, decision.decisionId);
      leftOpen = review.version === askedVersion;
      if (!leftOpen) {
        askedVersion = review.version;
        const beganS = nowS();
        await ask(transport, review, askUser);
        endS += nowS() - beganS;
        continue;
      }
    }
    if (decision?.verdict !== pb.Verdict.REVIEW || nowS() >= endS) return reply;
  }
}

/** End a review, unless it has given its grant or the sidecar no longer has it. */
export async function withdrawIfOpen(transport: Transport, decisionId: string): Promise<void> {
  try {
    await transport.call(agent.withdraw, { decisionId });
  } catch (error) {
    if (!hasReason(error, "NOT_UNDER_REVIEW", "DECISION_NOT_FOUND")) throw error;
  }
}
