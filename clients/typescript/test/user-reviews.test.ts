import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, test } from "node:test";
import { Client, NoEffect, type UserReview } from "statelatch-client";
import { LARGE, Relay, Sidecar, teller, throwing, until } from "./support.js";

const sidecar = await Sidecar.shared();
const client = new Client({ address: sidecar.address });
const relay = await new Relay().start(sidecar);
after(() => {
  relay.server.forceShutdown();
  return sidecar.remove();
});

const tip = (cents: number) => ({ order_id: "A", total_cents: cents });
const [FOR_USER, FOR_BOTH, YES] = [tip(500), tip(5000), { approve: true }] as const;

/** A session whose user gives these answers in turn. A function is called with the review. */
async function asking(...answers: unknown[]) {
  const reviews: UserReview[] = [];
  const askUser = async (review: UserReview) => {
    reviews.push(review);
    const answer = answers.shift();
    return typeof answer === "function" ? answer(review) : answer;
  };
  const own = new Client({ address: relay.address, askUser });
  relay.requests = {};
  const saw = () => reviews.map((review) => [review.version, review.params.total_cents]);
  return { own, session: await own.openSession(randomUUID()), reviews, saw };
}

test("the user is shown the call, and approves it", async () => {
  const { session, reviews } = await asking(YES);
  assert.equal((await session.run("tip", FOR_USER, teller())).message, JSON.stringify(FOR_USER));
  const { summary, params, reasons, sessionId } = reviews[0] as UserReview;
  assert.deepEqual([summary, reasons], ["Tip for order A.", ["That is generous."]]);
  assert.deepEqual([params, sessionId], [FOR_USER, session.sessionId]);
});

test("an approval can vouch, which an edit cannot", async () => {
  const { session, reviews } = await asking(
    { ...YES, vouch: true, params: tip(400) },
    { ...YES, vouch: true },
  );
  assert.equal((await session.run("tip", FOR_USER, teller())).message, JSON.stringify(FOR_USER));
  assert.deepEqual(reviews[0]?.vouchable, []);
  assert.match(reviews[1]?.refusal ?? "", /`vouch` goes with `approve`/);
});

test("the model is told why the user refused", async () => {
  const { session } = await asking({ approve: false, comment: "Not today." });
  assert.match((await session.run("tip", FOR_USER, throwing("ran"))).message, /Not today\./);
});

test("nothing else is an approval", async () => {
  const typo = { approve: true, args: tip(1) };
  for (const answer of ["yes", true, { approve: "no" }, typo, throwing(new TypeError("gone"))]) {
    const { session, reviews } = await asking(answer);
    await assert.rejects(session.run("tip", FOR_USER, throwing("ran")), TypeError);
    assert.ok((await client.getDecision(reviews[0]?.decisionId ?? "")).awaitsUser);
  }
  assert.throws(() => new Client({ askUser: YES as never }), /askUser must be a function/);
});

test("no answer leaves the review open, and the wait does not spin", async () => {
  const { session, reviews } = await asking(undefined);
  const { decision } = await session.run("tip", FOR_USER, throwing("ran"), { waitS: 0.2 });
  assert.deepEqual([decision.awaitsUser, reviews.length], [true, 1]);
  assert.ok((relay.requests.ClaimGrant?.length ?? 0) <= 4);
});

test("an edit runs, and the model is told of it, whatever comes of the tool", async () => {
  const edit = { approve: true, params: tip(200) };
  const { session } = await asking(edit, edit, edit);
  const { value, message, decision } = await session.run("tip", FOR_USER, teller());
  const note = decision.editNote;
  assert.match(note, /200/);
  assert.deepEqual([value, message], [tip(200), `${JSON.stringify(tip(200))}\n${note}`]);
  const failed = await session.run("tip", FOR_USER, throwing(new NoEffect("No funds.")));
  assert.equal(failed.message, `No funds.\n${note}`);
  const error = await session.run("tip", FOR_USER, throwing(new Error())).catch((each) => each);
  assert.ok(error.statelatch.endsWith(note));
});

test("a refused edit is put to the user again, until it is repeated", async () => {
  const { session, reviews } = await asking(...Array(9).fill({ approve: true, params: tip(0) }));
  assert.ok((await session.run("tip", FOR_USER, throwing("ran"))).decision.awaitsUser);
  assert.equal(reviews.length, 2);
  assert.equal(reviews[1]?.refusal, "The edit is refused. `total_cents` must be greater than 0.");
});

for (const first of [YES, undefined]) {
  test(`the user is asked again after a reviewer's edit: ${first?.approve}`, async () => {
    const { session, saw } = await asking(first, YES);
    const running = session.run("tip", FOR_BOTH, teller(), { waitS: 60 });
    await until(() => (relay.requests.ClaimGrant?.length ?? 0) > 1);
    await sidecar.answer(session, true, tip(2000));
    assert.deepEqual((await running).value, tip(2000));
    assert.deepEqual(saw().flat(), [1, 5000, 2, 2000]);
  });
}

test("an answer to params that were edited meanwhile does not count", async () => {
  const slowly = (review: UserReview) => sidecar.answer(review, true, tip(2000)).then(() => YES);
  const { session, saw } = await asking(slowly, { approve: false });
  const { decision } = await session.run("tip", FOR_BOTH, throwing("ran"));
  assert.deepEqual([decision.reason, ...saw().flat()], ["REVIEW_REJECTED", 1, 5000, 2, 2000]);
});

test("a slow user holds up no other call, and a late answer gives the review's end", async () => {
  const late = (review: UserReview) => own.withdraw(review.decisionId).then(() => YES);
  const { own, session } = await asking(late);
  const { decision } = await session.run("tip", FOR_USER, throwing("ran"));
  assert.equal(decision.reason, "REVIEW_WITHDRAWN");
});

test("a host answers later, and only for the session's own user", async () => {
  const [session, other] = [
    await client.openSession(randomUUID()),
    await client.openSession(randomUUID()),
  ];
  const { decisionId } = await session.propose("tip", FOR_USER);
  const { version } = await session.getUserReview(decisionId);
  const outsider = { reason: "NOT_AN_APPROVER" };
  await assert.rejects(other.answerUserReview(decisionId, YES, { version }), outsider);
  await assert.rejects(
    other.getUserReview((await other.propose("pay", LARGE)).decisionId),
    outsider,
  );
  await assert.rejects(session.answerUserReview(decisionId, YES, undefined as never), /version/);
  assert.ok((await session.answerUserReview(decisionId, YES, { version })).decision.approved);
  assert.deepEqual((await client.resume(decisionId, teller())).value, FOR_USER);
});

test("an approval outlasts a pause, and the wait does not spin", async () => {
  const [{ own, session }, rogue] = [await asking(), await client.openSession("rogue")];
  await session.propose("pay", LARGE);
  const decisionId = await sidecar.answer(session);
  await until(async () => (await rogue.propose("pay", tip(1))).held);
  const { decision } = await own.resume(decisionId, throwing("ran"), { waitS: 0.2 });
  assert.deepEqual([decision.verdict, decision.reason], ["review", "AGENT_PAUSED"]);
  assert.ok((relay.requests.ClaimGrant?.length ?? 0) <= 2);
  const waiting = own.resume(decisionId, teller(), { waitS: 60 });
  await sidecar.resumeAgent();
  assert.equal((await waiting).outcome, "succeeded");
});
