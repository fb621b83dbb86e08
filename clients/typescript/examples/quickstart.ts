import { randomUUID } from "node:crypto";
import { anyUnpack } from "@bufbuild/protobuf/wkt";
import { Client, type Grant, typed } from "statelatch-client";
import { PurchaseSchema, SearchDocsSchema, SearchResultSchema } from "./gen/ordering_pb.js";

function searchDocs(grant: Grant) {
  const { query } = grant.unpack(SearchDocsSchema);
  const found = { productId: "100042", name: `oak ${query}`, priceCents: 45000n };
  return typed(SearchResultSchema, { products: [found] });
}

const client = new Client();
const session = await client.openSession(randomUUID(), { subject: "customer-1" });
for (const query of ["", "desk"]) {
  const result = await session.run("search_docs", typed(SearchDocsSchema, { query }), searchDocs);
  console.log(result.ran ? "ran search_docs" : `refused: ${result.message}`);
}

const packed = (await session.get({ packed: true })).entities.purchase?.value;
const purchase = packed && anyUnpack(packed, PurchaseSchema);
for (const product of Object.values(purchase?.productsSeen ?? {})) {
  console.log(`seen: ${product.name}, ${product.priceCents} cents`);
}
await client.close();
