/**
 * Gathering a client's concurrent calls into `Batch` requests, which cost the sidecar far less.
 *
 * While fewer than two requests are in flight, a call goes at the end of the event loop's pass.
 * Otherwise it goes when a request returns, when its batch is full, or after 5 ms.
 */

import type { DescField, DescMessage, DescMethod, MessageShape } from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { Client, status } from "@grpc/grpc-js";
import type { Channel, Method } from "./channel.js";
import { SidecarError } from "./errors.js";
import * as pb from "./v1.js";

// A larger batch saves little more, and its callers wait longer. A sidecar receives at most 4 MiB.
const MAX_CALLS = 64;
const MAX_CALL_BYTES = 16 * 1024;
const MAX_IN_FLIGHT = 2;
const MAX_DELAY_MS = 5;
// These may wait for a backend or a person, and a batch is answered only when all of it is.
const SLOW = ["execute", "claimGrant"];

/** A call that has not been sent. `ALONE` tells its caller to send it. */
interface Call {
  member: DescField;
  request: Uint8Array;
  deadlineMs: number;
  settle(answer: pb.BatchResult | undefined | typeof ALONE): void;
}
const ALONE = Symbol("alone");

/** Whether a call may go in a batch. */
export function canShare(method: DescMethod, request: Uint8Array): boolean {
  // OpenTelemetry wraps this to send each call's own trace context, which no batch can do.
  const traced = "__wrapped" in Client.prototype.makeUnaryRequest;
  return !SLOW.includes(method.localName) && request.length <= MAX_CALL_BYTES && !traced;
}

/** Whether a model's output may be free text, which waits for the sidecar's classifier. */
export function mayBeProse(output: string): boolean {
  return output.includes('"role"') || !/^\s*(\{|```)/.test(output);
}

/** The calls of one channel. */
export class Batcher {
  readonly #channel: Channel;
  #next: Call[] = [];
  #inFlight = 0;
  #soon?: NodeJS.Immediate;
  #latest?: NodeJS.Timeout;

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  /**
   * Make one attempt at a call, and return its response. Returns `undefined` if its batch failed:
   * the call must then be repeated alone, to meet its own error if it has one.
   */
  async send<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: Uint8Array,
    timeoutS: number,
  ): Promise<MessageShape<O> | undefined> {
    const member: DescField = Reflect.get(pb.BatchCallSchema.field, method.localName);
    const deadlineMs = performance.now() + timeoutS * 1000;
    const answer = await new Promise<Parameters<Call["settle"]>[0]>((settle) => {
      this.#next.push({ member, request, deadlineMs, settle });
      this.#schedule();
    });
    if (answer !== ALONE) return answer && responseIn(answer, method);
    return this.#channel.unary(method, request, timeoutS).finally(() => this.#end());
  }

  #schedule(): void {
    if (this.#next.length >= MAX_CALLS) this.#start();
    else if (this.#inFlight < MAX_IN_FLIGHT) this.#soon ??= setImmediate(() => this.#start());
    else this.#latest ??= setTimeout(() => this.#start(), MAX_DELAY_MS);
  }

  #start(): void {
    clearImmediate(this.#soon);
    clearTimeout(this.#latest);
    const calls = this.#next;
    [this.#next, this.#soon, this.#latest] = [[], undefined, undefined];
    this.#inFlight++;
    if (calls.length === 1) calls[0]?.settle(ALONE);
    else void this.#deliver(calls).finally(() => this.#end());
  }

  async #deliver(calls: Call[]): Promise<void> {
    const timeoutS = (Math.max(...calls.map((call) => call.deadlineMs)) - performance.now()) / 1000;
    const reply = await this.#channel
      .unary(pb.AgentService.method.batch, batchOf(calls), timeoutS)
      .catch(() => undefined);
    const results = reply?.results.length === calls.length ? reply.results : [];
    for (const [index, call] of calls.entries()) call.settle(results[index]);
  }

  #end(): void {
    this.#inFlight--;
    if (this.#next.length) this.#schedule();
  }
}

/** A `BatchRequest` around requests that are serialised already. */
function batchOf(calls: Call[]): Uint8Array {
  const writer = new BinaryWriter();
  for (const { member, request } of calls) {
    writer.tag(pb.BatchRequestSchema.field.calls.number, WireType.LengthDelimited).fork();
    writer.tag(member.number, WireType.LengthDelimited).bytes(request).join();
  }
  return writer.finish();
}

/** Return a call's response from its result in a batch, or throw its error. */
function responseIn<O extends DescMessage>(
  { response }: pb.BatchResult,
  method: Method<DescMessage, O>,
): MessageShape<O> {
  if (response.case === method.localName) return response.value as MessageShape<O>;
  const error = response.case === "error" ? response.value : undefined;
  const message = `${method.name} failed: ${error?.message ?? "the batch holds no answer to it"}`;
  throw new SidecarError(message, error?.code ?? status.UNKNOWN, error?.reason ?? "");
}
