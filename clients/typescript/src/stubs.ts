/** Typed stubs for any service of the contract. */

import type { DescMessage, DescService, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { type Address, Channel } from "./channel.js";

type Call<M> = M extends { input: infer I extends DescMessage; output: infer O extends DescMessage }
  ? M extends { methodKind: "server_streaming" }
    ? (request: MessageInitShape<I>) => AsyncIterable<MessageShape<O>>
    : (request: MessageInitShape<I>, options?: { timeoutS?: number }) => Promise<MessageShape<O>>
  : never;

/** A method for each call of the service. Leaving a stream's loop ends the stream. */
export type Stub<S extends DescService> = {
  [Name in keyof S["method"]]: Call<S["method"][Name]>;
} & { close(): void };

/** A stub makes each call once, and sets no deadline of its own. A failure is a `SidecarError`. */
export function connect<S extends DescService>(service: S, address: Address = {}): Stub<S> {
  const channel = new Channel(address);
  const calls = service.methods.map((method) => [
    method.localName,
    (request: MessageInitShape<DescMessage>, options?: { timeoutS?: number }) =>
      method.methodKind === "server_streaming"
        ? channel.stream(method, request)
        : channel.unary(method, request, options?.timeoutS),
  ]);
  return { ...Object.fromEntries(calls), close: () => channel.close() };
}
