/** Lost replies, strange replies and a sidecar that goes away. */

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { after, beforeEach, type TestContext, test } from "node:test";
import { status } from "@grpc/grpc-js";
import { Client, connect, NoEffect, ReportError } from "statelatch-client";
import { AgentService, AuditService, Outcome, Verdict } from "statelatch-client/v1";
import {
  type Fault,
  failing,
  LARGE,
  paidCents,
  Relay,
  Sidecar,
  SMALL,
  teller,
  throwing,
  until,
} from "./support.js";

const lose = failing(status.UNAVAILABLE);
const overload = failing(status.RESOURCE_EXHAUSTED, "OVERLOADED");
const fail = failing(status.INTERNAL);

const sidecar = await new Sidecar().start();
const relay = await new Relay().start(sidecar);
const direct = new Client({ address: sidecar.address, timeoutS: 120 });
const client = new Client({ address: relay.address });
const open = () => client.openSession(randomUUID());
beforeEach(() => {
  relay.faults = {};
  relay.requests = {};
});
after(() => {
  relay.server.forceShutdown();
  return sidecar.remove();
});

test("lost replies are asked for again, unchanged, and the tool runs once", async () => {
  relay.faults = { Propose: [lose, overload], Report: [lose, failing(status.CANCELLED)] };
  const [session, pay] = [await open(), teller()];
  const result = await session.run("pay", SMALL, pay);
  const first = relay.requests.Propose?.[0];
  assert.deepEqual(relay.requests.Propose, [first, first, first]);
  assert.deepEqual([result.outcome, result.decision.duplicate], ["succeeded", false]);
  assert.deepEqual([pay.grants.length, await paidCents(session)], [1, 500n]);
});

test("an event whose reply is lost applies once", async () => {
  relay.faults = { SendEvent: [lose] };
  const session = await open();
  await session.sendEvent("refund", SMALL);
  assert.equal(await paidCents(session), -500n);
});

test("the caller's own request id never runs as a duplicate", async () => {
  relay.faults = { Propose: [lose] };
  const result = await (await open()).run("pay", SMALL, throwing("ran"), { requestId: "r" });
  assert.deepEqual([result.decision.duplicate, result.ran], [true, false]);
});

const strange: Record<string, Fault> = {
  "a new verdict": (reply) => Object.assign(reply.decision, { verdict: 99 }),
  "no verdict": (reply) => Object.assign(reply.decision, { verdict: Verdict.UNSPECIFIED }),
  "a denial with a grant": (reply) => Object.assign(reply.decision, { verdict: Verdict.DENY }),
  "an allow without a grant": (reply) => delete reply.decision.grant,
  "an empty reply": (reply) => delete reply.decision,
};
for (const [name, change] of Object.entries(strange)) {
  test(`${name} is a denial`, async () => {
    relay.faults = { Propose: [change] };
    const { decision, message } = await (await open()).run("pay", SMALL, throwing("ran"));
    assert.deepEqual([decision.verdict, decision.grant], ["deny", undefined]);
    assert.ok(message);
  });
}

test("a decision names the params that were removed", async () => {
  relay.faults = { Propose: [(reply) => reply.decision.removed.push("items[0].price")] };
  assert.deepEqual((await (await open()).propose("pay", SMALL)).removed, ["items[0].price"]);
});

test("a fault that will not pass is not retried", async () => {
  relay.faults = { Propose: [fail] };
  await assert.rejects((await open()).run("pay", SMALL, throwing("ran")), {
    code: status.INTERNAL,
  });
  assert.equal(relay.requests.Propose?.length, 1);
});

test("retries end at the deadline, and run nothing", async () => {
  relay.faults = { Propose: Array(1000).fill(lose) };
  const session = await new Client({ address: relay.address, timeoutS: 2 }).openSession("late");
  await assert.rejects(session.run("pay", SMALL, throwing("ran")), { reason: "UNREACHABLE" });
});

test("a failed report hides neither NoEffect nor the tool's error", async () => {
  relay.faults = { Report: [fail, fail] };
  const [session, refusal, crash] = [await open(), new NoEffect("No funds."), new Error("crash")];
  await assert.rejects(session.run("pay", SMALL, throwing(refusal)), { value: refusal });
  await assert.rejects(session.run("pay", SMALL, throwing(crash)), (error) => error === crash);
  assert.match(Reflect.get(crash, "statelatch"), /is unknown. The sidecar was not told/);
});

