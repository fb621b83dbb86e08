/** Running a grant: call the tool at most once, and report what came of it. */

import {
  type Decision,
  enforced,
  type Grant,
  OUTCOMES,
  type Outcome,
  withEditNote,
} from "./decisions.js";
import { describe, NoEffect, ReportError } from "./errors.js";
import * as payloads from "./payloads.js";
import type { Transport } from "./transport.js";
import type { ReportResponse } from "./v1.js";

export type Tool<T> = (grant: Grant) => T | PromiseLike<T>;

/** What came of a proposal, and of its tool if that ran. */
export interface Result<T> {
  readonly decision: Decision;
  /**
   * Ready to hand to the model: why the tool did not run, why it failed, or what it returned.
   * The result's secrets are masked.
   */
  readonly message: string;
  /** This call ran the tool. */
  readonly ran: boolean;
  /** What the tool returned, unmasked. Unset when it did not run, or threw `NoEffect`. */
  readonly value?: T;
  /** As the sidecar settled it. On a duplicate, that of the first run. */
  readonly outcome: Outcome | undefined;
  /** The session waits for a person: stop, and tell the user. */
  readonly held: boolean;
  /** The sidecar's answer to the report. Unset when the tool did not run. */
  readonly report?: ReportResponse;
}

/**
 * Call the tool if the decision has a grant, and report the outcome.
 *
 * `forModel` is for a framework that shows the model a tool's error. That is then the tool's answer,
 * unless `signal` has stopped the tool. One that may hold a secret becomes the `cause` of another.
 */
export async function run<T>(
  transport: Transport,
  decision: Decision,
  tool: Tool<T>,
  { forModel, signal }: { forModel?: boolean; signal?: AbortSignal } = {},
): Promise<Result<T>> {
  const { grant, message, outcome, held } = decision;
  if (!grant) return { decision, message, ran: false, outcome, held };

  let value: T;
  try {
    value = await tool(grant);
  } catch (error) {
    if (!(error instanceof NoEffect)) {
      const kind = forModel && !signal?.aborted ? "toolError" : "unknown";
      const masked = maskedError(grant, await reportThrown(transport, grant, kind, error));
      if (!forModel || (masked === undefined && !grant.editNote)) throw error;
      throw new Error(withEditNote(masked ?? describe(error), grant), { cause: error });
    }
    const text = error.message || "The action failed, and had no effect.";
    const reply = await deliver(transport, grant, payloads.failure("error", text), error);
    return settled(decision, text, reply);
  }

  let report: payloads.Report;
  let text: string;
  try {
    text = payloads.asText(value);
    report = payloads.result(value instanceof payloads.Typed ? value : text);
  } catch (error) {
    // The value may say that the action worked or that it did not; a later report can tell.
    const problem = `\`${grant.action}\` ran, but its result cannot be serialised`;
    const unreported = new ReportError(problem, grant.decisionId, value, error);
    await reportThrown(transport, grant, "unknown", unreported);
    throw unreported;
  }
  return { ...settled(decision, text, await deliver(transport, grant, report, value)), value };
}

function settled(decision: Decision, text: string, report: ReportResponse): Result<never> {
  const lines = [report.maskedText ?? text, ...enforced(report.findings)];
  const message = withEditNote(lines.join("\n"), decision);
  const held = report.session?.hold !== undefined;
  return { decision, message, ran: true, outcome: OUTCOMES[report.outcome], held, report };
}

async function deliver(
  transport: Transport,
  grant: Grant,
  report: payloads.Report,
  value: unknown,
) {
  try {
    return await transport.report(grant.decisionId, report);
  } catch (error) {
    const problem = `\`${grant.action}\` ran, but its report was not delivered`;
    throw new ReportError(problem, grant.decisionId, value, error);
  }
}

/** Report what a tool threw. If that fails, only a note on the error says so. */
async function reportThrown(
  transport: Transport,
  grant: Grant,
  kind: "toolError" | "unknown",
  error: unknown,
) {
  let untold = "";
  let report: ReportResponse | undefined;
  try {
    report = await transport.report(grant.decisionId, payloads.failure(kind, describe(error)));
  } catch (failure) {
    untold = ` The sidecar was not told: ${describe(failure)}`;
  }
  const outcome = report && OUTCOMES[report.outcome] === "failed" ? "a failure" : "unknown";
  const note = `The outcome of \`${grant.action}\` (decision ${grant.decisionId}) is ${outcome}.${untold}`;
  // Unlike an assignment, this leaves a frozen error as it is.
  if (error instanceof Error) Reflect.set(error, "statelatch", withEditNote(note, grant));
  return report;
}

/** What replaces the text of a tool's error. Unset if a model may see that text. */
function maskedError(grant: Grant, report: ReportResponse | undefined): string | undefined {
  if (report || !grant.screened) return report?.maskedText;
  return `The error of \`${grant.action}\` is withheld, because the sidecar could not check it.`;
}

/** What a model is told after a tool's output: the findings, and a person's edit. */
export function remarks({ decision, report }: Result<unknown>): string {
  return [...enforced(report?.findings ?? []), decision.editNote].filter(Boolean).join("\n");
}
