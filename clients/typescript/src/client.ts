import { type Address, Channel } from "./channel.js";
import { checkNoOthers, checkTool, checkWait } from "./checks.js";
import { type Decision, withoutGrant } from "./decisions.js";
import { type Execution, resumeExecution } from "./execution.js";
import { claim } from "./reviews.js";
import { type Result, run, type Tool } from "./runner.js";
import { Session } from "./session.js";
import { agent, Transport } from "./transport.js";
import type { AskUser } from "./user-reviews.js";
import { EntityView } from "./v1.js";

export interface ClientOptions extends Address {
  /** Bounds each call to the sidecar with its retries, but not a tool or a wait. 10 by default. */
  timeoutS?: number;
  /** Called whenever a call waits for its session's end user. */
  askUser?: AskUser;
}

/** A connection to a sidecar, for any number of sessions. */
export class Client {
  readonly #transport: Transport;
  readonly #askUser: AskUser | undefined;

  constructor(options: ClientOptions = {}) {
    if (typeof options !== "object") throw new TypeError("give the address as { address }");
    const { address, token, timeoutS = 10, askUser, ...others } = options;
    checkNoOthers(others);
    if (!(Number.isFinite(timeoutS) && timeoutS > 0)) {
      throw new RangeError(`timeoutS must be a positive number of seconds, not ${timeoutS}`);
    }
    if (!(askUser === undefined || typeof askUser === "function")) {
      throw new TypeError(
        `askUser must be a function of the review, not of type ${typeof askUser}`,
      );
    }
    this.#askUser = askUser;
    this.#transport = new Transport(new Channel({ address, token }), timeoutS);
  }

  /** Start a session, or take up the one that was opened with the same arguments. */
  async openSession(
    sessionId: string,
    options: { subject?: string; attributes?: Record<string, string> } = {},
  ): Promise<Session> {
    const { subject, attributes, ...others } = options;
    checkNoOthers(others);
    const entityView = EntityView.NONE;
    await this.#transport.call(agent.openSession, { sessionId, subject, attributes, entityView });
    return new Session(this.#transport, this.#askUser, sessionId);
  }

  /** A decision as it now stands. It carries no grant, which may have been run already. */
  async getDecision(decisionId: string): Promise<Decision> {
    return withoutGrant((await this.#transport.call(agent.getDecision, { decisionId })).decision);
  }

  /** Go on with a `run` that ended in a review. Of all who do, only one runs its tool. */
  async resume<T>(
    decisionId: string,
    tool: Tool<T>,
    { waitS = 0, ...others }: { waitS?: number } = {},
  ): Promise<Result<T>> {
    checkTool(tool);
    checkWait(waitS);
    checkNoOthers(others);
    const claimed = await claim(this.#transport, decisionId, waitS, this.#askUser);
    return run(this.#transport, claimed, tool);
  }

  /** Go on with an `execute` that ended in a review. Every caller gets the same outcome. */
  async resumeExecution(
    decisionId: string,
    { waitS = 0, ...others }: { waitS?: number } = {},
  ): Promise<Execution> {
    checkWait(waitS);
    checkNoOthers(others);
    return resumeExecution(this.#transport, decisionId, waitS, this.#askUser);
  }

  /** End a review, or an approval that nobody has claimed. */
  async withdraw(decisionId: string): Promise<Decision> {
    return withoutGrant((await this.#transport.call(agent.withdraw, { decisionId })).decision);
  }

  /** Wait for the reports that are under way, end other calls, and disconnect. */
  close(): Promise<void> {
    return this.#transport.close();
  }
}
