/**
 * The client of a Statelatch sidecar: propose an action, run its grant, report the outcome.
 *
 * `statelatch-client/v1` holds the contract's messages and services, which `connect` calls.
 */

export type { Address } from "./channel.js";
export { Client, type ClientOptions } from "./client.js";
export { currentGrant } from "./current-grant.js";
export type { Decision, Grant, Outcome, Verdict } from "./decisions.js";
export { NoEffect, ReportError, SidecarError } from "./errors.js";
export type { Execution } from "./execution.js";
export { type GuardedOptions, guarded } from "./guarded.js";
export { type Payload, type Typed, typed } from "./payloads.js";
export type { Result, Tool } from "./runner.js";
export type { ProposalOptions, Session, ToolFormat } from "./session.js";
export { connect, type Stub } from "./stubs.js";
export type { AskUser, UserAnswer, UserReview } from "./user-reviews.js";
