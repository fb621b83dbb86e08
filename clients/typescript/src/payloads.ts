/** Params, event data and results, as the contract carries them. */

import {
  create,
  type DescMessage,
  type JsonValue,
  type MessageInitShape,
  type MessageShape,
  toJson,
} from "@bufbuild/protobuf";
import { anyPack } from "@bufbuild/protobuf/wkt";
import { stringify } from "./json.js";
import type * as pb from "./v1.js";

// Over the 1 MiB that the sidecar takes of each of a report's two texts, and together under the
// 4 MiB that it receives. A longer text thus counts as too long, where gRPC would refuse the report
// and leave the outcome unknown.
const TEXT_BYTES = 1536 * 1024;

/** A Protobuf message with its schema, which the message itself does not carry. */
export class Typed<S extends DescMessage = DescMessage> {
  constructor(
    readonly schema: S,
    readonly message: MessageShape<S>,
  ) {}

  /** Return the message as JSON, so that it can be part of a larger result. */
  toJSON(): JsonValue {
    return toJson(this.schema, this.message, { useProtoFieldName: true });
  }
}

/** Params, event data or a result as a message of the policy's own. */
export function typed<S extends DescMessage>(schema: S, fields: MessageInitShape<S>): Typed<S> {
  return new Typed(schema, create(schema, fields));
}

/** A string is JSON text, as a model writes a call's arguments. */
export type Payload = Typed | object | string | null | undefined;
type FailureKind = "error" | "toolError" | "unknown";
export type Report = Pick<pb.ReportRequest, "report" | "otherText">;

export function params(value: Payload): pb.Call["arguments"] {
  if (value instanceof Typed) return { case: "params", value: packed(value) };
  return { case: "paramsJson", value: asText(value ?? {}) };
}

export function data(value: Payload): pb.SendEventRequest["payload"] {
  if (value instanceof Typed) return { case: "data", value: packed(value) };
  return { case: "dataJson", value: asText(value ?? {}) };
}

export function result(value: unknown): Report {
  if (value instanceof Typed) {
    return { report: { case: "result", value: packed(value) }, otherText: "" };
  }
  return textReport("resultText", asText(value));
}

export function failure(kind: FailureKind, why: string): Report {
  return textReport(kind, sendable(why));
}

export function asText(value: unknown): string {
  return typeof value === "string" ? sendable(value) : stringify(value);
}

/** Protobuf cannot carry a lone surrogate, so it goes as its escape for the sidecar to judge. */
export function sendable(text: string): string {
  return text.replace(/\p{Surrogate}/gu, (half) => `\\u${half.charCodeAt(0).toString(16)}`);
}

/** A report that gRPC can carry. What is cut from `text` is still screened for secrets. */
function textReport(kind: "resultText" | FailureKind, text: string): Report {
  const value = cut(text);
  return { report: { case: kind, value }, otherText: cut(text.slice(value.length)) };
}

function cut(text: string): string {
  if (Buffer.byteLength(text) <= TEXT_BYTES) return text;
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(TEXT_BYTES)).read);
}

function packed({ schema, message }: Typed) {
  return anyPack(schema, message);
}
