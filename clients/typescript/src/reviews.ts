/** A review from the host's side: wait for its answers, and claim its grant. */

import { randomUUID } from "node:crypto";
import { type Decision, withGrant } from "./decisions.js";
import { nowS, type Transport } from "./transport.js";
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

/**
 * Claim until the review ends or `waitS` is up. The grant goes to one request id, which only this
 * call knows.
 *
 * The user is asked once about each version that awaits them. Their time is not part of `waitS`.
 */
export async function claim(
  transport: Transport,
  decisionId: string,
  waitS: number,
  askUser?: AskUser,
): Promise<Decision> {
  const requestId = randomUUID();
  let [endS, askedVersion, leftOpen] = [nowS() + waitS, 0, false];
  // The sidecar ends one wait after an hour, or when it stops, so there may be several.
  for (;;) {
    const request = { decisionId, requestId, asksUser: askUser !== undefined && !leftOpen };
    const decision = await transport.claim(request, endS, leftOpen ? EDIT_POLL_S : LONGEST_WAIT_S);
    leftOpen = false;
    if (askUser && decision?.awaitsUser) {
      const review = await getReview(transport, decision.sessionId, decisionId);
      leftOpen = review.version === askedVersion;
      if (!leftOpen) {
        askedVersion = review.version;
        const beganS = nowS();
        await ask(transport, review, askUser);
        endS += nowS() - beganS;
        continue;
      }
    }
    if (decision?.verdict !== pb.Verdict.REVIEW || nowS() >= endS) {
      return withGrant(decision, { own: true });
    }
  }
}
