# Guards the tools of server.py: one refund, for an order that was found, of no more than its price.
statelatch: 1
name: gateway
protos: [shop.proto]

constants:
  review_over_cents: 50000

entities:
  case: {type: shop.v1.Case}

initial: open
states:
  open: {actions: [find_order, refund]}
  refunded: {actions: [find_order]}

actions:
  find_order:
    lookup: true
    params: shop.v1.FindOrder
    result: shop.v1.Order
    on_success:
      - set:
          case.orders[params.order_id]: result

  refund:
    summary: Refund {params.cents} for order {params.order_id}.
    params: shop.v1.Refund
    choices:
      order_id: {values: case.orders, from: [find_order]}
    guards:
      - name: within_price
        require: params.cents <= case.orders[params.order_id].price_cents
        message: That is more than the order cost.
      - name: small
        require: params.cents <= review_over_cents
        else: review
        message: This refund is large.
    on_success:
      - goto: refunded

display:
  cents: {label: Amount, currency: USD, decimals: 2}
  review_over_cents: {label: Reviewed above, currency: USD, decimals: 2}
