/** For a framework's adapter: what a model may be told and offered. */

import { merged, type Schema, withTextEnums } from "./schemas.js";
import { Session } from "./session.js";
import { agent } from "./transport.js";
import type { Prompt, ToolFormat } from "./v1.js";

/** Why a model must not be called: the session waits for a person, or a message was refused. */
export type Stop = "held" | "refused";

export const STOP_TEXTS: Record<Stop, string> = {
  held: "A person has to look at this conversation before I can go on.",
  refused: "I cannot act on that message.",
};

interface Listed {
  name: string;
  description?: string;
  parameters: Schema;
}

/** A session's prompt, read for one request. It is `narrow` if it lists only what is allowed now. */
export class Offer {
  readonly #listed: Map<string, Listed>;

  constructor(
    readonly prompt: Prompt,
    readonly narrow = false,
    readonly finished = false,
    readonly stop?: Stop,
  ) {
    const tools: { function: Listed }[] = JSON.parse(prompt.toolsJson);
    this.#listed = new Map(tools.map((tool) => [tool.function.name, tool.function]));
  }

  /** How the session stands, for the model. Empty while the policy only observes. */
  get context(): string {
    return onlyObserves(this.prompt) && !this.finished ? "" : this.prompt.context;
  }

  /** Whether a guarded tool may run now. */
  allows(tool: string): boolean {
    return this.prompt.actions.includes(tool) || (this.leavesUnchanged(tool) && !this.finished);
  }

  hasBackend(action: string): boolean {
    return this.prompt.backendActions.includes(action);
  }

  /** Whether shadow mode lists this tool of the host's exactly as it is. */
  leavesUnchanged(tool: string): boolean {
    if (this.prompt.enforcedActions.includes(tool) || this.hasBackend(tool)) return false;
    return this.#listed.has(tool) || (this.prompt.shadow && !(this.narrow && this.finished));
  }

  /** The policy's own schema of an action's params. */
  schemaOf(action: string): Schema | undefined {
    return this.#listed.get(action)?.parameters;
  }

  /** The description and the schema to show, given the tool's own. Unset if it is not listed. */
  describe(action: string, text = "", own: Schema = {}) {
    const listed = this.#listed.get(action);
    if (!listed) return undefined;
    const schema = withTextEnums(merged(listed.parameters, own));
    return { description: text || listed.description, schema };
  }
}

/** A session's prompt, and the secret that every process of its host shares. */
export async function promptAndKey(
  session: Session,
  options: { allTools?: boolean; toolFormat?: ToolFormat },
) {
  const { transport } = Session.connectionOf(session);
  const request = { sessionId: session.sessionId, ...options };
  const { prompt, sessionKey } = await transport.call(agent.getPrompt, request);
  return { prompt: prompt as Prompt, sessionKey };
}

/** Send the user's new messages, and return the offer that follows. */
export async function offer(
  session: Session,
  messages: { text: string; requestId: string }[],
  narrow: boolean,
): Promise<Offer> {
  let refused = false;
  for (const { text, requestId } of messages) {
    if ((await session.userMessage(text, { requestId })).verdict !== "allow") refused = true;
  }
  const prompt = await session.prompt({ allTools: !narrow });
  const trial = prompt.actions[0]
    ? undefined
    : await session.propose("", {}, { validateOnly: true });
  const finished = trial?.reason === "SESSION_FINISHED";
  // Guards would otherwise judge the model's calls without what the user just said. A finished
  // session has no calls to judge, and its model may still say goodbye.
  if (refused && !(finished || onlyObserves(prompt))) {
    return new Offer(prompt, narrow, finished, "refused");
  }
  const held = trial?.held || trial?.reason === "AGENT_PAUSED";
  return new Offer(prompt, narrow, finished, held ? "held" : undefined);
}

function onlyObserves(prompt: Prompt): boolean {
  return prompt.shadow && prompt.enforcedActions.length === 0;
}
