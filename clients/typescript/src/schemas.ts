/** One schema for the model, from the policy's and the tool's own. */

import { isObject } from "./values.js";

/** The keywords of JSON Schema that are read here. */
export interface Schema {
  type?: string | string[];
  description?: string;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  required?: string[];
  items?: Schema;
  anyOf?: Schema[];
  enum?: unknown[];
  nullable?: boolean;
}

/** The policy's schema, with the tool's own words and types where the policy has none. */
export function merged(policy: Schema, tool: Schema): Schema {
  const properties = mapValues(fitted(policy, tool).properties, (field, name) => {
    const description = tool.properties?.[name]?.description;
    return description ? { description, ...field } : field;
  });
  if (policy.additionalProperties === false) return { ...policy, properties };
  // To untyped params a policy adds at most the assessment of a high-risk action.
  const schema = { ...policy, ...tool, properties: { ...tool.properties, ...properties } };
  const required = [...new Set([...(tool.required ?? []), ...(policy.required ?? [])])];
  return required.length > 0 ? { ...schema, required } : schema;
}

/** A schema in which each `enum` that is not of strings is said in words. Gemini takes no other. */
export function withTextEnums(schema: Schema): Schema {
  if (!isObject(schema as unknown)) return schema;
  const { items, additionalProperties, anyOf, properties, enum: values, ...copy } = schema;
  const inner: Schema = {
    ...(properties && { properties: mapValues(properties, withTextEnums) }),
    ...(items && { items: withTextEnums(items) }),
    ...(anyOf && { anyOf: anyOf.map(withTextEnums) }),
    ...(additionalProperties !== undefined && {
      additionalProperties: withTextEnums(additionalProperties as Schema),
    }),
  };
  if (values?.some((value) => typeof value !== "string")) {
    const description = `${copy.description ?? ""} Rule: enum ${JSON.stringify(values)}.`.trim();
    return { ...copy, ...inner, description };
  }
  return { ...copy, ...inner, ...(values && { enum: values }) };
}

/** Whether a policy's schema has a place for a value. Untyped params always do. */
export function declares(
  policy: Schema | boolean | undefined,
  [name, ...inner]: string[],
): boolean {
  if (typeof policy !== "object" || name === undefined) return policy !== false;
  return declares(memberOf(policy, name), inner);
}

/** The schema of one member or element, in a policy's schema. False if there can be none. */
export function memberOf(policy: Schema | undefined, name: string): Schema | boolean | undefined {
  // The policy's `anyOf` is always a type and null.
  const schema = policy?.anyOf?.[0] ?? policy;
  return schema?.items ?? schema?.properties?.[name] ?? schema?.additionalProperties;
}

/** A policy's schema, less what the tool's own plainly refuses: a null, or a whole type. */
function fitted(policy: Schema, own: Schema | undefined): Schema {
  if (!own?.type) return policy;
  const { anyOf, ...others } = policy;
  const takesNull = own.type.includes("null") || own.nullable;
  const field = anyOf && !takesNull ? { ...anyOf[0], ...others } : policy;
  // The tool's schema transforms this param, and the policy describes what comes of that.
  if (field.type && !kindsOf(own).some((kind) => kindsOf(field).includes(kind))) return own;
  if (field.items) return { ...field, items: fitted(field.items, own.items) };
  if (!field.properties) return field;
  const properties = mapValues(field.properties, (each, name) =>
    fitted(each, own.properties?.[name]),
  );
  return { ...field, properties };
}

function kindsOf({ type = [] }: Schema): string[] {
  return [type].flat().map((each) => (each === "integer" ? "number" : each));
}

function mapValues(
  fields: Record<string, Schema> | undefined,
  convert: (field: Schema, name: string) => Schema,
): Record<string, Schema> {
  const entries = Object.entries(fields ?? {});
  return Object.fromEntries(entries.map(([name, field]) => [name, convert(field, name)]));
}
