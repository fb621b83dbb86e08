/** A client's bearer token and TLS settings. */

import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { checkServerIdentity } from "node:tls";
import { type ChannelCredentials, type ChannelOptions, credentials, Metadata } from "@grpc/grpc-js";

interface Security {
  tls: boolean;
  credentials: ChannelCredentials;
  options?: ChannelOptions;
}

/** The TLS that the environment asks for, or else plain text. A Unix socket never has TLS. */
export function security(address: string): Security {
  const variables = ["CA_FILE", "CLIENT_KEY_FILE", "CLIENT_CERT_FILE"];
  const [authority, key, chain] = address.startsWith("unix:") ? [] : variables.map(namedFile);
  if (!(authority || key || chain)) {
    return { tls: false, credentials: credentials.createInsecure() };
  }
  if (!key !== !chain) {
    throw new RangeError("set both STATELATCH_CLIENT_CERT_FILE and STATELATCH_CLIENT_KEY_FILE");
  }
  const host = address.replace(/:\d+$/, "").replace(/^\[(.*)\]$/, "$1");
  if (!isIP(host)) return { tls: true, credentials: credentials.createSsl(authority, key, chain) };
  // gRPC would send the IP address as the server's name, which TLS forbids and Node.js deprecates.
  // So another name is sent, and the certificate is still checked against the address.
  return {
    tls: true,
    credentials: credentials.createSsl(authority, key, chain, {
      checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
    }),
    options: { "grpc.ssl_target_name_override": "statelatch.invalid" },
  };
}

/** The token as gRPC metadata: the one given, or the one in `$STATELATCH_TOKEN_FILE`. */
export function authorization(given: string | undefined): Metadata {
  const metadata = new Metadata();
  const token = (given ?? namedFile("TOKEN_FILE")?.toString())?.trim();
  if (token === undefined) return metadata;
  if (!/^[ -~]+$/.test(token)) {
    throw new RangeError("a token must be one line of ASCII text, as in admin.token");
  }
  metadata.set("authorization", `Bearer ${token}`);
  return metadata;
}

function namedFile(variable: string): Buffer | undefined {
  const path = process.env[`STATELATCH_${variable}`];
  return path ? readFileSync(path) : undefined;
}
