/** The hooks by which the SDK's loop passes through the sidecar. */

import { randomUUID } from "node:crypto";
import {
  gateway,
  getToolTimeoutMs,
  type LanguageModelMiddleware,
  type ModelMessage,
  type PrepareStepFunction,
  simulateReadableStream,
  type TimeoutConfiguration,
  type Tool,
  type ToolApprovalConfiguration,
  type ToolApprovalStatus,
  type ToolChoice,
  type ToolSet,
  wrapLanguageModel,
} from "ai";
import { isWithinTool } from "../current-grant.js";
import { defaultsOf, ToolDefaults } from "../defaults.js";
import { Dispatcher, digest } from "../dispatcher.js";
import { type Offer, offer, STOP_TEXTS, type Stop } from "../offers.js";
import type { Session } from "../session.js";
import { lastReply, reasonFor } from "./marks.js";
import { outputOf } from "./notices.js";
import { validated } from "./params.js";
import { Reply, said, saidInChunks } from "./replies.js";
import { prepared, type Request, wordsOf } from "./requests.js";
import type { Seal } from "./seal.js";
import * as wrap from "./tools.js";
import { type Runner, Turn } from "./turn.js";

type Context = Record<string, unknown>;
export type ApprovalHook<Tools extends ToolSet = ToolSet> = Extract<
  ToolApprovalConfiguration<Tools, Context>,
  (options: never) => unknown
>;
type Question = Parameters<ApprovalHook>[0];

/** The settings of a run that the gate reads. It calls their hooks from its own. */
export interface Settings<Tools extends ToolSet = ToolSet> {
  tools?: Tools;
  activeTools?: readonly (keyof NoInfer<Tools>)[];
  toolChoice?: ToolChoice<NoInfer<Tools>>;
  toolApproval?: ToolApprovalConfiguration<NoInfer<Tools>, Context>;
  prepareStep?: PrepareStepFunction<NoInfer<Tools>>;
  timeout?: TimeoutConfiguration<NoInfer<Tools>>;
}

export interface GuardOptions {
  /** Tools that are always listed and never proposed. */
  unguarded?: readonly string[];
  /** Whether the input is the user's own. By default it is, unless a tool has started the run. */
  userMessages?: boolean;
  /** List only the tools that are allowed now, and put the context in the system message. */
  narrow?: boolean;
  /** Wait so long for each review in place of stopping the run, and then withdraw it. */
  waitS?: number;
}

/** The model was not called, and the run's `output` has no room to say so. */
export class SessionStopped extends Error {
  override readonly name = "SessionStopped";

  constructor(readonly stop: Stop) {
    super(STOP_TEXTS[stop]);
  }
}

/** Guards one session's runs, one at a time. */
export class Gate {
  /** What the SDK is given. */
  readonly tools: Record<string, Tool> = {};
  /** What each guarded tool does once it has a grant. */
  readonly #bodies = new Map<string, wrap.Body>();
  /** The defaults in each guarded tool's `execute`. */
  readonly #defaults = new Map<string, ToolDefaults>();
  /** The actions that have a backend. */
  #bound: readonly string[] = [];
  readonly #session: Session;
  readonly #seal: Seal;
  readonly #settings: Settings;
  readonly #options: GuardOptions;
  readonly #dispatcher: Dispatcher;
  #turn: Turn;
  /** The conversation whose approved calls the turn answers, if it is a resumed one. */
  #resumedFrom?: ModelMessage[];
  /** What the present step gives its tools. */
  #step?: Pick<wrap.Options, "abortSignal" | "experimental_sandbox">;
  /** Stands for the user's messages until a model has answered them, so a retry is a duplicate. */
  #inputId = randomUUID();

