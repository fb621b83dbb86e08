/** Concurrent calls of one client share a batch, and none can tell. */

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, beforeEach, test } from "node:test";
import { create } from "@bufbuild/protobuf";
import { status } from "@grpc/grpc-js";
import { Client, type Session } from "statelatch-client";
import { BatchErrorSchema, type BatchRequest } from "statelatch-client/v1";
import { type Fault, failing, LARGE, Relay, Sidecar, SMALL, teller, until } from "./support.js";

const sidecar = await Sidecar.shared();
const relay = await new Relay().start(sidecar);
const client = new Client({ address: relay.address, timeoutS: 60 });
const open = () => client.openSession(randomUUID());
let sessions: [Session, Session, Session];
beforeEach(async () => {
  relay.faults = {};
  sessions = await Promise.all([open(), open(), open()]);
  relay.requests = {};
});
after(() => {
  relay.server.forceShutdown();
  return sidecar.remove();
});

function batches() {
  const sent = (relay.requests.Batch ?? []) as BatchRequest[];
  return sent.map(({ calls }) => calls.map((call) => call.request.case));
}

test("a lone call goes on its own, and waits for no timer", async (t) => {
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const { outcome } = await sessions[0].run("pay", SMALL, teller());
  assert.deepEqual([outcome, batches()], ["succeeded", []]);
});

test("each call of a batch gets its own answer or error", async () => {
  const [allowed, denied] = await Promise.all([
    sessions[0].propose("pay", SMALL),
    sessions[1].propose("pay", { ...SMALL, order_id: "another's" }),
    assert.rejects(client.getDecision("none"), {
      code: status.NOT_FOUND,
      reason: "DECISION_NOT_FOUND",
    }),
    assert.rejects(sessions[2].propose("pay", SMALL, { confidence: 2 }), {
      reason: "INVALID_REQUEST",
    }),
  ]);
  assert.deepEqual([allowed.grant?.params, denied.reason], [SMALL, "GUARD_FAILED"]);
  assert.deepEqual(batches(), [["propose", "propose", "getDecision", "propose"]]);
});

test("many calls make several batches, and each tool runs once with its own params", async () => {
  const many = await Promise.all(Array.from({ length: 150 }, open));
  assert.deepEqual(
    batches()
      .map((calls) => calls.length)
      .sort(),
    [22, 64, 64],
  );
  const echo = teller();
  const results = await Promise.all(many.map((each, n) => each.run("note", { n }, echo)));
  assert.deepEqual(
    results.map(({ outcome, value }) => [outcome, value]),
    many.map((_, n) => ["succeeded", { n }]),
  );
  assert.equal(echo.grants.length, 150);
});

const spoilers: Record<string, Fault> = {
  lost: failing(status.UNAVAILABLE),
  failed: failing(status.INTERNAL),
  short: (reply) => reply.results.pop(),
};
for (const [name, fault] of Object.entries(spoilers)) {
  test(`after a ${name} batch each call is repeated alone, and runs once`, async () => {
    relay.faults = { Batch: [fault] };
    const pay = teller();
    const results = await Promise.all(sessions.map((each) => each.run("pay", SMALL, pay)));
    assert.ok(results.every(({ outcome }) => outcome === "succeeded"));
    assert.deepEqual([pay.grants.length, relay.requests.Propose?.length], [3, 3]);
  });
}

test("a call that its batch had no room for is repeated", async () => {
  const value = create(BatchErrorSchema, { code: status.RESOURCE_EXHAUSTED, reason: "OVERLOADED" });
  const response = { case: "error", value };
  relay.faults = { Batch: [(reply) => Object.assign(reply.results[0], { response })] };
  const read = await Promise.all(sessions.map((each) => each.get()));
  assert.ok(read.every(({ sessionId }, n) => sessionId === sessions[n]?.sessionId));
  assert.equal(relay.requests.GetSession?.length, 1);
});

test("calls that wait for a person delay no other", async () => {
  const waiting = sessions.map((each) => each.run("pay", LARGE, teller(), { waitS: 60 }));
  await until(() => relay.requests.ClaimGrant?.length === 3);
  assert.equal((await (await open()).run("pay", SMALL, teller())).outcome, "succeeded");
  for (const each of sessions) await sidecar.answer(each);
  assert.ok((await Promise.all(waiting)).every(({ ran }) => ran));
});

test("replies that never come block no other call", async () => {
  let release = () => {};
  const released = new Promise<void>((resolve) => {
    release = resolve;
  });
  relay.faults = { GetSession: [() => released, () => released] };
  const stalled = [];
  for (const count of [1, 2]) {
    stalled.push(sessions[0].get());
    await until(() => relay.requests.GetSession?.length === count);
  }
  assert.equal((await sessions[1].run("pay", SMALL, teller())).outcome, "succeeded");
  release();
  await Promise.all(stalled);
});

test("calls that may be slow or large never gather", async () => {
  const [first, second, third] = sessions;
  await Promise.all([
    first.proposeOutput("I would pay."),
    second.userMessage("a".repeat(20_000)),
    third.get(),
  ]);
  assert.deepEqual(batches(), []);
});

test("a call is sent as it was when it was made", async () => {
  const attributes = { tier: "gold" };
  const opening = client.openSession(randomUUID(), { attributes });
  attributes.tier = "none";
  assert.deepEqual((await (await opening).get()).attributes, { tier: "gold" });
});

test("closing the client ends the calls that gather", async () => {
  const closing = new Client({ address: relay.address, timeoutS: 1e6 });
  const calls = ["a", "b"].map((id) => assert.rejects(closing.openSession(id), /client is closed/));
  await closing.close();
  await Promise.all(calls);
});
