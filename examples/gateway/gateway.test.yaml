setups:
  found:
    - {propose: find_order, params: {order_id: A-2}, result: {price_cents: 89000}}

scenarios:
  - name: an order is refunded once, and only after it was found
    steps:
      - {propose: refund, params: &small {order_id: A-2, cents: 100}, expect: {reason: MISSING_FACT}}
      - use: found
      - {propose: refund, params: *small, result: ok, expect: {verdict: allow, state: refunded}}
      - {propose: refund, params: *small, expect: {reason: ACTION_NOT_ALLOWED}}
      - use: found

  - name: a refund is at most the price
    steps:
      - use: found
      - propose: refund
        params: {order_id: A-2, cents: 89001}
        expect: {verdict: deny, rules: [within_price, small]}

  - name: a large refund waits for a person
    steps:
      - use: found
      - {propose: refund, params: {order_id: A-2, cents: 89000}, expect: {verdict: review}}