  constructor(session: Session, seal: Seal, settings: Settings, options: GuardOptions) {
    [this.#session, this.#seal, this.#settings, this.#options] = [session, seal, settings, options];
    this.#dispatcher = new Dispatcher(session, options.waitS ?? 0);
    this.#turn = new Turn(this.#dispatcher, false);
  }

  /** Wrap the host's tools, and add one for each action that has a backend. */
  async addTools(offer: Offer): Promise<void> {
    const own: Record<string, Tool> = { ...this.#settings.tools };
    this.#bound = offer.prompt.backendActions;
    for (const action of this.#bound) own[action] ??= wrap.backendTool(action);
    for (const [name, tool] of Object.entries(own)) {
      if (this.#options.unguarded?.includes(name)) {
        this.tools[name] = wrap.unguarded(tool);
        continue;
      }
      if (!(tool.execute || offer.hasBackend(name))) {
        const advice = "remove it, or name it in `unguarded`";
        throw new TypeError(`\`${name}\` has no \`execute\`, so it cannot be guarded; ${advice}`);
      }
      const found = offer.hasBackend(name) ? [] : defaultsOf(name, tool.execute);
      const policy = offer.schemaOf(name);
      const defaults = new ToolDefaults(name, found, offer.prompt, policy);
      const body = wrap.body(tool, policy, defaults);
      this.#defaults.set(name, defaults);
      this.#bodies.set(name, body);
      this.tools[name] = await wrap.guarded(name, tool, offer, async (input, options, emit) => {
        const turn = this.#turnOf(options.toolCallId, name, input, options.messages);
        const runner: Runner = async () => ({
          tool: body(input, options, emit),
          signal: options.abortSignal,
        });
        const answer = await turn.answer(options.toolCallId, runner);
        return typeof answer === "string" ? { statelatch: answer } : outputOf(answer, tool);
      });
    }
  }

  readonly prepareStep: PrepareStepFunction<ToolSet> = async (step) => {
    await this.#endTurn(step.stepNumber === 0 ? step.messages : undefined);
    // The host's hook comes second, because a message that it adds is not the user's.
    const offered = await this.#offer(step.messages);
    const own = offered.stop ? undefined : await this.#settings.prepareStep?.(step);
    const chosen = own?.model ?? step.model;
    const provider = globalThis.AI_SDK_DEFAULT_PROVIDER ?? gateway;
    const model = wrapLanguageModel({
      model: typeof chosen === "string" ? provider.languageModel(chosen) : chosen,
      middleware: offered.stop
        ? stopping(offered.stop)
        : this.#middleware(offered, own?.experimental_sandbox ?? step.experimental_sandbox),
    });
    const isFree = offered.stop || this.#forcesDenial({ ...this.#settings, ...own }, offered);
    return { ...own, model, ...(isFree && { toolChoice: "auto" }) };
  };

  readonly toolApproval: ApprovalHook = async (question) => {
    const { toolCallId: id, toolName: name, input, providerExecuted } = question.toolCall;
    const body = this.#bodies.get(name);
    if (providerExecuted || this.#options.unguarded?.includes(name)) {
      return this.#ownApproval(question);
    }
    if (!body || question.tools?.[name]?.execute !== this.tools[name]?.execute) {
      throw new Error(`the tool \`${name}\` is not guarded; give it to \`guard\``);
    }
    const turn = this.#turnOf(id, name, input, question.messages);
    if (turn.skips(id)) return "not-applicable";
    const own = await this.#ownApproval(question);
    const { type, reason } = typeof own === "object" ? own : { type: own, reason: undefined };
    if (type === "denied") return own;
    if (turn.resumed) {
      await turn.readmit(id, lastReply(question.messages, this.#seal).reviews.get(id));
      return own;
    }
    const runner = type === "user-approval" ? undefined : this.#earlyRunner(body, question);
    const review = await turn.admit(id, runner);
    if (!review) return own;
    const words = type === "user-approval" && reason ? `${reason} ${review.words}` : review.words;
    return { type: "user-approval", reason: reasonFor(words, review) };
  };

  /** Finish the last reply's calls. `opening` is the conversation, if a run is starting. */
  async #endTurn(opening: ModelMessage[] | undefined): Promise<void> {
    const turn = this.#turn;
    [this.#turn, this.#resumedFrom] = [new Turn(this.#dispatcher, false), undefined];
    if (!opening) await turn.catchUp();
    if (turn.failure && (turn.resumed || !opening)) throw turn.failure;
    // A review that is still open by now was rejected or passed over by the host.
    for (const review of lastReply(opening ?? [], this.#seal).reviews.values()) {
      await this.#dispatcher.withdraw(review.decisionId);
    }
  }

  async #offer(messages: ModelMessage[]): Promise<Offer> {
    const { userMessages = !isWithinTool(), narrow = false } = this.#options;
    const answered = messages.findLastIndex(({ role }) => role === "assistant" || role === "tool");
    const latest = messages
      .slice(answered + 1)
      .filter(({ role }) => userMessages && role === "user");
    const keyed = latest.map(({ content }, place) => {
      const text = wordsOf(content);
      return { text, requestId: digest(this.#inputId, place, text) };
    });
    const offered = await offer(this.#session, keyed, narrow);
    if (offered.stop) this.#inputId = randomUUID();
    return offered;
  }

  /** Whether the tool choice forces a call that must be denied. */
  #forcesDenial({ toolChoice, activeTools }: Settings, offered: Offer): boolean {
    const isClosed = (name: string) => this.#bodies.has(name) && !offered.allows(name);
    if (typeof toolChoice === "object") return isClosed(toolChoice.toolName);
    return toolChoice === "required" && (activeTools ?? Object.keys(this.tools)).every(isClosed);
  }

  #middleware(offered: Offer, sandbox: wrap.Options["experimental_sandbox"]) {
    const begin = (params: Request) => {
      const { request, note } = prepared(params, offered, this.#seal, (name) =>
        this.#bodies.has(name),
      );
      const turn = new Turn(this.#dispatcher, false);
      this.#turn = turn;
      const reply = new Reply(request, offered, this.#seal, note, (call) => {
        if (!this.#options.unguarded?.includes(call.action)) turn.add(call);
      });
      this.#step = { abortSignal: params.abortSignal, experimental_sandbox: sandbox };
      return { request, reply };
    };
    return {
      wrapGenerate: async ({ model, params }) => {
        const { request, reply } = begin(params);
        const generated = await model.doGenerate(request);
        this.#inputId = randomUUID();
        return reply.whole(generated);
      },
      wrapStream: async ({ model, params }) => {
        const { request, reply } = begin(params);
        const { stream, ...others } = await model.doStream(request);
        const answered = new TransformStream({
          flush: () => {
            this.#inputId = randomUUID();
          },
        });
        return { ...others, stream: stream.pipeThrough(answered).pipeThrough(reply.streamed()) };
      },
    } satisfies LanguageModelMiddleware;
  }

  /** The turn of a call that the SDK has parsed. A resumed call is in the conversation already. */
  #turnOf(id: string, action: string, input: unknown, messages: ModelMessage[]): Turn {
    const mark = lastReply(messages, this.#seal).marks.get(id);
    if (mark && this.#resumedFrom !== messages) {
      [this.#turn, this.#resumedFrom] = [new Turn(this.#dispatcher, true), messages];
    }
    if (mark && !this.#turn.has(id)) this.#turn.add({ id, action, text: "", mark });
    const filled = this.#defaults.get(action)?.filled(input) ?? input;
    this.#turn.parse(id, action, filled, this.#bound.includes(action));
    return this.#turn;
  }

  /** Runs a call ahead of the SDK, with the options that the SDK would give its tool. */
  #earlyRunner(body: wrap.Body, question: Question): Runner {
    const { toolCallId, toolName, input } = question.toolCall;
    const step = this.#step;
    return async () => {
      const timeoutMs = getToolTimeoutMs(this.#settings.timeout, toolName);
      const signals = [step?.abortSignal, timeoutMs && AbortSignal.timeout(timeoutMs)];
      const abortSignal = AbortSignal.any(signals.filter((each) => each instanceof AbortSignal));
      const context = await contextOf(this.tools[toolName], question);
      const options = { ...step, toolCallId, messages: question.messages, abortSignal, context };
      return { tool: body(input, options), signal: abortSignal };
    };
  }

  /** What the host's own `toolApproval`, or else the tool's `needsApproval`, says of a call. */
  async #ownApproval(question: Question): Promise<ToolApprovalStatus> {
    const { toolApproval = {} } = this.#settings;
    if (typeof toolApproval === "function") return toolApproval(question);
    const { messages, runtimeContext } = question;
    const { toolCallId, toolName, input } = question.toolCall;
    const tool = this.tools[toolName];
    const rule = Object.hasOwn(toolApproval, toolName) ? toolApproval[toolName] : undefined;
    if (typeof rule === "function") {
      const toolContext = (await contextOf(tool, question)) as never;
      return rule(input as never, { toolCallId, messages, toolContext, runtimeContext });
    }
    if (rule != null) return rule;
    const needs =
      typeof tool?.needsApproval === "function"
        ? await tool.needsApproval(input, {
            toolCallId,
            messages,
            context: await contextOf(tool, question),
          })
        : tool?.needsApproval;
    return needs ? "user-approval" : "not-applicable";
  }
}

/** Answers in the model's place. */
function stopping(stop: Stop): LanguageModelMiddleware {
  const text = STOP_TEXTS[stop];
  return {
    async transformParams({ params }) {
      if (params.responseFormat?.type === "json") throw new SessionStopped(stop);
      return params;
    },
    wrapGenerate: async () => said(text),
    wrapStream: async () => ({ stream: simulateReadableStream({ chunks: saidInChunks(text) }) }),
  };
}

async function contextOf(tool: Tool | undefined, { toolCall, toolsContext }: Question) {
  const context = (toolsContext as Context | undefined)?.[toolCall.toolName];
  return tool?.contextSchema ? validated(tool.contextSchema, context) : context;
}
