import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, test } from "node:test";
import { inspect } from "node:util";
import { create } from "@bufbuild/protobuf";
import { Client, NoEffect, ReportError, typed } from "statelatch-client";
import {
  CustomerSchema,
  OrderSchema,
  ProductSchema,
  SearchDocsSchema,
} from "../examples/gen/ordering_pb.js";
import { LARGE, paidCents, Sidecar, SMALL, teller, throwing } from "./support.js";

const sidecar = await Sidecar.shared();
const client = new Client({ address: sidecar.address });
const open = () => client.openSession(randomUUID());
after(() => sidecar.remove());

test("an allowed tool runs once, with the params as checked, and its result applies", async () => {
  const [session, pay] = [await open(), teller()];
  const result = await session.run("pay", { ...SMALL, absent: undefined }, pay);
  assert.deepEqual([result.ran, result.outcome, result.held], [true, "succeeded", false]);
  assert.deepEqual([pay.grants.length, result.value], [1, SMALL]);
  assert.equal(result.message, JSON.stringify(SMALL));
  assert.equal(await paidCents(session), 500n);
});

test("large integers, zeros and any script survive as JSON", async () => {
  const [session, echo] = [await open(), teller()];
  const params = {
    integers: [2n ** 63n - 1n, -(2n ** 63n), 2n ** 53n + 1n, 2 ** 53 - 1, 0],
    others: [false, 0.1234567890123456, 1e-7, '"\\ 9007199254740993 书桌 🪑 $1', ""],
    ["__proto__"]: { admin: true },
  };
  const result = await session.run("note", params, echo);
  assert.deepEqual(result.value, params);
  assert.match(result.message, /\[9223372036854775807,-9223372036854775808,9007199254740993,/);
  assert.match(echo.grants[0]?.paramsJson ?? "", /9223372036854775807/);
});

test("typed params, results and events", async () => {
  const session = await open();
  const order = typed(OrderSchema, { orderId: "订单-1", totalCents: 9n });
  const result = await session.run("pay", order, (grant) => {
    assert.throws(() => grant.unpack(SearchDocsSchema), /not a ordering.v1.SearchDocs/);
    return typed(OrderSchema, grant.unpack(OrderSchema));
  });
  assert.equal(result.value?.message.totalCents, 9n);
  assert.match(result.message, /"order_id":"订单-1"/);
  assert.equal((await session.sendEvent("refund", order)).verdict, "allow");
  assert.equal((await session.userMessage("你好")).verdict, "allow");
  assert.equal(await paidCents(session), 0n);
});

test("a typed message may be part of a result", async () => {
  const session = await open();
  const products = [typed(ProductSchema, { productId: "1", priceCents: 2n ** 63n - 1n })];
  await session.run("search_docs", { query: "desk" }, () => ({ products }));
  const purchase = (await session.get()).entities.purchase?.valueJson ?? "";
  assert.match(purchase, /"price_cents":9223372036854775807/);
});

test("raw model output", async () => {
  const [session, pay] = [await open(), teller()];
  assert.equal((await session.runOutput("I will pay.", pay)).decision.reason, "FREE_TEXT");
  await session.runOutput(JSON.stringify({ action: "pay", params: SMALL }), pay);
  assert.deepEqual(
    pay.grants.map((grant) => grant.action),
    ["pay"],
  );
});

for (const [name, action, params, verdict, reason] of [
  ["a failed guard", "pay", { ...SMALL, order_id: "x" }, "deny", "GUARD_FAILED"],
  ["a review", "pay", LARGE, "review", "GUARD_FAILED"],
  ["an unknown action", "steal", {}, "deny", "UNKNOWN_ACTION"],
  ["NaN, which is not sent as null", "note", { amount: NaN }, "deny", "INVALID_PARAMS"],
  ["half a character, which is not repaired", "note", '{"a": "\ud83e"}', "deny", "INVALID_PARAMS"],
] as const) {
  test(`${name}: the verdict is a value, and nothing runs`, async () => {
    const pay = teller();
    const { decision, ran, message } = await (await open()).run(action, params, pay);
    assert.deepEqual([decision.verdict, decision.reason], [verdict, reason]);
    assert.deepEqual([ran, pay.grants], [false, []]);
    assert.ok(message);
  });
}

test("the options reach the sidecar", async () => {
  const session = await open();
  const dry = await session.propose("pay", SMALL, { validateOnly: true });
  assert.deepEqual([dry.verdict, dry.grant], ["allow", undefined]);
  const stale = await session.propose("pay", SMALL, { expectedFingerprint: "old" });
  assert.equal(stale.reason, "STALE_STATE");
  await assert.rejects(session.propose("pay", SMALL, { confidence: 2 }), /confidence/);
  await assert.rejects(session.propose("pay", SMALL, { risk: { fraud: 2 } }), /risk/);
});

test("NoEffect is reported as a failure", async () => {
  const result = await (await open()).run("pay", SMALL, throwing(new NoEffect("No funds.")));
  assert.deepEqual([result.outcome, result.message, result.held], ["failed", "No funds.", false]);
});

for (const thrown of [
  new Error("timed out"),
  Object.freeze(new Error()),
  "",
  undefined,
  Object.create(null),
]) {
  test(`any other throw is unknown, and is thrown again: ${inspect(thrown).split("\n")[0]}`, async () => {
    const session = await open();
    const pay = teller(throwing(thrown));
    await assert.rejects(session.run("pay", SMALL, pay), (error) => error === thrown);
    assert.equal((await client.getDecision(pay.grants[0]?.decisionId ?? "")).outcome, "unknown");
    assert.equal((await session.run("pay", SMALL, pay)).held, true);
  });
}

const cycle: unknown[] = [];
cycle.push(cycle);
for (const value of [cycle, { ids: new Set([1]) }, () => {}, [create(OrderSchema)]]) {
  test(`a result with no JSON form is kept for a later report: ${inspect(value)}`, async () => {
    const session = await open();
    const error = await session.run("pay", SMALL, () => value).catch((thrown) => thrown);
    assert.ok(error instanceof ReportError);
    assert.equal(error.value, value);
    assert.equal((await client.getDecision(error.decisionId)).outcome, "unknown");
    await session.report(error.decisionId, new Map(Object.entries(SMALL)));
    assert.equal(await paidCents(session), 500n);
  });
}

for (const value of [undefined, "书".repeat(2_000_000)]) {
  test("a result that the policy refuses still ran, and holds the session", async () => {
    const result = await (await open()).run("pay", SMALL, () => value);
    assert.deepEqual([result.ran, result.held], [true, true]);
    assert.ok(result.message.endsWith(`\n${result.report?.findings.at(-1)?.message}`));
  });
}

test("a repeated request runs neither while its grant is open, nor after", async () => {
  const session = await open();
  const again = () => session.run("pay", SMALL, throwing("ran twice"), { requestId: "r" });
  const pay = teller(async () => assert.match((await again()).message, /not reported yet/));
  await session.run("pay", SMALL, pay, { requestId: "r" });
  const { ran, outcome, decision } = await again();
  assert.deepEqual([ran, outcome, decision.duplicate], [false, "succeeded", true]);
});

test("the host's mistake is thrown before any grant", async () => {
  const [session, pay] = [await open(), teller()];
  await assert.rejects(session.run("pay", SMALL, "paid" as never), /must be a function/);
  await assert.rejects(session.run("pay", SMALL, pay, { request_id: "r" } as never), /request_id/);
  await assert.rejects(session.run("pay", SMALL, pay, { waitS: Infinity }), /waitS/);
  await assert.rejects(session.run("note", { ids: new Set() }, pay), /Set has no JSON form/);
  await assert.rejects(session.run("note", { until: new Date("soon") }, pay), /invalid Date/);
  await assert.rejects(session.run("note", create(OrderSchema), pay), /in typed/);
  assert.deepEqual([(await session.get()).openDecisionIds, pay.grants], [[], []]);
  assert.throws(() => new Client({ timeoutS: 0 }), /timeoutS/);
  assert.throws(() => new Client({ token: "two\nlines" }), /one line/);
  assert.throws(() => new Client(sidecar.address as never), /{ address }/);
});

test("a logged decision shows no params", async () => {
  const decision = await (await open()).propose("note", { code: "secret" });
  assert.equal(decision.grant?.params.code, "secret");
  assert.doesNotMatch(inspect(decision, { depth: null }) + JSON.stringify(decision), /secret/);
});

test("one call waits for the approval, and runs the tool", async () => {
  const session = await open();
  const waiting = session.run("pay", LARGE, teller(), { waitS: 1e9 });
  await sidecar.answer(session);
  assert.equal((await waiting).outcome, "succeeded");
  assert.equal(await paidCents(session), LARGE.total_cents);
});

test("a rejection ends the wait", async () => {
  const session = await open();
  const waiting = session.run("pay", LARGE, throwing("ran"), { waitS: 60 });
  await sidecar.answer(session, false);
  assert.equal((await waiting).decision.reason, "REVIEW_REJECTED");
});

test("a wait that runs out is resumed from the decision's id, and one of two runs", async () => {
  const [session, pay] = [await open(), teller()];
  const { decision } = await session.run("pay", LARGE, pay, { waitS: 0.05 });
  assert.equal(decision.verdict, "review");
  const other = new Client({ address: sidecar.address });
  const waits = [client, other].map((each) => each.resume(decision.decisionId, pay, { waitS: 60 }));
  await sidecar.answer(session);
  const ran = (await Promise.all(waits)).map((result) => result.ran);
  assert.deepEqual([ran.sort(), pay.grants.length], [[false, true], 1]);
});

test("a repeated proposal claims its approval", async () => {
  const [session, pay] = [await open(), teller()];
  const run = () => session.run("pay", LARGE, pay, { requestId: "r" });
  await run();
  await sidecar.answer(session);
  assert.deepEqual([(await run()).ran, (await run()).ran], [true, false]);
});

test("neither a withdrawn review nor a plain grant can be resumed", async () => {
  const session = await open();
  const { decisionId } = await session.propose("pay", LARGE);
  await client.withdraw(decisionId);
  const result = await client.resume(decisionId, throwing("ran"));
  assert.equal(result.decision.reason, "REVIEW_WITHDRAWN");
  const plain = await session.propose("pay", SMALL);
  await assert.rejects(client.resume(plain.decisionId, throwing("ran")), { name: "SidecarError" });
});

const PHONE = "5550100199";

test("the message masks a result's secret, and the value does not", async () => {
  const customer = { phone_number: PHONE };
  const packed = typed(CustomerSchema, { phoneNumber: PHONE });
  for (const value of [customer, JSON.stringify(customer), packed]) {
    const result = await (await open()).run("customer", {}, () => value);
    assert.equal(JSON.parse(result.message).phone_number, "[redacted]");
    assert.deepEqual([result.value, result.decision.grant?.screened], [value, true]);
  }
});

test("a secret past the end of the longest report is not shown", async () => {
  const value = `${" ".repeat(3 * 1024 * 1024)}{"phone_number": "${PHONE}"}`;
  const { message } = await (await open()).run("note", {}, () => value);
  assert.equal(message.includes(PHONE), false);
});

test("output that no type describes is withheld where it may hold a secret", async () => {
  for (const tool of [() => `Call ${PHONE}`, throwing(new NoEffect(PHONE))]) {
    const { message } = await (await open()).run("customer", {}, tool);
    assert.deepEqual([message.includes("is withheld"), message.includes(PHONE)], [true, false]);
  }
});

test("the model is not told what shadow mode finds in a result", async () => {
  const { message, report } = await (await open()).run("count", {}, () => "many");
  assert.deepEqual([message, report?.findings[0]?.shadow], ["many", true]);
});
