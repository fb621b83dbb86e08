/** One gRPC connection, which makes each call once. */

import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { Client, type Metadata, type ServiceError, status } from "@grpc/grpc-js";
import { authorization, security } from "./credentials.js";
import { SidecarError } from "./errors.js";

/** Where the sidecar is, and who calls it. */
export interface Address {
  /** `HOST:PORT` or `unix:PATH`. Left out, `$STATELATCH_SIDECAR` or `127.0.0.1:7433`. */
  address?: string;
  /** Left out, the text of the file `$STATELATCH_TOKEN_FILE`. A local agent needs none. */
  token?: string;
}

export type Method<I extends DescMessage, O extends DescMessage> = DescMethod & {
  input: I;
  output: O;
};

const OPTIONS = {
  // `https_proxy` is there for the agent's own traffic, and must not carry grants and tokens.
  "grpc.enable_http_proxy": 0,
  "grpc.service_config_disable_resolution": 1,
  // By default gRPC waits up to two minutes before it dials a restarted sidecar.
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
  // A wait is long, so pings find a sidecar that has vanished.
  "grpc.keepalive_time_ms": 20_000,
  // A session's entities can add up to more than the default of 4 MiB.
  "grpc.max_receive_message_length": -1,
};

export class Channel {
  readonly #address: string;
  readonly #tlsAdvice: string;
  readonly #metadata: Metadata;
  readonly #client: Client;
  readonly #calls = new Set<{ cancel(): void }>();
  #closed = false;

  constructor({ address, token }: Address) {
    this.#address = address || process.env.STATELATCH_SIDECAR || "127.0.0.1:7433";
    const { credentials, options, tls } = security(this.#address);
    this.#tlsAdvice = tls ? " with TLS, and that each side trusts the other's certificate" : "";
    this.#metadata = authorization(token);
    this.#client = new Client(this.#address, credentials, { ...OPTIONS, ...options });
  }

  get closed(): boolean {
    return this.#closed;
  }

  async unary<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I> | Uint8Array,
    timeoutS = Infinity,
  ): Promise<MessageShape<O>> {
    const start = this.#start(method, request);
    const options = { deadline: Date.now() + timeoutS * 1000 };
    return new Promise((resolve, reject) => {
      const call = this.#client.makeUnaryRequest(...start, options, (error, reply) => {
        this.#calls.delete(call);
        if (error) reject(this.#failure(method, error));
        else resolve(reply as MessageShape<O>);
      });
      this.#calls.add(call);
    });
  }

  async *stream<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
  ): AsyncGenerator<MessageShape<O>, void> {
    const call = this.#client.makeServerStreamRequest(...this.#start(method, request));
    // Cancelling is reported as an error, after the loop below has stopped listening.
    call.on("error", () => {});
    this.#calls.add(call);
    try {
      yield* call;
    } catch (error) {
      throw this.#failure(method, error as ServiceError);
    } finally {
      this.#calls.delete(call);
      call.cancel();
    }
  }

  close(): void {
    this.#closed = true;
    for (const call of this.#calls) call.cancel();
    this.#client.close();
  }

  #start<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I> | Uint8Array,
  ) {
    if (this.#closed) {
      throw new SidecarError(`${method.name} failed: the client is closed`, status.CANCELLED, "");
    }
    const output: O = method.output;
    return [
      `/${method.parent.typeName}/${method.name}`,
      (bytes: Uint8Array) => Buffer.from(bytes),
      (bytes: Buffer) => fromBinary(output, bytes),
      request instanceof Uint8Array ? request : serialised(method, request),
      this.#metadata.clone(),
    ] as const;
  }

  #failure(method: DescMethod, { code, details, metadata }: ServiceError): SidecarError {
    const reason = String(metadata.get("statelatch-reason")[0] ?? "");
    if (reason || (code !== status.UNAVAILABLE && code !== status.DEADLINE_EXCEEDED)) {
      return new SidecarError(`${method.name} failed: ${details}`, code, reason);
    }
    const silence = `no answer from a sidecar at ${this.#address}`;
    const advice = `check that \`statelatch serve\` is listening there${this.#tlsAdvice}`;
    const message = `${method.name} failed: ${silence}; ${advice} (${details})`;
    return new SidecarError(message, code, "UNREACHABLE");
  }
}

export function serialised<I extends DescMessage>(
  method: Method<I, DescMessage>,
  request: MessageInitShape<I>,
): Uint8Array {
  const input: I = method.input;
  return toBinary(input, create(input, request));
}
