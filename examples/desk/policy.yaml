# A support desk that may refund, within limits that hold across sessions, subjects and sidecars.
statelatch: 1
name: desk
protos: [desk.proto]

initial: open
states:
  open: {actions: [refund]}

counters:
  refunds_a_day: {key: params.customer_id, window: 24h, at_most: 3}
  cents_a_day: {key: params.customer_id, window: 24h, sum: params.amount_cents, at_most: 50000}
  once_an_order: {key: params.order_id, at_most: 1}

actions:
  refund:
    params: desk.v1.Refund

display:
  amount_cents: {label: Amount, currency: USD, decimals: 2}
