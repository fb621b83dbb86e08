/** Decisions and grants, and the one place where a reply becomes a right to run. */

import { create, type DescMessage, type MessageShape } from "@bufbuild/protobuf";
import { type Any, anyUnpack, timestampDate } from "@bufbuild/protobuf/wkt";
import { parse } from "./json.js";
import * as pb from "./v1.js";

export type Verdict = "allow" | "deny" | "review";
export type Outcome = "succeeded" | "failed" | "unknown";

const VERDICTS: Record<number, Verdict> = {
  [pb.Verdict.ALLOW]: "allow",
  [pb.Verdict.REVIEW]: "review",
};
export const OUTCOMES: Record<number, Outcome> = {
  [pb.Outcome.SUCCEEDED]: "succeeded",
  [pb.Outcome.FAILED]: "failed",
  [pb.Outcome.UNKNOWN]: "unknown",
};
const NOT_GRANTED = "The action was not granted, and did not run.";

/** The right to run `action` once, with `params`. `decisionId` is the idempotency key. */
export class Grant {
  readonly decisionId: string;
  readonly action: string;
  readonly expireTime: Date;
  /** The policy may mask the tool's output, so show a model none of it before it is reported. */
  readonly screened: boolean;
  /** As in `Decision`. */
  readonly editNote: string;
  // Params may hold secrets, so they stay out of logs.
  readonly #params: Record<string, unknown>;
  readonly #paramsJson: string;
  readonly #packed: Any | undefined;

  constructor({ decisionId, editNote }: Decision, grant: pb.Grant) {
    this.decisionId = decisionId;
    this.action = grant.action;
    this.expireTime = grant.expireTime ? timestampDate(grant.expireTime) : new Date(0);
    this.screened = grant.screened;
    this.editNote = editNote;
    this.#params = parse(grant.paramsJson) as Record<string, unknown>;
    this.#paramsJson = grant.paramsJson;
    this.#packed = grant.params;
  }

  /** An integer past `Number.MAX_SAFE_INTEGER` is a `bigint`. */
  get params(): Record<string, unknown> {
    return this.#params;
  }

  /** The params as text, for a backend that takes JSON. */
  get paramsJson(): string {
    return this.#paramsJson;
  }

  /** The params as the action's own message. */
  unpack<S extends DescMessage>(schema: S): MessageShape<S> {
    const params = this.#packed && anyUnpack(this.#packed, schema);
    if (params) return params;
    throw new TypeError(`the params of \`${this.action}\` are not a ${schema.typeName}`);
  }
}

/** The verdict on a proposal or an event. Run an action only when `grant` is set. */
export interface Decision {
  readonly decisionId: string;
  readonly sessionId: string;
  readonly action: string;
  readonly verdict: Verdict;
  /** A `Reason` without its prefix, such as `GUARD_FAILED`. Empty on an allow. */
  readonly reason: string;
  /** Ready to hand to the model. */
  readonly message: string;
  readonly findings: readonly pb.Finding[];
  readonly grant: Grant | undefined;
  readonly duplicate: boolean;
  readonly outcome: Outcome | undefined;
  readonly state: string;
  readonly fingerprint: string;
  readonly allowedActions: readonly string[];
  readonly held: boolean;
  /** The params that were sent and that the grant does not carry, as in `flights[0].price`. */
  readonly removed: readonly string[];
  /** Its review has all its approvals. While the verdict is a review, it waits to be claimed. */
  readonly approved: boolean;
  /** Its review waits for the session's end user. */
  readonly awaitsUser: boolean;
  /** How a person changed the params, to show the model with the result. Empty if nobody did. */
  readonly editNote: string;
}

/** The findings' messages for the model, which is not told what shadow mode finds. */
export function enforced(findings: readonly pb.Finding[]): string[] {
  return findings.filter((each) => !each.shadow).map((each) => each.message);
}

/** A message for the model, followed by how a person changed the params, if one did. */
export function withEditNote(message: string, { editNote }: { editNote: string }): string {
  return editNote ? `${message}\n${editNote}` : message;
}

/** A verdict that this client does not know is a denial, and so is a reply with no decision. */
export function withoutGrant(reply: pb.Decision = create(pb.DecisionSchema)): Decision {
  const verdict = VERDICTS[reply.verdict] ?? "deny";
  return {
    decisionId: reply.decisionId,
    sessionId: reply.sessionId,
    action: reply.action,
    verdict,
    reason: reply.reason ? (pb.Reason[reply.reason] ?? "") : "",
    message: reply.message || (verdict === "allow" ? "" : NOT_GRANTED),
    findings: reply.findings,
    grant: undefined,
    duplicate: reply.duplicate,
    outcome: OUTCOMES[reply.outcome],
    state: reply.state,
    fingerprint: reply.fingerprint,
    allowedActions: reply.allowedActions,
    held: reply.held,
    removed: reply.removed,
    approved: reply.approved,
    awaitsUser: reply.awaitsUser,
    editNote: reply.editNote,
  };
}

/** The decision, with its grant when that is new, or is `own`: given to this call alone. */
export function withGrant(reply: pb.Decision | undefined, { own }: { own: boolean }): Decision {
  const decision = withoutGrant(reply);
  if (decision.verdict !== "allow") return decision;
  if (reply?.grant && (own || !reply.duplicate)) {
    return { ...decision, grant: new Grant(decision, reply.grant), duplicate: false };
  }
  if (decision.duplicate) {
    const outcome = `Its outcome: ${decision.outcome ?? "not reported yet"}.`;
    const message = `This was granted before, and is not run again. ${outcome}`;
    return { ...decision, message: withEditNote(message, decision) };
  }
  return { ...decision, verdict: "deny", message: NOT_GRANTED };
}
