/**
 * JSON that loses nothing. The built-in functions round large integers and write NaN as null, and
 * Node.js 20 has no `JSON.rawJSON`, so such numbers cross them as strings with a random mark.
 */

import { randomUUID } from "node:crypto";
import { isMessage } from "@bufbuild/protobuf";

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Read JSON. An integer that a `number` cannot hold exactly becomes a `bigint`. */
export function parse(text: string): unknown {
  const mark = randomUUID();
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${mark}${token}"` : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}

/** Write JSON. NaN and Infinity are written as such, and not as null, for the sidecar to refuse. */
export function stringify(root: unknown): string {
  const mark = randomUUID();
  const marked = JSON.stringify(root ?? null, function (key, value) {
    // By now `toJSON` has made it null.
    if (value === null && this[key] instanceof Date) {
      throw new TypeError("an invalid Date has no JSON form");
    }
    const infinite = typeof value === "number" && !Number.isFinite(value);
    return typeof value === "bigint" || infinite ? `${mark}${value}` : plain(value);
  });
  return marked.replace(new RegExp(`"${mark}([^"]*)"`, "g"), "$1");
}

/** `JSON.stringify` would write a Set, an Error or a Response as `{}`, and drop a function. */
function plain(value: unknown): unknown {
  if (value instanceof Map) return Object.fromEntries(value);
  // Its oneofs are not Protobuf's JSON, and the sidecar would ignore them as unknown fields.
  if (isMessage(value)) throw new TypeError(`wrap a ${value.$typeName} in typed(schema, message)`);
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (/^(Object|Array|String|Number|Boolean|Null|Undefined)$/.test(kind)) return value;
  throw new TypeError(`a value of type ${kind} has no JSON form`);
}
