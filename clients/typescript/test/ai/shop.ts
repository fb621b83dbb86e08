/** A sidecar with this folder's policy, and the HTTP servers that the tests need. */

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { after } from "node:test";
import { Client } from "statelatch-client";
import { Sidecar } from "../support.js";

/** Serve on loopback until the tests end, and return the URL. */
export async function serve(answer: (body: string, response: ServerResponse) => void) {
  const server = createServer(async (request, response) => answer(await text(request), response));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** The bodies that the backend has been sent. */
export const posted: string[] = [];
process.env.POST_URL = await serve((body, response) => {
  posted.push(body);
  response.end("sent");
});

export const sidecar = await new Sidecar("clients/typescript/test/ai/policy.yaml").start();
export const client = new Client({ address: sidecar.address });
export const open = () => client.openSession(randomUUID());
after(() => sidecar.remove());
