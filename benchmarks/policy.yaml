# The measured work: a write with field rules, a need, three guards and a reservation on a shared
# entity, then a result with a postcondition and a step. A prompt shows two facts.
statelatch: 1
name: benchmark
protos: [shop.proto]

constants: {order_limit_cents: 100000, credit_limit_cents: 1000000000}

entities:
  basket: {type: shop.v1.Basket}
  account: {type: shop.v1.Account, shared_by: session.subject}

initial: shopping
states:
  shopping: {actions: [buy]}

prompt:
  facts:
    credit_left_cents: credit_limit_cents - account.spent_cents
    last_order_id: basket.last_order_id

events:
  prices_shown:
    data: shop.v1.Basket
    steps:
      - set: {basket.prices_cents: data.prices_cents}

actions:
  buy:
    params: shop.v1.Buy
    result: shop.v1.Receipt
    let:
      total_cents: basket.prices_cents[params.product_id] * params.quantity
    needs:
      - name: product_seen
        require: params.product_id in basket.prices_cents
    guards:
      - name: confident
        require: "!has(proposal.confidence) || proposal.confidence >= 0.6"
      - name: within_order_limit
        require: total_cents <= order_limit_cents
      - name: within_credit
        require: account.spent_cents + total_cents <= credit_limit_cents
    reserve:
      account.spent_cents: total_cents
    postconditions:
      - name: price_as_quoted
        require: result.total_cents == total_cents
    on_success:
      - set: {basket.last_order_id: result.order_id}
