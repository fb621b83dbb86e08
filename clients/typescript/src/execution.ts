/** Actions that the sidecar runs itself. */

import { timestampDate } from "@bufbuild/protobuf/wkt";
import { type Decision, enforced, type Outcome, withEditNote, withoutGrant } from "./decisions.js";
import { untilAnswered } from "./reviews.js";
import { agent, type Transport } from "./transport.js";
import type { AskUser } from "./user-reviews.js";
import * as pb from "./v1.js";

/** What came of a proposal, and of its backend's call if the sidecar made one. */
export interface Execution {
  readonly decision: Decision;
  /** Ready to hand to the model: why the action did not run, how it failed, or what it returned. */
  readonly message: string;
  /** Unset when the action did not run. */
  readonly outcome: Outcome | undefined;
  /** What the backend returned, masked. Unset unless the action succeeded. */
  readonly text: string | undefined;
  /** The backend could not answer, so `text` is an earlier result. */
  readonly stale: boolean;
  /** The session waits for a person: stop, and tell the user. */
  readonly held: boolean;
}

export async function resumeExecution(
  transport: Transport,
  decisionId: string,
  waitS: number,
  askUser?: AskUser,
): Promise<Execution> {
  const proposal = { case: "decisionId", value: decisionId } as const;
  const request = { proposal, entityView: pb.EntityView.NONE };
  const reply = await untilAnswered(transport, waitS, askUser, (asksUser, ...times) =>
    transport.claim(agent.execute, { ...request, asksUser }, ...times),
  );
  return execution(reply);
}

export function execution(reply: pb.ExecuteResponse): Execution {
  const decision = withoutGrant(reply.decision);
  const { outcome } = decision;
  const message = [summary(decision, reply), ...enforced(reply.findings)].join("\n");
  return {
    decision,
    message: outcome ? withEditNote(message, decision) : message,
    outcome,
    text: outcome === "succeeded" ? reply.resultText : undefined,
    stale: reply.stale,
    held: reply.session?.hold !== undefined,
  };
}

function summary({ action, outcome, message }: Decision, reply: pb.ExecuteResponse): string {
  if (outcome === undefined) return message;
  if (outcome === "failed") return `\`${action}\` failed. ${reply.error}`;
  if (outcome === "unknown") return `Nobody knows whether \`${action}\` ran. ${reply.error}`;
  if (!(reply.stale && reply.resultTime)) return reply.resultText;
  const time = timestampDate(reply.resultTime).toISOString().slice(0, 19).replace("T", " ");
  return `${reply.resultText}\nThis result is from ${time} UTC, and may be out of date.`;
}
