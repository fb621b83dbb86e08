/** A model's reply, whole or streamed: its calls get their marks, and one part keeps the note. */

import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { LanguageModelMiddleware } from "ai";
import { parse } from "../json.js";
import type { Offer } from "../offers.js";
import { isObject } from "../values.js";
import type { Mark } from "./marks.js";
import type { Request } from "./requests.js";
import type { Seal } from "./seal.js";

type Returned<Hook extends "wrapGenerate" | "wrapStream"> = Awaited<
  ReturnType<NonNullable<LanguageModelMiddleware[Hook]>>
>;
export type Generated = Returned<"wrapGenerate">;
export type Chunk = Returned<"wrapStream">["stream"] extends ReadableStream<infer C> ? C : never;
type ToolCall = Extract<Chunk, { type: "tool-call" }>;
type Metadata = ToolCall["providerMetadata"];
type FinishReason = Generated["finishReason"];

// A provider may read a reason that it does not know as "stop", so the vendor's own is tested too.
const GOOD_REASON =
  /^(stop|completed?|tool[_-]?calls?|function_call|end_?turn|tool_?use|eos(_token)?)$/i;

/** A call as the model wrote it. */
export interface WrittenCall {
  id: string;
  action: string;
  text: string;
  mark: Mark;
}

/** Converts one reply. Once it has ended, `onCall` gets each call that the host has to answer. */
export class Reply {
  readonly #onCall: (call: WrittenCall) => void;
  readonly #origin = randomUUID();
  readonly #offer: Offer;
  readonly #seal: Seal;
  readonly #usedIds: Set<string>;
  #note: string;
  #position = 0;

  constructor(
    { prompt }: Request,
    offer: Offer,
    seal: Seal,
    note: string,
    onCall: (call: WrittenCall) => void,
  ) {
    const parts = prompt.flatMap((message) =>
      message.role === "assistant" ? message.content : [],
    );
    this.#usedIds = new Set(
      parts.map((part) => (part.type === "tool-call" ? part.toolCallId : "")),
    );
    [this.#offer, this.#seal, this.#note, this.#onCall] = [offer, seal, note, onCall];
  }

  whole(generated: Generated): Generated {
    const content = generated.content.map((part) => {
      if (part.type === "text" && part.text) return this.#keeping(part);
      if (part.type !== "tool-call" || part.providerExecuted) return part;
      const toolCallId = this.#unique(part.toolCallId);
      return this.#marked({ ...part, toolCallId }, generated.finishReason);
    });
    return { ...generated, content };
  }

