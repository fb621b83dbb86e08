/** Reviews that the session's end user answers, through the host. */

import { randomUUID } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { timestampDate } from "@bufbuild/protobuf/wkt";
import { status } from "@grpc/grpc-js";
import { checkNoOthers } from "./checks.js";
import { type Decision, enforced, withoutGrant } from "./decisions.js";
import { hasReason, SidecarError } from "./errors.js";
import { parse } from "./json.js";
import { asText, sendable } from "./payloads.js";
import { agent, type Transport } from "./transport.js";
import * as pb from "./v1.js";

type Params = Record<string, unknown>;

/** What to show the user whose approval a call needs. A model wrote its params: escape them. */
export interface UserReview {
  readonly decisionId: string;
  readonly sessionId: string;
  readonly subject: string;
  /** 1 as proposed, and one more after each edit. An answer is about one version. */
  readonly version: number;
  readonly action: string;
  /** The call in a sentence, or else what the policy says that the action does. It may be empty. */
  readonly summary: string;
  /** The same, as the policy's words and the values by turns, to set each value apart. */
  readonly summaryParts: readonly string[];
  /** As they would run, with secrets masked. */
  readonly params: Params;
  /** What the model proposed. Unset unless a person has edited the params. */
  readonly originalParams: Params | undefined;
  /** Why the call needs an approval: the message of each guard that asks for one. */
  readonly reasons: readonly string[];
  /** Where the values that origin rules tested came from. */
  readonly origins: readonly pb.Sighting[];
  /** The `origins` that an approval with `vouch` vouches for. Show each of them first. */
  readonly vouchable: readonly pb.Sighting[];
  /** What would stop the action even if it were approved now. Empty when nothing would. */
  readonly obstacle: string;
  readonly expireTime: Date;
  /** Where the review stands. */
  readonly decision: Decision;
  /** Why the user's last answer was refused, when `askUser` is called again for that reason. */
  readonly refusal: string;
}

/**
 * The user's answer. An approval's `params` replace the review's: they are whole, and a masked
 * value that is left as shown keeps its value. With `vouch`, the review's `vouchable` values count
 * as the user's own for the rest of the session. The model is told a rejection's comment.
 */
export type UserAnswer =
  | { approve: true; params?: Params | string; vouch?: boolean; comment?: string }
  | { approve: false; comment?: string };

/** Asks the user. Returning nothing leaves the review open. */
export type AskUser = (
  review: UserReview,
) => UserAnswer | undefined | PromiseLike<UserAnswer | undefined>;

/** A review of this session. Its id may come from a browser, and so be anyone's. */
export async function getReview(
  transport: Transport,
  sessionId: string,
  decisionId: string,
): Promise<UserReview> {
  const { review } = await transport.call(agent.getUserReview, { decisionId });
  if (review?.sessionId === sessionId) return userReview(review);
  const message = `the review ${decisionId} belongs to another session than \`${sessionId}\``;
  throw new SidecarError(message, status.PERMISSION_DENIED, "NOT_AN_APPROVER");
}

/** Pass on an answer, and return the review after it. If it came too late, that is the end. */
export async function sendAnswer(
  transport: Transport,
  { sessionId, decisionId, version }: UserReview,
  answer: UserAnswer,
): Promise<UserReview> {
  const request = { requestId: randomUUID(), decisionId, version, ...checked(answer) };
  try {
    return userReview((await transport.call(agent.answerUserReview, request)).review);
  } catch (error) {
    if (!hasReason(error, "ALREADY_RESOLVED")) throw error;
    return getReview(transport, sessionId, decisionId);
  }
}

/**
 * Ask the user about one version of a review, and again after each edit that is refused.
 *
 * A callback that repeats a refused edit would never end, so that counts as no answer.
 */
export async function ask(transport: Transport, first: UserReview, askUser: AskUser) {
  const { sessionId, decisionId, version } = first;
  const refused = new Set<string | undefined>();
  for (let review = first; review.version === version && review.decision.awaitsUser; ) {
    const answer = await askUser({ ...review });
    if (answer === undefined || answer === null) return;
    const refusal = await tryAnswer(transport, review, answer);
    const { paramsJson } = checked(answer);
    if (!refusal || refused.has(paramsJson)) return;
    refused.add(paramsJson);
    // The callback may have changed the params that it was given.
    review = { ...(await getReview(transport, sessionId, decisionId)), refusal };
  }
}

/** Return why the answer was refused, if it was. One to an earlier version is dropped. */
async function tryAnswer(transport: Transport, review: UserReview, answer: UserAnswer) {
  try {
    await sendAnswer(transport, review, answer);
  } catch (error) {
    if (hasReason(error, "CHANGE_REFUSED", "INVALID_REQUEST")) {
      const why = error.message.replace(/^\w+ failed: /, "");
      return `${why.charAt(0).toUpperCase()}${why.slice(1)}.`;
    }
    if (!hasReason(error, "REVIEW_CHANGED")) throw error;
  }
  return "";
}

/** An answer as the request's fields. A misspelt `params` must not approve the old ones. */
function checked(answer: UserAnswer) {
  if (typeof answer?.approve !== "boolean") {
    throw new TypeError("the user's answer must be { approve: true } or { approve: false }");
  }
  const { approve, comment, params, vouch, ...others } = {
    params: undefined,
    vouch: false,
    ...answer,
  };
  checkNoOthers(others);
  const paramsJson = approve && params != null ? asText(params) : undefined;
  return {
    approve,
    comment: sendable(comment ?? ""),
    paramsJson,
    vouch: approve && vouch === true,
  };
}

function reasonsIn(findings: pb.Finding[] = []): string[] {
  return enforced(findings.filter((each) => each.effect === pb.Effect.REVIEW));
}

function userReview(review: pb.Review = create(pb.ReviewSchema)): UserReview {
  const { decisionId, sessionId, subject, version, action, origins, original } = review;
  const reasons = reasonsIn(review.findings);
  return {
    decisionId,
    sessionId,
    subject,
    version,
    action,
    summary: review.summary || review.description,
    summaryParts: review.summary ? review.summaryParts : [review.description],
    params: parse(review.paramsJson || "{}") as Params,
    originalParams: original && (parse(original.paramsJson || "{}") as Params),
    // The approvers of a guard that the model's params failed are still asked after an edit.
    reasons: reasons.length > 0 ? reasons : reasonsIn(original?.findings),
    origins,
    vouchable: review.vouchable,
    obstacle: review.obstacle?.message ?? "",
    expireTime: review.expireTime ? timestampDate(review.expireTime) : new Date(0),
    decision: withoutGrant(review.decision),
    refusal: "",
  };
}
