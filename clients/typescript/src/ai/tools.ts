/** The SDK's tools, wrapped so that they run only under a grant. */

import { asSchema, jsonSchema, type Tool, type ToolExecutionOptions } from "ai";
import { asTool } from "../current-grant.js";
import type { ToolDefaults } from "../defaults.js";
import type { ToolRunner } from "../dispatcher.js";
import { NoEffect } from "../errors.js";
import type { Offer } from "../offers.js";
import type { Schema } from "../schemas.js";
import { isObject } from "../values.js";
import { showing } from "./notices.js";
import { paramsFor } from "./params.js";

export type Options = ToolExecutionOptions<unknown>;
type Emit = (preliminary: unknown) => void;
type Execute = (input: unknown, options: Options, emit?: Emit) => Promise<unknown>;

/** A tool whose calls go to `execute`. The model may get a notice in place of its output. */
export async function guarded(name: string, tool: Tool, offer: Offer, execute: Execute) {
  const inputSchema = await inputSchemaOf(name, tool, offer);
  const changes = { inputSchema, outputSchema: undefined, toModelOutput: showing(tool) };
  return { ...tool, ...changes, execute: likeOwn(tool, execute) } as Tool;
}

/** A tool that is never proposed. An agent that it starts still knows that it is within a tool. */
export function unguarded(tool: Tool): Tool {
  if (!tool.execute) return tool;
  const execute: Execute = (input, options, emit) =>
    asTool(undefined, () => lastOutput(tool, input, options, emit));
  // The SDK marks its own tools with properties that a spread would drop.
  const changes = Object.getOwnPropertyDescriptors({ execute: likeOwn(tool, execute) });
  return Object.defineProperties({} as Tool, {
    ...Object.getOwnPropertyDescriptors(tool),
    ...changes,
  });
}

/** Stands for an action that the sidecar runs. It is called only if a reload takes the backend. */
export function backendTool(action: string): Tool {
  const execute = () => {
    throw new NoEffect(`\`${action}\` is not one of your tools.`);
  };
  return { inputSchema: jsonSchema({ type: "object" }), execute };
}

/** A tool's body for one call. `input` is what was proposed, and the tool gets what was granted. */
export type Body = (input: unknown, options: Options, emit?: Emit) => ToolRunner;

/** `policy` is the schema of the action's params. */
export function body(tool: Tool, policy: Schema | undefined, defaults: ToolDefaults): Body {
  return (input, options, emit) => async (grant) => {
    defaults.requireGranted(grant);
    const proposed = defaults.filled(input);
    const params = await paramsFor(tool, grant.params, proposed, policy).catch((cause) => {
      throw new NoEffect(`\`${grant.action}\` did not run: its tool refuses the params.`, {
        cause,
      });
    });
    // Nothing masks an early output, and one that a stream ends on stays in the conversation.
    return asTool(grant, () =>
      lastOutput(tool, params, options, grant.screened ? undefined : emit),
    );
  };
}

async function inputSchemaOf(name: string, tool: Tool, offer: Offer) {
  const own = asSchema(tool.inputSchema);
  // The policy alone judges what a backend is sent.
  if (offer.hasBackend(name)) return jsonSchema(() => own.jsonSchema);
  const asks = (schema?: Schema) => schema?.properties?.risk_assessment !== undefined;
  const { validate } = own;
  if (!(validate && asks(offer.schemaOf(name)))) return tool.inputSchema;
  if (asks((await own.jsonSchema) as Schema)) return tool.inputSchema;
  // A high-risk action's assessment is for the sidecar, and a strict schema would refuse it.
  return jsonSchema(() => own.jsonSchema, {
    validate(value) {
      if (!isObject(value)) return validate(value);
      const { risk_assessment: _, ...params } = value;
      return validate(params);
    },
  });
}

async function lastOutput(tool: Tool, input: unknown, options: Options, emit?: Emit) {
  const returned = tool.execute?.(input, options);
  if (!Object(returned)[Symbol.asyncIterator]) return returned;
  let last: unknown;
  for await (last of returned) emit?.(last);
  return last;
}

/** An `execute` that streams its early outputs if the tool's own is a generator. */
function likeOwn(tool: Tool, execute: Execute): Tool["execute"] {
  if (Object(tool.execute)[Symbol.toStringTag] !== "AsyncGeneratorFunction") {
    return (input, options) => execute(input, options);
  }
  return (input, options) =>
    new ReadableStream({
      start(outputs) {
        let last: unknown;
        const emit = (output: unknown) => {
          last = output;
          outputs.enqueue(output);
        };
        execute(input, options, emit)
          .then((output) => {
            if (output !== last) emit(output);
            outputs.close();
          })
          .catch((error) => outputs.error(error));
      },
    });
}
