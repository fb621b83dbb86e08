/** A real sidecar, a relay that can spoil its replies, and a tool that remembers its grants. */

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { type DescMethod, fromBinary, type Message, toBinary } from "@bufbuild/protobuf";
import { anyUnpack } from "@bufbuild/protobuf/wkt";
import * as grpc from "@grpc/grpc-js";
import { connect, type Grant, type Session, type SidecarError } from "statelatch-client";
import { AdminService, AgentService, ReviewService } from "statelatch-client/v1";
import { PurchaseSchema } from "../examples/gen/ordering_pb.js";

const ROOT = fileURLToPath(new URL("../../../..", import.meta.url));
const PYTHON = process.env.PYTHON_WITH_SIDECAR ?? join(ROOT, ".venv/bin/python");

export const SMALL = { order_id: "订单-1", total_cents: 500 };
/** Over the limit, so that it needs a review. */
export const LARGE = { order_id: "订单-2", total_cents: 2n ** 53n + 1n };

export class Sidecar {
  address = "127.0.0.1:0";
  stop = async (_signal: NodeJS.Signals) => {};

  constructor(
    readonly policy = "tests/languages/policy.yaml",
    readonly folder = mkdtempSync(join(tmpdir(), "statelatch-")),
  ) {}

  /** The sidecar that pytest has started, if it runs these tests, or else a new one. */
  static async shared(): Promise<Sidecar> {
    const { SHARED_SIDECAR_ADDRESS: address, SHARED_SIDECAR_DATA: folder } = process.env;
    if (!(address && folder)) return new Sidecar().start();
    return Object.assign(new Sidecar(undefined, folder), { address, remove: async () => {} });
  }

  async start(): Promise<this> {
    const policy = join(ROOT, this.policy);
    const serve = ["-m", "statelatch_sidecar", "serve", policy, "--data", this.folder];
    const child = spawn(PYTHON, [...serve, "--listen", this.address]);
    const ended = once(child, "exit");
    this.stop = async (signal) => {
      child.kill(signal);
      await ended;
    };
    this.address = await new Promise((resolve, reject) => {
      let log = "";
      for (const output of [child.stdout, child.stderr]) {
        output.on("data", (text) => {
          log += text;
          const address = /listening on (\S+)\s/.exec(log)?.[1];
          if (address) resolve(address);
        });
      }
      ended.then(() => reject(new Error(log)), reject);
    });
    return this;
  }

  async remove(): Promise<void> {
    await this.stop("SIGKILL");
    rmSync(this.folder, { recursive: true });
  }

  get #admin() {
    return { address: this.address, token: readFileSync(join(this.folder, "admin.token"), "utf8") };
  }

  async resumeAgent(): Promise<void> {
    const stub = connect(AdminService, this.#admin);
    await stub.resumeAgent({ requestId: randomUUID() });
    stub.close();
  }

  /** Answer the session's review as soon as it has one, with any `params` as an edit. */
  async answer(
    { sessionId }: { sessionId: string },
    approve = true,
    params?: object,
  ): Promise<string> {
    const stub = connect(ReviewService, this.#admin);
    const paramsJson = params && JSON.stringify(params);
    for (let attempt = 0; attempt < 1000; attempt++) {
      // Just after a restart, the connection that this process shares may still be down.
      const page = await stub.listReviews({ sessionId }).catch(() => undefined);
      for (const { decisionId } of page?.reviews ?? []) {
        await stub.resolveReview({ requestId: randomUUID(), decisionId, approve, paramsJson });
        stub.close();
        return decisionId;
      }
      await sleep(20);
    }
    throw new Error("no review came");
  }
}

/** Changes a reply, or throws the status that replaces it. */
// biome-ignore lint/suspicious/noExplicitAny: a fault may set what no type permits.
export type Fault = (reply: any) => unknown;

export function failing(code: grpc.status, reason?: string): Fault {
  const metadata = new grpc.Metadata();
  if (reason) metadata.set("statelatch-reason", reason);
  return () => Promise.reject({ code, details: "a fault", metadata });
}

/** The sidecar's own failure, as it sent it. */
function asStatus({ code, message, reason }: SidecarError): never {
  const metadata = new grpc.Metadata();
  if (reason) metadata.set("statelatch-reason", reason);
  throw { code, details: message.replace(/^\w+ failed: /, ""), metadata };
}

/** Passes each call to the sidecar, then gives the reply to the method's next fault, if any. */
export class Relay {
  readonly server = new grpc.Server();
  faults: Record<string, Fault[]> = {};
  requests: Record<string, Message[]> = {};
  address = "";

  async start({ address }: Sidecar): Promise<this> {
    const agent = connect(AgentService, { address });
    for (const method of AgentService.methods)
      this.#relay(method, Reflect.get(agent, method.localName));
    const bind = promisify(this.server.bindAsync.bind(this.server));
    const port = await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure());
    this.address = `127.0.0.1:${port}`;
    return this;
  }

  #relay(method: DescMethod, forward: (request: Message) => Promise<Message>): void {
    const relay = async (request: Message) => {
      this.requests[method.name] = [...(this.requests[method.name] ?? []), request];
      const reply = await forward(request).catch(asStatus);
      await this.faults[method.name]?.shift()?.(reply);
      return reply;
    };
    const handle: grpc.handleUnaryCall<Message, Message> = (call, done) =>
      void relay(call.request).then((reply) => done(null, reply), done);
    this.server.register(
      `/${AgentService.typeName}/${method.name}`,
      handle,
      (reply) => Buffer.from(toBinary(method.output, reply)),
      (bytes) => fromBinary(method.input, bytes),
      "unary",
    );
  }
}

/** Pays what it is granted. `meanwhile` happens once the money has moved. */
export function teller(meanwhile: () => unknown = () => {}) {
  const grants: Grant[] = [];
  const pay = async (grant: Grant) => {
    grants.push(grant);
    await meanwhile();
    return grant.params;
  };
  return Object.assign(pay, { grants });
}

export async function until(condition: () => unknown) {
  while (!(await condition())) await sleep(10);
}

export function throwing(error: unknown) {
  return () => {
    throw error;
  };
}

export async function paidCents(session: Session): Promise<bigint | undefined> {
  const packed = (await session.get({ packed: true })).entities.purchase?.value;
  return packed && anyUnpack(packed, PurchaseSchema)?.totalCents;
}