test("a lost claim is recovered", async () => {
  relay.faults = { ClaimGrant: [lose] };
  const [session, pay] = [await open(), teller()];
  await session.propose("pay", LARGE);
  const result = await client.resume(await sidecar.answer(session), pay);
  assert.deepEqual([result.outcome, pay.grants.length], ["succeeded", 1]);
  assert.equal(relay.requests.ClaimGrant?.length, 2);
});

test("a retried proposal leaves another's claim alone", async () => {
  const session = await open();
  const claimMeanwhile: Fault = async (reply) => {
    const decisionId = await sidecar.answer(session);
    const agent = connect(AgentService, { address: sidecar.address });
    assert.ok((await agent.claimGrant({ decisionId, requestId: "other" })).decision?.grant);
    await lose(reply);
  };
  relay.faults = { Propose: [claimMeanwhile] };
  const { ran, decision } = await session.run("pay", LARGE, throwing("ran twice"));
  assert.deepEqual([ran, decision.verdict, decision.duplicate], [false, "allow", true]);
});

test("closing ends a wait, but lets a report finish", async () => {
  relay.faults = { Report: [lose] };
  // So long, that a call which went on after the close would never end.
  const closing = new Client({ address: relay.address, timeoutS: 1e6 });
  const session = await closing.openSession(randomUUID());
  const waiting = session.run("pay", LARGE, throwing("ran"), { waitS: 60 });
  const ended = assert.rejects(waiting, { code: status.CANCELLED });
  await until(() => relay.requests.ClaimGrant);
  const search = await session.propose("search_docs", { query: "desk" });
  const report = session.reportError(search.decisionId, "The index is down.");
  await closing.close();
  assert.equal((await report).outcome, Outcome.FAILED);
  await ended;
  await assert.rejects(session.get(), /the client is closed/);
});

/** A port that accepts connections, and never answers. */
async function silentPort(t: TestContext) {
  const sockets: Socket[] = [];
  const server = createServer((socket) => sockets.push(socket));
  t.after(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { address: `127.0.0.1:${(server.address() as AddressInfo).port}`, sockets };
}

test("an HTTP proxy is never used", async (t) => {
  const proxy = await silentPort(t);
  const environment = process.env;
  process.env = { grpc_proxy: `http://${proxy.address}`, STATELATCH_SIDECAR: sidecar.address };
  const proxied = new Client();
  t.after(() => {
    process.env = environment;
    return proxied.close();
  });
  await proxied.openSession(randomUUID());
  assert.equal(proxy.sockets.length, 0);
});

test("a silent sidecar is named", async (t) => {
  const { address } = await silentPort(t);
  const unheard = new Client({ address, timeoutS: 0.2 });
  t.after(() => unheard.close());
  const expected = { reason: "UNREACHABLE", message: RegExp(address) };
  await assert.rejects(unheard.openSession("s"), expected);
});

test("a stub's failures carry the sidecar's reason", async () => {
  const audit = connect(AuditService, { address: sidecar.address });
  await assert.rejects(audit.listRecords({}), { reason: "ROLE_REQUIRED" });
  const stream = audit.watchRecords({})[Symbol.asyncIterator]();
  await assert.rejects(stream.next(), { reason: "ROLE_REQUIRED" });
});

for (const signal of ["SIGKILL", "SIGTERM"] as const) {
  test(`a wait, a report and a kept result all outlast a restart by ${signal}`, async () => {
    const [reviewed, pay] = [await direct.openSession(randomUUID()), teller()];
    const waiting = reviewed.run("pay", LARGE, pay, { waitS: 120 });
    await until(async () => (await reviewed.get()).openDecisionIds.length);
    const patient = await direct.openSession(randomUUID());
    const { decisionId } = await patient.propose("pay", SMALL);

    const hasty = await new Client({ address: sidecar.address, timeoutS: 2 }).openSession(signal);
    const stopping = teller(() => sidecar.stop(signal));
    const error = await hasty.run("pay", SMALL, stopping).catch((thrown) => thrown);
    assert.ok(error instanceof ReportError);
    const report = patient.report(decisionId, SMALL);

    await sidecar.start();
    assert.equal((await report).outcome, Outcome.SUCCEEDED);
    assert.equal((await patient.report(error.decisionId, error.value)).outcome, Outcome.SUCCEEDED);
    await sidecar.answer(reviewed);
    assert.deepEqual([(await waiting).outcome, pay.grants.length], ["succeeded", 1]);
  });
}
