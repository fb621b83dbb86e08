/** What a tool is given when its grant differs from the call that its schema made. */

import { asSchema, type Tool } from "ai";
import { memberOf, type Schema } from "../schemas.js";
import { isSameJson, revived } from "../values.js";

/** What a schema makes of a value. It throws if the schema refuses the value. */
export async function validated(schema: Tool["contextSchema"], value: unknown): Promise<unknown> {
  const result = await asSchema(schema).validate?.(value);
  if (result?.success === false) throw result.error;
  return result ? result.value : value;
}

/**
 * The granted params for a tool. It throws if the tool cannot take them.
 *
 * `input` has been through the tool's schema, and a transform must not be applied twice. So after a
 * change by a person or the policy, the schema only tests the params and supplies defaults.
 */
export async function paramsFor(tool: Tool, granted: unknown, input: unknown, policy?: Schema) {
  const params = revived(granted, input);
  if (isSameJson(params, input)) return params;
  const takesOwnOutput = await validated(tool.inputSchema, input).then(Boolean, () => false);
  // Without the schema's word, nothing tells whether a param that is gone had a default.
  if (takesOwnOutput) fill(params, await validated(tool.inputSchema, params), policy);
  else fill(params, input, undefined);
  return params;
}

/** Add what only `whole` has. A param that the policy knows must not run unchecked, so it throws. */
function fill(params: unknown, whole: unknown, policy: Schema | undefined): void {
  if (typeof params !== "object" || params === null || typeof whole !== "object") return;
  for (const [name, value] of Object.entries(whole ?? {})) {
    const known = memberOf(policy, name);
    if (Object.hasOwn(params, name)) fill(Reflect.get(params, name), value, Object(known));
    else if (value === undefined || Array.isArray(params)) continue;
    else if (known === false || value === null) Reflect.set(params, name, value);
    else throw new Error(`the grant lacks \`${name}\`, for which the tool needs a value`);
  }
}
