/** The scenario that tests/languages/scenario.py describes. */

import { anyUnpack } from "@bufbuild/protobuf/wkt";
import { Client, connect, type Grant, type Result, typed } from "statelatch-client";
import { AuditService, RecordKind, ReviewService } from "statelatch-client/v1";
import * as ordering from "../examples/gen/ordering_pb.js";

const [sessionId = "", token] = process.argv.slice(2);
const client = new Client();
const reviews = connect(ReviewService, { token });
const audit = connect(AuditService, { token });

function say(step: string, { decision, outcome }: Result<unknown>) {
  const duplicate = decision.duplicate ? "duplicate" : "new";
  const words = [decision.verdict.toUpperCase(), decision.reason || "UNSPECIFIED", duplicate];
  console.log(step, ...words, (outcome ?? "unspecified").toUpperCase());
  for (const finding of decision.findings) console.log(`  finding ${finding.rule}`);
  if (decision.verdict === "deny") console.log(`  message ${decision.findings[0]?.message}`);
}

function search(grant: Grant) {
  const { query } = grant.unpack(ordering.SearchDocsSchema);
  console.log(`ran search_docs ${query}`);
  const found = { productId: "1", name: query, priceCents: 2n ** 63n - 1n };
  return typed(ordering.SearchResultSchema, { products: [found] });
}

function pay(grant: Grant) {
  const order = grant.unpack(ordering.OrderSchema);
  console.log(`ran pay ${order.orderId} ${order.totalCents}`);
  return typed(ordering.OrderSchema, order);
}

async function watch(cursor: string, until: RecordKind): Promise<string> {
  for await (const response of audit.watchRecords({ cursor, filter: { sessionId } })) {
    for (const { sequence, kind } of response.records) {
      console.log(`record ${sequence} ${RecordKind[kind]}`);
    }
    if (response.records.at(-1)?.kind === until) return response.cursor;
  }
  throw new Error("the stream ended");
}

const session = await client.openSession(sessionId);
const query = typed(ordering.SearchDocsSchema, { query: "书桌 café 🪑" });
say("allow", await session.run("search_docs", query, search, { requestId: "search" }));
const cursor = await watch("", RecordKind.OUTCOME);
say("duplicate", await session.run("search_docs", query, search, { requestId: "search" }));
say("deny", await session.run("pay", '{"order_id": "заказ-1", "total_cents": 1}', pay));

const large = typed(ordering.OrderSchema, { orderId: "订单-1", totalCents: 2n ** 53n + 1n });
const review = await session.run("pay", large, pay);
say("review", review);
const { decisionId } = review.decision;
await reviews.resolveReview({ requestId: "approve", decisionId, approve: true });
say("claim", await client.resume(decisionId, pay));

const packed = (await session.get({ packed: true })).entities.purchase?.value;
const purchase = packed && anyUnpack(packed, ordering.PurchaseSchema);
const product = purchase?.productsSeen["1"];
console.log(`purchase ${purchase?.totalCents} ${product?.name} ${product?.priceCents}`);
await session.close();
await watch(cursor, RecordKind.SESSION_CLOSED);