  /** Only the end of a stream tells whether its calls are whole, so they are held until then. */
  streamed(): TransformStream<Chunk, Chunk> {
    const held: Chunk[] = [];
    // By the provider's ids: the ids of the calls that have begun, and the metadata of each text.
    const begun = new Map<string, string>();
    const texts = new Map<string, { metadata: Metadata; empty: boolean }>();

    const converted = (chunk: Chunk): Chunk => {
      switch (chunk.type) {
        case "tool-input-start":
        case "tool-input-delta":
        case "tool-input-end":
          if (chunk.type === "tool-input-start" && !chunk.providerExecuted) {
            begun.set(chunk.id, this.#unique(chunk.id));
          }
          return { ...chunk, id: begun.get(chunk.id) ?? chunk.id };
        case "tool-call": {
          if (chunk.providerExecuted) return chunk;
          const toolCallId = begun.get(chunk.toolCallId) ?? this.#unique(chunk.toolCallId);
          begun.delete(chunk.toolCallId);
          return { ...chunk, toolCallId };
        }
        case "text-start":
        case "text-delta":
        case "text-end": {
          // The SDK keeps only the last metadata that a text was given.
          const { metadata, empty = true } = texts.get(chunk.id) ?? {};
          const providerMetadata = chunk.providerMetadata ?? metadata;
          const adds = chunk.type === "text-delta" && chunk.delta !== "";
          texts.set(chunk.id, { metadata: providerMetadata, empty: empty && !adds });
          if (chunk.type !== "text-end" || empty) return chunk;
          return this.#keeping({ ...chunk, providerMetadata });
        }
        default:
          return chunk;
      }
    };
    const release = (output: TransformStreamDefaultController<Chunk>, reason?: FinishReason) => {
      for (const chunk of held.splice(0)) {
        const isOwnCall = chunk.type === "tool-call" && !chunk.providerExecuted;
        output.enqueue(isOwnCall ? this.#marked(chunk, reason) : chunk);
      }
    };
    return new TransformStream({
      transform(raw, output) {
        const chunk = converted(raw);
        if (chunk.type === "finish") release(output, chunk.finishReason);
        // A later call's input may pass the calls that are held, but nothing else changes order.
        const passes = /^(tool-input-|raw|error)/.test(chunk.type);
        const waits = passes ? held.some(({ type }) => type !== "tool-call") : held.length > 0;
        if (waits || (chunk.type === "tool-call" && !chunk.providerExecuted)) held.push(chunk);
        else output.enqueue(chunk);
      },
      flush: (output) => release(output),
    });
  }

  /** The SDK tells calls apart by their ids, which some models repeat. */
  #unique(id: string): string {
    const unique = id && !this.#usedIds.has(id) ? id : `call_${randomUUID().replaceAll("-", "")}`;
    this.#usedIds.add(unique);
    return unique;
  }

  #marked(call: ToolCall, reason: FinishReason | undefined): ToolCall {
    const { toolCallId: id, toolName: action } = call;
    const text = call.input.trim() || "{}";
    const hasBackend = this.#offer.hasBackend(action);
    const mark: Mark = { origin: this.#origin, position: this.#position++, action, hasBackend };
    if (!(isFinished(reason) || this.#offer.leavesUnchanged(action))) mark.cutOff = true;
    const params = parsed(text);
    if (typeof params?.risk_assessment === "string") mark.riskAssessment = params.risk_assessment;
    if (hasBackend && params && !isDeepStrictEqual(params, JSON.parse(text))) mark.exactJson = text;
    this.#onCall({ id, action, text, mark });
    const statelatch = { call: this.#seal.close(`call ${id}`, mark) };
    const providerMetadata = { ...call.providerMetadata, statelatch };
    return this.#keeping({ ...call, providerMetadata });
  }

  /** A part with the note in its metadata, unless an earlier part has that. */
  #keeping<Part extends { providerMetadata?: Metadata }>(part: Part): Part {
    if (!this.#note) return part;
    const note = this.#seal.close("note", this.#note);
    const statelatch = { ...part.providerMetadata?.statelatch, note };
    this.#note = "";
    return { ...part, providerMetadata: { ...part.providerMetadata, statelatch } };
  }
}

/** A reply that is said in the model's place. */
export function said(text: string): Generated {
  const usage = {
    inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
    outputTokens: { total: 0, text: 0, reasoning: 0 },
  };
  const finishReason = { unified: "stop", raw: undefined } as const;
  return { content: [{ type: "text", text }], finishReason, usage, warnings: [] };
}

/** The same, as a stream. */
export function saidInChunks(text: string): Chunk[] {
  const [{ finishReason, usage }, id] = [said(text), randomUUID()];
  return [
    { type: "stream-start", warnings: [] },
    { type: "text-start", id },
    { type: "text-delta", id, delta: text },
    { type: "text-end", id },
    { type: "finish", finishReason, usage },
  ];
}

function isFinished(reason: FinishReason | undefined): boolean {
  const isKnown = reason?.unified === "stop" || reason?.unified === "tool-calls";
  return isKnown && (!reason.raw || GOOD_REASON.test(reason.raw));
}

function parsed(text: string): Record<string, unknown> | undefined {
  try {
    // `parse` would take a large integer with leading zeros.
    JSON.parse(text);
    const value = parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
