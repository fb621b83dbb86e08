/**
 * The defaults in a function's first parameter, as in `function pay({ payee = "ann" })`. One runs
 * when its param is left out, so the policy must see it.
 *
 * JavaScript shows them only in the function's source. A literal is added to the proposal. Any other
 * has no value before the call, so a grant that lacks its param does not run.
 *
 * Two kinds are left to the function: one for a param that the policy's type lacks, and an empty
 * one, which Protobuf reads the same as none and which could fill a `oneof`.
 */

import type { Grant } from "./decisions.js";
import { NoEffect } from "./errors.js";
import { declares, type Schema } from "./schemas.js";
import type { Prompt } from "./v1.js";
import { isObject } from "./values.js";

// A comment, a string, a name or number, a spread, an arrow, or else one character.
const TOKEN =
  /\/\/.*|\/\*[\s\S]*?\*\/|(["'`])(?:\\[\s\S]|(?!\1)[^\\])*\1|[\p{IDC}$]+|\.{3}|=>|\S/gu;
const EMPTY = /^(undefined|void0|null|false|!1|0n?|""|''|``|\[]|\{})$/;
// Where JavaScript may spell a literal otherwise than JSON: a string, a bare key, a minifier's
// boolean or fraction, a separator of digits, or a trailing comma.
const SPELLING =
  /(["'`])((?:\\[\s\S]|(?!\1)[^\\])*)\1|(?<=[{,])([a-z]\w*)(?=:)|![01]|(?<!\d)\.|(?<=\d)_|,(?=[\]}])/gi;
const IN_JSON: Record<string, string> = { "!0": "true", "!1": "false", ".": "0.", _: "", ",": "" };

interface Default {
  /** The names and list positions that lead to its param. */
  path: string[];
  /** Unset unless it is a literal. */
  value: unknown;
}

/** A function's defaults, but for the empty ones. It throws if they cannot be read. */
export function defaultsOf(action: string, tool: unknown): Default[] {
  const words = Function.prototype.toString.call(tool).match(TOKEN) ?? [];
  const all = words.filter((word) => !/^\/[/*]/.test(word));
  const opening = all.findIndex((token) => token === "(" || token === "=>");
  const tokens = all[opening] === "(" ? all.slice(opening + 1) : [];
  const found: Default[] = [];

  const refuse = (): never => {
    const advice = "move each computed key, `/` and regular expression out of its first parameter";
    throw new TypeError(`the defaults of \`${action}\` cannot be read; ${advice}`);
  };
  const takes = (token: string) => tokens[0] === token && tokens.shift();
  const readExpression = () => {
    let [text, depth] = ["", 0];
    while (depth > 0 || !/^[,\]}]$/.test(tokens[0] ?? "")) {
      const token = tokens.shift() ?? refuse();
      // Only a full parser can tell a division from a regular expression.
      if (token === "/") refuse();
      depth += Number(/^[([{]$/.test(token)) - Number(/^[)\]}]$/.test(token));
      text += token;
    }
    return text;
  };
  const readBinding = (outer: string[]) => {
    const first = tokens.shift();
    const end = first === "{" ? "}" : first === "[" ? "]" : undefined;
    for (let position = 0; end && !takes(end); position++) {
      if (takes(",")) continue;
      takes("...");
      const next = tokens[0] ?? refuse();
      const key = end === "]" ? String(position) : next;
      if (key === "[" || key.includes("\\")) refuse();
      const path = [...outer, key.replace(/^["'](.*)["']$/, "$1")];
      if (end === "}" && tokens[1] === ":") tokens.splice(0, 2);
      readBinding(path);
      const text = takes("=") && readExpression();
      if (text && !EMPTY.test(text)) found.push({ path, value: literal(text) });
      takes(",");
    }
  };
  readBinding([]);
  return found;
}

/** The defaults that the policy checks, as of one prompt. */
export class ToolDefaults {
  readonly #defaults: Default[];
  readonly #isEnforced: boolean;

  /** `policy` is the schema of the action's params. */
  constructor(action: string, defaults: Default[], prompt: Prompt, policy: Schema | undefined) {
    const hasBackend = prompt.backendActions.includes(action);
    this.#defaults = hasBackend ? [] : defaults.filter(({ path }) => declares(policy, path));
    this.#isEnforced = prompt.enforcedActions.includes(action);
  }

  /** A copy of params, with the literals that they lack. */
  filled(params: unknown): unknown {
    return this.#defaults.reduce((each, { path, value }) => added(each, path, value), params);
  }

  /** Throw `NoEffect` if a default would run in place of a param that the grant lacks. */
  requireGranted({ action, params }: Grant): void {
    const lacking = this.#defaults.find(({ path }) => valueAt(params, path) === undefined);
    if (!(lacking && this.#isEnforced)) return;
    const name = lacking.path.join(".");
    throw new NoEffect(`\`${action}\` did not run: its tool needs a value for \`${name}\`.`);
  }
}

function literal(text: string): unknown {
  const json = text.replace(SPELLING, (word, _quote, content?: string, key?: string) => {
    const plain = content ?? key;
    if (plain === undefined) return IN_JSON[word] ?? word;
    return /\\|\$\{/.test(plain) ? word : JSON.stringify(plain);
  });
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

function valueAt(params: unknown, path: string[]): unknown {
  return path.reduce((outer, name) => Object(outer)[name], params);
}

function added(params: unknown, [name = "", ...inner]: string[], value: unknown): unknown {
  if (!isObject(params)) return params;
  const given = params[name];
  const own = given === undefined ? value : given;
  const member = inner.length > 0 ? added(given, inner, value) : own;
  return member === given ? params : { ...params, [name]: member };
}
