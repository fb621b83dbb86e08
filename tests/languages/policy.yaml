# The policy of the conformance scenario and of the TypeScript client's tests.
statelatch: 1
name: languages
protos: [../../examples/ordering/ordering.proto]

limits: {agent: {trips: 1, window: 1h}}

entities:
  purchase: {type: ordering.v1.Purchase}

initial: open
states:
  open: {actions: [search_docs, pay, note, customer, count, tip]}

actions:
  search_docs:
    lookup: true
    params: ordering.v1.SearchDocs
    result: ordering.v1.SearchResult
    on_success:
      - for_each: {product: result.products}
        set:
          purchase.products_seen[product.product_id]: product

  pay:
    params: ordering.v1.Order
    result: ordering.v1.Order
    guards:
      - name: own_order
        require: params.order_id.startsWith('订单')
        message: "{params.order_id} is not this customer's order."
      # The largest integer up to which a double holds them all, so a rounded amount would pass.
      - name: within_limit
        require: params.total_cents <= 9007199254740992
        else: review
    on_success:
      - set: {purchase.total_cents: purchase.total_cents + result.total_cents}

  tip:
    summary: Tip for order {params.order_id}.
    params: ordering.v1.Order
    guards:
      - name: small
        require: params.total_cents <= 100
        else: review
        approvers: user
        message: That is generous.
      - {name: modest, require: params.total_cents <= 1000, else: review}

  note:
    params: json

  customer:
    lookup: true
    result: ordering.v1.Customer

  count:
    mode: shadow
    result: ordering.v1.Order

events:
  refund:
    data: ordering.v1.Order
    steps:
      - set: {purchase.total_cents: purchase.total_cents - data.total_cents}
