"""Guards one tool, with typed params, result and entities. `make generate` writes ordering_pb2."""

from uuid import uuid4

from ordering_pb2 import Product, Purchase, SearchDocs, SearchResult

from statelatch import Client, Grant


def search_docs(grant: Grant) -> SearchResult:
    query = grant.unpack(SearchDocs).query
    found = Product(product_id="100042", name=f"oak {query}", price_cents=45000)
    return SearchResult(products=[found])


with Client() as client:
    session = client.open_session(uuid4().hex, subject="customer-1")
    for query in ("", "desk"):
        result = session.run("search_docs", SearchDocs(query=query), search_docs)
        print("ran search_docs" if result.ran else f"refused: {result.message}")

    purchase = Purchase()
    session.get(packed=True).entities["purchase"].value.Unpack(purchase)
    for product in purchase.products_seen.values():
        print(f"seen: {product.name}, {product.price_cents} cents")
