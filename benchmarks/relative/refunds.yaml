# Each refund reserves on a shared entity, reads one entry of its map, and then writes that entry.
statelatch: 1
name: refunds
protos: [refunds.proto]

entities:
  account: {type: refunds.v1.Account, shared_by: session.subject}

initial: serving
states:
  serving: {actions: [refund]}

events:
  refunds_imported:
    data: refunds.v1.Orders
    steps:
      - for_each: {order_id: data.order_ids}
        set:
          account.refunded_orders[order_id]: "true"

actions:
  refund:
    params: refunds.v1.Refund
    # The grants that are left open must outlast the run.
    timeout: 24h
    guards:
      - name: not_refunded
        require: "!(params.order_id in account.refunded_orders)"
      - name: within_limit
        require: account.refunded_cents + params.amount_cents <= 1000000000
    reserve:
      account.refunded_cents: params.amount_cents
    on_success:
      - set:
          account.refunded_orders[params.order_id]: "true"
