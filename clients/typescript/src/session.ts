import { randomUUID } from "node:crypto";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { mayBeProse } from "./batching.js";
import { checkNoOthers, checkTool, checkWait } from "./checks.js";
import { type Decision, withGrant, withoutGrant } from "./decisions.js";
import { type Execution, execution, resumeExecution } from "./execution.js";
import * as payloads from "./payloads.js";
import { type Payload, sendable } from "./payloads.js";
import { claim, isWorthClaiming } from "./reviews.js";
import { type Result, run, type Tool } from "./runner.js";
import { agent, type Transport } from "./transport.js";
import {
  type AskUser,
  getReview,
  sendAnswer,
  type UserAnswer,
  type UserReview,
} from "./user-reviews.js";
import * as pb from "./v1.js";

/** What may go with a proposal; `ProposeRequest` describes all but `waitS`. */
export interface ProposalOptions {
  requestId?: string;
  turnId?: string;
  confidence?: number;
  risk?: Record<string, number>;
  riskAssessment?: string;
  expectedFingerprint?: string;
  /** How long to wait for people's answers, if the verdict is a review. `askUser` is not timed. */
  waitS?: number;
}

const TOOL_FORMATS = {
  openai: pb.ToolFormat.UNSPECIFIED,
  anthropic: pb.ToolFormat.ANTHROPIC,
  gemini: pb.ToolFormat.GEMINI,
  mcp: pb.ToolFormat.MCP,
};

/** How a prompt's `toolsJson` is written. */
export type ToolFormat = keyof typeof TOOL_FORMATS;
type Asking = ProposalOptions & { validateOnly?: boolean };
type Proposal = MessageInitShape<typeof pb.ProposeRequestSchema>["proposal"];

/** One conversation or task. `Client.openSession` makes it. */
export class Session {
  readonly #transport: Transport;
  readonly #askUser: AskUser | undefined;

  constructor(
    transport: Transport,
    askUser: AskUser | undefined,
    readonly sessionId: string,
  ) {
    this.#transport = transport;
    this.#askUser = askUser;
  }

