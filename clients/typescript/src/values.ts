/** JavaScript values on either side of JSON, for tools that are not written for a grant. */

import { isDeepStrictEqual } from "node:util";
import { parse, stringify } from "./json.js";
import { asText } from "./payloads.js";

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Whether two values are the same as JSON, whatever the order of their keys. */
export function isSameJson(one: unknown, other: unknown): boolean {
  return isDeepStrictEqual(parse(stringify(one)), parse(stringify(other)));
}

/**
 * A grant's params in the types that were sent, such as a `Date` where JSON has a string.
 * Every value is the grant's: `sent` gives only its type, and the order of keys.
 */
export function revived(granted: unknown, sent: unknown): unknown {
  if (typeof sent === "bigint" && /^-?\d+$/.test(String(granted))) return BigInt(String(granted));
  if (typeof sent === "number" && typeof granted === "bigint") {
    return stringify(sent) === String(granted) ? sent : granted;
  }
  if (typeof Object(sent).toJSON === "function" && isSameJson(granted, sent)) return sent;
  if (sent instanceof Date && typeof granted === "string") return new Date(granted);
  if (sent instanceof URL && typeof granted === "string") return new URL(granted);
  if (Array.isArray(sent) && Array.isArray(granted)) {
    return granted.map((each, index) => revived(each, sent[index] ?? sent[0]));
  }
  if (!(isObject(sent) && isObject(granted))) return granted;
  const members = new Map(sent instanceof Map ? sent : Object.entries(sent));
  const keys = new Map([...members.keys()].map((key) => [String(key), key]));
  const names = [...new Set([...keys.keys(), ...Object.keys(granted)])];
  const entries = names
    .filter((name) => Object.hasOwn(granted, name))
    .map((name) => {
      const key = keys.get(name) ?? name;
      return [key, revived(granted[name], members.get(key))] as const;
    });
  return sent instanceof Map ? new Map(entries) : Object.fromEntries(entries);
}

/** A tool's output for the sidecar: as exact JSON if it has that form, else as a framework sends it. */
export function outputText(output: unknown): string {
  try {
    return asText(output);
  } catch {
    return JSON.stringify(output) ?? "null";
  }
}
