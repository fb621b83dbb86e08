description: Refund an order once, after looking it up, and for no more than was paid.
protos: [refunds.proto]

constants:
  review_above_cents: 10000

# What a session remembers. Only steps write it, from what the tools returned.
entities:
  seen: {type: refunds.v1.Seen}

initial: started
states:
  started: {actions: [get_order, refund]}
  refunded: {final: true}

actions:
  get_order:
    lookup: true
    params: refunds.v1.GetOrder
    result: refunds.v1.Order
    on_success:
      - set:
          seen.orders[params.order_id]: result

  refund:
    params: refunds.v1.Refund
    needs:
      - name: order_seen
        require: params.order_id in seen.orders
        message: Look the order up first.
        from: [get_order]
    guards:
      - name: within_total
        require: params.amount_cents <= seen.orders[params.order_id].total_cents
        message: A refund cannot be more than was paid.
      - name: small_refund
        require: params.amount_cents <= review_above_cents
        message: A person approves a large refund.
        else: review
    on_success:
      - goto: refunded

# `statelatch prove` checks these over every path.
properties:
  - {name: refunded_once, action: refund, at_most: 1}