  /** How a session reaches its sidecar and its user. It is for this package's own modules. */
  static connectionOf(session: Session): { transport: Transport; askUser: AskUser | undefined } {
    if (!(session instanceof Session)) {
      throw new TypeError("expected a session, from `await client.openSession(id)`");
    }
    return { transport: session.#transport, askUser: session.#askUser };
  }

  /** What to tell a model about the session. With `allTools`, its tools never change. */
  async prompt(options: { toolFormat?: ToolFormat; allTools?: boolean } = {}): Promise<pb.Prompt> {
    const { toolFormat = "openai", allTools, ...others } = options;
    checkNoOthers(others);
    if (!Object.hasOwn(TOOL_FORMATS, toolFormat)) {
      const known = Object.keys(TOOL_FORMATS).join(", ");
      throw new RangeError(`toolFormat must be one of ${known}, not ${toolFormat}`);
    }
    const request = { sessionId: this.sessionId, toolFormat: TOOL_FORMATS[toolFormat], allTools };
    return (await this.#transport.call(agent.getPrompt, request)).prompt as pb.Prompt;
  }

  /** Propose an action and, if it is granted, call `tool(grant)` and report the outcome. */
  async run<T>(
    action: string,
    params: Payload,
    tool: Tool<T>,
    options?: ProposalOptions,
  ): Promise<Result<T>> {
    checkTool(tool);
    return run(this.#transport, await this.propose(action, params, options), tool);
  }

  /** As `run`, for a model's raw output. `grant.action` tells the tool what to do. */
  async runOutput<T>(output: string, tool: Tool<T>, options?: ProposalOptions): Promise<Result<T>> {
    checkTool(tool);
    return run(this.#transport, await this.proposeOutput(output, options), tool);
  }

  /** Propose an action that is bound to a backend, for the sidecar to run. */
  async execute(
    action: string,
    params?: Payload,
    options: ProposalOptions = {},
  ): Promise<Execution> {
    const { waitS, ...fields } = checked(options);
    const call = { action: sendable(action), arguments: payloads.params(params) };
    const reply = await this.#transport.call(agent.execute, {
      sessionId: this.sessionId,
      proposal: { case: "call", value: call },
      entityView: pb.EntityView.NONE,
      ...fields,
    });
    const { decision } = reply;
    if (!(decision && isWorthClaiming(decision, waitS, this.#askUser))) return execution(reply);
    return resumeExecution(this.#transport, decision.decisionId, waitS, this.#askUser);
  }

  /** Ask whether an action may run. If there is a grant, run its params and report. */
  async propose(action: string, params?: Payload, options: Asking = {}): Promise<Decision> {
    const call = { action: sendable(action), arguments: payloads.params(params) };
    return this.#decide({ case: "call", value: call }, options);
  }

  /** As `propose`, for a model's raw output, which the sidecar parses. */
  async proposeOutput(output: string, options: Asking = {}): Promise<Decision> {
    return this.#decide({ case: "modelOutput", value: sendable(output) }, options);
  }

  /**
   * Report what a grant's tool returned: text, a `typed` message, or a value for JSON.
   * If the response has `maskedText`, show a model that in place of the result.
   */
  async report(decisionId: string, result: unknown): Promise<pb.ReportResponse> {
    return this.#transport.report(decisionId, payloads.result(result));
  }

  /** Report that a grant's action failed, and certainly had no effect. */
  async reportError(decisionId: string, why: string): Promise<pb.ReportResponse> {
    return this.#transport.report(decisionId, payloads.failure("error", why));
  }

  /** Report a tool's error that may have followed an effect. It holds only if that matters. */
  async reportToolError(decisionId: string, error: string): Promise<pb.ReportResponse> {
    return this.#transport.report(decisionId, payloads.failure("toolError", error));
  }

  /** Report that a grant's action may have had an effect. A later report can settle it. */
  async reportUnknown(decisionId: string, why: string): Promise<pb.ReportResponse> {
    return this.#transport.report(decisionId, payloads.failure("unknown", why));
  }

  /** What to show the user, for a review of this session that asks them. */
  getUserReview(decisionId: string): Promise<UserReview> {
    return getReview(this.#transport, this.sessionId, decisionId);
  }

  /**
   * Pass on the user's answer to the `version` that they saw, and return the review after it.
   *
   * Nothing runs until the call is resumed. An answer that comes too late changes nothing, and the
   * review's `decision` says how it ended.
   */
  async answerUserReview(
    decisionId: string,
    answer: UserAnswer,
    options: { version: number },
  ): Promise<UserReview> {
    const { version, ...others } = { ...options };
    checkNoOthers(others);
    if (!Number.isInteger(version)) throw new TypeError("give the review's version as { version }");
    const review = await this.getUserReview(decisionId);
    return sendAnswer(this.#transport, { ...review, version }, answer);
  }

  /** Supply a fact that the model cannot. The verdict is an allow when it was applied. */
  async sendEvent(
    event: string,
    data?: Payload,
    { requestId, ...others }: { requestId?: string } = {},
  ): Promise<Decision> {
    checkNoOthers(others);
    const reply = await this.#transport.call(agent.sendEvent, {
      sessionId: this.sessionId,
      requestId: requestId ?? randomUUID(),
      event,
      payload: payloads.data(data),
      entityView: pb.EntityView.NONE,
    });
    return withoutGrant(reply.decision);
  }

  /** Tell the sidecar what the user said. */
  userMessage(text: string, options?: { requestId?: string }): Promise<Decision> {
    return this.sendEvent("user_message", { text }, options);
  }

  /** The session as it now stands, with its entities as JSON and, if `packed`, as messages. */
  async get({ packed = false, reveal = false } = {}): Promise<pb.Session> {
    const entityView = packed ? pb.EntityView.PACKED : pb.EntityView.UNSPECIFIED;
    const request = { sessionId: this.sessionId, entityView, reveal };
    return (await this.#transport.call(agent.getSession, request)).session as pb.Session;
  }

  /** Finish the session for good. Its open grants can still be reported. */
  async close(): Promise<void> {
    const request = { sessionId: this.sessionId, entityView: pb.EntityView.NONE };
    await this.#transport.call(agent.closeSession, request);
  }

  async #decide(proposal: Proposal, options: Asking): Promise<Decision> {
    const { validateOnly, ...others } = options;
    const { waitS, ...fields } = checked(others);
    const request = { sessionId: this.sessionId, proposal, validateOnly, ...fields };
    const alone = proposal?.case === "modelOutput" && mayBeProse(proposal.value);
    const { decision } = await this.#transport.call(agent.propose, request, { alone });
    if (validateOnly) return withoutGrant(decision);
    if (decision && isWorthClaiming(decision, waitS, this.#askUser)) {
      return claim(this.#transport, decision.decisionId, waitS, this.#askUser);
    }
    // A request id made for this one call is known to nobody else, so its duplicate is the call's
    // own retry after a lost reply. The caller's id may have been answered, and run, anywhere. The
    // grant of an approved review belongs to whoever claimed it.
    return withGrant(decision, { own: options.requestId == null && !decision?.approved });
  }
}

/** A proposal's options as the fields of its request, and `waitS`. */
function checked(options: ProposalOptions) {
  const { requestId, waitS = 0, ...fields } = options;
  const { turnId, confidence, risk, riskAssessment, expectedFingerprint, ...others } = fields;
  checkNoOthers(others);
  checkWait(waitS);
  return {
    waitS,
    requestId: requestId ?? randomUUID(),
    turnId,
    confidence,
    risk,
    riskAssessment: sendable(riskAssessment ?? ""),
    expectedFingerprint,
  };
}
