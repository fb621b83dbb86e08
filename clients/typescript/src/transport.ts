/** Makes calls to a sidecar. Every call is safe to repeat, and is retried until its deadline. */

import { setTimeout as sleep } from "node:timers/promises";
import type { DescMessage, DescMethod, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { status } from "@grpc/grpc-js";
import { Batcher, canShare } from "./batching.js";
import { type Channel, type Method, serialised } from "./channel.js";
import { SidecarError } from "./errors.js";
import type { Report } from "./payloads.js";
import * as pb from "./v1.js";

const FIRST_PAUSE_S = 0.02;
const LONGEST_PAUSE_S = 1;
// CANCELLED is how gRPC itself turns a call away from a flooded server.
const RETRYABLE = [status.UNAVAILABLE, status.CANCELLED];

export const agent = pb.AgentService.method;
export const nowS = () => performance.now() / 1000;

export class Transport {
  readonly #channel: Channel;
  readonly #batcher: Batcher;
  readonly #timeoutS: number;
  readonly #reports = new Set<Promise<unknown>>();

  constructor(channel: Channel, timeoutS: number) {
    this.#channel = channel;
    this.#batcher = new Batcher(channel);
    this.#timeoutS = timeoutS;
  }

  /** Unless `alone`, the first attempt may share a batch with other calls. A retry never does. */
  async call<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    { alone = false } = {},
  ): Promise<MessageShape<O>> {
    const [bytes, startS] = [serialised(method, request), nowS()];
    let shares = !alone && canShare(method, bytes);
    return this.#repeat(startS, async () => {
      const leftS = () => startS + this.#timeoutS - nowS();
      const first = shares && this.#batcher.send(method, bytes, leftS());
      shares = false;
      return (await first) || this.#channel.unary(method, bytes, timeoutOf(method, leftS()));
    });
  }

  report(decisionId: string, report: Report): Promise<pb.ReportResponse> {
    const request = { decisionId, ...report, entityView: pb.EntityView.NONE };
    const reply = this.call(agent.report, request);
    this.#reports.add(reply);
    return reply.finally(() => this.#reports.delete(reply));
  }

  /** Make one claim, for which the sidecar waits until `endS`, but for at most `longestS`. */
  claim<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    endS: number,
    longestS: number,
  ): Promise<MessageShape<O>> {
    return this.#repeat(endS, () => {
      const leftS = Math.min(endS - nowS(), longestS);
      const wait = durationFromMs(Math.ceil(Math.max(leftS, 0) * 1000));
      const timeoutS = timeoutOf(method, leftS + this.#timeoutS);
      return this.#channel.unary(method, { ...request, wait }, timeoutS);
    });
  }

  async close(): Promise<void> {
    await Promise.allSettled(this.#reports);
    this.#channel.close();
  }

  /** Retry an attempt. The timeout runs from `fromS`, the end of any wait for a person. */
  async #repeat<T>(fromS: number, attempt: () => Promise<T>): Promise<T> {
    const deadlineS = fromS + this.#timeoutS;
    let failure: SidecarError | undefined;
    for (let pauseS = FIRST_PAUSE_S; ; pauseS = Math.min(2 * pauseS, LONGEST_PAUSE_S)) {
      try {
        return await attempt();
      } catch (error) {
        if (!(error instanceof SidecarError)) throw error;
        // An earlier failure says more than the deadline that ended the last attempt.
        if (!failure || error.code !== status.DEADLINE_EXCEEDED) failure = error;
      }
      const retryable = RETRYABLE.includes(failure.code) || failure.reason === "OVERLOADED";
      if (!retryable || this.#channel.closed || nowS() + pauseS >= deadlineS) throw failure;
      await sleep(pauseS * (500 + 500 * Math.random()));
    }
  }
}

/** `Execute` is bounded by its action's own timeout, which only the sidecar knows. */
function timeoutOf(method: DescMethod, timeoutS: number): number {
  return method === agent.execute ? Infinity : timeoutS;
}
