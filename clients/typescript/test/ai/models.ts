/** A scripted model, and one way to run it for both `generateText` and `streamText`. */

import {
  generateText,
  isStepCount,
  type ModelMessage,
  simulateReadableStream,
  streamText,
} from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { stringify } from "../../src/json.js";

type Generated = Awaited<ReturnType<MockLanguageModelV4["doGenerate"]>>;
export type Request = MockLanguageModelV4["doGenerateCalls"][number];
/** A reply: words, or calls by name and arguments. Text stands for the arguments as written. */
export type Step = string | [name: string, params: unknown][];

const usage = {
  inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 1, text: 1, reasoning: 0 },
};

/** A model that gives these replies, and the same id to every call. */
export function scripted(steps: Step[], finishReason?: Generated["finishReason"]) {
  const [script, requests] = [[...steps], [] as Request[]];
  const next = (request: Request) => {
    requests.push(request);
    const step = script.shift();
    if (step === undefined) throw new Error("the script has ended");
    const calls = (typeof step === "string" ? [] : step).map(([toolName, params]) => {
      const input = typeof params === "string" ? params : stringify(params);
      return { type: "tool-call" as const, toolCallId: "1", toolName, input };
    });
    const unified = calls.length > 0 ? ("tool-calls" as const) : ("stop" as const);
    const end = { finishReason: finishReason ?? { unified, raw: undefined }, usage };
    return { text: typeof step === "string" ? step : "", calls, end };
  };
  const model = new MockLanguageModelV4({
    async doGenerate(request) {
      const { text, calls, end } = next(request);
      return { content: [{ type: "text", text }, ...calls], warnings: [], ...end };
    },
    async doStream(request) {
      const { text, calls, end } = next(request);
      const chunks = [
        { type: "text-start", id: "0" } as const,
        { type: "text-delta", id: "0", delta: text } as const,
        { type: "text-end", id: "0" } as const,
        ...calls,
        { type: "finish", ...end } as const,
      ];
      const delays = { initialDelayInMs: null, chunkDelayInMs: null };
      return { stream: simulateReadableStream({ chunks, ...delays }) };
    },
  });
  return { model, requests };
}

/** Run to the end, and throw what a stream would only report. */
// biome-ignore lint/suspicious/noExplicitAny: the settings of any tools.
export async function finish(settings: any, stream = false) {
  const all = { stopWhen: isStepCount(20), ...settings };
  const errors: unknown[] = [];
  const onError = ({ error }: { error: unknown }) => void errors.push(error);
  const result = stream ? streamText({ ...all, onError }) : await generateText(all);
  if ("consumeStream" in result) await result.consumeStream({ onError: (e) => errors.push(e) });
  if (errors.length > 0) throw errors[0];
  const content = (await result.steps).at(-1)?.content ?? [];
  return {
    text: await result.text,
    messages: (await result.responseMessages) as ModelMessage[],
    approvals: content.filter((part) => part.type === "tool-approval-request"),
  };
}

/** The message by which a host answers approval requests. */
export function answering(approvals: { approvalId: string }[], approved = true) {
  const type = "tool-approval-response" as const;
  const content = approvals.map(({ approvalId }) => ({ type, approvalId, approved }));
  return { role: "tool" as const, content };
}

/** The text of each tool result in a conversation. */
export function resultsIn(messages: { content: unknown }[]): string[] {
  const parts = messages.flatMap(({ content }) => (Array.isArray(content) ? content : []));
  return parts
    .filter((part) => part.type === "tool-result")
    .map(({ output: { value, reason } }) =>
      typeof value === "string" ? value : (reason ?? JSON.stringify(value)),
    );
}
