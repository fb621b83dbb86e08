/** What a call can throw, and the one error that a tool throws on purpose. */

import type { status } from "@grpc/grpc-js";

/**
 * A tool throws this when it failed and certainly changed nothing.
 *
 * Its text goes to the ledger and to the model. A timeout is never `NoEffect`.
 */
export class NoEffect extends Error {
  override readonly name = "NoEffect";
}

/** A call failed, and gave no right to run anything. A denial is not an error. */
export class SidecarError extends Error {
  override readonly name = "SidecarError";

  constructor(
    message: string,
    readonly code: status,
    /**
     * An `ErrorReason` without its prefix, such as `SESSION_NOT_FOUND`. It is `UNREACHABLE` when
     * no answer came, and empty when gRPC itself refused the call.
     */
    readonly reason: string,
  ) {
    super(message);
  }
}

/** The tool ran, but its outcome may not have reached the sidecar. Do not run it again. */
export class ReportError extends Error {
  override readonly name = "ReportError";
  readonly #value: unknown;

  constructor(
    problem: string,
    /** A later report on this decision settles the grant. */
    readonly decisionId: string,
    value: unknown,
    cause: unknown,
  ) {
    super(`${problem}: ${cause instanceof Error ? cause.message : describe(cause)}`, { cause });
    this.#value = value;
  }

  /** What the tool returned, or the `NoEffect` that it threw. Logging the error leaves it out. */
  get value(): unknown {
    return this.#value;
  }
}

/** Whether an error is the sidecar's, for one of these reasons. */
export function hasReason(error: unknown, ...reasons: string[]): error is SidecarError {
  return error instanceof SidecarError && reasons.includes(error.reason);
}

/** Return a thrown value as text. Anything can be thrown, even a value that has none. */
export function describe(thrown: unknown): string {
  try {
    return String(thrown) || "an empty string was thrown";
  } catch {
    return "a value with no text was thrown";
  }
}
