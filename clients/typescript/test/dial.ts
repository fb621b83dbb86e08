/** For tests/languages: opens a session for each address and its three TLS files, and says how. */

import { connect } from "statelatch-client";
import { AgentService } from "statelatch-client/v1";

const words = process.argv.slice(2);
while (words.length > 0) {
  const address = words.shift();
  for (const name of ["CA_FILE", "CLIENT_CERT_FILE", "CLIENT_KEY_FILE"]) {
    process.env[`STATELATCH_${name}`] = words.shift();
  }
  console.log(await open(address).catch((error) => error.reason ?? error.name));
}

/** A stub has the client's channel, and does not retry a refusal. */
async function open(address: string | undefined): Promise<string> {
  const agent = connect(AgentService, { address });
  await agent.openSession({ sessionId: "s1", subject: "u1" }).finally(agent.close);
  return "opened";
}
