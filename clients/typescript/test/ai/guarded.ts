/** The wrapper of a plain function, and the session's calls that it stands on. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { currentGrant, guarded, NoEffect, type Session } from "statelatch-client";
import { throwing } from "../support.js";
import { client, open, posted, sidecar } from "./shop.js";

const NUMBER = "4111111111111111";

function payer(session: Session, options = {}) {
  const paid: unknown[] = [];
  async function pay(params: { payee: string; cents: number; memo?: string }) {
    paid.push(params);
    return { receipt: currentGrant().decisionId };
  }
  return { paid, pay: guarded(session, pay, options) };
}

test("a guarded function keeps its name, arguments and result, and gets the grant", async () => {
  const { pay, paid } = payer(await open());
  const result: string | { receipt: string } = await pay({ payee: "ann", cents: 5, memo: "lost" });
  assert.ok(typeof result === "object");
  assert.equal((await client.getDecision(result.receipt)).outcome, "succeeded");
  assert.deepEqual([pay.name, pay.length, paid], ["pay", 1, [{ payee: "ann", cents: 5 }]]);
  // @ts-expect-error The params keep their type.
  assert.match(String(await pay({ payee: "ann", cents: "many" })), /`cents` must be/);
  assert.match(String(await pay({ payee: "nobody", cents: 1 })), /Nobody is no payee/);
  assert.equal(paid.length, 1);
  assert.throws(currentGrant, /there is no grant here/);
});

test("other arguments and `this` are the host's, and may name the session", async () => {
  const session = await open();
  const desk = {
    owner: "ann",
    note: guarded(
      (_, context) => context.session,
      function note(this: { owner: string }, _: object, context: { session: Session }) {
        return [this.owner, context.session.sessionId];
      },
    ),
  };
  assert.deepEqual(await desk.note({}, { session }), ["ann", session.sessionId]);
});

test("params keep their JavaScript types and their order", async () => {
  const note = guarded(await open(), (params: object) => params, { action: "note" });
  const params = { z: new Date(0), id: 7n, far: 1e18, by: new Map([[1, [new URL("http://a/")]]]) };
  const result = await note(params);
  assert.deepEqual(result, params);
  assert.deepEqual(Object.keys(result), Object.keys(params));
});

test("what changes after the call has begun, or JSON does not show, never runs", async () => {
  const { pay, paid } = payer(await open());
  const params = { payee: "ann", cents: 5 };
  const paying = pay(params);
  params.cents = 5000;
  await paying;
  await pay(Object.assign(Object.create({ memo: "unseen" }), { payee: "bob", cents: 1 }));
  assert.deepEqual(paid, [
    { payee: "ann", cents: 5 },
    { payee: "bob", cents: 1 },
  ]);
});

test("a function's literal default is checked, unless the policy's type lacks its param", async () => {
  type Params = { payee?: string; cents?: number; memo?: string };
  const pay = guarded(
    await open(),
    function pay({ payee = "nobody", cents: sum = 7, memo = String(1) }: Params) {
      return [payee, sum, memo];
    },
  );
  assert.match(String(await pay({})), /Nobody is no payee/);
  assert.deepEqual(await pay({ payee: "ann" }), ["ann", 7, "1"]);
});

test("a literal default is read however a person or a minifier spells it", async () => {
  const params = "a=!0,b=!1,c=.5,d=1_000,e=`x`,f=['!0',`.`,],g={k:-.5},h=``";
  const source = `return function note({${params}}){return[a,b,c,d,e,f,g,h]}`;
  const note = guarded(await open(), new Function(source)());
  assert.deepEqual(await note({}), [true, false, 0.5, 1000, "x", ["!0", "."], { k: -0.5 }, ""]);
});

test("a default that is computed, or that an edit uncovers, does not run", async () => {
  const session = await open();
  type Params = { size: number; disk?: string; how?: { passes?: number }; tags?: string[] };
  const erase = guarded(
    session,
    // Neither this comment (nor its "quote) hides a default.
    function erase({
      disk = "all, (or none",
      how: { passes = Math.max(1, 2) } = {},
      tags = [],
      ...more
    }: Params) {
      return [disk, passes, tags, more];
    },
  );
  assert.match(String(await erase({ size: 0 })), /needs a value for `how.passes`/);
  const how = { passes: 1 };
  assert.deepEqual(await erase({ size: 0, how }), ["all, (or none", 1, [], { size: 0 }]);
  await erase({ size: 1, how });
  await sidecar.answer(session, true, { size: 1, how });
  assert.match(String(await erase({ size: 1, how })), /needs a value for `disk`/);
});

test("calls that are made at once run in order, and none is BUSY", async () => {
  const session = await open();
  const order: unknown[] = [];
  const note = guarded(session, ({ n }: { n: number }) => order.push(n), { action: "note" });
  assert.deepEqual(await Promise.all([1, 2, 3].map((n) => note({ n }))), [1, 2, 3]);
  assert.deepEqual(order, [1, 2, 3]);
});

test("a repeated call finds its review, whatever the order of its keys", async () => {
  const session = await open();
  const { pay, paid } = payer(session);
  for (const _ of [1, 2]) {
    assert.match(String(await pay({ payee: "ann", cents: 5000 })), /make the same call again/);
  }
  await sidecar.answer(session, true, { payee: "ann", cents: 900 });
  assert.match(String(await pay({ cents: 5000, payee: "ann" })), /`cents` is 900, not 5000/);
  assert.match(String(await pay({ payee: "ann", cents: 5000 })), /make the same call again/);
  assert.deepEqual(paid, [{ payee: "ann", cents: 900 }]);
});

test("another process takes up a review, and a refusal reaches the first", async () => {
  const session = await open();
  const { pay, paid } = payer(session);
  const params = { payee: "ann", cents: 5000 };
  await pay(params);
  await sidecar.answer(session);
  // A second copy of the module remembers nothing.
  const other = await import(`${"../../src/guarded.js"}?again`);
  const elsewhere = other.guarded(session, () => "paid there", { action: "pay" });
  assert.match(await elsewhere({ ...params, cents: 6000 }), /under review/);
  assert.equal(await elsewhere(params), "paid there");
  assert.match(String(await pay(params)), /make the same call again/);
  await sidecar.answer(session, false);
  assert.match(String(await pay(params)), /rejected/);
  assert.deepEqual(paid, []);
});

test("with waitS, a call waits for its reviewer", async () => {
  const session = await open();
  const { pay, paid } = payer(session, { waitS: 60 });
  await Promise.all([pay({ payee: "ann", cents: 5000 }), sidecar.answer(session)]);
  assert.equal(paid.length, 1);
});

test("no secret is in what a guarded function returns or throws", async () => {
  const card = async (body: () => unknown) => guarded(await open(), body, { action: "card" })();
  const masked = await card(() => ({ brand: "visa", number: NUMBER }));
  assert.deepEqual(JSON.parse(String(masked)), { brand: "visa", number: "[redacted]" });
  assert.match(String(await card(throwing(new NoEffect(NUMBER)))), /is withheld/);
  const cause = new Error(NUMBER);
  await assert.rejects(card(throwing(cause)), { message: /is withheld/, cause });
});

test("an error is thrown as it is, and holds the session only if that matters", async () => {
  const [session, error] = [await open(), new Error("the line dropped")];
  for (const action of ["note", "unlock"]) {
    const tool = guarded(session, throwing(error), { action });
    await assert.rejects(tool(), (thrown) => thrown === error);
    assert.equal(Boolean((await session.get()).hold), action === "unlock");
  }
});

test("what cannot be guarded is refused at once", async () => {
  const session = await open();
  assert.throws(() => guarded(session, function* note() {}), /no generator/);
  function pay({ [NUMBER]: _ = 1 }) {}
  async function* pages() {}
  await assert.rejects(guarded(session, () => pages(), { action: "note" })(), /a generator/);
  assert.throws(() => guarded(session, pay.bind(null)), /a bound function/);
  assert.throws(() => guarded(session, pay), /the defaults of `pay` cannot be read/);
  assert.throws(() => guarded(session, () => 1), /has no name/);
  assert.throws(() => guarded(open() as never, () => 1), /expected a session/);
  await assert.rejects(guarded(session, function note(_: string) {})("hi"), /must be an object/);
});

test("the sidecar runs an action that has a backend", async () => {
  const session = await open();
  const send = guarded(session, function send(_: object) {
    assert.fail("the tool ran");
  });
  assert.equal(await send({ payee: "ann", cents: 1 }), "sent");
  const { decision, outcome } = await session.execute("send", { payee: "bob", cents: 5000 });
  assert.deepEqual([decision.verdict, outcome], ["review", undefined]);
  const resumed = client.resumeExecution(decision.decisionId, { waitS: 60 });
  await sidecar.answer(session);
  assert.deepEqual([(await resumed).text, JSON.parse(posted.at(-1) ?? "").payee], ["sent", "bob"]);
});

test("with allTools, a prompt's tools are the same in every state", async () => {
  const session = await open();
  const tools = async (allTools: boolean) => {
    const { toolsJson } = await session.prompt({ toolFormat: "anthropic", allTools });
    return JSON.parse(toolsJson).map((tool: { name: string }) => tool.name);
  };
  const [all, now] = [await tools(true), await tools(false)];
  assert.deepEqual([all.includes("refund"), now.includes("refund")], [true, false]);
  await session.run("unlock", {}, () => "unlocked");
  assert.deepEqual(await tools(true), all);
  await assert.rejects(session.prompt({ toolFormat: "other" as never }), /must be one of openai/);
});
