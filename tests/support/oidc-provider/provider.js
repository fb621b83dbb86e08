// An OpenID Connect provider on loopback, set up by the JSON file that is named as its argument.
// The accounts and the tokens' lifetime are read from that file at each use. It asks no password.

import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import Provider from "oidc-provider";

const settings = () => JSON.parse(readFileSync(process.argv[2], "utf8"));
const { issuer, clients, jwks, tls } = settings();

const provider = new Provider(issuer, {
  clients,
  jwks,
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  conformIdTokenClaims: false,
  cookies: { keys: ["only for tests"] },
  // Its own pages load a font from another host.
  features: { devInteractions: { enabled: false } },
  renderError: (context, error) => Object.assign(context, { body: error }),
  findAccount(_context, sub) {
    const claims = settings().accounts[sub];
    return claims && { accountId: sub, claims: () => ({ sub, ...claims }) };
  },
  issueRefreshToken: (_context, client) => client.grantTypeAllowed("refresh_token"),
  pkce: { required: () => true },
  rotateRefreshToken: true,
  ttl: { IdToken: () => settings().lifetime_s },
});

const FORM = `<!doctype html><title>Provider</title><link rel="icon" href="data:,">
<form><label>Account <input name="account"></label><button>Continue</button></form>`;

provider.use(async (context, next) => {
  if (!context.path.startsWith("/interaction/")) return next();
  const { account: accountId } = context.query;
  if (accountId === undefined) return Object.assign(context, { body: FORM });

  let result = { error: "access_denied" };
  if (accountId) {
    const { params } = await provider.interactionDetails(context.req, context.res);
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});

const server = (tls ? https : http).createServer(tls ?? {}, provider.callback());
server.listen(Number(new URL(issuer).port), "127.0.0.1", () => console.log("listening"));
