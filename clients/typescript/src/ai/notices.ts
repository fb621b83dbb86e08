/** The adapter's own words in a tool's result, and how a model is shown them. */

import type { Tool, ToolResultPart } from "ai";
import { type Answer, textOf } from "../dispatcher.js";
import { isObject } from "../values.js";

type ModelOutput = ToolResultPart["output"];

/** A guarded tool's output when the model is not simply given what the tool returned. */
export interface Notice {
  /** For the model: a denial, a failure, or the result masked or with remarks. */
  statelatch: string;
  /** Set for a tool with `toModelOutput`: its result, masked. `statelatch` then has only remarks. */
  output?: unknown;
}

/** Whether a guarded tool's output is a `Notice`, and not the tool's own. */
export function isNotice(output: unknown): output is Notice {
  return isObject(output) && typeof output.statelatch === "string";
}

/** What a guarded tool returns for an answer. */
export function outputOf(answer: Answer, tool: Tool): unknown {
  const { output, message } = answer;
  if (!output) return { statelatch: message };
  const { value, maskedText } = output;
  if (maskedText === undefined && !message && !isNotice(value)) return value;
  // `toModelOutput` may keep parts of a result from the model, so it is never passed by.
  const kept = tool.toModelOutput && (maskedText === undefined ? value : like(value, maskedText));
  if (kept !== undefined) return { statelatch: message, output: kept };
  return { statelatch: textOf(answer) };
}

/** A tool's `toModelOutput`, extended to notices. */
export function showing(tool: Tool): Tool["toModelOutput"] {
  const own: NonNullable<Tool["toModelOutput"]> = tool.toModelOutput ?? asTheSdkShows;
  return async (options) => {
    const notice: unknown = options.output;
    if (!isNotice(notice)) return own(options);
    if (notice.output === undefined) return { type: "text", value: notice.statelatch };
    try {
      return extended(await own({ ...options, output: notice.output }), notice.statelatch, "\n");
    } catch {
      const withheld =
        "The result is withheld, because it cannot be shown with its secrets masked.";
      return extended({ type: "text", value: withheld }, notice.statelatch, "\n");
    }
  };
}

/** A tool's result with more text at its end. */
export function extended<T extends ModelOutput>(output: T, text: string, gap: string): T {
  const result: ModelOutput = output;
  if (!text) return output;
  if (result.type === "content") {
    return { ...output, value: [...result.value, { type: "text", text }] };
  }
  if (result.type === "execution-denied") {
    return { ...output, reason: `${result.reason ?? "The call was denied."}${gap}${text}` };
  }
  const shown = result.type.endsWith("json") ? JSON.stringify(result.value) : result.value;
  const type = result.type.startsWith("error") ? "error-text" : "text";
  return { ...output, type, value: `${shown}${gap}${text}` };
}

/** Masked text in the form of the tool's own value. Unset for a sentence that replaces an object. */
function like(value: unknown, maskedText: string): unknown {
  try {
    return typeof value === "string" ? maskedText : JSON.parse(maskedText);
  } catch {
    return undefined;
  }
}

function asTheSdkShows({ output }: { output: unknown }): ModelOutput {
  if (typeof output === "string") return { type: "text", value: output };
  return { type: "json", value: JSON.parse(JSON.stringify(output) ?? "null") };
}
