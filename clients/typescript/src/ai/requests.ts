/**
 * What a model is sent: the policy's tools, and notes on how the session stands.
 *
 * Anthropic binds a thinking block to all that came before it, and every vendor's cache needs the
 * same prefix. So the prompt's context goes as a note at the end of the request's last message. The
 * note is sealed in the metadata of the model's reply, and each later request puts it back.
 */

import type { JSONSchema7, LanguageModelMiddleware } from "ai";
import { type Offer, STOP_TEXTS } from "../offers.js";
import type { Schema } from "../schemas.js";
import { extended, isNotice } from "./notices.js";
import type { Seal } from "./seal.js";

export type Request = Parameters<
  NonNullable<LanguageModelMiddleware["transformParams"]>
>[0]["params"];
type Message = Request["prompt"][number];
type Listing = NonNullable<Request["tools"]>[number];

/** The request to send, and the note to keep on its reply: empty if none was added. */
export function prepared(
  request: Request,
  offer: Offer,
  seal: Seal,
  isGuarded: (tool: string) => boolean,
) {
  const tools = request.tools?.flatMap((tool) =>
    isGuarded(tool.name) ? listed(tool, offer) : tool,
  );
  const conversation = withoutRefused(request.prompt).map(withNoticesAsText);
  const { messages, note } = withNotes(
    conversation,
    offer.narrow ? "" : noteOf(offer.context),
    seal,
  );
  const prompt = messages.map(withoutMarks);
  if (offer.narrow && offer.context) {
    const start = prompt.findIndex((message) => message.role !== "system");
    prompt.splice(start, 0, { role: "system", content: offer.context });
  }
  const choice = tools?.length ? { tools } : { tools: undefined, toolChoice: undefined };
  return { request: { ...request, ...choice, prompt }, note };
}

function listed(tool: Listing, offer: Offer): Listing[] {
  if (offer.leavesUnchanged(tool.name)) return [tool];
  // A vendor has fixed the schema of a tool that it defines.
  if (tool.type === "provider") return offer.describe(tool.name) ? [tool] : [];
  const shown = offer.describe(tool.name, tool.description, tool.inputSchema as Schema);
  if (!shown) return [];
  // Strict mode would make every optional param required.
  const inputSchema = shown.schema as JSONSchema7;
  return [{ ...tool, description: shown.description, inputSchema, strict: false }];
}

/** A prompt's context as a note. A fact within it cannot close the note's tag. */
function noteOf(context: string): string {
  const escaped = context.replace(/<\/(?=statelatch)/gi, "<\\/");
  return context && `<statelatch>\n${escaped}\n</statelatch>`;
}

/** Put each earlier note back, and add the new one unless it repeats the last. */
function withNotes(conversation: Message[], note: string, seal: Seal) {
  const messages = [...conversation];
  let [latest, carrier] = ["", -1];
  const add = (text: string) => {
    messages[carrier] = withText(messages[carrier] as Message, text);
    latest = text;
  };
  for (const [position, message] of conversation.entries()) {
    if (canCarry(message)) carrier = position;
    if (message.role !== "assistant") continue;
    const kept = message.content
      .map((part) => seal.open<string>("note", part.providerOptions?.statelatch?.note))
      .find(Boolean);
    if (kept && carrier >= 0) add(kept);
    carrier = -1;
  }
  if (carrier < 0 || note === "" || note === latest) return { messages, note: "" };
  add(note);
  return { messages, note };
}

function canCarry({ role, content }: Message): boolean {
  return role === "user" || (role === "tool" && content.some(({ type }) => type === "tool-result"));
}

function withText(message: Message, text: string): Message {
  if (message.role === "user") {
    return { ...message, content: [...message.content, { type: "text", text }] };
  }
  if (message.role !== "tool") return message;
  const last = message.content.findLast((part) => part.type === "tool-result");
  const content = message.content.map((part) =>
    part === last ? { ...part, output: extended(part.output, text, "\n\n") } : part,
  );
  return { ...message, content };
}

/** `convertToModelMessages` leaves a notice as JSON unless it is given the guarded tools. */
function withNoticesAsText(message: Message): Message {
  if (message.role !== "tool") return message;
  const content = message.content.map((part) => {
    if (part.type !== "tool-result" || part.output.type !== "json") return part;
    const { value } = part.output;
    if (!isNotice(value) || value.output !== undefined) return part;
    return { ...part, output: { type: "text", value: value.statelatch } as const };
  });
  return { ...message, content };
}

function withoutMarks(message: Message): Message {
  if (message.role === "system") return message;
  const content = message.content.map((part) => {
    if (!part.providerOptions?.statelatch) return part;
    const { statelatch: _, ...others } = part.providerOptions;
    return { ...part, providerOptions: Object.keys(others).length > 0 ? others : undefined };
  });
  return { ...message, content } as Message;
}

/** A conversation without the user's messages that the policy refused, or the replies to those. */
function withoutRefused(messages: Message[]): Message[] {
  let refused = false;
  const kept = messages.toReversed().filter(({ role, content }) => {
    if (role === "system") return true;
    if (role !== "user") refused = role === "assistant" && wordsOf(content) === STOP_TEXTS.refused;
    return !refused;
  });
  return kept.reverse();
}

/** The words of a message. */
export function wordsOf(content: string | { type: string; text?: string }[]): string {
  if (typeof content === "string") return content;
  return content.map((part) => (part.type === "text" ? part.text : "")).join("");
}
